"""The durable part of a cursor: a floor, the acknowledgements beyond it, and counts of failures."""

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
    pack,
    unpack,
)
from cursor.subscriptions.definition import Definition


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


class Failures:
    """How often each message has been delivered in vain."""

    def __init__(self) -> None:
        self.by_times: dict[int, BitMap64] = {}

    def of(self, offset: int) -> int:
        return next((times for times, some in self.by_times.items() if offset in some), 0)

    def split(self, offsets: BitMap64) -> list[tuple[int, BitMap64]]:
        """The offsets, grouped by their count."""
        groups = [(times, offsets & some) for times, some in self.by_times.items()]
        groups.append((0, offsets.difference(*self.by_times.values())))
        return [(times, some) for times, some in groups if some]

    def set(self, offsets: BitMap64, times: int) -> None:
        self.forget(offsets, 0)
        self.by_times.setdefault(times, BitMap64()).update(offsets)

    def forget(self, offsets: BitMap64, floor: int) -> None:
        for times, some in list(self.by_times.items()):
            some -= offsets
            some.remove_range(0, floor)
            if not some:
                del self.by_times[times]


class Cursor:
    """One subscription in one partition. A seek makes a new one, of another generation."""

    def __init__(self, definition: Definition, generation: str, floor: int) -> None:
        self.id = definition.id
        self.definition = definition
        self.generation = generation
        self.acks = AckSet(floor)
        self.failures = Failures()
        self.consumers: list[str] = []

    def acknowledge(self, offsets: BitMap64, floor: int) -> None:
        self.acks.add(offsets, floor)
        self.failures.forget(offsets, floor)

    def backlog(self, start_offset: int, end_offset: int) -> int:
        return self.acks.missing_between(start_offset, end_offset)

    def opened(self) -> Opened:
        definition = replace(self.definition, starts=())
        return Opened(self.id, definition, self.generation, self.acks.floor)

    def snapshot(self) -> Iterator[Change]:
        yield self.opened()
        yield Attached(self.id, self.consumers)
        for packed in pack(self.acks.beyond):
            yield Acked(self.id, self.acks.floor, packed)
        for times, offsets in self.failures.by_times.items():
            for packed in pack(offsets):
                yield Failed(self.id, times, packed)


def apply(cursors: dict[str, Cursor], change: Change) -> None:
    """A trimmed log may begin with changes to cursors that only its snapshot then opens."""
    cursor = cursors.get(change.subscription)
    if isinstance(change, Opened):
        if cursor is None or cursor.generation != change.generation:
            cursor = cursors[change.subscription] = Cursor(change.definition, change.generation, 0)
        cursor.definition = change.definition
        cursor.acknowledge(BitMap64(), change.floor)
    elif cursor:
        match change:
            case Acked():
                cursor.acknowledge(unpack(change.offsets), change.floor)
            case Failed():
                cursor.failures.set(unpack(change.offsets), change.times)
            case Attached():
                cursor.consumers = change.consumers
            case Dropped():
                del cursors[cursor.id]
