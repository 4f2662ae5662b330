"""Reading a segment from whichever replica answers. Every read stops at the segment's end."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from bookies import protocol
from bookies.client.pool import BookiePool
from bookies.protocol import About, FindTime, Prefix, Range, Read, SegmentRef
from metadata.topics.partitions import Segment
from tierlog.errors import Corrupt, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.records.entry import Aborted, Entry, parse_entries
from tierlog.runtime.tasks import outcomes

HEDGE_SECONDS = 0.25
"""How long a replica may stay silent before the next one is asked as well."""
T = TypeVar("T")


async def read_entries(
    pool: BookiePool, partition: PartitionId, segment: Segment, offset: int, bytes_max: int
) -> list[Entry]:
    """At least one entry, checked and contiguous, from the one that holds `offset`."""
    ref, end = SegmentRef.of(partition, segment), segment.sealed_end

    async def ask(bookie: str) -> list[Entry]:
        request = Read(bookie, ref, offset, end, bytes_max, checked=False)
        data = await pool.call(protocol.READ, request)
        with contextlib.suppress(Corrupt):
            return _check(data, offset, end)
        # The bookie must find the damage itself, so that its copy is mended.
        return _check(await pool.call(protocol.READ, replace(request, checked=True)), offset, end)

    return await _from_any(pool, partition, segment, ask)


async def read_aborts(pool: BookiePool, partition: PartitionId, segment: Segment) -> list[Aborted]:
    """The transactions whose abort marker lies in this segment, in the markers' order."""
    if not segment.has_aborts:
        return []
    span = (SegmentRef.of(partition, segment), segment.first_offset, segment.sealed_end)
    return await _from_any(
        pool, partition, segment, lambda bookie: pool.call(protocol.ABORTS, Range(bookie, *span))
    )


async def find_entry(
    pool: BookiePool, partition: PartitionId, segment: Segment, offset: int, timestamp_ms: int
) -> int:
    """Where the first entry from `offset` with a record that late starts, or the segment's end."""
    query = (SegmentRef.of(partition, segment), offset, segment.sealed_end, timestamp_ms)
    return await _from_any(
        pool, partition, segment, lambda at: pool.call(protocol.FIND_TIME, FindTime(at, *query))
    )


async def written_part(pool: BookiePool, partition: PartitionId, segment: Segment) -> Segment:
    """An open segment as if closed at its longest replica. Its last entries may never count."""
    ref = SegmentRef.of(partition, segment)
    calls = [pool.call(protocol.MEASURE, About(r.bookie, ref)) for r in segment.replicas]
    ends = [found.end_offset for found in await outcomes(calls) if isinstance(found, Prefix)]
    if not ends:
        raise Unavailable(f"no bookie of segment {segment.id} answers")
    return replace(segment, end_offset=max(ends))


def _check(data: memoryview, offset: int, end_offset: int) -> list[Entry]:
    entries = list(parse_entries(data))
    starts = [entry.first_offset for entry in entries]
    ends = [entry.end_offset for entry in entries]
    if not entries or not starts[0] <= offset < ends[0] or ends[-1] > end_offset:
        raise Corrupt("it sent the wrong entries")
    if starts[1:] != ends[:-1]:
        raise Corrupt("it sent entries with a gap")
    return entries


async def _from_any(
    pool: BookiePool, partition: PartitionId, segment: Segment, ask: Callable[[str], Awaitable[T]]
) -> T:
    """Raises Corrupt only if no replica is left that might have the answer."""
    untried = sorted((replica.bookie for replica in segment.replicas), key=pool.reads_slowly)
    asked: dict[asyncio.Future[T], str] = {}
    failures: dict[str, BaseException] = {}
    while untried or asked:
        if untried:
            asked[pool.tasks.attempt(ask(untried[0]))] = untried[0]
            del untried[0]
        seconds = HEDGE_SECONDS if untried else None
        await asyncio.wait(asked, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for call in [call for call in asked if call.done()]:
            bookie = asked.pop(call)
            try:
                answer = call.result()
            except TierlogError as error:
                failures[bookie] = error
            else:
                for slow in asked.values():
                    pool.note_slow_read(slow)
                return answer
    hopeless = all(isinstance(why, Corrupt) or pool.is_lost(at) for at, why in failures.items())
    reasons = "; ".join(f"bookie {bookie}: {why}" for bookie, why in failures.items())
    raise (Corrupt if hopeless else Unavailable)(
        f"cannot read segment {segment.id} of partition {partition}: {reasons}"
    )
