"""Consumer positions after a restore."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import pairwise

from msgspec.structs import replace

from brokers.state.frames import FrameReader
from brokers.state.seeds import plant_seed
from cursor.groups.changes import (
    Change,
    Committed,
    CommittedOffset,
    Configured,
    GroupKey,
    Roster,
    Settled,
    Shared,
    Slot,
    Staged,
    Unstaged,
)
from cursor.groups.groups import Groups
from cursor.groups.members import Now
from metadata.store import Store
from metadata.topics.coordinator_logs import LOGS, log_of
from tierlog.names import PartitionId

SEEDS = "group-seeds/"
GROUP_FRAMES: FrameReader[Change] = FrameReader(Change)


async def seed_positions(
    store: Store,
    copies: Iterable[bytes],
    clamps: Mapping[PartitionId, Callable[[int], int]],
    now_ms: int,
    committing: Container[tuple[int, GroupKey]] = (),
    is_whole: Callable[[str, int, int], bool] = lambda *_: True,
) -> int:
    """Keep the copied logs' settings and positions, and return how many groups have positions.

    `clamps` has each restored partition, and moves an offset in its lost tail back to its end.
    `committing` has each producer whose commit was decided, with its groups.
    """
    now = Now(now_ms, 0)
    changes: list[list[Change]] = [[] for _ in range(LOGS)]
    copied, restored = Groups(lambda _: None), Groups(lambda _: None)
    for copy in copies:
        stored = GROUP_FRAMES.read_batches(copy, "the copy of a group log")
        for change in _without_broken(_with_lost_stages(stored), is_whole):
            copied.apply(change, now)
    for key, group in copied.by_key.items():
        for producer_id in list(group.positions.stages):
            group.positions.decide(producer_id, (producer_id, key) in committing)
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
    with_positions = len(restored.by_key)
    for key, group in copied.by_key.items():
        if group.settings:
            restored.apply(Configured(key, group.settings), now)
        if group.share:
            restored.apply(Shared(key, group.share.epoch + 1, topics=group.share.topics), now)
    for change in restored.snapshot():
        changes[log_of(*change.group)].append(change)
    for number, seed in enumerate(changes):
        await plant_seed(store, f"{SEEDS}{number}/", seed)
    return with_positions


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
