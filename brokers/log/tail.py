"""The latest acknowledged entries, kept in memory for the consumers that keep up."""

from bisect import bisect_right
from collections import deque
from operator import attrgetter

from tierlog.records.entry import Entry

_ENTRY_OVERHEAD_BYTES = 600
_first_offset = attrgetter("first_offset")


class Tail:
    """One partition's entries, contiguous up to its end."""

    def __init__(self, cache: "TailCache") -> None:
        self._cache = cache
        self._entries: list[Entry | None] = []
        self._head = 0
        """Entries before it are dropped. Cutting the list each time would be quadratic."""
        self._followed_bytes = 0
        """How much more may be written before the last reader counts as gone."""

    def add(self, entry: Entry) -> None:
        size_bytes = len(entry.encoded) + _ENTRY_OVERHEAD_BYTES
        share = self._cache.followed if self._followed_bytes > 0 else self._cache.unfollowed
        self._followed_bytes -= size_bytes
        self._entries.append(entry)
        share.added(self, entry.end_offset, size_bytes)

    def follow(self) -> None:
        """Somebody wants what is written next."""
        self._followed_bytes = self._cache.followed.bytes_max

    def read(self, offset: int, end_offset: int, bytes_max: int) -> list[Entry]:
        """From the entry that holds `offset`, if that is here; the first whatever its size."""
        self.follow()
        found: list[Entry] = []
        start = bisect_right(self._entries, offset, self._head, key=_first_offset) - 1
        if start >= self._head:
            for at in range(start, len(self._entries)):
                entry = self._entries[at]
                if entry is None or entry.first_offset >= end_offset:
                    break
                bytes_max -= len(entry.encoded) - entry.batches_at
                if found and bytes_max < 0:
                    break
                found.append(entry)
        return found

    def drop_before(self, offset: int) -> None:
        while self._head < len(self._entries):
            entry = self._entries[self._head]
            if entry and entry.first_offset >= offset:
                break
            self._entries[self._head] = None
            self._head += 1
        if self._head * 2 >= len(self._entries):
            del self._entries[: self._head]
            self._head = 0


class TailCache:
    """Partitions that nobody reads get a small share, and so push out nothing that is wanted."""

    def __init__(self, bytes_max: int) -> None:
        self.unfollowed = _Share(bytes_max // 8)
        self.followed = _Share(bytes_max - self.unfollowed.bytes_max)


class _Share:
    """One limit for many tails. The oldest entry goes first."""

    def __init__(self, bytes_max: int) -> None:
        self.bytes_max = bytes_max
        self.size_bytes = 0
        self._order: deque[tuple[Tail, int, int]] = deque()

    def added(self, tail: Tail, end_offset: int, size_bytes: int) -> None:
        self._order.append((tail, end_offset, size_bytes))
        self.size_bytes += size_bytes
        while self.size_bytes > self.bytes_max:
            oldest, end_offset, size_bytes = self._order.popleft()
            oldest.drop_before(end_offset)
            self.size_bytes -= size_bytes
