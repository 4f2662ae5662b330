"""An operator's mistakes with etcd and the bookies' disks, as kinds of fault."""

import asyncio

from bookies.journal.state import StateFile
from bookies.server.generation import GENERATIONS, GenerationRecord
from metadata.cluster.halt import HALT_KEY
from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.store import Delete, Put
from metadata.topics.partitions import PARTITIONS, decode_partition, partition_key
from tests.simulator.stores import at_once
from tests.simulator.world import BookieMachine, check
from tierlog import formats
from tierlog.names import PartitionId

_FLIPPING_KINDS = {"flip_byte", "damage_in_a_bare_quorum"}


def found_in_format_1(world):
    """As a cluster that has been rolled to this release, and not raised yet."""
    cluster = Cluster(id=world.runtime(world.outside).new_id(), created_ms=world.clock.now_ms())
    at_once(world.etcd.store.transact([], [Put(CLUSTER_KEY, formats.encode(cluster))]))


class HotMistakes:
    """A part of Faults."""

    async def old_etcd(self):
        """Everything restarts on a snapshot of etcd, in any order. Then the newer etcd returns."""
        world = self.world
        snapshot = world.etcd.snapshot()
        await self._sleep(0, 4)
        for _ in range(300):
            if all(self._has_outrun(bookie, snapshot) for bookie in world.bookies):
                break
            await asyncio.sleep(0.03)
        else:
            return
        if any(machine.etcd is not world.etcd for machine in world.machines):
            return
        old, machines = world.etcd.restored(snapshot), world.machines
        world.note("etcd is put back to a snapshot")
        try:
            await self._restart_on(old, machines)
            await self._sleep(2, 4)
            self._check_stopped(old, machines, snapshot)
        finally:
            world.note("the newer etcd is back")
            for machine in machines:
                machine.kill()
                machine.etcd = world.etcd
                machine.start()

    async def lost_partition_key(self):
        """Somebody deletes a partition's record, and later puts it back as it was."""
        store, key = self.world.etcd.store, partition_key(self.random.choice(self._partitions))
        if item := at_once(store.get(key)):
            at_once(store.transact([], [Delete(key)]))
            try:
                await self._sleep(1, 8)
                check(not at_once(store.get(key)), "a lost record has been made anew")
            finally:
                at_once(store.transact([], [Put(key, item.value)]))

    async def disk_snapshot(self):
        """Only two bookies get the last entries, and the disk of one is put back to before them.
        Then the owner dies, and the other is silent."""
        victim = self._victim()
        left_out, silent = self.random.sample([b for b in self.world.bookies if b is not victim], 2)
        disk, snapshot = victim.disk, victim.disk.snapshot()
        if self.random.random() < 0.5:
            await victim.stop()
            victim.start()
            await self._sleep(1, 2)
        owner = self._owner()
        self._cut_for(self.random.uniform(2, 8), owner.host, left_out.host)
        await self._sleep(0.3, 2)
        if victim.disk is disk and victim.etcd is self.world.etcd:
            self._cut_for(self.random.uniform(3, 8), silent.host)
            victim.kill()
            if StateFile(snapshot).load() is None:
                victim.wipe()  # It predates the bookie's id, which the operator must declare lost.
            victim.disk = snapshot
            self.world.note(f"the disk of {victim.host} is put back to a snapshot")
            await asyncio.gather(self._down(victim, seconds=1), self._down(owner))

    async def copied_folder(self):
        """A second bookie starts on a copy of a running one's folder."""
        world, victim = self.world, self._victim()
        if not (original := victim.server):
            return
        host = f"copy-{self.random.getrandbits(32)}"
        copy = BookieMachine(world, host, victim.config_at(host))
        copy.disk, copy.supervised = victim.disk.snapshot(), False
        copy.start()
        try:
            for _ in range(300):
                await asyncio.sleep(0.01)
                displaced = copy.server and victim.server is original and original._membership.sure
                check(not displaced, "a copy has displaced a live bookie")
                if copy.server and victim.etcd is world.etcd:
                    # The original had no lease. Its folder is now the stray one, which no erasure
                    # reaches, so the bookie goes on with the copy.
                    copy.kill()
                    victim.kill()
                    victim.disk = copy.disk
                    victim.start()
                    return
        finally:
            copy.kill()

    def _has_outrun(self, bookie, snapshot):
        """Whether the bookie holds something that the snapshot does not know of."""
        if not bookie.server:
            return False
        item = snapshot.get(GENERATIONS + bookie.id)
        if not item:
            return False
        if (
            bookie.server._generation._floor
            > formats.decode(item.value, GenerationRecord, "").number
        ):
            return True
        if _FLIPPING_KINDS & {kind.__name__ for kind in self.kinds}:
            return False
        for replica in bookie.server._journal.index.values():
            segment = replica.segment
            item = snapshot.get(partition_key(PartitionId(*segment.partition)))
            if item and segment.first_offset > decode_partition(item).record.next_offset:
                return True
        return False

    async def _restart_on(self, etcd, machines):
        for machine in machines:
            machine.kill(power_loss=self.random.random() < 0.5)
            machine.etcd = etcd
        for machine in self.random.sample(machines, len(machines)):
            machine.start()
            await self._sleep(0, 0.6)

    def _check_stopped(self, old, machines, snapshot):
        on_old = [machine for machine in machines if machine.etcd is old]
        for machine in on_old:
            runs = machine.server and isinstance(machine, BookieMachine)
            check(not runs, f"{machine.host} runs on an old etcd")
        for item in at_once(old.store.range(PARTITIONS)).items:
            check(item == snapshot.get(item.key), f"{item.key} was changed in an old etcd")
        if (halt := at_once(old.store.get(HALT_KEY))) and len(self.kinds) == 1:
            running = [machine.host for machine in on_old if machine.server]
            check(not running or self.world.slow_share, f"{running} ignore {halt.value}")
