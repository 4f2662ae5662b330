"""Sending a reply, whose memory counts in the budget until the client has read it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field

from aiohttp import hdrs, web

from brokers.listeners.unread import hold_until_read
from brokers.protocols.http.record_json import Body, Large
from brokers.protocols.http.route import Call
from tierlog.errors import Unavailable
from tierlog.runtime.network import Buffer

STREAMS_MAX = 1000
WRITE_SECONDS_MAX = 30
OPEN_STREAMS = web.AppKey("open_streams", set[object])
PIECE_BYTES = 256 << 10
_AT_ONCE_BYTES_MAX = 64 << 10


@dataclass(slots=True)
class Reply:
    body: Body
    media_type: str
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


def is_small(body: Body) -> bool:
    return all(not isinstance(part, Large) for part in body) and (
        sum(map(len, body)) <= _AT_ONCE_BYTES_MAX
    )


def bytes_of(body: Body) -> bytes:
    return b"".join(_pieces(body))


@contextlib.contextmanager
def lasting(call: Call) -> Iterator[None]:
    """For a reply that has no end: an event stream or a socket."""
    streams = call.request.app[OPEN_STREAMS]
    if len(streams) >= STREAMS_MAX:
        raise Unavailable(f"a broker serves {STREAMS_MAX} streams and sockets at most")
    streams.add(call)
    try:
        yield
    finally:
        streams.remove(call)


async def in_time(call: Call, writing: Awaitable[None]) -> None:
    try:
        async with asyncio.timeout(WRITE_SECONDS_MAX):
            await writing
    except TimeoutError:
        call.hang_up()
        raise ConnectionAbortedError from None


async def respond(call: Call, reply: Reply) -> web.StreamResponse:
    call.memory.release()
    response: web.StreamResponse
    if is_small(reply.body):
        response = web.Response(body=bytes_of(reply.body))
    else:
        response = web.StreamResponse()
        if not any(isinstance(part, Large) for part in reply.body):
            response.content_length = sum(map(len, reply.body))
    response.set_status(reply.status)
    response.headers.update(reply.headers)
    response.headers[hdrs.CONTENT_TYPE] = reply.media_type
    if not isinstance(response, web.Response):
        with contextlib.suppress(ConnectionError):
            await response.prepare(call.request)
            await send(call, reply.body, response.write)
    return response


async def send(call: Call, body: Body, write: Callable[[Buffer], Awaitable[object]]) -> None:
    """Releases `call.reading`. Raises ConnectionError if the client is gone, or was cut off."""
    sent_bytes, pieces = 0, _pieces(body)
    encodes = any(isinstance(part, Large) for part in body)

    def next_piece() -> bytes:
        return next(pieces, b"")

    with call.reading as memory:
        budget, size_bytes = call.core.budget, sum(map(len, body))
        if not hold_until_read(budget, memory, size_bytes, lambda: sent_bytes, call.hang_up):
            raise ConnectionAbortedError
        while piece := await call.core.runtime.blocking(next_piece) if encodes else next_piece():
            await write(piece)
            sent_bytes += len(piece)


def _pieces(body: Body) -> Iterator[bytes]:
    """Each is a copy, so that the socket's buffer pins no more than it holds."""
    gathered: list[Buffer] = []
    size_bytes = 0
    for part in body:
        for some in part.pieces() if isinstance(part, Large) else _slices(part):
            gathered.append(some)
            if (size_bytes := size_bytes + len(some)) >= PIECE_BYTES:
                yield b"".join(gathered)
                gathered, size_bytes = [], 0
    if size_bytes:
        yield b"".join(gathered)


def _slices(data: Buffer) -> Iterator[Buffer]:
    if len(data) <= PIECE_BYTES:
        yield data
    else:
        view = memoryview(data)
        yield from (view[at : at + PIECE_BYTES] for at in range(0, len(view), PIECE_BYTES))
