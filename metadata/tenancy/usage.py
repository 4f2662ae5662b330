"""How much a tenant or a namespace stores."""

import itertools
from collections.abc import Iterator, Mapping

from metadata.store import OPERATIONS_MAX, Store
from metadata.topics.partitions import decode_partition, partition_key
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
    while some := list(itertools.islice(partitions, OPERATIONS_MAX // 2)):
        items = await store.get_many([*map(partition_key, some), *(f"{UPKEEP}{p}" for p in some)])
        for item in items[: len(some)]:
            record = decode_partition(item).record
            for segment in record.without_segments_before(record.start_offset).segments:
                hot_bytes += segment.size_bytes or open_bytes.get(segment.id, 0)
        for item in filter(None, items[len(some) :]):
            cold_bytes += formats.decode(item.value, Upkeep, item.key).cold_bytes
    return hot_bytes, cold_bytes
