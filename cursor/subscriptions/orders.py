"""Which of the messages that nobody holds may go to which consumer: one class for each type."""

import bisect
import hashlib
import itertools
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import mmh3
from pyroaring import BitMap64

from cursor.subscriptions.definition import Kind
from cursor.subscriptions.errors import KeysTaken
from cursor.subscriptions.offset_sets import between, lowest

SLOTS = 65_536
"""Pulsar's, of which consumers may claim ranges. A key's is from its Murmur3 hash."""
_NO_KEY = b"NONE_KEY"
_RING_POINTS = struct.Struct(">128I")


class Unordered:
    """Shared. A message that nobody holds is either ready, or waits for its time."""

    pending_max = 1 << 20

    def __init__(self) -> None:
        self.ready = BitMap64()
        self.waiting = BitMap64()
        self._consumers: list[str] = []

    def regroup(self, consumers: list[str]) -> None:
        self._consumers = consumers

    def claim(self, consumer: str, ranges: Sequence[tuple[int, int]]) -> None:
        """Before it joins. Each range is from its first slot to its last."""

    def release(self, consumer: str) -> None:
        """It did not join after all."""

    def admit(self, offset: int, key: bytes | None, wait: bool) -> None:
        """Offsets come in rising order, but for redriven ones."""
        (self.waiting if wait else self.ready).add(offset)

    def choose(self, consumer: str, limit: int) -> list[int]:
        """In rising order. Any prefix of them may then be handed over."""
        return list(itertools.islice(self.ready, limit))

    def choose_set(self, consumer: str, limit: int) -> BitMap64:
        """The same, by the run where the type allows it. It must not be changed."""
        return lowest(self.ready, limit)

    def may_get_later_ones(self, consumer: str) -> bool:
        return True

    def hand(self, consumer: str, offsets: BitMap64) -> None:
        self.ready -= offsets

    def take_back(self, offsets: BitMap64, wait: bool) -> None:
        (self.waiting if wait else self.ready).update(offsets)

    def resume(self, offsets: BitMap64) -> None:
        """Those of them that wait are ready now."""
        self.ready |= offsets & self.waiting
        self.waiting -= offsets

    def remove(self, offsets: BitMap64) -> None:
        """They are pending, and may be held."""
        self.ready -= offsets
        self.waiting -= offsets


class InOrder(Unordered):
    """Exclusive and failover. The longest present consumer gets all, and nothing overtakes."""

    def choose(self, consumer: str, limit: int) -> list[int]:
        offsets = super().choose(consumer, limit) if self._consumers[:1] == [consumer] else []
        return offsets[: bisect.bisect(offsets, self.waiting.min())] if self.waiting else offsets

    def choose_set(self, consumer: str, limit: int) -> BitMap64:
        if self._consumers[:1] != [consumer]:
            return BitMap64()
        offsets = super().choose_set(consumer, limit)
        return between(offsets, 0, self.waiting.min()) if self.waiting else offsets

    def may_get_later_ones(self, consumer: str) -> bool:
        return self._consumers[:1] == [consumer] and not self.waiting


@dataclass(slots=True)
class _Lane:
    """The pending messages of one key."""

    key_hash: int
    slot: int
    pending: int = 0
    held: int = 0
    holder: str = ""
    parked: BitMap64 | None = None
    """Found blocked, and out of their queue until the lane changes."""


class ByKey(Unordered):
    """Key-shared. A consumer gets a message only while it holds all the key's earlier ones.

    A hash ring gives each key its consumer. When that changes, the key's further messages stay
    here until the old consumer holds none. Consumers may instead all claim ranges of slots, and a
    key in no range then waits.
    """

    pending_max = 1 << 17

    def __init__(self) -> None:
        super().__init__()
        self._lanes: dict[int, _Lane] = {}
        self._lane_of: dict[int, _Lane] = {}
        self._ring: list[tuple[int, str]] = []
        """Empty from a change of consumers to the next choice, which rebuilds the queues."""
        self._queues: dict[str, BitMap64] = defaultdict(BitMap64)
        self._claims: dict[str, Sequence[tuple[int, int]]] = {}

    def regroup(self, consumers: list[str]) -> None:
        super().regroup(consumers)
        self._ring = []
        self._claims = {name: self._claims[name] for name in consumers if name in self._claims}

    def claim(self, consumer: str, ranges: Sequence[tuple[int, int]]) -> None:
        if self._consumers and bool(ranges) != bool(self._claims):
            raise KeysTaken("either all consumers name their ranges of keys, or none does")
        end = 0
        for first, last in sorted(itertools.chain(ranges, *self._claims.values())):
            if not end <= first <= last < SLOTS:
                raise KeysTaken(f"ranges of keys lie in 0 to {SLOTS - 1}, and do not overlap")
            end = last + 1
        if ranges:
            self._claims[consumer] = ranges

    def release(self, consumer: str) -> None:
        self._claims.pop(consumer, None)

    def admit(self, offset: int, key: bytes | None, wait: bool) -> None:
        super().admit(offset, key, wait)
        key_hash = zlib.crc32(offset.to_bytes(8) if key is None else key)
        if key_hash not in self._lanes:
            slot = mmh3.hash(_NO_KEY if key is None else key) % SLOTS
            self._lanes[key_hash] = _Lane(key_hash, slot)
        lane = self._lane_of[offset] = self._lanes[key_hash]
        lane.pending += 1
        self._queue(lane).add(offset)

    def choose(self, consumer: str, limit: int) -> list[int]:
        if not self._ring:
            self._deal()
        chosen: list[int] = []
        queue, blocked = self._queues[consumer], BitMap64()
        for offset in queue:
            if len(chosen) == limit:
                break
            lane = self._lane_of[offset]
            elsewhere = lane.held and lane.holder != consumer
            if elsewhere or offset in self.waiting or (lane.parked and lane.parked.min() < offset):
                lane.parked = lane.parked or BitMap64()
                lane.parked.add(offset)
                blocked.add(offset)
            else:
                chosen.append(offset)
        queue -= blocked
        return chosen

    def choose_set(self, consumer: str, limit: int) -> BitMap64:
        return BitMap64(self.choose(consumer, limit))

    def hand(self, consumer: str, offsets: BitMap64) -> None:
        super().hand(consumer, offsets)
        self._queues[consumer] -= offsets
        for offset in offsets:
            lane = self._lane_of[offset]
            lane.holder, lane.held = consumer, lane.held + 1

    def take_back(self, offsets: BitMap64, wait: bool) -> None:
        super().take_back(offsets, wait)
        for offset in offsets:
            lane = self._lane_of[offset]
            self._queue(lane).add(offset)
            self._let_go(lane)

    def resume(self, offsets: BitMap64) -> None:
        for offset in offsets & self.waiting:
            self._unpark(self._lane_of[offset])
        super().resume(offsets)

    def remove(self, offsets: BitMap64) -> None:
        for offset in offsets:
            lane = self._lane_of.pop(offset)
            if offset in self.ready or offset in self.waiting:
                self._unpark(lane)
                self._queue(lane).discard(offset)
            else:
                self._let_go(lane)
            lane.pending -= 1
            if not lane.pending:
                del self._lanes[lane.key_hash]
        super().remove(offsets)

    def _let_go(self, lane: _Lane) -> None:
        lane.held -= 1
        if not lane.held:
            self._unpark(lane)

    def _unpark(self, lane: _Lane) -> None:
        if lane.parked:
            self._queue(lane).update(lane.parked)
            lane.parked = None

    def _queue(self, lane: _Lane) -> BitMap64:
        if not self._ring:
            return BitMap64()
        at = bisect.bisect(self._ring, (lane.slot if self._claims else lane.key_hash,))
        return self._queues[self._ring[at % len(self._ring)][1]]

    def _deal(self) -> None:
        if self._claims:
            self._ring = _claimed_ring(self._claims)
        else:
            self._ring = sorted((at, name) for name in self._consumers for at in _points(name))
        self._queues.clear()
        for offset in self.ready | self.waiting:
            lane = self._lane_of[offset]
            lane.parked = None
            self._queue(lane).add(offset)


def order_for(kind: Kind) -> Unordered:
    return {"shared": Unordered, "key_shared": ByKey}.get(kind, InOrder)()


def _claimed_ring(claims: dict[str, Sequence[tuple[int, int]]]) -> list[tuple[int, str]]:
    """The last slot of each range, and of each gap, which has no name."""
    lasts = {last: name for name, ranges in claims.items() for _, last in ranges}
    gaps = {first - 1: "" for ranges in claims.values() for first, _ in ranges}
    return sorted(({SLOTS: ""} | gaps | lasts).items())


def _points(consumer: str) -> tuple[int, ...]:
    return _RING_POINTS.unpack(hashlib.shake_128(consumer.encode()).digest(_RING_POINTS.size))
