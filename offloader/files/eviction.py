"""Eviction: offloaded segments leave the metadata, and the bookies then free their space."""

import contextlib

from metadata.topics.partitions import load_partition, swap_partition
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from tierlog.errors import OutcomeUnknown
from tierlog.names import PartitionId


async def evict(context: Context, partition: PartitionId, end_offset: int) -> int:
    """Drop the segments before `end_offset`, which a manifest must cover. Returns the revision."""
    context.guard.check()
    conditions = [context.guard.not_moved]
    for _ in range(ATTEMPTS_MAX):
        old = await load_partition(context.store, partition)
        new = old.record.without_segments_before(end_offset)
        if new == old.record:
            return old.revision
        with contextlib.suppress(OutcomeUnknown):
            if done := await swap_partition(context.store, partition, old, new, conditions):
                return done.revision
    raise Superseded(f"partition {partition} keeps changing, or the store has been moved")
