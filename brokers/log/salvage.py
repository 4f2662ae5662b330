"""Giving up offsets whose records are lost, on the operator's word, so that the log goes on."""

from msgspec.structs import replace

from bookies import protocol
from bookies.protocol import About, SegmentRef
from brokers.log.context import LogContext
from brokers.log.tenure import Tenure
from metadata.erasures import fail_erasures
from metadata.partitions import PartitionRecord, Segment
from tierlog.cold.layout import ColdPartition
from tierlog.runtime.tasks import gather

GAP_OFFSETS = 1 << 32
"""Far more than a lost tail can have held, so that none of its offsets is issued again."""


def with_gap_at_end(record: PartitionRecord, gap_id: str, now_ms: int) -> PartitionRecord:
    end = record.next_offset + GAP_OFFSETS
    settled = record.stable_offset == record.next_offset
    return replace(
        record,
        segments=(*record.segments, _gap(gap_id, record.next_offset, end, now_ms)),
        next_offset=end,
        stable_offset=end if settled else record.stable_offset,
    )


async def give_up_unreadable(context: LogContext, tenure: Tenure, namespace: str) -> None:
    """Turn into a gap the part of each sealed segment that no bookie holds from its start on.

    The bucket and each bookie that is not declared lost must answer, since silence proves nothing.
    """
    await tenure.refresh()
    for segment in tenure.record.sealed_segments:
        if segment.replicas:
            await _give_up(context, tenure, namespace, segment)


async def _give_up(context: LogContext, tenure: Tenure, namespace: str, segment: Segment) -> None:
    pool, ref = context.pool, SegmentRef.of(tenure.partition, segment)
    present = [replica.bookie for replica in segment.replicas if not pool.is_lost(replica.bookie)]
    held = await gather(pool.call(protocol.MEASURE, About(bookie, ref)) for bookie in present)
    end = max((prefix.end_offset for prefix in held), default=segment.first_offset)
    if end >= segment.sealed_end:
        return
    context.cold.forget(cold := ColdPartition(namespace, *tenure.partition))
    manifest = await context.cold.manifest(cold)
    if manifest and manifest.end_offset >= segment.sealed_end:
        await tenure.update(lambda record: record.without_segments_before(segment.sealed_end))
        return
    kept = [replace(segment, end_offset=end)] if end > segment.first_offset else []
    parts = [*kept, _gap(context.runtime.new_id(), end, segment.sealed_end, segment.sealed_ms)]

    def cut(record: PartitionRecord) -> PartitionRecord:
        rows = (parts if listed == segment else [listed] for listed in record.segments)
        return replace(record, segments=tuple(part for row in rows for part in row))

    lost, now_ms = range(end, segment.sealed_end), context.runtime.clock.now_ms()
    await fail_erasures(context.store, tenure.partition, lost, now_ms)
    await tenure.update(cut)


def _gap(gap_id: str, first_offset: int, end_offset: int, now_ms: int) -> Segment:
    return Segment(
        id=gap_id,
        first_offset=first_offset,
        end_offset=end_offset,
        ack_quorum=0,
        copies=0,
        replicas=(),
        opened_ms=now_ms,
        sealed_ms=now_ms,
    )
