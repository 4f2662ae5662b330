"""The metadata store of a single process: served from memory, and written through to SQLite.

Leases and history are not saved, since every holder and watcher dies with the process.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from metadata.store import (
    PAGE_ITEMS_MAX,
    Condition,
    Delete,
    Event,
    Item,
    KeyRange,
    LeaseExpired,
    Operation,
    Put,
)
from metadata.store.keyspace import Keyspace
from metadata.store.limits import check_key_count, check_transaction
from metadata.store.sqlite_file import SqliteFile
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

MEMORY = ":memory:"
_EXPIRY_RETRY_SECONDS = 1
_TIMER_SECONDS_MIN = 0.001

_Plan = Callable[[], list[Event] | None]


@dataclass(slots=True)
class _Lease:
    seconds: int
    timer: asyncio.TimerHandle
    kept_until: float = 0
    """By a thread, which cannot touch the timer."""


class SqliteStore:
    def __init__(self, runtime: Runtime, path: str | Path) -> None:
        self._runtime = runtime
        self._path = Path(path)
        self._file: SqliteFile | None = None
        self._keyspace = Keyspace()
        self._ready = path == MEMORY
        self._closed = False
        self._writing = asyncio.Lock()
        self._doubtful_keys: list[str] = []
        self._leases: dict[int, _Lease] = {}
        self._last_lease = 0
        self._waiting: dict[asyncio.Future[int], str] = {}
        self._tasks = Tasks()
        # Expiry is the store's own work, whichever caller granted the lease.
        self._context = contextvars.copy_context()

    async def open(self) -> None:
        """The first use opens the file too. Call this to see a failure early."""
        if not self._ready:
            await self._load()

    async def get(self, key: str) -> Item | None:
        await self.open()
        return self._keyspace.items.get(key)

    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        check_key_count(keys)
        await self.open()
        return [self._keyspace.items.get(key) for key in keys]

    async def range(
        self, prefix: str, *, after: str = "", limit: int = PAGE_ITEMS_MAX, revision: int = 0
    ) -> KeyRange:
        await self.open()
        return self._keyspace.range(prefix, after, limit, revision)

    async def transact(
        self, conditions: Sequence[Condition], operations: Sequence[Operation]
    ) -> int | None:
        check_transaction(conditions, operations)

        def plan() -> list[Event] | None:
            if not all(map(self._keyspace.holds, conditions)):
                return None
            for operation in operations:
                if isinstance(operation, Put) and operation.lease:
                    self._live(operation.lease)
            return self._keyspace.plan(operations)

        return await self._commit(plan)

    async def watch(self, prefix: str, after_revision: int) -> AsyncGenerator[list[Event], None]:
        await self.open()
        seen = max(after_revision, 1)
        while True:
            events = self._keyspace.events_after(prefix, seen)
            if events:
                seen = self._keyspace.revision
                yield events
            else:
                # Skipping other keys' revisions keeps an idle watch ahead of compaction.
                seen = await self._next_change(prefix) - 1

    async def grant_lease(self, seconds: int) -> int:
        await self.open()
        self._last_lease += 1
        self._leases[self._last_lease] = _Lease(seconds, self._expire_in(seconds, self._last_lease))
        return self._last_lease

    async def refresh_lease(self, lease: int) -> None:
        await self.open()
        held = self._live(lease)
        held.timer.cancel()
        held.timer = self._expire_in(held.seconds, lease)

    def refresh_lease_blocking(self, lease: int) -> None:
        held = self._live(lease)
        held.kept_until = self._runtime.clock.monotonic() + held.seconds

    async def revoke_lease(self, lease: int) -> None:
        def plan() -> list[Event]:
            keys = sorted(key for key, item in self._keyspace.items.items() if item.lease == lease)
            return self._keyspace.plan([Delete(key) for key in keys])

        if held := self._leases.pop(lease, None):
            held.timer.cancel()
        if lease:
            await self._commit(plan)

    async def compact(self, revision: int) -> None:
        await self.open()
        self._keyspace.compact(revision)

    async def close(self) -> None:
        self._ready, self._closed = False, True
        for held in self._leases.values():
            held.timer.cancel()
        async with self._writing:
            file, self._file = self._file, None
            if file:
                await self._runtime.blocking(file.close)
        await self._tasks.cancel()

    async def _load(self) -> None:
        async with self._writing:
            self._check_not_closed()
            if self._ready:
                return
            file = await self._runtime.blocking(SqliteFile, self._path)
            try:
                self._keyspace = await self._runtime.blocking(file.load)
            except TierlogError:
                await self._runtime.blocking(file.close)
                raise
            self._file, self._ready = file, True

    async def _commit(self, plan: _Plan) -> int | None:
        await self.open()
        if self._file:
            # A caller that gives up must not leave the file ahead of memory.
            return await asyncio.shield(self._tasks.attempt(self._save(self._file, plan)))
        return self._publish(plan())

    async def _save(self, file: SqliteFile, plan: _Plan) -> int | None:
        async with self._writing:
            self._check_not_closed()
            events = plan()
            if events:
                # A failed save may have reached the file all the same. This one overwrites it.
                changes = {key: self._keyspace.items.get(key) for key in self._doubtful_keys}
                changes.update((event.key, event.item) for event in events)
                self._doubtful_keys = list(changes)
                await self._runtime.blocking(file.save, events[0].revision, changes)
                self._doubtful_keys = []
            return self._publish(events)

    def _publish(self, events: list[Event] | None) -> int | None:
        if events is None:
            return None
        if events:
            self._keyspace.apply(events)
            for waiter, prefix in self._waiting.items():
                if not waiter.done() and any(event.key.startswith(prefix) for event in events):
                    waiter.set_result(self._keyspace.revision)
        return self._keyspace.revision

    async def _next_change(self, prefix: str) -> int:
        waiter: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting[waiter] = prefix
        try:
            return await waiter
        finally:
            del self._waiting[waiter]

    def _live(self, lease: int) -> _Lease:
        if (held := self._leases.get(lease)) is None:
            raise LeaseExpired(f"lease {lease} has expired")
        return held

    def _expire_in(self, seconds: float, lease: int) -> asyncio.TimerHandle:
        loop = asyncio.get_running_loop()
        return loop.call_later(seconds, self._run_out, lease, context=self._context)

    def _run_out(self, lease: int) -> None:
        held = self._leases[lease]
        if (seconds := held.kept_until - self._runtime.clock.monotonic()) > 0:
            held.timer = self._expire_in(max(seconds, _TIMER_SECONDS_MIN), lease)
        else:
            self._tasks.spawn(self._expire(lease))

    async def _expire(self, lease: int) -> None:
        while not self._closed:
            try:
                await self.revoke_lease(lease)
                return
            except TierlogError:
                await asyncio.sleep(_EXPIRY_RETRY_SECONDS)

    def _check_not_closed(self) -> None:
        if self._closed:
            raise Unavailable("the metadata store is closed")
