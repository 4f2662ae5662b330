"""Many deadlines that are seldom reached, on one timer, since a timer costs as much as a call."""

import asyncio
import math
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
LATE_SECONDS_MAX = 0.02
"""Each look goes through all of them, so they are not looked at more often."""


class Deadlines(Generic[T]):
    """Times are the loop's. Whoever is done in time discards its key."""

    def __init__(self, expired: Callable[[T], None]) -> None:
        self._due: dict[T, float] = {}
        self._expired = expired
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def add(self, key: T, deadline: float) -> None:
        self._due[key] = deadline
        if deadline < self._timer_at - LATE_SECONDS_MAX:
            self._look_at(deadline)

    def discard(self, key: T) -> None:
        self._due.pop(key, None)

    def clear(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._due.clear()
        self._timer, self._timer_at = None, math.inf

    def _look_at(self, time: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = asyncio.get_running_loop().call_at(time, self._look), time

    def _look(self) -> None:
        now = self._timer_at
        self._timer, self._timer_at = None, math.inf
        for key in [key for key, deadline in self._due.items() if deadline <= now]:
            if self._due.pop(key, None) is not None:
                self._expired(key)
        if self._due:
            self._look_at(max(min(self._due.values()), now + LATE_SECONDS_MAX))
