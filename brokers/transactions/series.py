"""Which transactional id gives way when a tenant has too many.

Flink takes a new id for every checkpoint, and never uses the old one again. Such ids form a series:
they differ only in the number at their end. The longest series loses its oldest idle id. So a job
that runs crowds out neither the latest ids of one that is stopped, nor an id that is used for good.
"""

import string
from collections import OrderedDict
from typing import Generic

from cursor.by_tenant import K, tenant_in

SERIES_KEPT = 16
"""In one log. A series with no more idle ids than this loses none."""

_Stem = tuple[str, str]


class IdleSeries(Generic[K]):
    def __init__(self) -> None:
        self._series: dict[_Stem, OrderedDict[K, None]] = {}
        """The longest idle first."""
        self._long: dict[str, dict[_Stem, None]] = {}
        """By tenant."""

    def add(self, key: K) -> None:
        if (stem := _stem(key)) != key:
            series = self._series.setdefault(stem, OrderedDict())
            series[key] = None
            if len(series) > SERIES_KEPT:
                self._long.setdefault(tenant_in(key), {})[stem] = None

    def discard(self, key: K) -> None:
        series = self._series.get(stem := _stem(key))
        if series is None or key not in series:
            return
        del series[key]
        if len(series) == SERIES_KEPT:
            long = self._long[tenant_in(key)]
            del long[stem]
            if not long:
                del self._long[tenant_in(key)]
        if not series:
            del self._series[stem]

    def spare_beside(self, key: K) -> K | None:
        """The id that the key's tenant can best do without."""
        long = (self._series[stem] for stem in self._long.get(tenant_in(key), ()))
        return next(iter(max(long, key=len, default=())), None)


def _stem(key: tuple[str, ...]) -> _Stem:
    return key[0], key[1].rstrip(string.digits)
