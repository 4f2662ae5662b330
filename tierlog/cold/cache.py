"""A bounded cache that loads each item once, however many wait for it, and can load ahead."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from tierlog.errors import TierlogError
from tierlog.runtime import Clock
from tierlog.runtime.tasks import Tasks

T = TypeVar("T")
UNREAD_SECONDS_MAX = 30
"""After this long, an item that was loaded ahead is taken to be unwanted."""


class _Item(NamedTuple, Generic[T]):
    load: "asyncio.Task[T | TierlogError]"
    size_bytes: int
    added_at: float


class SharedCache(Generic[T]):
    """Items that are loading or still unread are spared by eviction, so nothing is fetched twice
    for one pass. Loading ahead may take half of the room, or most if it is urgent."""

    def __init__(self, clock: Clock, tasks: Tasks, bytes_max: int) -> None:
        self.size_bytes = 0
        self._clock = clock
        self._tasks = tasks
        self._bytes_max = bytes_max
        self._unread: OrderedDict[Hashable, _Item[T]] = OrderedDict()
        self._unread_bytes = 0
        self._read: OrderedDict[Hashable, _Item[T]] = OrderedDict()

    async def get(self, key: Hashable, size_bytes: int, load: Callable[[], Awaitable[T]]) -> T:
        """The load goes on if the caller gives up, so a retry finds its result."""
        item = self._find(key) or self._start(key, size_bytes, load)
        outcome = item.load.result() if item.load.done() else await asyncio.shield(item.load)
        if isinstance(outcome, TierlogError):
            raise outcome
        if self._find(key) is item:
            self.touch(key)
        self._evict()
        return outcome

    def touch(self, key: Hashable) -> None:
        """Count a loaded item as just read."""
        if key in self._unread:
            self._mark_read(key)
        else:
            self._read.move_to_end(key)

    def room_bytes(self, urgent: bool = False) -> int:
        """For loading ahead."""
        self._expire()
        return self._bytes_max * (7 if urgent else 4) // 8 - self._unread_bytes

    def prefetch(self, key: Hashable, size_bytes: int, load: Callable[[], Awaitable[T]]) -> None:
        if self._find(key) is None and size_bytes <= self.room_bytes():
            self._start(key, size_bytes, load)

    def load_together(
        self, sizes: Mapping[Hashable, int], load: Callable[[], Awaitable[Sequence[T]]]
    ) -> None:
        """Missing items for which there is room. `load` gives them in order."""
        together = self._tasks.attempt(load())

        async def one(number: int) -> T:
            return (await together)[number]

        for number, (key, size_bytes) in enumerate(sizes.items()):
            self._start(key, size_bytes, partial(one, number))

    def peek(self, key: Hashable) -> T | None:
        item = self._find(key)
        outcome = item.load.result() if item and item.load.done() else None
        return None if isinstance(outcome, TierlogError) else outcome

    def discard(self, key: Hashable) -> None:
        if item := self._read.pop(key, None):
            self.size_bytes -= item.size_bytes

    async def drop(self, matches: Callable[[Hashable], bool]) -> None:
        """Items that are still loading go too, once they are there."""
        keys = [key for key in (*self._read, *self._unread) if matches(key)]
        if loads := [self._unread[key].load for key in keys if key in self._unread]:
            await asyncio.wait(loads)
        for key in keys:
            if key in self._unread and self._unread[key].load.done():
                self._mark_read(key)
            self.discard(key)

    def __contains__(self, key: Hashable) -> bool:
        return self._find(key) is not None

    def _find(self, key: Hashable) -> _Item[T] | None:
        return self._read.get(key) or self._unread.get(key)

    def _start(self, key: Hashable, size_bytes: int, load: Callable[[], Awaitable[T]]) -> _Item[T]:
        task = self._tasks.spawn(self._load(key, load))
        item = self._unread[key] = _Item(task, size_bytes, self._clock.monotonic())
        self._unread_bytes += size_bytes
        self.size_bytes += size_bytes
        self._evict()
        return item

    async def _load(self, key: Hashable, load: Callable[[], Awaitable[T]]) -> T | TierlogError:
        try:
            return await load()
        except TierlogError as error:
            size_bytes = self._unread.pop(key).size_bytes
            self._unread_bytes -= size_bytes
            self.size_bytes -= size_bytes
            return error

    def _mark_read(self, key: Hashable) -> None:
        self._read[key] = self._unread.pop(key)
        self._unread_bytes -= self._read[key].size_bytes

    def _expire(self) -> None:
        """Stop sparing what has waited too long, or is over the bound because callers gave up."""
        too_old = self._clock.monotonic() - UNREAD_SECONDS_MAX
        for key, item in list(self._unread.items()):
            if item.added_at > too_old and self._unread_bytes <= self._bytes_max:
                break
            if item.load.done():
                self._mark_read(key)
                self._read.move_to_end(key, last=False)

    def _evict(self) -> None:
        if self.size_bytes > self._bytes_max:
            self._expire()
        # The newest stays even if it is too large, or its reader would load it for every fetch.
        while self.size_bytes > self._bytes_max and len(self._read) > 1:
            self.size_bytes -= self._read.popitem(last=False)[1].size_bytes
