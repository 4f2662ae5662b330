"""A coordinator's table, which counts each tenant's rows so that its cap can be for each tenant."""

from collections import Counter, UserDict
from typing import TypeVar

K = TypeVar("K", bound=tuple[str, ...])
V = TypeVar("V")


class ByTenant(UserDict[K, V]):
    """A key begins with a namespace."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()

    def count_beside(self, key: K) -> int:
        """How many rows the key's tenant has."""
        return self._counts[tenant_in(key)]

    def __setitem__(self, key: K, value: V) -> None:
        if key not in self.data:
            self._counts[tenant_in(key)] += 1
        self.data[key] = value

    def __delitem__(self, key: K) -> None:
        del self.data[key]
        tenant = tenant_in(key)
        self._counts[tenant] -= 1
        if not self._counts[tenant]:
            del self._counts[tenant]


def tenant_in(key: tuple[str, ...]) -> str:
    return key[0].partition("/")[0]
