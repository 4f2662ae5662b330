"""A partition's record: its epoch and its hot segments. Only compare-and-swap changes it."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from metadata.store import OPERATIONS_MAX, Condition, Delete, Item, Keys, Operation, Put, Unchanged
from tierlog import formats
from tierlog.errors import BrokenInvariant, Corrupt, OutcomeUnknown, Unavailable
from tierlog.names import PartitionId

PARTITIONS = "partitions/"
OWNERS = "owners/"
OPEN = "open/"
"""Marks each partition with an open segment, so that brokers find orphans without a full scan."""
USED = "used/"
"""Marks each partition that has a record, so that a lost one is not taken for an unused one."""

OFFSET_GAP = 10**12
"""Skipped after a tail that may be lost. It is eleven days at a million records a second."""
SWAP_ATTEMPTS_MAX = 8
EMPTIED_MAX = 32
_ORDERED_ID = re.compile(r"([0-9]+)\.([0-9]+)\..+")


class LostRecord(Corrupt):
    code = "lost_partition_record"

    @classmethod
    def of(cls, partition: object) -> "LostRecord":
        return cls(
            f"the record of partition {partition} is missing from the metadata. Nothing is "
            "deleted. Put the key back as it last was, or run `tierlog restore` into an empty etcd"
        )


class Replica(msgspec.Struct, frozen=True, array_like=True):
    bookie: str
    boot: int


class Segment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    first_offset: int
    end_offset: int | None = None
    """None while the segment is open."""
    ack_quorum: int
    copies: int
    """How many replicas it should have."""
    replicas: tuple[Replica, ...]
    """Empty only for a gap: offsets that hold no records, because an operator gave them up."""
    opened_ms: int
    sealed_ms: int = 0
    size_bytes: int = 0
    has_aborts: bool = False

    @property
    def sealed_end(self) -> int:
        if self.end_offset is None:
            raise BrokenInvariant(f"segment {self.id} is still open")
        return self.end_offset


def ordered_segment_id(epoch: int, count: int, unique: str) -> str:
    """From format 2 on, an id tells which of two segments is the later, without their record."""
    return f"{epoch}.{count}.{unique}"


def segment_order(segment_id: str) -> tuple[int, int] | None:
    """Its owner's epoch, and how many that owner had made. None for an id of format 1."""
    match = _ORDERED_ID.fullmatch(segment_id)
    return (int(match[1]), int(match[2])) if match else None


class PartitionRecord(formats.Stored, frozen=True, kw_only=True):
    epoch: int = 0
    start_offset: int = 0
    """Earlier records have expired or were deleted. It only rises."""
    next_offset: int = 0
    """The end of the last sealed segment."""
    stable_offset: int = 0
    """Every transaction with a record before this offset has its marker before `next_offset`."""
    producers: bytes = b""
    """The owner's snapshot of its producers and open transactions, as of `next_offset`."""
    segments: tuple[Segment, ...] = ()
    """Contiguous and in order. Only the last may be open."""
    emptied: Annotated[tuple[str, ...], formats.Since(2)] = ()
    """The segments with ordered ids that were closed as empty at `next_offset`, up to a limit.

    A bookie may hold unacknowledged entries of one. By this it tells them from entries that are
    newer than the record.
    """
    successor: Annotated[Segment | None, formats.Since(2)] = None
    """The segment that follows the open one, and may already hold acknowledged records.

    It starts wherever the open one turns out to end, so its `first_offset` is only a lower bound.
    """

    @property
    def named_segments(self) -> tuple[Segment, ...]:
        """All that bookies must keep."""
        return (*self.segments, self.successor) if self.successor else self.segments

    @property
    def open_segment(self) -> Segment | None:
        if self.segments and self.segments[-1].end_offset is None:
            return self.segments[-1]
        return None

    @property
    def sealed_segments(self) -> tuple[Segment, ...]:
        return self.segments[:-1] if self.open_segment else self.segments

    @property
    def hot_offset(self) -> int:
        """Earlier offsets are in the cold tier only."""
        return self.segments[0].first_offset if self.segments else self.next_offset

    def without_segments_before(self, offset: int) -> Self:
        kept = (s for s in self.segments if s.end_offset is None or s.end_offset > offset)
        return replace(self, segments=tuple(kept))


class Owner(formats.Stored, frozen=True, kw_only=True):
    """Lives under the broker's lease."""

    broker: int
    epoch: int


class Loaded(NamedTuple):
    record: PartitionRecord
    revision: int
    """0 for a partition that has never been used, and so has no record yet."""


def partition_key(partition: PartitionId) -> str:
    return f"{PARTITIONS}{partition}"


def owner_key(partition: PartitionId) -> str:
    return f"{OWNERS}{partition}"


def used_key(partition: PartitionId) -> str:
    return f"{USED}{partition}"


def mark_used(partition: PartitionId) -> Put:
    return Put(used_key(partition), formats.encode(formats.Stored()))


def decode_partition(item: Item | None) -> Loaded:
    if item is None:
        return Loaded(PartitionRecord(), 0)
    return Loaded(formats.decode(item.value, PartitionRecord, item.key), item.revision)


def decode_unless_lost(partition: PartitionId, item: Item | None, used: Item | None) -> Loaded:
    """The record and its mark, as read at one revision."""
    if used and not item:
        raise LostRecord.of(partition)
    return decode_partition(item)


async def load_partition(store: Keys, partition: PartitionId) -> Loaded:
    return (await load_partitions(store, [partition]))[0]


async def load_partitions(store: Keys, partitions: Sequence[PartitionId]) -> list[Loaded]:
    loaded: list[Loaded] = []
    for start in range(0, len(partitions), OPERATIONS_MAX // 2):
        some = partitions[start : start + OPERATIONS_MAX // 2]
        items = await store.get_many([*map(partition_key, some), *map(used_key, some)])
        loaded += map(decode_unless_lost, some, items, items[len(some) :])
    return loaded


async def swap_partition(
    store: Keys,
    partition: PartitionId,
    old: Loaded,
    new: PartitionRecord,
    conditions: Sequence[Condition] = (),
    operations: Sequence[Operation] = (),
) -> Loaded | None:
    """One compare-and-swap. None if the record is no longer `old`, or a condition fails."""
    key = partition_key(partition)
    writes: list[Operation] = [Put(key, formats.encode(new)), *operations]
    if not old.revision:
        conditions = [*conditions, Unchanged(used_key(partition), 0)]
        writes.append(mark_used(partition))
    if new.open_segment and not old.record.open_segment:
        writes.append(Put(f"{OPEN}{partition}", formats.encode(formats.Stored())))
    elif old.record.open_segment and not new.open_segment:
        writes.append(Delete(f"{OPEN}{partition}"))
    revision = await store.transact([Unchanged(key, old.revision), *conditions], writes)
    return None if revision is None else Loaded(new, revision)


async def update_partition(
    store: Keys,
    partition: PartitionId,
    change: Callable[[PartitionRecord], PartitionRecord],
    known: Loaded | None = None,
) -> Loaded:
    """Apply `change` to the current record, starting from `known` if given.

    `change` must return an equal record when its work is already there: that is how a swap whose
    reply was lost is recognised.
    """
    for _ in range(SWAP_ATTEMPTS_MAX):
        old, known = known or await load_partition(store, partition), None
        new = change(old.record)
        if new == old.record:
            return old
        try:
            if swapped := await swap_partition(store, partition, old, new):
                return swapped
        except OutcomeUnknown:
            continue
    raise Unavailable(f"the record of partition {partition} could not be updated")
