"""Consumer positions and transactional ids after a restore.

`tierlog restore` runs before there is a bookie to write to, so it leaves them in the
metadata store. A log's first coordinator moves them into the log before it answers anybody.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from brokers.state.frames import C, FrameReader, encode_frames
from brokers.state.state_log import StateLog
from brokers.transactions.machine import Phase, Target, Transactions
from brokers.transactions.shard import TRANSACTION_FRAMES
from cursor.groups.changes import (
    Change,
    Committed,
    CommittedOffset,
    GroupKey,
    Roster,
    Settled,
    Slot,
    Staged,
    Unstaged,
)
from cursor.groups.group import Groups
from cursor.groups.members import Now
from metadata.store import Delete, Put, Store, scan
from metadata.topics.coordinator_logs import LOGS, log_of
from tierlog.names import PartitionId

SEEDS = "group-seeds/"
TRANSACTION_SEEDS = "transaction-seeds/"
GROUP_FRAMES: FrameReader[Change] = FrameReader(Change)


async def seed_positions(
    store: Store,
    copies: Iterable[bytes],
    clamps: Mapping[PartitionId, Callable[[int], int]],
    now_ms: int,
    committing: Container[tuple[int, Target]] = (),
    is_whole: Callable[[str, int, int], bool] = lambda *_: True,
) -> int:
    """Keep the committed positions of the copied logs, and return how many groups have any.

    `clamps` has each restored partition, and moves an offset in its lost tail back to its end.
    `committing` has each producer whose commit was decided, with its targets.
    """
    now = Now(now_ms, 0)
    changes: list[list[Change]] = [[] for _ in range(LOGS)]
    copied, restored = Groups(_ignore), Groups(_ignore)
    for copy in copies:
        stored = GROUP_FRAMES.read_batches(copy, "the copy of a group log")
        for change in _without_broken(_with_lost_stages(stored), is_whole):
            copied.apply(change, now)
    for key, group in copied.by_key.items():
        for producer_id in list(group.positions.stages):
            group.positions.decide(producer_id, (producer_id, Target(*key)) in committing)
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


def _with_lost_stages(changes: Iterable[Change]) -> Iterator[Change]:
    """A hole in the log may have taken a transaction's stage, and left its commit.

    That would pass for a plain commit, but for the end of the stage which follows it.
    """
    staging: set[tuple[GroupKey, int]] = set()
    for change, following in pairwise([*changes, None]):
        if isinstance(change, Staged):
            staging.add((change.group, change.producer_id))
        elif isinstance(change, Unstaged):
            staging.discard((change.group, change.producer_id))
        elif (
            isinstance(change, Committed)
            and isinstance(following, Unstaged)
            and following.group == change.group
            and (change.group, following.producer_id) not in staging
        ):
            yield Staged(change.group, following.producer_id, 0, change.positions)
        if change:
            yield change


def _without_broken(
    changes: Iterable[Change], is_whole: Callable[[str, int, int], bool]
) -> Iterator[Change]:
    """A position that a transaction committed must not outlive the records that it wrote.

    Nor may a later transaction's position, which would skip the same input.
    """
    staged: dict[tuple[GroupKey, CommittedOffset], bool] = {}
    stopped: set[tuple[GroupKey, Slot]] = set()
    for change in changes:
        key = change.group
        if isinstance(change, Staged):
            for each in change.positions:
                staged[key, each] = is_whole(key.namespace, change.producer_id, each.committed_ms)
        elif isinstance(change, Committed):
            own = [each for each in change.positions if (key, each) in staged]
            stopped.update((key, each.slot) for each in own if not staged[key, each])
            dropped = {each for each in own if (key, each.slot) in stopped}
            change = Committed(key, tuple(p for p in change.positions if p not in dropped))
        yield change


async def seed_transactions(
    store: Store, logs: Iterable[bytes], now_ms: int
) -> set[tuple[int, Target]]:
    """End every transaction: as it was decided, or else as if it had timed out.

    Returns each producer and target of the commits that may lack their markers.
    """
    table, committing = Transactions(_ignore), set[tuple[int, Target]]()
    for log in logs:
        for change in TRANSACTION_FRAMES.read_batches(log, "a transaction log"):
            table.apply(change)
    for key, transaction in list(table.by_key.items()):
        if transaction.phase is Phase.COMMITTING:
            committing.update((transaction.producer.id, each) for each in transaction.targets)
        elif transaction.phase is Phase.ONGOING:
            table.fence(key, now_ms)
        if table.by_key[key].ending:
            table.complete(key, now_ms)
    for number in range(LOGS):
        seed = [each for each in table.snapshot() if log_of(*each.key) == number]
        await plant_seed(store, f"{TRANSACTION_SEEDS}{number}/", seed)
    return committing


async def seeded_logs(store: Store, prefix: str = SEEDS) -> list[int]:
    keys = [item.key async for page in scan(store, prefix) for item in page.items]
    return sorted({int(key.removeprefix(prefix).partition("/")[0]) for key in keys})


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


def _ignore(change: object) -> None:
    pass
