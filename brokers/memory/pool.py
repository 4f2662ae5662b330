"""Memory that is reserved before it is used, and shared fairly.

1. An account may hold as much as stays free. So one alone gets half, and a newcomer finds room.
2. A reservation must fit twice, so that large ones leave room for small ones.
3. One at a time may overdraw, so that any size gets its turn. It takes no room from the others.
4. What is held for a slow peer is evicted while another waits, or its account is over its share.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from tierlog.errors import Unavailable

T = TypeVar("T")
WAIT_SECONDS_MAX = 20
STALL_SECONDS = 2.0
TRANSFER_SECONDS_MAX = 30
"""A peer is slow if, over STALL_SECONDS, it keeps a pace at which it would need longer."""
FREE_BYTES = 16 << 10
"""So much is only counted, and never waited for."""
THREADS_PER_ACCOUNT = 2
_QUEUE_BYTES_MIN = 16 << 20
_FAR_OVER_BYTES_MIN = 64 << 20
_REVIEW_SECONDS = 0.25


class NoRoom(Unavailable):
    def __init__(self, why: str) -> None:
        super().__init__(f"the broker is at its memory limit: {why}")


class Account(NamedTuple):
    """A tenant's readers count apart from its writers, so that neither holds up the other."""

    tenant: str
    use: Literal["requests", "reads"]


@dataclass(eq=False, slots=True)
class _Waiter:
    reservation: "Reservation"
    size_bytes: int
    finishing: bool
    buffered_bytes: int
    deadline: float
    granted: asyncio.Future[None]


@dataclass(slots=True)
class _Transfer:
    moved_bytes: Callable[[], int]
    evict: Callable[[], None]
    marked_bytes: int
    marked_at: float


class MemoryPool:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.used_bytes = 0
        self._held: dict[Account, int] = {}
        self._overdraft: Reservation | None = None
        self._waiters: dict[_Waiter, None] = {}
        self._queued = Counter[Account]()
        """The bytes that wait along with each account's waiters."""
        self._transfers: dict[Reservation, _Transfer] = {}
        self._turns = WeakValueDictionary[Account, asyncio.Semaphore]()
        self._granting = False
        self._review_timer: asyncio.TimerHandle | None = None

    @property
    def free_bytes(self) -> int:
        overdrawn_bytes = self._overdraft.size_bytes if self._overdraft else 0
        return self.limit_bytes - self.used_bytes + overdrawn_bytes

    def take(self, size_bytes: int) -> None:
        """Count bytes that are there already, and on no account."""
        self.used_bytes += size_bytes

    def give(self, size_bytes: int) -> None:
        self.used_bytes -= size_bytes
        self._freed()

    def held_bytes(self, account: Account) -> int:
        """Without an overdraft."""
        over = self._overdraft
        own = over.size_bytes if over and over.account == account else 0
        return self._held.get(account, 0) - own

    def room_bytes(self, account: Account) -> int:
        """The most that it can reserve now, short of overdrawing."""
        return (self.free_bytes - self.held_bytes(account)) // 4

    def is_far_over(self, reservation: "Reservation") -> bool:
        """Whether to give up what could not wait for room, before it takes the others'."""
        bytes_max = max(self.limit_bytes * 3 // 4, _FAR_OVER_BYTES_MIN)
        large = reservation.size_bytes > FREE_BYTES and reservation is not self._overdraft
        return large and self.held_bytes(reservation.account) > bytes_max

    def _resize(self, reservation: "Reservation", size_bytes: int) -> None:
        account, more_bytes = reservation.account, size_bytes - reservation.size_bytes
        reservation.size_bytes = size_bytes
        if held_bytes := self._held.pop(account, 0) + more_bytes:
            self._held[account] = held_bytes
        self.take(more_bytes)
        if more_bytes < 0:
            if reservation is self._overdraft and size_bytes <= max(0, self.room_bytes(account)):
                self._overdraft = None
            self._freed()

    def _try(self, reservation: "Reservation", size_bytes: int, finishing: bool) -> bool:
        account = reservation.account
        if reservation is not self._overdraft and size_bytes > self.room_bytes(account):
            # What is only counted must drain first, or overdrafts could pile up as such.
            drained = self.free_bytes > 0 and self.held_bytes(account) <= self.limit_bytes // 2
            if self._overdraft or self._granting or not (finishing or drained):
                return False
            self._overdraft = reservation
        self._resize(reservation, reservation.size_bytes + size_bytes)
        return True

    def _enqueue(self, waiter: _Waiter) -> None:
        self._waiters[waiter] = None
        self._queued[waiter.reservation.account] += waiter.buffered_bytes
        while self._queued.total() > max(self.limit_bytes // 4, _QUEUE_BYTES_MIN):
            [(account, _)] = self._queued.most_common(1)
            oldest = next(each for each in self._waiters if each.reservation.account == account)
            self._refuse(oldest, "too many of this tenant's requests wait for it")
        self._review_soon()

    def _dequeue(self, waiter: _Waiter) -> None:
        if waiter in self._waiters:
            del self._waiters[waiter]
            self._queued -= Counter({waiter.reservation.account: waiter.buffered_bytes})

    def _refuse(self, waiter: _Waiter, why: str) -> None:
        self._dequeue(waiter)
        if not waiter.granted.done():
            waiter.granted.set_exception(NoRoom(why))

    def _freed(self) -> None:
        if self._waiters and not self._granting:
            self._granting = True
            asyncio.get_running_loop().call_soon(self._grant)

    def _grant(self) -> None:
        """To the account that holds least. There, work that is under way goes before new work."""
        self._granting = False
        held = {account: self.held_bytes(account) for account in self._queued}
        for waiter in sorted(
            self._waiters, key=lambda each: (held[each.reservation.account], not each.finishing)
        ):
            if waiter.granted.done():
                self._dequeue(waiter)
            elif self._try(waiter.reservation, waiter.size_bytes, waiter.finishing):
                self._dequeue(waiter)
                waiter.granted.set_result(None)

    def _review_soon(self) -> None:
        if self._review_timer is None:
            loop = asyncio.get_running_loop()
            self._review_timer = loop.call_later(_REVIEW_SECONDS, self._review)

    def _review(self) -> None:
        self._review_timer, now = None, asyncio.get_running_loop().time()
        for waiter in [each for each in self._waiters if now >= each.deadline]:
            self._refuse(waiter, f"this tenant's share had no room for {WAIT_SECONDS_MAX} s")
        # One tenant's queue is no reason to hurry another that holds less.
        least_bytes = min(map(self.held_bytes, self._queued), default=None)
        again = bool(self._waiters)
        for reservation, transfer in list(self._transfers.items()):
            account = reservation.account
            in_the_way = least_bytes is not None and (
                reservation is self._overdraft or self.held_bytes(account) >= least_bytes
            )
            if reservation in self._transfers and (in_the_way or self.room_bytes(account) < 0):
                again = True
                self._evict_if_slow(reservation, transfer, now)
        if again:
            self._review_soon()

    def _evict_if_slow(self, reservation: "Reservation", transfer: _Transfer, now: float) -> None:
        if (seconds := now - transfer.marked_at) >= STALL_SECONDS:
            before = transfer.marked_bytes
            transfer.marked_bytes, transfer.marked_at = transfer.moved_bytes(), now
            pace = (transfer.marked_bytes - before) / seconds
            if pace * TRANSFER_SECONDS_MAX < reservation.size_bytes:
                reservation.unwatch()
                transfer.evict()


class Reservation:
    """What one request, reply or page holds of the pool. As a context it releases that."""

    __slots__ = ("_pool", "account", "size_bytes")

    def __init__(self, pool: MemoryPool, account: Account) -> None:
        self._pool = pool
        self.account = account
        self.size_bytes = 0

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def turn(self) -> AbstractAsyncContextManager[object]:
        """For work on a thread, of which one account gets only a few."""
        if self._pool._overdraft is self:
            return nullcontext()  # Those whose turn it is may be waiting for the overdraft.
        return self._pool._turns.setdefault(self.account, asyncio.Semaphore(THREADS_PER_ACCOUNT))

    def resize(self, size_bytes: int) -> None:
        """Without waiting: for bytes that are there already, or are gone."""
        if size_bytes != self.size_bytes:
            self._pool._resize(self, size_bytes)

    def add(self, size_bytes: int) -> None:
        self.resize(self.size_bytes + size_bytes)

    def release(self) -> None:
        self.unwatch()
        self.resize(0)

    def move_to(self, account: Account) -> None:
        size_bytes = self.size_bytes
        self.resize(0)
        self.account = account
        self.resize(size_bytes)

    def absorb(self, other: "Reservation") -> None:
        """Take over its bytes, and its overdraft if it has it."""
        pool, size_bytes = self._pool, other.size_bytes
        overdrawn = pool._overdraft is other
        other.release()
        if overdrawn:
            pool._overdraft = self
        self.add(size_bytes)

    def try_grow(self, size_bytes: int, finishing: bool = False) -> bool:
        """`finishing` is for work on what is in memory already, which it frees in the end."""
        if size_bytes <= FREE_BYTES:
            self.add(max(0, size_bytes))
            return True
        return self._pool._try(self, size_bytes, finishing)

    async def grow(self, size_bytes: int, finishing: bool = False, buffered_bytes: int = 0) -> None:
        """Raises NoRoom. `buffered_bytes` is what the caller has in memory meanwhile, uncounted."""
        if self.try_grow(size_bytes, finishing):
            return
        loop = asyncio.get_running_loop()
        weight_bytes, deadline = max(buffered_bytes, FREE_BYTES), loop.time() + WAIT_SECONDS_MAX
        waiter = _Waiter(self, size_bytes, finishing, weight_bytes, deadline, loop.create_future())
        self._pool._enqueue(waiter)
        try:
            await waiter.granted
        finally:
            self._pool._dequeue(waiter)

    async def room(self) -> None:
        """Wait until the account has some, for what cannot be reserved. Raises NoRoom."""
        before = self.size_bytes
        await self.grow(2 * FREE_BYTES)
        self.resize(before)

    async def load(
        self,
        read: Callable[[], Awaitable[T]],
        size_of: Callable[[T], int],
        again: Callable[[], Awaitable[T]] | None = None,
    ) -> T:
        """For what has no size until it is read. If there is no room, it is read `again` later.

        So a long poll holds nothing, and neither does a read that waits for a slow bucket.
        """
        found, before = await read(), self.size_bytes
        if not self.try_grow(size_bytes := size_of(found)):
            del found
            await self.grow(size_bytes)
            found = await (again or read)()
            self.resize(before + size_of(found))
        return found

    def watch(self, moved_bytes: Callable[[], int], evict: Callable[[], None]) -> None:
        """From now on a peer sets the pace. `evict` must lead to `release`."""
        now = asyncio.get_running_loop().time()
        self._pool._transfers[self] = _Transfer(moved_bytes, evict, moved_bytes(), now)
        if self._pool.room_bytes(self.account) < 0:
            self._pool._review_soon()

    def unwatch(self) -> None:
        self._pool._transfers.pop(self, None)
