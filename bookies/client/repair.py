"""Bringing sealed segments back to their number of copies."""

from msgspec.structs import replace

from bookies.client.copying import copy_segment
from bookies.client.placement import NotEnoughBookies, spares
from bookies.client.pool import BookiePool
from metadata.cluster.nodes import Nodes
from metadata.store import Store
from metadata.topics.partitions import (
    PartitionRecord,
    Replica,
    Segment,
    load_partition,
    update_partition,
)
from tierlog.errors import TierlogError
from tierlog.names import PartitionId


def is_whole(replica: Replica, nodes: Nodes) -> bool:
    """On a live bookie that has found no damage since it got the replica."""
    node = nodes.live_bookies.get(replica.bookie)
    lost = nodes.bookie_state(replica.bookie) == "lost"
    return node is not None and not lost and replica.boot > node.damaged_through


def needs_repair(segment: Segment, nodes: Nodes) -> bool:
    """Also true on a full bookie, where it is eviction that helps."""
    return len(segment.replicas) < segment.copies or not all(
        is_whole(replica, nodes)
        and nodes.bookie_state(replica.bookie) == "active"
        and not nodes.live_bookies[replica.bookie].read_only
        for replica in segment.replicas
    )


async def repair_partition(pool: BookiePool, store: Store, partition: PartitionId) -> None:
    """Check each sealed segment's replicas, and copy what they lack. Raises the first failure."""
    failure: TierlogError | None = None
    for segment in (await load_partition(store, partition)).record.sealed_segments:
        try:
            if segment.replicas:
                await _repair_segment(pool, store, partition, segment)
        except TierlogError as error:
            failure = failure or error
    if failure:
        raise failure


async def _repair_segment(
    pool: BookiePool, store: Store, partition: PartitionId, segment: Segment
) -> None:
    nodes = pool.nodes
    listed = [replica.bookie for replica in segment.replicas]
    staying = [
        at for at in listed if at in nodes.live_bookies and nodes.bookie_state(at) == "active"
    ]
    whole: list[Replica] = []
    cause = "no other bookie can take one"
    for bookie in [*staying, *(at for at in spares(pool, staying) if at not in listed)]:
        if len(whole) < segment.copies:
            try:
                whole.append(await copy_segment(pool, partition, segment, bookie))
            except TierlogError as error:
                cause = str(error)
    # Until there are enough whole copies, a doubtful one may yet be needed.
    holding = [replica.bookie for replica in whole]
    doubtful = [
        r for r in segment.replicas if r.bookie not in holding and not pool.is_lost(r.bookie)
    ]
    replicas = tuple(whole if len(whole) >= segment.copies else whole + doubtful)
    if whole:
        await update_partition(store, partition, lambda old: _relisted(old, segment, replicas))
    if len(whole) < segment.copies:
        raise NotEnoughBookies(
            f"segment {segment.id} of partition {partition} has {len(whole)} good copies of "
            f"{segment.copies}: {cause}"
        )


def _relisted(
    record: PartitionRecord, segment: Segment, replicas: tuple[Replica, ...]
) -> PartitionRecord:
    """Unless the segment was dropped or changed in the meantime."""
    repaired = replace(segment, replicas=replicas)
    return replace(record, segments=tuple(repaired if s == segment else s for s in record.segments))
