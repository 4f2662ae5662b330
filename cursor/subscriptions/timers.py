"""When held messages time out, and when waiting ones are due."""

import heapq
import itertools
from collections.abc import Iterable

from pyroaring import BitMap64

_STEPS_PER_TIMEOUT = 16


class Leases:
    """Deadlines are rounded up, so that they are few however many deliveries there are."""

    def __init__(self) -> None:
        self._by_deadline_ms: dict[int, BitMap64] = {}

    @property
    def due_ms(self) -> int | None:
        return min(self._by_deadline_ms, default=None)

    def start(self, offsets: BitMap64, now_ms: int, timeout_ms: int) -> None:
        deadline_ms = now_ms + timeout_ms
        deadline_ms += -deadline_ms % max(1, timeout_ms // _STEPS_PER_TIMEOUT)
        self._by_deadline_ms.setdefault(deadline_ms, BitMap64()).update(offsets)

    def end(self, offsets: BitMap64) -> None:
        for deadline_ms, leased in list(self._by_deadline_ms.items()):
            leased -= offsets
            if not leased:
                del self._by_deadline_ms[deadline_ms]

    def expired(self, now_ms: int) -> BitMap64:
        return BitMap64().union(
            *(each for ms, each in self._by_deadline_ms.items() if ms <= now_ms)
        )


class Alarms:
    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Iterable[int]]] = []
        self._order = itertools.count()

    @property
    def due_ms(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def set(self, offsets: Iterable[int], due_ms: int) -> None:
        heapq.heappush(self._heap, (due_ms, next(self._order), offsets))

    def ring(self, now_ms: int) -> BitMap64:
        due = BitMap64()
        while self._heap and self._heap[0][0] <= now_ms:
            due.update(heapq.heappop(self._heap)[2])
        return due

    def prune(self, waiting: BitMap64) -> None:
        """Forget the alarms of messages that went while they waited, once they are the most."""
        if len(self._heap) > 2 * len(waiting):
            self._heap = [each for each in self._heap if any(at in waiting for at in each[2])]
            heapq.heapify(self._heap)
