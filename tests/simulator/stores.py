"""The metadata store and the bucket, as a process reaches them: late, or not at all."""

import asyncio
import contextvars

from metadata.store import PAGE_ITEMS_MAX
from metadata.store.keyspace import Keyspace
from metadata.store.sqlite import SqliteStore
from tests.tierlog.cold.memory import MemoryBackend
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable

_TIMEOUT_SECONDS = 1.5
_LATE_SECONDS_MAX = 8
_BUCKET_WRITES = {
    "put",
    "put_if",
    "start_upload",
    "put_part",
    "finish_upload",
    "abort_upload",
    "delete",
}


def at_once(coroutine):
    """The result of a call on the store in memory, which never waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("the store in memory has waited")


class Service:
    """Something remote. A call to it can be lost, lose its reply, or arrive after its time-out."""

    def __init__(self, world, name):
        self.name = name
        self.down = False
        self.loss = 0.0
        self.cut_off = []
        self.after_write = []
        """Checks to run after each change."""
        self._world = world
        self._context = contextvars.Context()

    def reaches(self, host):
        return not self.down and host not in self.cut_off

    def mend(self):
        self.down, self.loss = False, 0.0
        self.cut_off.clear()

    def call(self, host, work, writes):
        world, future = self._world, self._world.loop.create_future()
        fate = "answered" if self.reaches(host) else "lost"
        if self.loss and world.random.random() < self.loss:
            fate = world.random.choice(("lost", "unanswered", "late"))
        if fate != "answered":
            error = (OutcomeUnknown if writes else Unavailable)(f"{self.name} does not answer")
            self._later(_TIMEOUT_SECONDS, _settle, future, None, error)
        if fate != "lost":
            late = fate == "late"
            delay = world.random.uniform(0, _LATE_SECONDS_MAX) if late else world.latency()
            self._later(delay, self._serve, future if fate == "answered" else None, work, writes)
        return future

    def _serve(self, future, work, writes):
        result = error = None
        try:
            result = work()
        except TierlogError as failure:
            error = failure
        if writes:
            for check in self.after_write:
                check()
        if future:
            self._later(self._world.latency(), _settle, future, result, error)

    def _later(self, seconds, callback, *args):
        self._world.loop.call_later(seconds, callback, *args, context=self._context)


def _settle(future, result, error):
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)


class Etcd(Service):
    def __init__(self, world, runtime):
        super().__init__(world, "etcd")
        self.store = SqliteStore(runtime, ":memory:")
        self.leases = []

    async def be_down(self, seconds):
        """Without a leader no lease runs out."""
        self.down = True
        end = self._world.loop.now + seconds
        while self.down and self._world.loop.now < end:
            for lease in list(self.leases):
                try:
                    await self.store.refresh_lease(lease)
                except TierlogError:
                    self.leases.remove(lease)
            await asyncio.sleep(0.5)
        self.down = False

    def snapshot(self):
        return dict(self.store._keyspace.items)

    def restored(self, snapshot):
        """Another etcd, with the snapshot's keys. Its leases have their whole time again."""
        other = Etcd(self._world, self.store._runtime)
        revision = max(item.revision for item in snapshot.values())
        other.store._keyspace = Keyspace(snapshot.values(), revision)
        for lease in sorted({item.lease for item in snapshot.values() if item.lease}):
            other.store._last_lease = lease - 1
            at_once(other.store.grant_lease(4))
        return other

    def compact(self):
        at_once(self.store.compact(at_once(self.store.range("-", limit=1)).revision))


class EtcdClient:
    def __init__(self, world, host, etcd=None):
        self._world = world
        self._etcd = etcd or world.etcd
        self._store = self._etcd.store
        self._host = host

    async def get(self, key):
        return await self._call(False, self._store.get, key)

    async def get_many(self, keys):
        return await self._call(False, self._store.get_many, keys)

    async def range(self, prefix, *, after="", limit=PAGE_ITEMS_MAX, revision=0):
        page = {"after": after, "limit": limit, "revision": revision}
        return await self._call(False, lambda: self._store.range(prefix, **page))

    async def transact(self, conditions, operations):
        return await self._call(True, self._store.transact, conditions, operations)

    async def watch(self, prefix, after_revision):
        async for events in self._store.watch(prefix, after_revision):
            await asyncio.sleep(self._world.latency())
            while not self._etcd.reaches(self._host):  # noqa: ASYNC110
                await asyncio.sleep(self._world.random.uniform(0.5, 2))
            yield events

    async def grant_lease(self, seconds):
        self._etcd.leases.append(lease := await self._call(False, self._store.grant_lease, seconds))
        return lease

    async def refresh_lease(self, lease):
        await self._call(False, self._store.refresh_lease, lease)

    def refresh_lease_blocking(self, lease):
        if not self._etcd.reaches(self._host):
            raise Unavailable("etcd does not answer")
        self._store.refresh_lease_blocking(lease)

    async def revoke_lease(self, lease):
        await self._call(True, self._store.revoke_lease, lease)

    async def compact(self, revision):
        await self._call(True, self._store.compact, revision)

    async def close(self):
        pass

    def _call(self, writes, method, *args):
        return self._etcd.call(self._host, lambda: at_once(method(*args)), writes)


class Bucket(Service):
    def __init__(self, world):
        super().__init__(world, "S3")
        self.backend = MemoryBackend()

    def blocking_for(self, host):
        def blocking(work, /, *args):
            return self.call(host, lambda: work(*args), work.__name__ in _BUCKET_WRITES)

        return blocking
