"""An owner's hold on a partition's record, for one epoch. All its changes go through here."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from brokers.log.producers import Producers
from metadata.store import Keys
from metadata.topics.partitions import (
    EMPTIED_MAX,
    Loaded,
    PartitionRecord,
    Replica,
    Segment,
    load_partition,
    segment_order,
    update_partition,
)
from tierlog.errors import Fenced
from tierlog.names import PartitionId


class Roll(NamedTuple):
    """Close a segment, open one, or both. It is fixed once made, so it can be tried again."""

    closed: Segment | None
    opened: Segment | None
    next_offset: int
    stable_offset: int
    producers: bytes

    @classmethod
    def at(
        cls, end_offset: int, producers: Producers, closed: Segment | None, opened: Segment | None
    ) -> "Roll":
        stable_offset = producers.stable_offset(end_offset)
        return cls(closed, opened, end_offset, stable_offset, producers.snapshot())

    def apply(self, record: PartitionRecord) -> PartitionRecord:
        """Within an epoch only its owner rolls, so another open segment means that this is done."""
        if _id(record.open_segment) != _id(self.closed):
            return record
        kept = self.closed and self.closed.sealed_end > self.closed.first_offset
        added = [segment for segment in (self.closed if kept else None, self.opened) if segment]
        emptied = record.emptied if record.next_offset == self.next_offset else ()
        if self.closed and not kept and segment_order(self.closed.id):
            emptied = (*emptied, self.closed.id)[-EMPTIED_MAX:]
        return replace(
            record,
            emptied=emptied,
            successor=None,
            segments=(*record.sealed_segments, *added),
            next_offset=self.next_offset,
            stable_offset=self.stable_offset,
            producers=self.producers,
        )


def unlisted(record: PartitionRecord, segment_id: str, short: set[Replica]) -> PartitionRecord:
    """Without those replicas of a sealed segment, unless repair has since made it rely on them."""

    def edited(segment: Segment) -> Segment:
        if segment.id != segment_id or segment.end_offset is None:
            return segment
        kept = tuple(replica for replica in segment.replicas if replica not in short)
        return replace(segment, replicas=kept) if len(kept) >= segment.ack_quorum else segment

    return replace(record, segments=tuple(map(edited, record.segments)))


def _id(segment: Segment | None) -> str | None:
    return segment.id if segment else None


class OwnedRecord:
    """The offloader and repair change the record too, but never its epoch or its open segment."""

    def __init__(self, store: Keys, partition: PartitionId, loaded: Loaded) -> None:
        self.partition = partition
        self.epoch = loaded.record.epoch
        self.record = loaded.record
        self.unresolved: Roll | None = None
        """A roll that the owner has made, and that `record` may not show yet."""
        self.changed: Callable[[PartitionRecord], None] = lambda old: None
        self.ended: Callable[[], None] = lambda: None
        self._store = store
        self._revision = loaded.revision

    @property
    def segments(self) -> tuple[Segment, ...]:
        """Where the acknowledged records are."""
        return (self.unresolved.apply(self.record) if self.unresolved else self.record).segments

    def observe(self, record: PartitionRecord, revision: int) -> None:
        if revision <= self._revision:
            return
        if record.epoch != self.epoch:
            self.ended()
            return
        old, self.record, self._revision = self.record, record, revision
        self.changed(old)

    async def refresh(self) -> None:
        """Returns only if no takeover had begun when it was called."""
        loaded = await load_partition(self._store, self.partition)
        self._check_epoch(loaded.record)
        self.observe(*loaded)

    async def update(self, change: Callable[[PartitionRecord], PartitionRecord]) -> None:
        def checked(record: PartitionRecord) -> PartitionRecord:
            self._check_epoch(record)
            return change(record)

        known = Loaded(self.record, self._revision)
        self.observe(*await update_partition(self._store, self.partition, checked, known))

    def _check_epoch(self, record: PartitionRecord) -> None:
        if record.epoch != self.epoch:
            self.ended()
            raise Fenced(f"partition {self.partition} has a later owner")
