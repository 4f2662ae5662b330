"""A connection's reads and takeovers that go on after the poll that began them is answered."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import NamedTuple

from brokers.log.committed import read_bytes
from brokers.log.partition import Read
from brokers.memory.budget import MemoryBudget
from brokers.memory.pool import Reservation
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Tasks

RUNNING_MAX = 64
KEPT_SECONDS = 10
"""How long reads wait for the next poll."""


class FetchPoint(NamedTuple):
    partition: PartitionId
    offset: int
    committed_only: bool


class SlowReads:
    """What they have read counts in the budget, and goes to `reply` as it is collected."""

    def __init__(self, tasks: Tasks, budget: MemoryBudget, reply: Reservation) -> None:
        self._tasks = tasks
        self._budget = budget
        self._reads: dict[FetchPoint, asyncio.Future[Read]] = {}
        self._reply = reply
        self._held: dict[FetchPoint, Reservation] = {}
        self._running = 0
        self._on_result: Callable[[FetchPoint], None] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def __contains__(self, position: FetchPoint) -> bool:
        return position in self._reads

    @property
    def full(self) -> bool:
        """While the tenant's readers are short of memory, a connection has one at a time."""
        short = self._budget.room_bytes(self._reply.account) < self._budget.limit_bytes // 8
        return self._running >= RUNNING_MAX or (short and bool(self._reads))

    def begin(self, position: FetchPoint, work: Callable[[], Awaitable[Read]]) -> None:
        self._running += 1
        memory = Reservation(self._budget, self._reply.account)
        self._reads[position] = self._tasks.attempt(memory.load(work, read_bytes))
        self._reads[position].add_done_callback(partial(self._finished, position, memory))

    def collect(self, position: FetchPoint) -> asyncio.Future[Read] | None:
        """The finished read at this position, once."""
        if (memory := self._held.get(position)) is None:
            return None
        self._reply.absorb(memory)
        return self._drop(position)

    def listen(
        self, positions: Collection[FetchPoint], on_result: Callable[[FetchPoint], None]
    ) -> None:
        """A poll begins. Reads that it does not ask for run to their end, and are dropped."""
        self._keep_only(positions)
        self._on_result = on_result
        if self._expiry:
            self._expiry.cancel()

    def stop_listening(self) -> None:
        self._on_result = None
        if self._reads:
            self._expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self.drop_all)

    def drop_all(self) -> None:
        self._keep_only(())

    def _keep_only(self, positions: Collection[FetchPoint]) -> None:
        for position in [each for each in self._reads if each not in positions]:
            self._drop(position)

    def _drop(self, position: FetchPoint) -> asyncio.Future[Read]:
        if memory := self._held.pop(position, None):
            memory.release()
        return self._reads.pop(position)

    def _evict(self, position: FetchPoint) -> None:
        self._drop(position)

    def _finished(
        self, position: FetchPoint, memory: Reservation, read: asyncio.Future[Read]
    ) -> None:
        self._running -= 1
        if self._reads.get(position) is read:
            self._held[position] = memory
            memory.watch(lambda: 0, partial(self._evict, position))
        else:
            memory.release()
        if self._on_result:
            self._on_result(position)
