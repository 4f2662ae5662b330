"""TLS between a TCP transport and a protocol.

The event loop's own layer keeps buffers as large as the largest frame that has passed. Measured
with uvloop and 300 connections that had each echoed one frame of 1 MiB, it held 1,665 KiB for each
and this layer 197 KiB, at about the same CPU. It also tells neither side why a handshake failed,
has no limit on their number, and does not count as unsent what it has passed to the socket.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Callable, Iterable
from typing import Any, cast

from tierlog.runtime.handshakes import Handshakes, explain
from tierlog.runtime.network import Buffer

_RECORD_BYTES_MAX = 16 << 10
_SLICE_BYTES = 64 << 10
"""A memory BIO never shrinks, so it gets no more than this at a time."""


def under_tls(
    new_protocol: Callable[[], asyncio.BaseProtocol], context: ssl.SSLContext | None
) -> Callable[[], asyncio.BaseProtocol]:
    """For `create_server`, in place of its `ssl`."""
    if context is None:
        return new_protocol
    handshakes = Handshakes()
    return lambda: TlsLayer(new_protocol(), context, handshakes)


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """The socket's protocol, and the link's transport once the handshake is done."""

    _transport: asyncio.Transport

    def __init__(
        self,
        link: asyncio.BaseProtocol,
        context: ssl.SSLContext,
        handshakes: Handshakes,
        host: str | None = None,
    ) -> None:
        """On the connecting side, `host` is the name that the peer must prove."""
        super().__init__()
        self._link = link
        self._handshakes = handshakes
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, host is None, host)
        self._settled = asyncio.Event()
        self._open = False
        self._error: OSError | None = None

    async def established(self) -> None:
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            self.abort()
            raise
        if not self._open:
            raise self._error or OSError("it hung up in the TLS handshake: has it got TLS on?")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._handshakes.begin(self._transport)
        self._advance()

    def data_received(self, data: bytes) -> None:
        view = memoryview(data)
        for at in range(0, len(view), _SLICE_BYTES):
            if not self._transport.is_closing():
                self._incoming.write(view[at : at + _SLICE_BYTES])
                self._advance()

    def connection_lost(self, exc: Exception | None) -> None:
        self._handshakes.end(self._transport)
        self._settled.set()
        if self._open:
            self._link.connection_lost(self._error or exc)
        del self._link  # The link holds this layer, and the pair should not wait for a collection.

    def pause_writing(self) -> None:
        self._link.pause_writing()

    def resume_writing(self) -> None:
        self._link.resume_writing()

    def write(self, data: Buffer) -> None:
        if self.is_closing():
            return
        view, records = memoryview(data).cast("B"), []
        for at in range(0, len(view), _SLICE_BYTES):
            self._tls.write(view[at : at + _SLICE_BYTES])
            records.append(self._outgoing.read())
        self._transport.writelines(records)

    def writelines(self, parts: Iterable[Buffer]) -> None:
        self.write(b"".join(parts))

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def abort(self) -> None:
        self._transport.abort()

    def close(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # It would wait for the peer's farewell.
            self._tls.unwrap()
        self._flush()
        self._transport.close()

    def pause_reading(self) -> None:
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._transport.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._transport.set_write_buffer_limits(high, low)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "peercert":
            return self._tls.getpeercert()
        own = {"ssl_object": self._tls, "sslcontext": self._tls.context}
        return own.get(name) or self._transport.get_extra_info(name, default)

    def _advance(self) -> None:
        try:
            if not self._open:
                self._tls.do_handshake()
                self._flush()
                self._open = True
                self._handshakes.end(self._transport)
                self._settled.set()
                self._link.connection_made(self)
            self._decrypt()
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._error = OSError(explain(error))
            self._handshakes.report(self._transport, str(self._error))
            self._flush()  # An alert, which tells the peer why.
            if self._open:
                self._transport.abort()
            else:
                self._transport.close()
        self._flush()

    def _decrypt(self) -> None:
        link = self._link
        while (self._incoming.pending or self._tls.pending()) and not self.is_closing():
            if isinstance(link, asyncio.BufferedProtocol):
                # Its buffer may be shared, so it is filled and handed back in one step.
                buffer = cast(bytearray, link.get_buffer(-1))
                if count := cast(int, self._tls.read(len(buffer), buffer)):
                    link.buffer_updated(count)
                    continue
            elif data := self._tls.read(_RECORD_BYTES_MAX):
                cast(asyncio.Protocol, link).data_received(data)
                continue
            self.close()

    def _flush(self) -> None:
        if self._outgoing.pending and not self.is_closing():
            self._transport.write(self._outgoing.read())
