"""A request's body. Each of its forms is reserved in the memory budget before it is made."""

import asyncio
import zlib

from aiohttp import web

from brokers.memory.pool import NoRoom, Reservation
from brokers.protocols.http.errors import RequestTimeout, RequestTooLarge, UnsupportedMediaType
from tierlog.errors import Invalid
from tierlog.records.kernel.json_text import count_values
from tierlog.runtime import Blocking

BODY_BYTES_MAX = 32 << 20
BODY_SECONDS_MAX = 60
VALUES_MAX = 1_000_000
"""In one JSON body."""
ENCODINGS = ("gzip", "deflate")
READ_BUFFER_BYTES = 64 << 10
_BUFFERED_BYTES_MAX = 2 * READ_BUFFER_BYTES + (256 << 10)
"""aiohttp stops reading after the read that takes it past twice its buffer."""
_USUAL_BYTES_MAX = 2 << 20
"""The first guess at a body whose size is not told."""
_VALUE_BYTES = 128
_EITHER_HEADER = 32 + zlib.MAX_WBITS


async def read_body(
    request: web.Request, memory: Reservation, blocking: Blocking, bytes_max: int
) -> bytearray | bytes:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", *ENCODINGS):
        raise UnsupportedMediaType(f"a body's Content-Encoding is {' or '.join(ENCODINGS)}")
    body = await _receive(request, memory, bytes_max)
    if not body or encoding not in ENCODINGS:
        return body
    # aiohttp would inflate even the bodies that are refused, and on the event loop.
    for guess_bytes in sorted({min(_USUAL_BYTES_MAX, bytes_max), bytes_max}):
        await memory.grow(2 * guess_bytes, finishing=True)
        inflated = await blocking(_inflate, body, guess_bytes)
        if len(inflated) <= guess_bytes:
            memory.resize(len(inflated))
            return inflated
        del inflated
        memory.resize(len(body))
    raise _too_large(bytes_max)


async def reserve_for_json(body: bytearray | bytes, memory: Reservation) -> None:
    """For its objects, and the batches that are made of them."""
    if (values := count_values(memoryview(body))) > VALUES_MAX:
        raise RequestTooLarge(
            f"a request may hold {VALUES_MAX} JSON values, and this one has {values}"
        )
    # One character beyond the first 65,536 makes Python keep its whole string in four bytes each.
    copies = 2 if body.isascii() and b"\\u" not in body else 5
    await memory.grow(copies * len(body) + values * _VALUE_BYTES, finishing=True)


async def _receive(request: web.Request, memory: Reservation, bytes_max: int) -> bytearray:
    body = bytearray()
    if not request.body_exists:
        return body
    if (told_bytes := request.content_length or 0) > bytes_max:
        raise _too_large(bytes_max)
    evicted = False

    def evict() -> None:
        nonlocal evicted
        if not timeout.expired():
            evicted = True
            timeout.reschedule(0)

    async def reserve(size_bytes: int) -> None:
        memory.unwatch()
        await memory.grow(
            size_bytes - memory.size_bytes, False, min(size_bytes, _BUFFERED_BYTES_MAX)
        )
        memory.watch(lambda: len(body), evict)

    try:
        async with asyncio.timeout(BODY_SECONDS_MAX) as timeout:
            await reserve(told_bytes)
            async for chunk in request.content.iter_any():
                if (size_bytes := len(body) + len(chunk)) > bytes_max:
                    raise _too_large(bytes_max)
                if size_bytes > memory.size_bytes:
                    await reserve(min(2 * size_bytes, bytes_max))
                body += chunk
    except TimeoutError:
        if evicted:
            raise NoRoom("the body comes too slowly, and other requests wait") from None
        raise RequestTimeout(f"the body took over {BODY_SECONDS_MAX} s to arrive") from None
    except (web.RequestPayloadError, ConnectionError):
        raise Invalid("the body is cut short or badly encoded") from None
    finally:
        memory.unwatch()
    memory.resize(len(body))
    return body


def _inflate(data: bytearray, bytes_max: int) -> bytes:
    """Stops once it has more than `bytes_max`."""
    inflater = zlib.decompressobj(_EITHER_HEADER)
    try:
        body = inflater.decompress(data, bytes_max + 1)
    except zlib.error:
        raise Invalid("the body is badly encoded") from None
    if len(body) <= bytes_max and (not inflater.eof or inflater.unused_data):
        raise Invalid("the compressed body is cut short, or has bytes after its end")
    return body


def _too_large(bytes_max: int) -> RequestTooLarge:
    return RequestTooLarge(f"a request body may have {bytes_max >> 20} MiB at most")
