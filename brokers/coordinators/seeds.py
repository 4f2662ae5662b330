"""Consumer positions after a restore.

`tierlog restore` runs before there is a bookie to write to, so it leaves the positions in the
metadata store. A log's first coordinator moves them into the log before it answers anybody.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from brokers.coordinators.frames import C, FrameReader, encode_frames
from brokers.coordinators.state_log import StateLog
from cursor.changes import Change, Roster, Settled
from cursor.groups import Groups
from cursor.members import Now
from metadata.coordinator_logs import LOGS, log_of
from metadata.store import Delete, Put, Store, scan
from tierlog.names import PartitionId

SEEDS = "group-seeds/"
GROUP_FRAMES: FrameReader[Change] = FrameReader(Change)


async def seed_positions(
    store: Store,
    copies: Iterable[bytes],
    clamps: Mapping[PartitionId, Callable[[int], int]],
    now_ms: int,
) -> int:
    """Keep the committed positions of the copied logs, and return how many groups have any.

    `clamps` has each restored partition, and moves an offset in its lost tail back to its end.
    """
    now = Now(now_ms, 0)
    changes: list[list[Change]] = [[] for _ in range(LOGS)]
    copied, restored = Groups(_ignore), Groups(_ignore)
    for copy in copies:
        for change in GROUP_FRAMES.read_batches(copy, "the bucket's copy of a group log"):
            copied.apply(change, now)
    for key, group in copied.by_key.items():
        positions = [
            replace(position, offset=clamp(position.offset))
            for position in group.positions.committed.values()
            if (clamp := clamps.get(PartitionId(position.topic_id, position.partition)))
        ]
        if positions:
            # The retention starts anew, since nobody could read while the cluster was lost.
            roster = Roster(protocol_type=group.rebalancer.protocol_type, settled_ms=now_ms)
            restored.apply(Settled(key, roster), now)
            restored.find(key).positions.commit(positions)
    for change in restored.snapshot():
        changes[log_of(*change.group)].append(change)
    for number, seed in enumerate(changes):
        await plant_seed(store, f"{SEEDS}{number}/", seed)
    return len(restored.by_key)


async def seeded_logs(store: Store) -> list[int]:
    return [n for n in range(LOGS) if (await store.range(f"{SEEDS}{n}/", limit=1)).items]


async def plant_seed(store: Store, prefix: str, changes: Sequence[object]) -> None:
    for index, frame in enumerate(encode_frames(changes) if changes else ()):
        await store.transact([], [Put(f"{prefix}{index:08}", frame)])


async def adopt_seed(
    store: Store, prefix: str, reader: FrameReader[C], log: StateLog[C], apply: Callable[[C], None]
) -> None:
    """Serve nobody before this returns: a seed that is still there could undo a later change."""
    seed = [item async for page in scan(store, prefix) for item in page.items]
    for item in seed:
        for change in reader.read_frame(item.value, item.key):
            apply(change)
            log.add(change)
    if seed:
        await log.flush()
    for item in seed:
        await store.transact([], [Delete(item.key)])


def _ignore(change: Change) -> None:
    pass
