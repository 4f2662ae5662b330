"""A broker's one memory budget, and its shares."""

import asyncio

from brokers.memory.pool import Account, MemoryPool, Reservation
from metadata.tenancy.tenants import tenant_of

UNACKNOWLEDGED_BYTES_MAX = 64 << 20
"""Below the RPC's limit on unsent bytes, so that only a bookie that lags the quorum meets that."""
BOOKIE_READS_BYTES_MAX = 64 << 20
"""Asked of bookies, and still on its way."""


def cold_cache_bytes(memory_bytes: int) -> int:
    return memory_bytes // 4


def tail_cache_bytes(memory_bytes: int) -> int:
    return memory_bytes // 4


class MemoryBudget(MemoryPool):
    """The half that is not cache: requests, reads, replies, and entries that wait for their quorum.

    Who sees `exhausted` stops reading from producers.
    """

    def __init__(self, memory_bytes: int) -> None:
        super().__init__(memory_bytes // 2)
        self._bookie_reads = MemoryPool(BOOKIE_READS_BYTES_MAX)
        self._unacknowledged_bytes = 0
        self._has_room = asyncio.Event()
        self._acknowledged = asyncio.Event()

    @property
    def exhausted(self) -> bool:
        return self.free_bytes <= 0 or self._too_much_unacknowledged

    @property
    def _too_much_unacknowledged(self) -> bool:
        return self._unacknowledged_bytes >= min(UNACKNOWLEDGED_BYTES_MAX, self.limit_bytes)

    def for_request(self, namespace: str) -> Reservation:
        return Reservation(self, Account(tenant_of(namespace), "requests"))

    def for_read(self, namespace: str) -> Reservation:
        return Reservation(self, Account(tenant_of(namespace), "reads"))

    def has_room_to_keep(self, namespace: str) -> bool:
        """Whether its readers hold less than half of what they may."""
        account = Account(tenant_of(namespace), "reads")
        return self.held_bytes(account) < 2 * self.room_bytes(account)

    def for_bookie_read(self, namespace: str) -> Reservation:
        """From a pool of its own, since the reader may hold this one's overdraft."""
        return Reservation(self._bookie_reads, Account(tenant_of(namespace), "reads"))

    def _freed(self) -> None:
        super()._freed()
        if not self._has_room.is_set() and not self.exhausted:
            self._has_room.set()

    def take_entry(self, size_bytes: int) -> None:
        self._unacknowledged_bytes += size_bytes
        self.used_bytes += size_bytes

    def give_entry(self, size_bytes: int) -> None:
        self._unacknowledged_bytes -= size_bytes
        self.give(size_bytes)
        if not self._acknowledged.is_set() and not self._too_much_unacknowledged:
            self._acknowledged.set()

    async def room(self) -> None:
        """Only for a caller that holds nothing. Those that do would wait for one another."""
        while self.exhausted:
            self._has_room.clear()
            await self._has_room.wait()

    async def room_for_entry(self) -> None:
        """For a batch that is in memory already. Writing it is what frees its bytes."""
        while self._too_much_unacknowledged:
            self._acknowledged.clear()
            await self._acknowledged.wait()
