"""An operator's mistakes with the store, as kinds of fault for the cold scenario."""

import asyncio
import contextlib

from metadata.cluster.nodes import BROKERS
from metadata.cluster.store_location import PLACE_KEY, Place, Stamp
from metadata.store import Put
from metadata.topics.manifest_summaries import load_summary
from metadata.topics.upkeep import SWEEPS, Sweep
from offloader.backup.store_admin import StoreAdmin
from tests.simulator.client import RETRIABLE, Client
from tests.simulator.faults import Faults
from tests.simulator.stores import EtcdClient, at_once
from tests.simulator.world import BrokerMachine, OffloaderMachine, check
from tests.tierlog.cold.memory import MemoryBackend
from tierlog import formats
from tierlog.cold.backend import UnusableStore
from tierlog.cold.documents import read_document
from tierlog.cold.layout import STAMP_KEY, ColdPartition
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Invalid, TierlogError


class ColdFaults(Faults):
    """Some checks hold only while no other kind of fault delays a server or hides the store."""

    def __init__(self, world, topic, checks):
        super().__init__(world, topic.partition_ids())
        self._topic = topic
        self._cold = ColdPartition(topic.namespace, topic.id, 0)
        self._checks = checks
        self._objects = world.bucket.backend.objects
        self._is_harming = False

    def draw_kinds(self):
        own, others = [self.random.choice(_KINDS)], super().draw_kinds()
        return self.random.choice((own, own + others, others, others))

    async def heal(self):
        await super().heal()
        await self.world.until(lambda: not self._is_harming, "the rebuild")

    async def offloader_on_a_copy(self):
        """The copy may even go by the same name, which only a broker can see through."""
        world = self.world
        location = self.random.choice(("memory://copy", MemoryBackend.location))
        stray = self._stray(OffloaderMachine, world.offloader_config, self._copy(location))

        def spare_it():
            if not at_once(world.etcd.store.range(BROKERS, limit=1)).items:
                stray.kill()

        world.etcd.after_write.append(spare_it)
        try:
            stray.start()
            spare_it()
            await self._let_run(stray)
        finally:
            world.etcd.after_write.remove(spare_it)

    async def broker_on_a_copy(self):
        if self._is_alone:
            stray = self._stray(
                BrokerMachine, self.world.broker_config, self._copy("memory://copy")
            )
            stray.start()
            check(not await self._let_run(stray), "a broker replays from a copy")

    async def backup_put_back(self):
        """Servers start on yesterday's etcd, with no bookie that knows better."""
        world, snapshot = self.world, self.world.etcd.snapshot()
        issued = formats.decode(snapshot[PLACE_KEY].value, Place, PLACE_KEY).issued
        while self._stamp() <= issued:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        if self._is_alone:
            kind, config = self.random.choice(
                [(BrokerMachine, world.broker_config), (OffloaderMachine, world.offloader_config)]
            )
            stray = self._stray(kind, config, world.bucket.backend)
            stray.etcd = world.etcd.restored(snapshot)
            world.wires.cut(stray.host)
            stray.start()
            check(not await self._let_run(stray), "a server runs behind its store")

    async def lost_manifest(self):
        """It is deleted or rolled back, maybe with its copy, and then rebuilt."""
        checks, key = self._checks, self._cold.manifest_key
        earlier = self._objects.get(key) if self.random.random() < 0.7 else None
        if not await self._begin_harm(earlier):
            return
        self._objects.pop(key)
        self._objects.update({key: earlier} if earlier else {})
        if loses_copy := self.random.random() < 0.2:
            self._objects.pop(self._cold.copy_key, None)
        checks.expect_rebuild(is_exact=self._is_alone and not loses_copy)
        self.world.note(f"the manifest is {'rolled back' if earlier else 'deleted'}")
        try:
            await self._check_left_alone()
        finally:
            self.world.outside.spawn(self._rebuild_in_sight())

    async def store_put_back(self):
        """The whole store goes back to an earlier time. Later the newest one returns."""
        world, earlier = self.world, dict(self._objects)
        if not await self._begin_harm(earlier.get(self._cold.manifest_key)):
            return
        newest, is_behind = (
            dict(self._objects),
            self._objects.get(STAMP_KEY) != earlier.get(STAMP_KEY),
        )
        self._checks.is_put_back = True
        self._objects.clear()
        self._objects.update(earlier)
        world.note("the store is put back")
        try:
            await self._check_left_alone()
            is_stamped = self._objects.get(STAMP_KEY) != earlier.get(STAMP_KEY)
            check(not (is_behind and is_stamped and self._is_alone), "an old store was stamped")
        finally:
            uploaded = {k: v for k, v in self._objects.items() if k.endswith(".parquet")}
            self._objects.clear()
            self._objects.update({k: v for k, v in uploaded.items() if k not in earlier} | newest)
            world.note("the newest store is back")
            self._checks.is_put_back = False
            # A sweep that was under way has deleted from the wrong one.
            sweep = formats.encode(Sweep(namespace=self._topic.namespace, due_ms=0))
            at_once(world.etcd.store.transact([], [Put(f"{SWEEPS}{self._cold.id}", sweep)]))
            world.outside.spawn(self._rebuild_in_sight())

    async def clock_wrong_at_start(self):
        """By so little that only the brokers can tell it from a short downtime."""
        offloader = self.random.choice(self.world.offloaders)
        if self._is_alone and offloader.server and not offloader.clock.skew_ms:
            offloader.kill()
            offloader.clock.skew_ms = 30_000
            offloader.start()
            try:
                await self._sleep(4, 8)
            finally:
                offloader.clock.skew_ms = 0

    @property
    def _is_alone(self):
        return len(set(self.kinds)) == 1 and not self.world.slow_share

    async def _begin_harm(self, earlier):
        """Waits for a later manifest that the metadata knows of. False if it is too late."""
        if self.world.only_fault:
            self.world.slow_share = 0
        while True:
            summary = at_once(load_summary(self.world.etcd.store, self._cold.id)).record
            is_later = self._objects.get(self._cold.manifest_key) != earlier
            if self._is_harming:
                return False
            if is_later and summary.version == self._checks.manifest.version:
                self._is_harming = True
                return True
            await self._sleep(0, 0.4)

    async def _check_left_alone(self):
        harmed = self._objects.get(self._cold.manifest_key)
        await asyncio.sleep(1.5)
        record = self.world.record(self._cold.id)
        start_offset, hot_offset = record.start_offset, record.hot_offset
        if self._is_alone and start_offset < hot_offset:
            self.world.brokers[0].server.cold.forget(self._cold)
            with contextlib.suppress(*RETRIABLE, Invalid):
                await Client(self.world, self._topic).fetch(start_offset)
                is_forked = self._objects.get(self._cold.manifest_key) != harmed
                check(is_forked, "a broker replays from an old manifest")
        await self._sleep(0, 5)
        is_evicted = self.world.record(self._cold.id).hot_offset > hot_offset
        check(not (self._is_alone and is_evicted), "segments were evicted without a manifest")

    async def _rebuild_in_sight(self):
        """It outlives the fault, which may be cancelled."""
        await self.world.watch(self._rebuild())

    async def _rebuild(self):
        world = self.world
        runtime, store = world.runtime(world.outside), EtcdClient(world, "client")
        objects = ObjectStore(world.bucket.backend, world.bucket.blocking_for("client"))
        while self._is_harming:
            try:
                admin = await StoreAdmin.open(runtime, store, objects)
                # What it gives up is checked against what was written.
                await admin.rebuild(self._topic.namespace, (), accept_loss=True)
                self._is_harming = False
            except TierlogError as error:
                world.note(f"the rebuild fails: {error}")
                await asyncio.sleep(0.5)
        self._checks.end_rebuild()

    def _copy(self, location):
        copy = MemoryBackend()
        copy.location, copy.objects = location, dict(self._objects)
        return copy

    def _stray(self, kind, config, backend):
        world, host = self.world, f"stray-{self.random.getrandbits(32)}"
        stray = kind(world, host, config)
        stray.supervised, stray.exits_on = False, (UnusableStore, *stray.exits_on)
        stray.objects = lambda: ObjectStore(backend, world.bucket.blocking_for(host))
        return stray

    async def _let_run(self, stray):
        """Returns whether it is still up after some seconds."""
        try:
            for _ in range(20):
                if stray.running:
                    await asyncio.sleep(0.2)
            return stray.server is not None
        finally:
            stray.kill()

    def _stamp(self):
        stamp = read_document(self.world.bucket.backend, STAMP_KEY, Stamp)
        return stamp.serial if stamp else 0


_KINDS = [
    Faults.clock_jump,
    *(
        method
        for name, method in vars(ColdFaults).items()
        if asyncio.iscoroutinefunction(method) and name[0] != "_" and name != "heal"
    ),
]
