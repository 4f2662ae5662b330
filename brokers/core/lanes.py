"""Keeps a connection's appends to one partition in order while some of them must wait."""

import asyncio
from collections.abc import Awaitable, Callable

from tierlog.runtime.tasks import Tasks

WAITING_MAX = 1024

Lane = tuple[str, int]
"""A topic's name and a partition's number."""


class Lanes:
    """Different partitions wait side by side, so a slow takeover holds up only its own."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._last: dict[Lane, asyncio.Task[None]] = {}
        self._waiting = 0

    @property
    def full(self) -> bool:
        return self._waiting >= WAITING_MAX

    def is_clear(self, lane: Lane) -> bool:
        return lane not in self._last

    async def cleared(self, lane: Lane) -> None:
        """Until the work that waits there now is done."""
        if last := self._last.get(lane):
            await asyncio.wait([last])

    def enqueue(self, lane: Lane, work: Callable[[], Awaitable[None]]) -> None:
        self._waiting += 1
        self._last[lane] = self._tasks.spawn(self._run(lane, self._last.get(lane), work))

    async def _run(
        self, lane: Lane, earlier: asyncio.Task[None] | None, work: Callable[[], Awaitable[None]]
    ) -> None:
        try:
            if earlier:
                await earlier
            await work()
        finally:
            self._waiting -= 1
            if self._last.get(lane) is asyncio.current_task():
                del self._last[lane]
