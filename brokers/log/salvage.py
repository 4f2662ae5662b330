"""Giving up offsets whose records are lost, on the operator's word, so that the log goes on."""

from msgspec.structs import replace

from bookies import protocol
from bookies.protocol import About, SegmentRef
from brokers.log.context import LogContext
from brokers.log.lost_aborts import abort_undecided, with_parts
from brokers.log.owned_record import OwnedRecord
from brokers.log.partition import Partition
from brokers.log.producers import Producers
from metadata.cluster.nodes import BOOKIES
from metadata.jobs.erasures import fail_erasures
from metadata.topics.partitions import PartitionRecord, Segment
from tierlog.cold.layout import ColdPartition
from tierlog.runtime.tasks import gather

GAP_OFFSETS = 1 << 32
"""Far more than a lost tail can have held, so that none of its offsets is issued again."""


def with_gap_at_end(record: PartitionRecord, gap_id: str, now_ms: int) -> PartitionRecord:
    """An open transaction ends in the gap. Left open, it could share the next one's commit."""
    end, producers = record.next_offset + GAP_OFFSETS, Producers(record.producers)
    gap = _gap(gap_id, record.next_offset, end, now_ms, bool(producers.transactions))
    producers.transactions.clear()
    return replace(
        record,
        segments=(*record.segments, gap),
        next_offset=end,
        stable_offset=end,
        producers=producers.snapshot(),
    )


async def salvage(context: LogContext, partition: Partition) -> list[tuple[int, int]]:
    """Returns the gaps of the hot tier."""
    # The bookies may have been declared lost a moment ago.
    if declared := (await context.store.range(BOOKIES)).items:
        await context.pool.nodes.bookie_cache.reach(max(item.revision for item in declared))
    await partition.seal()
    await _give_up_unreadable(context, partition.owned_record, partition.topic.namespace)
    if partition.keys:
        partition.keys.forget()
    sealed = partition.owned_record.record.sealed_segments
    gaps = [(gap.first_offset, gap.sealed_end) for gap in sealed if not gap.replicas]
    if await abort_undecided(context, partition.owned_record):
        # What this owner remembers of entries and aborts is no longer what the log holds.
        await partition.hand_over()
    return gaps


async def _give_up_unreadable(
    context: LogContext, owned_record: OwnedRecord, namespace: str
) -> None:
    """Turn into a gap the part of each sealed segment that no bookie holds from its start on.

    The bucket and each bookie that is not declared lost must answer, since silence proves nothing.
    """
    await owned_record.refresh()
    for segment in owned_record.record.sealed_segments:
        if segment.replicas:
            await _give_up(context, owned_record, namespace, segment)


async def _give_up(
    context: LogContext, owned_record: OwnedRecord, namespace: str, segment: Segment
) -> None:
    pool, ref = context.pool, SegmentRef.of(owned_record.partition, segment)
    present = [replica.bookie for replica in segment.replicas if not pool.is_lost(replica.bookie)]
    held = await gather(pool.call(protocol.MEASURE, About(bookie, ref)) for bookie in present)
    end = max((prefix.end_offset for prefix in held), default=segment.first_offset)
    if end >= segment.sealed_end:
        return
    context.cold.forget(cold := ColdPartition(namespace, *owned_record.partition))
    manifest = await context.cold.manifest(cold)
    if manifest and manifest.end_offset >= segment.sealed_end:
        await owned_record.update(lambda record: record.without_segments_before(segment.sealed_end))
        return
    kept = [replace(segment, end_offset=end)] if end > segment.first_offset else []
    gap_id = context.runtime.new_id()
    parts = [*kept, _gap(gap_id, end, segment.sealed_end, segment.sealed_ms, segment.has_aborts)]
    lost, now_ms = range(end, segment.sealed_end), context.runtime.clock.now_ms()
    await fail_erasures(context.store, owned_record.partition, lost, now_ms)
    await owned_record.update(lambda record: with_parts(record, segment, parts))


def _gap(gap_id: str, first_offset: int, end_offset: int, now_ms: int, has_aborts: bool) -> Segment:
    return Segment(
        id=gap_id,
        first_offset=first_offset,
        end_offset=end_offset,
        ack_quorum=0,
        copies=0,
        replicas=(),
        opened_ms=now_ms,
        sealed_ms=now_ms,
        has_aborts=has_aborts,
    )
