"""Subscriptions after a restore. As for groups, the cursors wait in the metadata store."""

from collections.abc import Callable, Mapping

from brokers.state.frames import FrameReader
from brokers.state.seeds import plant_seed
from cursor.subscriptions.acks import Cursor, apply
from cursor.subscriptions.changes import Change
from cursor.subscriptions.definition import Definition
from metadata.store import Put, Store
from metadata.topics.subscriptions import seed_prefix, subscription_key
from tierlog import formats
from tierlog.names import PartitionId

CURSOR_FRAMES: FrameReader[Change] = FrameReader(Change)


async def seed_subscriptions(
    store: Store,
    copies: Mapping[PartitionId, bytes],
    clamps: Mapping[PartitionId, Callable[[int], int]],
) -> int:
    """`copies` has the log of each partition's cursors. Returns how many subscriptions there are.

    Where a partition's copy lacks a subscription, that begins at the partition's start.
    """
    latest: dict[str, Definition] = {}
    for partition, copy in copies.items():
        if (clamp := clamps.get(partition)) is None:
            continue
        cursors: dict[str, Cursor] = {}
        for change in CURSOR_FRAMES.read_batches(copy, "the bucket's copy of a subscription log"):
            apply(cursors, change)
        seed: list[Change] = []
        for cursor in cursors.values():
            key = subscription_key(partition.topic_id, cursor.definition.name)
            latest[key] = max(latest.get(key, cursor.definition), cursor.definition, key=_age)
            cursor.consumers, cursor.acks.floor = [], clamp(cursor.acks.floor)
            seed += cursor.snapshot()
        await plant_seed(store, seed_prefix(partition), seed)
    for key, definition in latest.items():
        await store.transact([], [Put(key, formats.encode(definition))])
    return len(latest)


def _age(definition: Definition) -> tuple[int, int]:
    return definition.created_ms, definition.version
