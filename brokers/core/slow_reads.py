"""A connection's reads and takeovers that go on after the poll that began them is answered."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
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


@dataclass(slots=True)
class _Slot:
    outcome: asyncio.Future[Read]
    memory: Reservation
    ready: bool = False
    kept_until: float = 0
    """If it is ahead of its consumer, it outlasts polls for other partitions until then."""
    partly_sent: bool = False


class SlowReads:
    """What they have read counts in the budget, and goes to `reply` as it is collected."""

    def __init__(self, tasks: Tasks, budget: MemoryBudget, reply: Reservation) -> None:
        self._tasks = tasks
        self._budget = budget
        self._slots: dict[FetchPoint, _Slot] = {}
        self._reply = reply
        self._running = 0
        self._polled: set[PartitionId] = set()
        self._on_result: Callable[[FetchPoint], None] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def __contains__(self, position: FetchPoint) -> bool:
        return position in self._slots

    @property
    def spare_bytes(self) -> int:
        """How much more the tenant's readers can hold before they are short of memory."""
        # A byte that they hold costs half a byte of their room.
        return 2 * (self._budget.room_bytes(self._reply.account) - self._budget.limit_bytes // 8)

    @property
    def full(self) -> bool:
        """While the tenant's readers are short of memory, a poll has one at a time."""
        return self._running >= RUNNING_MAX or (
            self.spare_bytes < 0 and any(each.partition in self._polled for each in self._slots)
        )

    def begin(
        self, position: FetchPoint, work: Callable[[], Awaitable[Read]], ahead: bool = False
    ) -> None:
        self._running += 1
        memory = Reservation(self._budget, self._reply.account)
        slot = self._slots[position] = _Slot(
            self._tasks.attempt(memory.load(work, read_bytes)), memory
        )
        slot.kept_until = _now() + KEPT_SECONDS if ahead else 0
        slot.outcome.add_done_callback(partial(self._finished, position, slot))

    def collect(self, position: FetchPoint) -> tuple[Read | None, int]:
        """The finished read at this position, once, and the memory that it takes."""
        slot = self._slots.get(position)
        if slot is None or not slot.ready:
            return None, 0
        size_bytes = slot.memory.size_bytes
        self._reply.absorb(self._slots.pop(position).memory)
        return slot.outcome.result(), size_bytes

    def put_back(self, position: FetchPoint, rest: Read, size_bytes: int) -> None:
        """Keep what a reply had no room for. It pins all the memory that was collected with it."""
        if self.spare_bytes < 0 or position in self._slots:
            return
        outcome = asyncio.get_running_loop().create_future()
        outcome.set_result(rest)
        memory = Reservation(self._budget, self._reply.account)
        memory.add(size_bytes)
        self._reply.add(-size_bytes)
        self._hold(position, _Slot(outcome, memory, True, _now() + KEPT_SECONDS, True))

    def listen(
        self, positions: Collection[FetchPoint], on_result: Callable[[FetchPoint], None]
    ) -> None:
        """A poll begins. Reads that it has no use for run to their end, and are dropped.

        Clients leave a partition out of their polls while they still have records of it.
        """
        self._polled = {position.partition for position in positions}
        now, short = _now(), self.spare_bytes < 0
        for position, slot in list(self._slots.items()):
            unwanted = short or position.partition in self._polled or now >= slot.kept_until
            if unwanted and position not in positions:
                self._drop(position)
        self._on_result = on_result
        if self._expiry:
            self._expiry.cancel()

    def stop_listening(self) -> None:
        self._on_result = None
        if self._slots:
            self._expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self.drop_all)

    def drop_all(self) -> None:
        for position in list(self._slots):
            self._drop(position)

    def _hold(self, position: FetchPoint, slot: _Slot) -> None:
        self._slots[position] = slot
        slot.memory.watch(lambda: 0, partial(self._drop, position))

    def _drop(self, position: FetchPoint) -> None:
        slot = self._slots.pop(position)
        if slot.partly_sent and self._reply.size_bytes:
            self._reply.absorb(slot.memory)  # The reply that is still unread may pin it.
        elif slot.ready:
            slot.memory.release()

    def _finished(self, position: FetchPoint, slot: _Slot, _: object) -> None:
        self._running -= 1
        if self._slots.get(position) is slot:
            slot.ready = True
            self._hold(position, slot)
        else:
            slot.memory.release()
        if self._on_result:
            self._on_result(position)


def _now() -> float:
    return asyncio.get_running_loop().time()
