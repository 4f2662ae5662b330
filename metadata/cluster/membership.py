"""A node's lease, and the key under it that tells the others that the node is alive."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Generic

from metadata.cluster.lease_guard import LeaseGuard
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
        self._key = ""
        self._lease_seconds = lease_seconds
        self._lost = lost
        self.created = 0
        """The revision that created the key."""
        self._granted = 0
        self._published: formats.S | None = None
        self._trusted_until = 0.0
        self._wake = Signal()
        self._changed = Signal()
        self._keepers: list[asyncio.Task[None]] = []
        self._pause_seconds = lease_seconds / _REFRESHES_PER_LEASE
        self._guard = LeaseGuard(runtime, store, self._pause_seconds, lambda: self.lease)

    @property
    def sure(self) -> bool:
        """The lease cannot have run out. It may still have been revoked."""
        lease, asked_at = self._guard.refreshed
        if lease == self.lease:
            self._trust_from(asked_at)
        return self._clock.monotonic() < self._trusted_until

    async def join(self, key: str) -> None:
        """The caller holds this node's port or folder, so whoever had the key before is dead."""
        self._key = key
        if predecessor := await self._store.get(key):
            await self._store.revoke_lease(predecessor.lease)
        await self._register()
        pause = self._pause_seconds
        # A write to a frozen member of etcd takes seconds to fail, and must not delay a refresh.
        self._keepers = [
            self._tasks.every(pause, self._keep, self._wake),
            self._tasks.every(pause, self._republish, self._changed),
            self._tasks.spawn(self._guard.run()),
        ]

    def publish(self, record: formats.S) -> None:
        """Have the key hold `record` soon."""
        if record != self.record:
            self.record = record
            self._changed.set()

    def check(self) -> None:
        """Refresh now: there is a sign that the lease is gone."""
        self._wake.set()

    async def leave(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        self.lease, self._trusted_until = 0, 0.0
        if self._granted:
            with contextlib.suppress(TierlogError):
                await self._store.revoke_lease(self._granted)

    async def _keep(self) -> None:
        if lease := self.lease:
            asked_at = self._clock.monotonic()
            try:
                await self._store.refresh_lease(lease)
            except LeaseExpired:
                self._lose(lease)
            if self.lease:
                self._trust_from(asked_at)
                return
        await self._register()

    async def _republish(self) -> None:
        lease, record = self.lease, self.record
        if not lease or record == self._published:
            return
        self._published = None  # Without a reply, the key may hold either record.
        put = Put(self._key, formats.encode(record), lease)
        try:
            done = await self._store.transact([CreatedAt(self._key, self.created)], [put])
        except LeaseExpired:
            done = None
        if not done:
            self._lose(lease)
            self.check()
        elif self.lease == lease:
            self._published = record

    def _lose(self, lease: int) -> None:
        if self.lease == lease:
            why = self._guard.excuse()
            log.warning("the lease of %s is gone%s; rejoining on a new one", self._key, why)
            self.lease, self._trusted_until = 0, 0.0
            self._lost()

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
        self._changed.set()

    def _trust_from(self, asked_at: float) -> None:
        until = asked_at + self._lease_seconds * _TRUSTED_SHARE
        self._trusted_until = max(self._trusted_until, until)
