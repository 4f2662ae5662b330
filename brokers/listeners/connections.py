"""The open connections of one listener: how many there may be, and their regular review."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from brokers.access.service import Access
from brokers.memory.budget import MemoryBudget
from brokers.monitoring.meters import Meters
from tierlog.runtime import Runtime
from tierlog.runtime.complaints import Complaints
from tierlog.runtime.tasks import Tasks


@dataclass(frozen=True, slots=True, kw_only=True)
class Listening:
    """What a listener takes from its broker."""

    runtime: Runtime
    tasks: Tasks
    budget: MemoryBudget
    meters: Meters
    access: Access
    ready: Callable[[], bool]
    connections_max: int
    idle_seconds: int


class Reviewed(Protocol):
    def review(self, now: float) -> None:
        """Hang up if a deadline has passed. So no request needs a timer of its own."""


class Connections:
    """`surplus_max` connections past the limit may live long enough to be told so."""

    def __init__(self, listening: Listening, protocol: str, surplus_max: int = 0) -> None:
        self.listening = listening
        self.protocol = protocol
        """As the log spells it."""
        self.label = protocol.lower()
        """As the metrics spell it."""
        self.complaints = Complaints()
        self.surplus: dict[Reviewed, None] = {}
        self._admitted: dict[Reviewed, None] = {}
        self._surplus_max = surplus_max

    def add(self, connection: Reviewed) -> bool:
        """False if it must be closed at once."""
        if len(self._admitted) < self.listening.connections_max:
            self._admitted[connection] = None
        elif len(self.surplus) < self._surplus_max:
            self.surplus[connection] = None
        else:
            self.listening.meters.connection_refused(self.label)
            return False
        return True

    def remove(self, connection: Reviewed) -> None:
        self._admitted.pop(connection, None)
        self.surplus.pop(connection, None)

    def review_every(self, seconds: float) -> asyncio.Task[None]:
        async def review() -> None:
            now = self.listening.runtime.clock.monotonic()
            for connection in [*self._admitted, *self.surplus]:
                connection.review(now)

        return self.listening.tasks.every(seconds, review)
