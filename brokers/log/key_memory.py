"""The memory that a broker spends on keys. It has a limit, however many keys there are."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from brokers.memory.budget import MemoryBudget

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Share:
    """A part of the budget, for the shelves of all partitions. What was kept first goes first."""

    def __init__(self, budget: MemoryBudget, bytes_max: int) -> None:
        self.size_bytes = 0
        self._budget = budget
        self._bytes_max = bytes_max
        self._charged_bytes = 0
        self._sizes: OrderedDict[tuple[Shelf[Any, Any], Hashable], int] = OrderedDict()

    def add(self, shelf: "Shelf[Any, Any]", name: Hashable, size_bytes: int) -> None:
        self.size_bytes += size_bytes - self._sizes.pop((shelf, name), 0)
        self._sizes[shelf, name] = size_bytes
        while self.size_bytes > self._bytes_max and len(self._sizes) > 1:
            (oldest, its_name), size_bytes = self._sizes.popitem(last=False)
            self.size_bytes -= size_bytes
            del oldest.items[its_name]
        self._charge()

    def remove(self, shelf: "Shelf[Any, Any]", name: Hashable) -> None:
        self.size_bytes -= self._sizes.pop((shelf, name))
        self._charge()

    def _charge(self) -> None:
        # One item may be over the limit. Charged in full, it could stop all requests for good.
        before, self._charged_bytes = self._charged_bytes, min(self.size_bytes, self._bytes_max)
        if before != self._charged_bytes:
            self._budget.give(before - self._charged_bytes)


class Shelf(Generic[K, V]):
    """What one partition keeps in a share. Any item may go when any shelf gets another."""

    def __init__(self, share: Share) -> None:
        self.items: dict[K, V] = {}
        self._share = share
        self._closed = False

    def keep(self, name: K, value: V, size_bytes: int) -> None:
        if not self._closed:
            self.items[name] = value
            self._share.add(self, name, size_bytes)

    def clear(self) -> None:
        while self.items:
            self._share.remove(self, self.items.popitem()[0])

    def close(self) -> None:
        self._closed = True
        self.clear()


class KeyMemory:
    def __init__(self, budget: MemoryBudget) -> None:
        self.pages = Share(budget, budget.limit_bytes * 3 // 16)
        self.versions = Share(budget, budget.limit_bytes // 16)
