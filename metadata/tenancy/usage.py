"""How much a tenant or a namespace stores."""

import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

from metadata.store import OPERATIONS_MAX, Store
from metadata.topics.partitions import Segment, decode_partition, partition_key
from metadata.topics.upkeep import UPKEEP, Upkeep
from tierlog import formats
from tierlog.names import PartitionId

STORED = "stored/"


class StoredBytes(formats.Stored, frozen=True, kw_only=True):
    """Kept for each scope with a storage quota, so that every broker goes by one figure."""

    scope_id: str
    size_bytes: int


async def measure(
    store: Store, partitions: Iterator[PartitionId], open_bytes: Mapping[str, int]
) -> tuple[int, int]:
    """The hot and the cold bytes. `open_bytes` has the size of each open segment, by its id."""
    hot_bytes = cold_bytes = 0
    async for _, hot, cold in sizes(store, partitions, lambda _, it: open_bytes.get(it.id, 0)):
        hot_bytes, cold_bytes = hot_bytes + hot, cold_bytes + cold
    return hot_bytes, cold_bytes


async def sizes(
    store: Store,
    partitions: Iterator[PartitionId],
    open_bytes: Callable[[PartitionId, Segment], int],
) -> AsyncIterator[tuple[PartitionId, int, int]]:
    """Each partition with its hot and its cold bytes."""
    while some := list(itertools.islice(partitions, OPERATIONS_MAX // 2)):
        items = await store.get_many([*map(partition_key, some), *(f"{UPKEEP}{p}" for p in some)])
        for partition, item, upkeep in zip(some, items, items[len(some) :], strict=False):
            record = decode_partition(item).record
            segments = record.without_segments_before(record.start_offset).segments
            hot = sum(each.size_bytes or open_bytes(partition, each) for each in segments)
            cold = formats.decode(upkeep.value, Upkeep, upkeep.key).cold_bytes if upkeep else 0
            yield partition, hot, cold
