"""The durable part of a cursor: a floor, the acknowledgements beyond it, failures and redrives."""

from collections.abc import Iterator

from msgspec.structs import replace
from pyroaring import BitMap64

from cursor.subscriptions.changes import (
    Acked,
    Attached,
    Change,
    Dropped,
    Failed,
    Opened,
    Redone,
    Redriven,
    Split,
    pack,
    unpack,
)
from cursor.subscriptions.definition import Definition
from cursor.subscriptions.failures import FAILED_JOINTLY, Failures
from cursor.subscriptions.redriven import RedrivenSet
from tierlog.records.pulsar_headers import BATCH_MESSAGES_MAX

FAILED_AGAIN = "it has failed again after a redrive"


class AckSet:
    """Every offset below `floor`, Pulsar's mark-delete position, and those in `beyond`."""

    def __init__(self, floor: int) -> None:
        self.floor = floor
        self.beyond = BitMap64()

    def __contains__(self, offset: int) -> bool:
        return offset < self.floor or offset in self.beyond

    def add(self, offsets: BitMap64, floor: int) -> None:
        self.floor = max(self.floor, floor)
        self.beyond |= offsets
        self.beyond.remove_range(0, self.floor)

    def missing_between(self, first: int, end: int) -> int:
        first = max(first, self.floor)
        return end - first - self.beyond.range_cardinality(first, end) if first < end else 0

    def next_missing(self, offset: int) -> int:
        offset, step = max(offset, self.floor), 1
        while step:
            if self.beyond.contains_range(offset, offset + step):
                offset, step = offset + step, 2 * step
            else:
                step //= 2
        return offset


class Cursor:
    """One subscription in one partition. A seek makes a new one, of another generation."""

    def __init__(self, definition: Definition, generation: str, floor: int) -> None:
        self.id = definition.id
        self.definition = definition
        self.generation = generation
        self.acks = AckSet(floor)
        self.failures = Failures()
        self.redriven = RedrivenSet()
        self.split = BitMap64()
        self.consumers: list[str] = []

    def acknowledge(self, offsets: BitMap64, floor: int) -> None:
        self.acks.add(offsets, floor)
        if self.failures.by_times:
            self.failures.forget((offsets | self.failures.below(floor)) - self.redriven.offsets)

    def acknowledge_redriven(self, offsets: BitMap64) -> None:
        self.redriven.remove(offsets)
        self.failures.forget(offsets)

    def add_split(self, offsets: BitMap64) -> None:
        """A batch is forgotten once all of it is surely acknowledged."""
        self.split.remove_range(0, max(0, self.acks.floor - BATCH_MESSAGES_MAX))
        self.split |= offsets

    def after_seek(self, generation: str, floor: int) -> "Cursor":
        """The letters that were taken stay so, as do the batches that were split."""
        cursor = Cursor(self.definition, generation, floor)
        cursor.redriven.next_letters = dict(self.redriven.next_letters)
        cursor.split = self.split.copy()
        return cursor

    def backlog(self, start_offset: int, end_offset: int) -> int:
        return self.acks.missing_between(start_offset, end_offset) + len(self.redriven.offsets)

    def opened(self) -> Opened:
        definition = replace(self.definition, starts=())
        return Opened(self.id, definition, self.generation, self.acks.floor)

    def snapshot(self) -> Iterator[Change]:
        yield self.opened()
        yield Attached(self.id, self.consumers)
        for packed in pack(self.acks.beyond):
            yield Acked(self.id, self.acks.floor, packed)
        yield from self.redriven.snapshot(self.id)
        for packed in pack(self.split):
            yield Split(self.id, packed)
        for times, reason, offsets in self.failures.groups():
            yield from self.failed(offsets, times, reason)

    def failed(self, offsets: BitMap64, times: int, reason: str) -> Iterator[Failed]:
        """A reason that may quote another partition's record stays in memory, since that record's
        erasure cannot reach this log. A redriven message is such a record."""
        again = offsets & self.redriven.offsets if reason else BitMap64()
        joint = (offsets & self.failures.joint) - again
        own = offsets - again - joint
        for some, text in ((own, reason), (again, FAILED_AGAIN), (joint, FAILED_JOINTLY)):
            for packed in pack(some):
                yield Failed(self.id, times, packed, text)


def apply(cursors: dict[str, Cursor], change: Change) -> None:
    """A trimmed log may begin with changes to cursors that only its snapshot then opens."""
    cursor = cursors.get(change.subscription)
    if isinstance(change, Opened):
        if cursor is None:
            cursor = cursors[change.subscription] = Cursor(change.definition, change.generation, 0)
        elif cursor.generation != change.generation:
            cursor = cursors[change.subscription] = cursor.after_seek(change.generation, 0)
        cursor.definition = change.definition
        cursor.acknowledge(BitMap64(), change.floor)
    elif cursor:
        match change:
            case Acked():
                cursor.acknowledge(unpack(change.offsets), change.floor)
            case Failed():
                cursor.failures.set(unpack(change.offsets), change.times, change.reason)
            case Redriven():
                cursor.redriven.add(change)
            case Redone():
                cursor.acknowledge_redriven(unpack(change.offsets))
            case Split():
                cursor.add_split(unpack(change.offsets))
            case Attached():
                cursor.consumers = change.consumers
            case Dropped():
                del cursors[cursor.id]
