"""A node's lease, and the key under it that tells the others that the node is alive."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Generic

from metadata.store import CreatedAt, LeaseExpired, Put, Store, Unchanged
from tierlog import formats
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal, Tasks

_REFRESHES_PER_LEASE = 5
_TRUSTED_SHARE = 0.9
"""Of the lease time, since this clock and the store's may run at different rates."""
log = logging.getLogger(__name__)


class Membership(Generic[formats.S]):
    """When the lease is lost it calls `lost`, and rejoins on a new one."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        tasks: Tasks,
        key: str,
        record: formats.S,
        lease_seconds: int,
        lost: Callable[[], None] = lambda: None,
    ) -> None:
        self.lease = 0
        """0 between two leases."""
        self.record = record
        self._clock = runtime.clock
        self._store = store
        self._tasks = tasks
        self._key = key
        self._lease_seconds = lease_seconds
        self._lost = lost
        self.created = 0
        """The revision that created the key."""
        self._granted = 0
        self._published: formats.S | None = None
        self._trusted_until = 0.0
        self._wake = Signal()
        self._keeper: asyncio.Task[None] | None = None

    @property
    def sure(self) -> bool:
        """The lease cannot have run out. It may still have been revoked."""
        return self._clock.monotonic() < self._trusted_until

    async def join(self) -> None:
        """The caller holds this node's port or folder, so whoever had the key before is dead."""
        if predecessor := await self._store.get(self._key):
            await self._store.revoke_lease(predecessor.lease)
        await self._register()
        pause = self._lease_seconds / _REFRESHES_PER_LEASE
        self._keeper = self._tasks.every(pause, self._keep, self._wake)

    def publish(self, record: formats.S) -> None:
        """Have the key hold `record` soon."""
        if record != self.record:
            self.record = record
            self.check()

    def check(self) -> None:
        """Refresh now: there is a sign that the lease is gone."""
        self._wake.set()

    async def leave(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        self.lease, self._trusted_until = 0, 0.0
        if self._granted:
            with contextlib.suppress(TierlogError):
                await self._store.revoke_lease(self._granted)

    async def _keep(self) -> None:
        if self.lease:
            try:
                await self._refresh()
                return
            except LeaseExpired:
                log.warning("the lease of %s is gone; rejoining on a new one", self._key)
                self.lease, self._trusted_until = 0, 0.0
                self._lost()
        await self._register()

    async def _refresh(self) -> None:
        asked_at = self._clock.monotonic()
        await self._store.refresh_lease(self.lease)
        self._trust_from(asked_at)
        if (record := self.record) != self._published:
            put = Put(self._key, formats.encode(record), self.lease)
            if not await self._store.transact([CreatedAt(self._key, self.created)], [put]):
                raise LeaseExpired(f"{self._key} was removed")
            self._published = record

    async def _register(self) -> None:
        if self._granted:
            # An earlier attempt may have put the key without hearing so.
            await self._store.revoke_lease(self._granted)
        asked_at, record = self._clock.monotonic(), self.record
        lease = self._granted = await self._store.grant_lease(self._lease_seconds)
        put = Put(self._key, formats.encode(record), lease)
        created = await self._store.transact([Unchanged(self._key, 0)], [put])
        if not created:
            raise Unavailable(f"another process is registered as {self._key}")
        self.lease, self.created, self._published = lease, created, record
        self._trust_from(asked_at)

    def _trust_from(self, asked_at: float) -> None:
        self._trusted_until = asked_at + self._lease_seconds * _TRUSTED_SHARE
