"""Keeps a lease while the event loop is too busy to, but not for a loop that is stuck."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable

from metadata.store import Store
from tierlog.errors import TierlogError
from tierlog.runtime import Runtime

STUCK_SECONDS = 15
"""A loop that has not turned for this long is given up, and its lease runs out."""
_LATE_SECONDS = 0.1
"""A refresh takes many turns of the loop. With longer ones it may not end in time."""
_BUSY_PAUSES = 5
"""For so many, a loop that was late counts as busy."""
_REPORTED_SECONDS_MIN = 2
_REPORT_PAUSE_SECONDS = 60
log = logging.getLogger(__name__)


class LeaseGuard:
    """The loop and the thread each write their own attributes, and read the other's."""

    def __init__(
        self, runtime: Runtime, store: Store, pause_seconds: float, lease: Callable[[], int]
    ) -> None:
        self.refreshed = (-1, 0.0)
        """The lease that the thread last refreshed, and when it asked."""
        self._runtime = runtime
        self._now = runtime.clock.monotonic
        self._store = store
        self._pause_seconds = pause_seconds
        self._lease = lease
        self._due_at = math.inf
        self._busy_until = self._reported_at = -math.inf
        self._late_seconds = 0.0

    async def run(self) -> None:
        stop = self._runtime.repeat_on_thread(self._pause_seconds, self._stand_in)
        try:
            while True:
                self._due_at = self._now() + self._pause_seconds
                await asyncio.sleep(self._pause_seconds)
                if (late_seconds := self._now() - self._due_at) > _LATE_SECONDS:
                    self._was_late(late_seconds)
        finally:
            stop()

    def excuse(self) -> str:
        """For the message about a lost lease, if this server is to blame."""
        earlier_seconds = self._late_seconds if self._now() < self._busy_until else 0
        late_seconds = max(earlier_seconds, self._now() - self._due_at)
        return f", since {_held_up(late_seconds)}" if late_seconds > self._pause_seconds else ""

    def _was_late(self, seconds: float) -> None:
        now = self._now()
        self._late_seconds = max(seconds, self._late_seconds if now < self._busy_until else 0)
        self._busy_until = now + _BUSY_PAUSES * self._pause_seconds
        if seconds >= _REPORTED_SECONDS_MIN and now - self._reported_at >= _REPORT_PAUSE_SECONDS:
            self._reported_at = now
            log.warning("%s", _held_up(seconds))

    def _stand_in(self) -> None:
        now, lease = self._now(), self._lease()
        late_seconds = now - self._due_at
        busy = late_seconds > _LATE_SECONDS or now < self._busy_until
        if lease and busy and late_seconds < STUCK_SECONDS:
            with contextlib.suppress(TierlogError):  # The loop will find it out, and say so.
                self._store.refresh_lease_blocking(lease)
                self.refreshed = (lease, now)


def _held_up(seconds: float) -> str:
    return f"this server was short of CPU, or paused: its event loop ran {seconds:.1f} s late"
