"""Telling a partition whose record was purged from one whose record has been lost."""

from collections.abc import Callable

from metadata.store import Item, Put, Store, Unchanged, delete_prefix, scan
from metadata.topics.partitions import PARTITIONS, USED, mark_used, partition_key, used_key
from metadata.topics.subscriptions import cursor_log, served_partition
from tierlog import formats
from tierlog.names import PartitionId

PURGED = "purged/"
"""Names each purged topic for good: a bookie may be down for any time, and then asks."""


async def mark_purged(store: Store, topic_id: str) -> None:
    """Before the first record of its partitions, or of its subscriptions' logs, is deleted."""
    await store.transact([], [Put(_purged_key(topic_id), formats.encode(formats.Stored()))])
    for owner_id in (topic_id, cursor_log(PartitionId(topic_id, 0)).topic_id):
        await delete_prefix(store, f"{USED}{owner_id}/")


async def is_purged(store: Store, topic_id: str) -> bool:
    return await store.get(_purged_key(topic_id)) is not None


async def report_lost(store: Store, partition: PartitionId) -> None:
    """A bookie holds its records, so it was in use, whatever became of its mark."""
    absent = (partition_key(partition), used_key(partition), _purged_key(partition.topic_id))
    if not await store.get(used_key(partition)):
        await store.transact([Unchanged(key, 0) for key in absent], [mark_used(partition)])


async def find_lost(
    store: Store, visit: Callable[[Item], None] = lambda item: None
) -> list[PartitionId]:
    """`visit` sees each partition's record on the way, which saves it a scan of its own."""
    unseen = await _names(store, USED)
    async for page in scan(store, PARTITIONS):
        for item in page.items:
            unseen.discard(item.key.removeprefix(PARTITIONS))
            visit(item)
    suspects = map(PartitionId.parse, sorted(unseen))
    # A purge between the two listings takes the mark away too.
    return [partition for partition in suspects if await store.get(used_key(partition))]


async def mark_all_used(store: Store) -> None:
    """For the partitions that no server which knows the mark has written."""
    for name in sorted(await _names(store, PARTITIONS) - await _names(store, USED)):
        partition = PartitionId.parse(name)
        not_purged = Unchanged(_purged_key(partition.topic_id), 0)
        await store.transact([not_purged], [mark_used(partition)])


def _purged_key(topic_id: str) -> str:
    """The logs of a topic's subscriptions go with it."""
    served = served_partition(PartitionId(topic_id, 0))
    return PURGED + (served.topic_id if served else topic_id)


async def _names(store: Store, prefix: str) -> set[str]:
    return {i.key.removeprefix(prefix) async for page in scan(store, prefix) for i in page.items}
