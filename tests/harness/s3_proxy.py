"""A proxy before an S3 server, which notes requests, delays them, and can drop their headers."""

import contextlib
import socket
import socketserver
import threading
import time
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    target: str
    range: str
    key_id: str
    """Of the access key that signed it."""


class S3Proxy(socketserver.ThreadingTCPServer):
    """`before(request)` runs on the connection's thread, and may block to hold the request up."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server, dropped_headers=()):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = ("127.0.0.1", server.port)
        self.dropped_headers = dropped_headers
        self.get_delay_seconds = 0
        self.before = lambda request: None
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def file_reads(self):
        return [each for each in self.requests if each.range and ".parquet" in each.target]

    def read_bytes(self):
        """That were asked of Parquet files."""
        ranges = (read.range.removeprefix("bytes=").split("-") for read in self.file_reads())
        return sum(int(last) + 1 - int(first) for first, last in ranges)


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.upstream) as store:
            store.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_replies, args=[store], daemon=True).start()
            try:
                while line := self.rfile.readline():
                    self._pass_request(line.decode(), store)
            finally:
                store.shutdown(socket.SHUT_RDWR)

    def _pass_request(self, line, store):
        proxy, headers = self.server, {}
        while header := self.rfile.readline().decode().strip():
            name, _, value = header.partition(":")
            headers[name.lower()] = value.strip()
        key_id = headers.get("authorization", "").partition("Credential=")[2].partition("/")[0]
        request = Request(*line.split()[:2], headers.get("range", ""), key_id)
        proxy.requests.append(request)
        proxy.before(request)
        if request.method == "GET":
            time.sleep(proxy.get_delay_seconds)
        kept = (
            f"{n}: {value}\r\n" for n, value in headers.items() if n not in proxy.dropped_headers
        )
        store.sendall("".join([line, *kept, "\r\n"]).encode())
        store.sendall(self.rfile.read(int(headers.get("content-length", 0))))

    def _pass_replies(self, store):
        with contextlib.suppress(OSError):
            while data := store.recv(1 << 20):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
