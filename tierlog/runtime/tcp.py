"""Links over TCP. A frame is a big-endian 4-byte length and that many bytes, as in Kafka."""

import asyncio
import ctypes
import os
import ssl
import struct
from collections.abc import Callable, Sequence
from typing import cast

from tierlog.errors import Unavailable
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.handshakes import Handshakes
from tierlog.runtime.network import (
    READ_BYTES_MAX,
    Accept,
    Buffer,
    Listener,
    Receiver,
    Refused,
    Unfinished,
    join_address,
    split_address,
)
from tierlog.runtime.tls import TlsLayer

CONNECT_SECONDS_MAX = 3
UNSENT_BYTES_LOW = 256 << 10
_PREFIX = struct.Struct(">I")
_PREFIX_BYTES = _PREFIX.size
_PEEK_BYTES = 4 << 10
_ON_TRUST_BYTES_MAX = 2 << 20
"""What a claimed length may allocate before its bytes have arrived, or four times what has."""
_new_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


class TcpLink(asyncio.BufferedProtocol):
    """Small frames are cut from a shared scratch buffer. A large one is read in place."""

    _transport: asyncio.Transport
    _receiver: Receiver

    def __init__(self, accept: Accept, frame_bytes_max: int, scratch: memoryview) -> None:
        self._accept = accept
        self._frame_bytes_max = frame_bytes_max
        self._scratch = scratch
        self._prefix = b""
        self._frame: memoryview | None = None
        self._frame_bytes = 0
        self._filled_bytes = 0
        self._trusted_bytes = _ON_TRUST_BYTES_MAX
        self._read_bytes = READ_BYTES_MAX
        self._on_read: Callable[[], None] | None = None
        self._drained = asyncio.Event()
        self._drained.set()
        self._reason = "the connection was closed"

    @property
    def peer_host(self) -> str:
        peer = self._transport.get_extra_info("peername")
        return str(peer[0]) if peer else ""

    @property
    def unsent_bytes(self) -> int:
        return 0 if self._transport.is_closing() else self._transport.get_write_buffer_size()

    @property
    def unfinished(self) -> Unfinished | None:
        return None if self._frame is None else Unfinished(self._filled_bytes, self._frame_bytes)

    def on_read(self, callback: Callable[[], None]) -> None:
        self._on_read = callback

    def send(self, *frames: Sequence[Buffer]) -> None:
        if not self._transport.is_closing():
            buffers: list[Buffer] = []
            for parts in frames:
                buffers += sum(map(len, parts)).to_bytes(_PREFIX_BYTES), *parts
            self._transport.writelines(buffers)

    def send_joined(self, frames: Buffer) -> None:
        if not self._transport.is_closing():
            self._transport.writelines([frames])

    async def drained(self) -> None:
        await self._drained.wait()

    def limit_frames(self, bytes_max: int) -> None:
        self._frame_bytes_max = bytes_max

    def pause_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(UNSENT_BYTES_LOW)
        self._receiver = self._accept(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()
        self._frame = self._on_read = None
        self._receiver.link_lost(str(exc) if exc else self._reason)

    def pause_writing(self) -> None:
        self._drained.clear()

    def resume_writing(self) -> None:
        self._drained.set()

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._frame is None:
            if not self._prefix and self._read_bytes == READ_BYTES_MAX:
                return self._scratch
            self._scratch[: len(self._prefix)] = self._prefix
            return self._scratch[len(self._prefix) : self._read_bytes]
        if self._filled_bytes == len(self._frame):
            self._continue_frame(self._frame)
        return self._frame[self._filled_bytes :]

    def buffer_updated(self, nbytes: int) -> None:
        if self._frame is None:
            self._cut_frames(len(self._prefix) + nbytes)
        else:
            self._filled_bytes += nbytes
            if self._filled_bytes < self._frame_bytes:
                return
            frame, self._frame = self._frame, None
            if self._on_read and len(frame) > READ_BYTES_MAX:
                # The next is likely large too, and may have to wait with what it has brought.
                self._read_bytes = _PEEK_BYTES
            self._receiver.frame_received(frame)
        if self._on_read:
            self._on_read()

    def _cut_frames(self, size_bytes: int) -> None:
        self._prefix, self._read_bytes = b"", READ_BYTES_MAX
        data, at = self._scratch, 0
        while at + _PREFIX_BYTES <= size_bytes:
            if self._transport.is_closing():
                return
            [length] = _PREFIX.unpack_from(data, at)
            if length > self._frame_bytes_max:
                self._reason = f"a frame of {length} bytes exceeds {self._frame_bytes_max}"
                self.close()
                return
            start, at = at + _PREFIX_BYTES, at + _PREFIX_BYTES + length
            if at > size_bytes:
                self._frame_bytes, self._filled_bytes = length, size_bytes - start
                self._frame = memoryview(bytearray(data[start:size_bytes]))
                return
            self._receiver.frame_received(memoryview(bytearray(data[start:at])))
        if at < size_bytes:
            self._prefix = bytes(data[at:size_bytes])

    def _continue_frame(self, start: memoryview) -> None:
        self._trusted_bytes = max(self._trusted_bytes, 4 * len(start))
        # Zeros would cost a bookie a twelfth of its time, and nobody sees a frame until it is full.
        self._frame = memoryview(_new_bytearray(None, min(self._frame_bytes, self._trusted_bytes)))
        self._frame[: len(start)] = start
        self._filled_bytes = len(start)


class _AcceptedLink(TcpLink):
    links: set[TcpLink]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.links.add(self)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.links.discard(self)
        super().connection_lost(exc)


class _TcpListener:
    def __init__(self, server: asyncio.Server, links: set[TcpLink], handshakes: Handshakes) -> None:
        self.port: int = server.sockets[0].getsockname()[1]
        self._server = server
        self._links = links
        self._handshakes = handshakes

    def close(self) -> None:
        self._server.close()
        self._handshakes.abort_all()
        for link in list(self._links):
            link.close()


class TcpNetwork:
    """For one event loop, which fills and empties the scratch buffer in one step."""

    def __init__(self, certificates: Certificates | None = None) -> None:
        self._scratch = memoryview(bytearray(READ_BYTES_MAX))
        self._certificates = certificates
        self._handshakes = Handshakes()

    async def listen(
        self,
        host: str,
        port: int,
        accept: Accept,
        frame_bytes_max: int,
        tls: ssl.SSLContext | None = None,
    ) -> Listener:
        links: set[TcpLink] = set()
        handshakes = Handshakes()
        if tls is None and self._certificates:
            tls = self._certificates.listening("peers")

        def new_link() -> asyncio.BaseProtocol:
            link = _AcceptedLink(accept, frame_bytes_max, self._scratch)
            link.links = links
            return TlsLayer(link, tls, handshakes) if tls else link

        loop = asyncio.get_running_loop()
        try:
            server = await loop.create_server(new_link, host, port, backlog=1024)
        except OSError as error:
            address = join_address(host, port)
            raise Unavailable(f"cannot listen on {address}: {_cause(error)}") from error
        return _TcpListener(server, links, handshakes)

    async def connect(self, address: str, accept: Accept, frame_bytes_max: int) -> None:
        host, port = split_address(address)
        link, layer = TcpLink(accept, frame_bytes_max, self._scratch), None
        try:
            if own := self._certificates:
                name = own.peer_name or host
                layer = TlsLayer(link, own.current.connecting, self._handshakes, name)
            async with asyncio.timeout(CONNECT_SECONDS_MAX):
                loop = asyncio.get_running_loop()
                await loop.create_connection(lambda: layer or link, host, port)
                if layer:
                    await layer.established()
        except OSError as error:
            kind = Refused if isinstance(error, ConnectionRefusedError) else Unavailable
            raise kind(f"cannot connect to {address}: {_cause(error)}") from error


def _cause(error: OSError) -> str:
    if error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return error.strerror or str(error) or "timed out"
