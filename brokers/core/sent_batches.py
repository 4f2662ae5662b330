"""A client names a batch by its first offset alone, so its outlet remembers where each ends."""

from pyroaring import BitMap64

from tierlog.records.pulsar.page import Entry, Written

Acknowledged = tuple[int, int | None]
"""An entry. Unless it is meant whole, the bits of those of its messages that are not."""


class SentBatches:
    def __init__(self) -> None:
        self._firsts, self._lasts = BitMap64(), BitMap64()

    def add(self, written: Written) -> None:
        self._firsts.update(written.firsts)
        self._lasts.update(written.lasts)

    def find(self, offset: int) -> Entry | None:
        if offset in self._firsts:
            return Entry(offset, self._lasts.next_set_bit(offset) + 1, True)
        return None

    def forget(self, entry: Entry) -> None:
        if entry.is_batch and entry.first in self._firsts:
            self._firsts.discard(entry.first)
            self._lasts.discard(entry.end - 1)

    def forget_below(self, floor: int) -> None:
        if self._lasts and self._lasts.min() < floor:
            self._firsts.remove_range(0, self._firsts[self._lasts.rank(floor - 1) - 1] + 1)
            self._lasts.remove_range(0, floor)

    def clear(self) -> None:
        self._firsts.clear()
        self._lasts.clear()
