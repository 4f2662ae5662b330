"""Group commit: a short wait for the writers that are about to send again.

A call to a bookie costs many times as much as a small entry in it. Producers keep a fixed number
of writes in flight, and send the next when one is acknowledged. Left alone, those writes split into
groups that take turns. So calls wait until as many batches are unacknowledged as a moment ago.
"""

import asyncio
from collections.abc import Callable

WAIT_SECONDS_MAX = 0.002
REST_SECONDS_MIN, REST_SECONDS_MAX = 0.01, 1.0
"""After a wait in vain there is none for so long, and each such wait doubles the next rest."""
_REST_AFTER_SUCCESS = 0.9
"""So waiting goes on only where far more waits succeed than fail."""


class Linger:
    """For all partitions of a broker. A lone writer never waits."""

    def __init__(self) -> None:
        self._unacknowledged = 0
        self._expected = 0
        """The most that were unacknowledged since the last calls left."""
        self._flushes: list[Callable[[], None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._hurried = False
        self._rest_seconds = REST_SECONDS_MIN
        self._rests_until = 0.0

    def batch_began(self) -> None:
        self._unacknowledged += 1
        if self._unacknowledged >= self._expected:
            self._expected = self._unacknowledged
            if self._timer:
                self._rest_seconds = max(_REST_AFTER_SUCCESS * self._rest_seconds, REST_SECONDS_MIN)
                self.hurry()

    def batches_ended(self, count: int) -> None:
        self._unacknowledged -= count

    def then(self, flush: Callable[[], None]) -> None:
        """Calls it after this turn of the loop, or after the wait."""
        self._flushes.append(flush)
        if len(self._flushes) == 1:
            asyncio.get_running_loop().call_soon(self._decide)

    def hurry(self) -> None:
        """What is due now does not wait."""
        self._hurried = True
        if self._timer:
            self._timer.cancel()
            self._timer = None
            asyncio.get_running_loop().call_soon(self._release)

    def _decide(self) -> None:
        loop, gathered = asyncio.get_running_loop(), self._unacknowledged >= self._expected
        if gathered or self._hurried or loop.time() < self._rests_until:
            self._release()
        else:
            self._timer = loop.call_later(WAIT_SECONDS_MAX, self._give_up)

    def _give_up(self) -> None:
        self._timer = None
        self._rests_until = asyncio.get_running_loop().time() + self._rest_seconds
        self._rest_seconds = min(2 * self._rest_seconds, REST_SECONDS_MAX)
        self._release()

    def _release(self) -> None:
        try:
            for flush in self._flushes:  # One may add others, which must not wait again.
                flush()
        finally:
            self._flushes.clear()
            self._expected, self._hurried = self._unacknowledged, False
