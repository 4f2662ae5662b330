"""Which of a bookie's segments it may forget. Absence from etcd is not enough: etcd may be old."""

from enum import Enum, auto
from typing import NamedTuple

from bookies.journal.index import Index
from bookies.protocol import SegmentRef
from bookies.server.erasure_marks import ErasureMarks
from metadata.cluster.halt import halt
from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.store import OPERATIONS_MAX, Store
from metadata.topics.lost_partitions import is_purged, report_lost
from metadata.topics.partitions import (
    EMPTIED_MAX,
    PartitionRecord,
    decode_partition,
    partition_key,
    segment_order,
)
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.names import PartitionId


class Fate(Enum):
    KEPT = auto()
    DROPPED = auto()
    UNHEARD_OF = auto()
    """The record is from before the segment was opened."""


class Findings(NamedTuple):
    dropped: list[str]
    undecided: list[SegmentRef]
    """Their partition's record is lost, so they stay."""


def fate_of_unlisted(segment: SegmentRef, record: PartitionRecord, erased: bool) -> Fate:
    """A segment opens at its record's next offset, which never falls."""
    if segment.first_offset < record.next_offset or segment.id in record.emptied:
        return Fate.DROPPED
    all_are_named = segment_order(segment.id) and len(record.emptied) < EMPTIED_MAX
    if segment.first_offset > record.next_offset or all_are_named:
        return Fate.UNHEARD_OF
    # It was most likely closed as empty, and the partition's next record will settle that.
    return Fate.DROPPED if erased else Fate.KEPT


async def find_dropped(
    store: Store, cluster_id: str, index: Index, marks: ErasureMarks
) -> Findings:
    """List first, then read: a segment is in etcd before any bookie sees it. Raises WentBack."""
    local: dict[PartitionId, list[SegmentRef]] = {}
    for replica in index.values():
        local.setdefault(PartitionId(*replica.segment.partition), []).append(replica.segment)
    partitions, dropped, undecided = list(local), [], []
    for start in range(0, len(partitions), OPERATIONS_MAX - 1):
        some = partitions[start : start + OPERATIONS_MAX - 1]
        cluster, *items = await store.get_many([CLUSTER_KEY, *map(partition_key, some)])
        if not cluster or formats.decode(cluster.value, Cluster, CLUSTER_KEY).id != cluster_id:
            raise Unavailable("the metadata is not this bookie's cluster's; deleting nothing")
        for partition, item in zip(some, items, strict=True):
            if item:
                record = decode_partition(item).record
                dropped += await _dropped_from(store, record, local[partition], marks)
            elif await is_purged(store, partition.topic_id):
                dropped += [segment.id for segment in local[partition]]
            else:
                undecided += local[partition]
                await report_lost(store, partition)
    return Findings(dropped, undecided)


async def _dropped_from(
    store: Store, record: PartitionRecord, local: list[SegmentRef], marks: ErasureMarks
) -> list[str]:
    listed, dropped = {segment.id for segment in record.named_segments}, []
    for segment in (segment for segment in local if segment.id not in listed):
        fate = fate_of_unlisted(segment, record, marks.reaches(segment))
        partition = PartitionId(*segment.partition)
        # A broker that was paused through a purge may have made a fresh record.
        if fate == Fate.UNHEARD_OF and not await is_purged(store, partition.topic_id):
            raise await halt(
                store,
                f"a bookie holds records of partition {partition} from offset "
                f"{segment.first_offset} on, which it does not list",
            )
        if fate != Fate.KEPT:
            dropped.append(segment.id)
    return dropped
