"""A partition's record: its epoch and its hot segments. Only compare-and-swap changes it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from metadata.store import Condition, Delete, Item, Operation, Put, Store, Unchanged
from tierlog import formats
from tierlog.errors import BrokenInvariant, OutcomeUnknown, Unavailable
from tierlog.names import PartitionId

PARTITIONS = "partitions/"
OWNERS = "owners/"
OPEN = "open/"
"""Marks each partition with an open segment, so that brokers find orphans without a full scan."""

SWAP_ATTEMPTS_MAX = 8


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


def decode_partition(item: Item | None) -> Loaded:
    if item is None:
        return Loaded(PartitionRecord(), 0)
    return Loaded(formats.decode(item.value, PartitionRecord, item.key), item.revision)


async def load_partition(store: Store, partition: PartitionId) -> Loaded:
    return decode_partition(await store.get(partition_key(partition)))


async def swap_partition(
    store: Store,
    partition: PartitionId,
    old: Loaded,
    new: PartitionRecord,
    conditions: Sequence[Condition] = (),
    operations: Sequence[Operation] = (),
) -> Loaded | None:
    """One compare-and-swap. None if the record is no longer `old`, or a condition fails."""
    key = partition_key(partition)
    writes: list[Operation] = [Put(key, formats.encode(new)), *operations]
    if new.open_segment and not old.record.open_segment:
        writes.append(Put(f"{OPEN}{partition}", formats.encode(formats.Stored())))
    elif old.record.open_segment and not new.open_segment:
        writes.append(Delete(f"{OPEN}{partition}"))
    revision = await store.transact([Unchanged(key, old.revision), *conditions], writes)
    return None if revision is None else Loaded(new, revision)


async def update_partition(
    store: Store,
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
