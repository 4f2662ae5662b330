"""The faults. Each is a coroutine that breaks something and, mostly, mends it later.

Stored data is destroyed on one bookie only, the `victim`: that is what a quorum of two survives.
"""

import asyncio
import contextlib

from brokers.admin.nodes import declare_lost, drain_node
from tests.simulator.hot_mistakes import HotMistakes
from tierlog.errors import NotFound, TierlogError


class Faults(HotMistakes):
    def __init__(self, world, partitions):
        """`partitions` are the ones whose owners and bookies are aimed at."""
        self.world = world
        self.random = world.random
        self.victim = None
        self.kinds = []
        self._partitions = partitions
        self._drained = []

    def draw_kinds(self):
        """Each run draws its own few kinds of fault, so that rare mixtures come up."""
        return self.random.sample(KINDS, self.random.randint(1, 5))

    async def inject(self, seconds):
        kinds = self.draw_kinds()
        if self.world.only_fault:
            kinds = [getattr(type(self), self.world.only_fault)]
        self.kinds = kinds
        pause = self.random.choice((1.5, 3, 6))
        self.world.slow_share = self.random.choice((0, 0, 0.01, 0.05))
        running, end = [], self.world.loop.now + seconds
        await asyncio.sleep(self.random.uniform(0.5, 2))
        while self.world.loop.now < end:
            kind = self.random.choice(kinds)
            self.world.note(f"fault: {kind.__name__}")
            running.append(self.world.spawn(kind(self)))
            await asyncio.sleep(
                min(self.random.uniform(0, 2 * pause), end - self.world.loop.now) + 1e-6
            )
        await asyncio.wait(running, timeout=self.random.choice((0, 15)))
        for task in running:
            task.cancel()
        await asyncio.wait(running)

    def mend(self):
        """The network, the stores and the disks."""
        world = self.world
        world.slow_share = 0
        world.wires.mend_all()
        world.etcd.mend()
        world.bucket.mend()
        for machine in world.bookies:
            machine.disk.failing_syncs, machine.disk.before_sync = 0, None
            machine.disk.capacity_bytes = 1 << 40

    async def heal(self):
        world = self.world
        world.note("everything heals")
        self.mend()
        for machine in world.machines:
            machine.thaw()
            if machine.stopping:
                machine.kill()
            machine.start()
        await world.until(lambda: all(machine.server for machine in world.machines), "start-up")
        async with asyncio.timeout(60):
            while not await self._declare_wiped_lost():  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        for bookie in self._drained:
            with contextlib.suppress(TierlogError):
                await drain_node(world.etcd.store, None, 3, bookie, cancel=True)

    async def crash(self):
        machine = self.random.choice([*self.world.machines, self._owner()])
        await self._down(machine)

    async def crash_owner_in_flight(self):
        """Its last entries reach only some bookies."""
        owner = self._owner()
        bookies = self.random.sample(self._holders(), self.random.randint(1, 2))
        for bookie in bookies:
            self._cut_for(self.random.uniform(2, 8), owner.host, bookie.host)
        await self._sleep(0.3, 1.5)
        owner.kill(power_loss=True)
        if self.random.random() < 0.5:
            self._cut_for(self.random.uniform(3, 8), self.random.choice(self._holders()).host)
        await self._sleep(0, 8)
        owner.start()
        if self.random.random() < 0.5:
            await self._sleep(0, 5)
            await self.wipe()

    async def lose_the_only_holder(self):
        """A dead owner's last entries lie on one bookie, which is wiped after the takeover."""
        partition = self.random.choice(self._partitions)
        owner, victim = self._owner(partition), self._victim()
        others = [bookie for bookie in self.world.bookies if bookie is not victim]
        mends = [self.world.wires.cut(owner.host, bookie.host) for bookie in others]
        await self._sleep(0.3, 1.5)
        segment = self.world.record(partition).open_segment
        owner.kill(power_loss=True)
        for mend in mends:
            mend()
        owner.start()
        await self._after_change(lambda: self.world.record(partition).open_segment != segment)
        await self._sleep(0, 3)
        await self.wipe()

    async def power_cut(self):
        """Every bookie at once, and maybe the brokers."""
        machines = [*self.world.bookies, *self.random.choice(([], self.world.brokers))]
        await asyncio.gather(*(self._down(machine, power_loss=True) for machine in machines))

    async def torn_write(self):
        bookies = self.random.sample(self.world.bookies, self.random.randint(1, 3))
        for bookie in bookies:
            bookie.lose_power_in_next_write()
        await self._sleep(1, 4)
        if self.random.random() < 0.5:
            await self._down(self._owner())
        for bookie in bookies:
            bookie.disk.before_sync = None
            bookie.start()

    async def restart(self):
        machine = self.random.choice([*self.world.machines, self._owner()])
        await machine.stop()
        await self._sleep(0, 4)
        machine.start()

    async def freeze(self):
        machine = self.random.choice([*self.world.machines, self._owner(), self._owner()])
        machine.freeze()
        await self._sleep(0.1, 9)
        machine.thaw()

    async def freeze_in_takeover(self):
        """The next owner stalls between its steps, while yet another takes over."""
        partition = self.random.choice(self._partitions)
        epoch = self.world.record(partition).epoch
        self.world.spawn(self._down(self._owner(partition), power_loss=False))
        await self._after_change(lambda: self.world.record(partition).epoch > epoch)
        await self._sleep(0, 0.012)
        taker = self._owner(partition)
        taker.freeze()
        await self._sleep(5, 9)
        taker.thaw()

    async def die_in_a_roll(self):
        """An owner loses etcd once it has named its next segment, and goes on for a while."""
        partition = self.random.choice(self._partitions)
        if self.random.random() < 0.5:
            self.world.spawn(self._down(self.random.choice(self._holders()), False, 1))
        segment = self.world.record(partition).open_segment
        before = self.world.record(partition).successor

        def has_begun():
            record = self.world.record(partition)
            return record.successor != before or record.open_segment != segment

        await self._after_change(has_begun)
        owner = self._owner(partition)
        self.world.etcd.cut_off.append(owner.host)
        await self._sleep(0, self.random.choice((0.02, 3, 8)))
        if self.random.random() < 0.7:
            await self._down(owner, seconds=2)
        self.world.etcd.cut_off.remove(owner.host)

    async def zombie(self):
        """An owner is cut off until it is replaced. It reaches clients and bookies before etcd."""
        owner = self._owner()
        self.world.etcd.cut_off.append(owner.host)
        mend = self.world.wires.cut(owner.host) if self.random.random() < 0.7 else None
        await self._sleep(4.5, 7)
        if self.random.random() < 0.5:
            await asyncio.gather(*(self._down(bookie, False, 0.3) for bookie in self.world.bookies))
            await asyncio.sleep(0.1)
        if mend:
            mend()
        await self._sleep(1, 6)
        self.world.etcd.cut_off.remove(owner.host)

    async def zombie_outlives_its_fences(self):
        """An owner is replaced unawares, and the bookies restart before it hears from a client."""
        partition = self.random.choice(self._partitions)
        owner, segment = self._owner(partition), self.world.record(partition).open_segment
        self.world.etcd.cut_off.append(owner.host)
        mend = self.world.wires.cut(owner.host, "client")
        await self._after_change(lambda: self.world.record(partition).open_segment != segment)
        await asyncio.gather(*(self._down(bookie, False, 0.3) for bookie in self.world.bookies))
        await self._sleep(0.1, 1)
        mend()
        await self._sleep(1, 4)
        self.world.etcd.cut_off.remove(owner.host)

    async def damage_in_a_bare_quorum(self):
        """Only two bookies get the last entries. Then the owner dies, one of the two is damaged,
        and the other is silent."""
        owner, victim = self._owner(), self._victim()
        left_out, silent = self.random.sample([b for b in self.world.bookies if b is not victim], 2)
        self._cut_for(self.random.uniform(2, 8), owner.host, left_out.host)
        await self._sleep(0.3, 2)
        self._cut_for(self.random.uniform(3, 8), silent.host)
        self._flip_byte(victim)
        await asyncio.gather(self._down(victim, seconds=1), self._down(owner))

    async def cut_links(self):
        hosts = ["client", *(machine.host for machine in self.world.machines)]
        self._cut_for(
            self.random.uniform(0.1, 8), *self.random.sample(hosts, self.random.randint(1, 2))
        )

    async def reset_links(self):
        for _ in range(self.random.randint(1, 8)):
            self.world.wires.reset_links(self.random.choice(self.world.machines).host)
            await self._sleep(0, 0.5)

    async def slow_host(self):
        host = self.random.choice(self.world.machines).host
        self.world.wires.delays[host] = self.random.choice((0.05, 0.5, 3))
        await self._sleep(1, 8)
        self.world.wires.delays.pop(host, None)

    async def etcd_down(self):
        await self.world.etcd.be_down(self.random.uniform(1, 10))

    async def cut_from_etcd(self):
        host = self.random.choice([*self.world.machines, self._owner()]).host
        self.world.etcd.cut_off.append(host)
        await self._sleep(1, 9)
        self.world.etcd.compact()
        self.world.etcd.cut_off.remove(host)

    async def lossy_etcd(self):
        await self._lossy(self.world.etcd)

    async def revoke_lease(self):
        if server := self._owner().server:
            await self.world.etcd.store.revoke_lease(server.membership.lease)

    async def bucket_down(self):
        self.world.bucket.down = True
        await self._sleep(1, 15)
        self.world.bucket.down = False

    async def lossy_bucket(self):
        await self._lossy(self.world.bucket)

    async def failed_sync(self):
        for bookie in self.random.sample(self.world.bookies, self.random.randint(1, 2)):
            bookie.disk.failing_syncs += self.random.randint(1, 4)

    async def full_disk(self):
        disk = self.random.choice(self.world.bookies).disk
        disk.capacity_bytes = sum(disk.sizes().values())
        await self._sleep(1, 8)
        disk.capacity_bytes = 1 << 40

    async def flip_byte(self):
        self._flip_byte(bookie := self._victim())
        if self.random.random() < 0.5:
            await asyncio.gather(self._down(bookie), self._down(self._owner()))

    async def wipe(self):
        bookie = self._victim()
        bookie.wipe()
        await self._sleep(0, 3)
        bookie.start()
        await self._sleep(0, 8)
        await self._declare_wiped_lost()

    async def drain_bookie(self):
        if identity := self.random.choice(self.world.bookies).id:
            self._drained.append(identity)
            with contextlib.suppress(TierlogError):
                await drain_node(self.world.etcd.store, None, 3, identity)

    async def add_broker(self):
        if len(self.world.brokers) < 4:
            self.world.add_broker()

    async def clock_jump(self):
        """One server's clock, or every one's, is far off for a while. They may restart on it."""
        machines = [*self.world.brokers, *self.world.offloaders]
        machines = self.random.choice((machines, [self.random.choice(machines)]))
        skew_ms, restarts = self.random.choice((-100_000, 100_000)), self.random.random() < 0.4
        self.world.note(f"the clocks of {[each.host for each in machines]} jump by {skew_ms} ms")
        for machine in machines:
            machine.clock.skew_ms = skew_ms
            if restarts:
                machine.kill()
                machine.start()
        try:
            await self._sleep(1, 8)
        finally:
            for machine in machines:
                machine.clock.skew_ms = 0

    def _flip_byte(self, bookie):
        journals = [name for name, data in bookie.disk.files.items() if data and "journal" in name]
        if journals:
            data = bookie.disk.files[name := self.random.choice([journals[-1], *journals])]
            block = self.random.choice([len(data) - 1, self.random.randrange(len(data))]) & -4096
            bookie.disk.flip_byte(name, min(block + self.random.randrange(260), len(data) - 1))

    async def _declare_wiped_lost(self):
        try:
            for identity in self.victim.past_ids if self.victim else ():
                with contextlib.suppress(NotFound):
                    await declare_lost(self.world.etcd.store, identity)
        except TierlogError:
            return False
        return True

    def _owner(self, partition=None):
        owner = self.world.owner(partition or self.random.choice(self._partitions))
        return owner or self.random.choice(self.world.brokers)

    def _holders(self):
        segment = self.world.record(self.random.choice(self._partitions)).open_segment
        holders = self.world.holders(segment) if segment else []
        return holders if len(holders) >= 2 else self.world.bookies

    def _victim(self):
        self.victim = self.victim or self.random.choice(self.world.bookies)
        return self.victim

    def _cut_for(self, seconds, *hosts):
        self.world.note(f"cut {' from '.join(hosts)} for {seconds:.1f} s")
        self.world.outside.later(seconds, self.world.wires.cut(*hosts))

    async def _down(self, machine, power_loss=None, seconds=6):
        machine.kill(self.random.random() < 0.5 if power_loss is None else power_loss)
        await self._sleep(0, seconds)
        machine.start()

    async def _lossy(self, service):
        service.loss = self.random.choice((0.05, 0.3))
        await self._sleep(2, 10)
        service.loss = 0

    async def _after_change(self, holds):
        changed = asyncio.Event()
        self.world.etcd.after_write.append(changed.set)
        try:
            while not holds():
                await changed.wait()
                changed.clear()
        finally:
            self.world.etcd.after_write.remove(changed.set)

    async def _sleep(self, least, most):
        await asyncio.sleep(self.random.uniform(least, most))


KINDS = [
    method
    for part in Faults.__mro__
    for name, method in vars(part).items()
    if asyncio.iscoroutinefunction(method) and name[0] != "_" and name not in ("inject", "heal")
]
