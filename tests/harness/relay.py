"""A proxy for the HTTP API that can lose a reply after the broker has acted."""

import http.client
import http.server
import threading
from urllib.parse import urlsplit


class Relay:
    """`loses(method, path)` says whether to hang up instead of passing a reply on."""

    def __init__(self, target_url, loses=lambda method, path: False):
        self.requests = []
        relay = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def forward(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                relay.requests.append((self.command, self.path, self.headers))
                target = http.client.HTTPConnection(urlsplit(target_url).netloc)
                target.request(self.command, self.path, body or None, dict(self.headers))
                reply = target.getresponse()
                content = reply.read()
                target.close()
                if not loses(self.command, self.path):
                    self.send_response(reply.status)
                    self.send_header("Content-Length", len(content))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_DELETE = forward

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
