"""Limits on HTTP connections: how many there are, and how long one may keep the broker waiting."""

import asyncio
import logging
import math
from typing import cast

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from brokers.listeners.connections import Connections, Listening
from brokers.memory.pool import NoRoom
from brokers.protocols.http.bodies import READ_BUFFER_BYTES
from tierlog.errors import Unavailable

HEAD_SECONDS_MAX = 10
"""From a connection's start, or a later request's first byte, to the end of the headers."""
USUAL_HEAD_BYTES = 16 << 10
LARGE_HEADS_BYTES_MAX = 16 << 20
"""What the requests with larger headers may have in memory together."""
UNREAD_SECONDS_MAX = 60
SURPLUS_MAX = 256
"""Connections past the limit that live long enough to be told so."""
_PROBES = ("/healthz", "/readyz")
log = logging.getLogger(__name__)


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp quotes a line that it cannot parse or agree to, and that may hold a token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg = f"{record.msg}: {type(error).__name__}"
        record.exc_info, record.levelno, record.levelname = None, logging.WARNING, "WARNING"
    return record.name != "aiohttp.websocket"


log.addFilter(_without_request_text)
logging.getLogger("aiohttp.websocket").addFilter(_without_request_text)


class HttpConnections(Connections):
    def __init__(self, listening: Listening) -> None:
        super().__init__(listening, "HTTP", SURPLUS_MAX)
        self.large_heads_bytes = 0

    def count_head(self, old_bytes: int, new_bytes: int) -> bool:
        """False if there is no room for it."""
        old_bytes, new_bytes = (max(0, each - USUAL_HEAD_BYTES) for each in (old_bytes, new_bytes))
        self.large_heads_bytes += new_bytes - old_bytes
        return not new_bytes or self.large_heads_bytes <= LARGE_HEADS_BYTES_MAX

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        if connection in self.surplus:
            connection.close()  # After this reply.
            if request.path not in _PROBES:
                self.listening.meters.connection_refused(self.label)
                limit = self.listening.connections_max
                raise Unavailable(f"the broker is at its limit of {limit} HTTP connections")
        connection.serving, connection.head_deadline = True, math.inf
        head_bytes = sum(len(name) + len(text) for name, text in request.raw_headers)
        try:
            if not self.count_head(0, head_bytes):
                connection.close()
                raise NoRoom("too many requests have large headers")
            return await handler(request)
        finally:
            self.count_head(head_bytes, 0)
            connection.serving = False


class Connection(web.RequestHandler):
    _socket: asyncio.Transport

    def __init__(self, server: web.Server, connections: HttpConnections) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=connections.listening.idle_seconds,
            logger=log,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            read_bufsize=READ_BUFFER_BYTES,
        )
        self.serving = False
        self.head_deadline = self._read_deadline = math.inf
        self._head_bytes = 0
        """Of headers that have not ended yet."""
        self._last_body: StreamReader | None = None
        self._all = connections
        self._now = connections.listening.runtime.clock.monotonic

    def abort(self) -> None:
        self._socket.abort()

    def review(self, now: float) -> None:
        if now > min(self.head_deadline, self._read_deadline):
            self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        super().connection_made(transport)
        self.head_deadline = self._now() + HEAD_SECONDS_MAX
        if not self._all.add(self):
            self.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._all.remove(self)
        self._count_head(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if data and not self.serving:
            self.head_deadline = min(self.head_deadline, self._now() + HEAD_SECONDS_MAX)
        queued = len(self._messages)
        in_head = not self._upgraded and (self._last_body is None or self._last_body.is_eof())
        super().data_received(data)
        if len(self._messages) > queued:
            self._last_body = self._messages[-1][1]
            self._count_head(0)
        elif in_head:
            self._count_head(self._head_bytes + len(data))

    def _count_head(self, size_bytes: int) -> None:
        before, self._head_bytes = self._head_bytes, size_bytes
        if not self._all.count_head(before, size_bytes):
            self.abort()

    def pause_writing(self) -> None:
        self._read_deadline = self._now() + UNREAD_SECONDS_MAX
        super().pause_writing()

    def resume_writing(self) -> None:
        self._read_deadline = math.inf
        super().resume_writing()
