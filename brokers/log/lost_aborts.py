"""The transactions whose abort marker may have been in a gap. A salvage aborts them all.

Until it has, the gap says that it has aborts, which nobody can read. So no reader of committed
records, and no offloader, gets past the records before it.
"""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from bookies import protocol
from bookies.client.placement import NotEnoughBookies, place
from bookies.client.reader import read_entries
from bookies.client.recovery import NeedsOperator
from bookies.protocol import READ_BYTES_MAX, About, Prefix, SegmentRef
from brokers.log.context import LogContext
from brokers.log.owned_record import OwnedRecord
from brokers.log.producers import OpenTransaction, Producers
from metadata.topics.partitions import PartitionRecord, Segment
from tierlog.records.batch import marker_batch, read_header, split
from tierlog.records.entry import Aborted, Committed, Entry, Kind, build_entry
from tierlog.runtime.tasks import outcomes


async def abort_undecided(context: LogContext, owned_record: OwnedRecord) -> bool:
    """Returns whether there was such a gap. All other segments must be readable."""
    gaps = [s for s in owned_record.record.sealed_segments if s.has_aborts and not s.replicas]
    if gaps:
        undecided = await _find_undecided(context, owned_record)
        for gap in gaps:
            await _write_markers(context, owned_record, gap, undecided[gap.id])
    return bool(gaps)


async def _find_undecided(
    context: LogContext, owned_record: OwnedRecord
) -> dict[str, list[OpenTransaction]]:
    """By gap: those that were open at its start, unless something after it tells their end."""
    record = owned_record.record
    open_: dict[int, OpenTransaction] = {}
    at_gaps: dict[str, list[OpenTransaction]] = {}
    known: dict[int, list[range]] = {}
    for begun in Producers(record.producers).transactions.values():
        known[begun.producer_id] = [range(begun.first_offset, record.next_offset + 1)]
    for segment in record.sealed_segments:
        if segment.has_aborts and not segment.replicas:
            at_gaps[segment.id], open_ = list(open_.values()), {}
        async for entry in _transactional_entries(context, owned_record, segment):
            for header, _ in split(entry.batches):
                who, at = header.producer_id, header.base_offset
                if header.control:
                    open_.pop(who, None)
                    known.setdefault(who, []).append(range(_first_offset(entry), at))
                elif who not in open_:
                    open_[who] = OpenTransaction(who, header.producer_epoch, at, entry.arrival_ms)
    return {
        gap: [t for t in some if not any(t.first_offset in r for r in known.get(t.producer_id, ()))]
        for gap, some in at_gaps.items()
    }


async def _transactional_entries(
    context: LogContext, owned_record: OwnedRecord, segment: Segment
) -> AsyncIterator[Entry]:
    offset = max(segment.first_offset, owned_record.record.start_offset)
    while segment.replicas and offset < segment.sealed_end:
        read = read_entries(context.pool, owned_record.partition, segment, offset, READ_BYTES_MAX)
        for entry in await read:
            offset = entry.end_offset
            if read_header(entry.batches).transactional:
                yield entry


def _first_offset(marker: Entry) -> int:
    """Of the marker's transaction, if it says. Otherwise its own."""
    if marker.kind == Kind.ABORT:
        return Aborted.from_note(marker.note).first_offset
    if marker.kind == Kind.COMMIT:
        return Committed.from_note(marker.note).first_offset
    return marker.first_offset


async def _write_markers(
    context: LogContext, owned_record: OwnedRecord, gap: Segment, undecided: list[OpenTransaction]
) -> None:
    """They take the gap's last offsets, in a segment of their own.

    It is listed first, or the bookies would drop it. If it is then never written, the next salvage
    finds it lost, and begins again.
    """
    first_offset = gap.sealed_end - len(undecided)
    if first_offset < gap.first_offset:
        raise NeedsOperator(
            f"the lost offsets from {gap.first_offset} on are too few for the abort markers of "
            f"{len(undecided)} transactions: delete the records before them, and salvage again"
        )
    now_ms = context.runtime.clock.now_ms()
    entries = [_marker(begun, at, now_ms) for at, begun in enumerate(undecided, first_offset)]
    rest = replace(gap, end_offset=first_offset, has_aborts=False)
    parts = [rest] if first_offset > gap.first_offset else []
    if not entries:
        await owned_record.update(lambda record: with_parts(record, gap, parts))
        return
    quorum = context.copies // 2 + 1
    markers = replace(
        gap,
        id=context.runtime.new_id(),
        first_offset=first_offset,
        ack_quorum=quorum,
        copies=context.copies,
        replicas=place(context.pool, context.copies, quorum),
        size_bytes=sum(len(entry.encoded) for entry in entries),
    )
    await owned_record.update(lambda record: with_parts(record, gap, [*parts, markers]))
    ref, payload = (
        SegmentRef.of(owned_record.partition, markers),
        [entry.encoded for entry in entries],
    )
    answers = await outcomes(
        context.pool.call(protocol.COPY, About(replica.bookie, ref), payload)
        for replica in markers.replicas
    )
    if sum(isinstance(answer, Prefix) for answer in answers) < quorum:
        raise NotEnoughBookies("too few bookies took the abort markers: salvage again")


def _marker(begun: OpenTransaction, offset: int, now_ms: int) -> Entry:
    return build_entry(
        [(marker_batch(begun.producer_id, begun.producer_epoch, False, now_ms), 1)],
        first_offset=offset,
        arrival_ms=now_ms,
        max_timestamp_ms=-1,
        kind=Kind.ABORT,
        note=Aborted(begun.producer_id, begun.first_offset, offset).to_note(),
    )


def with_parts(record: PartitionRecord, segment: Segment, parts: list[Segment]) -> PartitionRecord:
    """Unless the segment was dropped or changed in the meantime."""
    rows = (parts if listed == segment else [listed] for listed in record.segments)
    return replace(record, segments=tuple(part for row in rows for part in row))
