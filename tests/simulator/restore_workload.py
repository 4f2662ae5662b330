"""etcd is lost in the middle of other faults, with all, some or none of the bookies.

Two transactional producers write to both partitions and commit a position, and a plain one writes
beside them. A restore that calls itself certain must have everything, and any other must be
honest about what it has.
"""

import asyncio
import itertools

from brokers.admin.restoring import RestoredState
from brokers.protocols.kafka.codes import Code
from offloader.backup.restore import Restorer
from offloader.backup.restore.survivors import Consent
from tests.simulator.faults import Faults
from tests.simulator.group_workload import GROUP_LOG, Member
from tests.simulator.kafka_client import KafkaClient, expecting, serve_kafka
from tests.simulator.kafka_workload import FAULT_SECONDS, KafkaWorkload
from tests.simulator.stores import Etcd, EtcdClient
from tests.simulator.transaction_workload import FENCED, OUTPUTS, NewWriter, Writer
from tests.simulator.world import check
from tierlog.cold.objects import ObjectStore
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.records.plain import Record, encode_batch


async def lose_etcd(world, survivors=None):
    """Every server dies. An empty etcd takes the old one's place, and `survivors` start on it."""
    for machine in world.machines:
        machine.kill(power_loss=world.random.random() < 0.5)
    world.note("etcd is lost")
    world.etcd.down = True
    world.etcd = Etcd(world, world.runtime(world.outside))
    for machine in world.machines:
        machine.etcd = world.etcd
    for machine in world.bookies if survivors is None else survivors:
        machine.start()
    await asyncio.sleep(2)


async def restore(world, allow_missing=False):
    objects = ObjectStore(world.bucket.backend, world.bucket.blocking_for("client"))
    store, runtime = EtcdClient(world, "client"), world.runtime(world.outside)
    return await Restorer(runtime, store, objects, RestoredState()).run(
        Consent(allow_missing, hot_tier=True)
    )


async def start_again(world):
    """With new bookies in place of those that are not running."""
    for machine in world.bookies:
        if not machine.running:
            machine.wipe()
    for machine in world.machines:
        machine.start()
    await world.until_up()


class RestoreWorkload(KafkaWorkload):
    def __init__(self, world):
        super().__init__(world)
        self._was_uncertain = False
        self._numbers = itertools.count(1)
        self._told = [{} for _ in OUTPUTS]
        """By partition and offset: the plain value, and when it was acknowledged."""
        self._may_commit, self._committed = {}, {}
        """By value: the position that it commits, and when it was acknowledged."""

    @classmethod
    async def scenario(cls, world):
        await cls(world).run()

    async def run(self):
        world, random = self.world, self.random
        world.broker_parts.append(serve_kafka)
        await world.start(random.choice((3, 3, 4)), 2)
        config = {
            "segment.bytes": random.choice((1024, 1 << 30)),
            "segment.ms": random.choice((3000, 300_000)),
            "local.retention.ms": random.choice((0, 60_000)),
        }
        self.topic = await world.create_topic("events", len(OUTPUTS), config)
        await asyncio.sleep(2)
        for life in range(random.choice((1, 1, 2))):
            await self._live_and_lose_etcd(life)
            self._check(await self._restore(), await self._read(), await self._positions())
        for leader in OUTPUTS:
            await self._write_plain(KafkaClient(world), leader, 0, producer_id=1000)
            await self.read_both_tiers(leader.number)

    async def _live_and_lose_etcd(self, life):
        world = self.world
        work = [self._transact(0), self._transact(1), self._produce(500 + life)]
        clients = [world.spawn(each) for each in work]
        self._faults = Faults(world, [GROUP_LOG, *self.topic.partition_ids()])
        await self._faults.inject(FAULT_SECONDS * self.random.random() + 2)
        for client in clients:
            client.cancel()
        self._lost_count = self.random.choice((0, 0, 1, 2, len(world.bookies)))
        self._faults.mend()
        bookies = self.random.sample(world.bookies, len(world.bookies))
        if self._lost_count == 1 and Faults.disk_snapshot in self._faults.kinds:
            # Nothing shows a recent snapshot, so it would be a second loss that nobody can count.
            bookies.sort(key=lambda bookie: bookie is not self._faults.victim)
        await lose_etcd(world, bookies[self._lost_count :])

    async def _restore(self):
        world = self.world
        world.bucket.loss = world.etcd.loss = self.random.choice((0, 0, 0.02))
        for _ in range(20):
            try:
                restored = await restore(world, allow_missing=True)
                break
            except (Unavailable, OutcomeUnknown) as error:
                world.note(f"the restore is interrupted: {error}")
                world.bucket.loss = world.etcd.loss = world.bucket.loss / 2
                await asyncio.sleep(15)
        world.bucket.loss = world.etcd.loss = 0
        world.note(f"restored: {restored}")
        intact = self._lost_count <= 1 and self._faults.victim is None
        check(restored.certain or not intact, "the restore is not certain, with a quorum at hand")
        await start_again(world)
        return restored

    async def _read(self):
        client = KafkaClient(self.world)
        return [{r.offset: r.value for r in await client.read_all(each)} for each in OUTPUTS]

    async def _positions(self):
        return [await Member(self.world).position(each.number) for each in OUTPUTS]

    def _check(self, restored, logs, positions):
        certain, complete_ms = restored.certain, min(p.complete_ms for p in restored.partitions)
        clocks_agree = not any(machine.clock.skew_ms for machine in self.world.machines)
        vouched_ms = float("inf") if certain else complete_ms if clocks_agree else 0
        for told, log in zip(self._told, logs, strict=True):
            check(len({*log.values()}) == len(log), "a record is there twice")
            for offset, (value, time_ms) in told.items():
                check(log.get(offset, value) == value, f"offset {offset} has changed")
                check(offset in log or time_ms >= vouched_ms, f"offset {offset} is lost")
                told[offset] = (value, time_ms if offset in log else float("inf"))
        first, second = ({v for v in log.values() if v.startswith(b"t")} for log in logs)
        check(first == second, f"only a part is there of the transactions {first ^ second}")
        check(first <= self._may_commit.keys(), "an aborted transaction is in the log")
        for value, time_ms in self._committed.items():
            check(value in first or time_ms >= vouched_ms, f"transaction {value} is lost")
        self._committed = {v: time_ms for v, time_ms in self._committed.items() if v in first}
        for slot, position in enumerate(positions):
            shown = [n for s, n in map(self._may_commit.get, first) if s == slot]
            if certain and not self._was_uncertain:
                check(position == max(shown, default=0), f"{position} is not the last of {shown}")
            elif clocks_agree and not self._was_uncertain:
                partition = restored.partitions[slot]
                rewound = [start for start, end in partition.gaps for n in shown if start < n < end]
                allowed = (0, *shown, *rewound, partition.end_offset)
                check(position in allowed, f"position {position} outlives its transaction")
        self._was_uncertain |= not certain

    async def _transact(self, slot):
        member = Member(self.world)
        while True:
            writer = self.random.choice((Writer, NewWriter))(member.client, "ab"[slot])
            with expecting(*FENCED, Code.INVALID_TXN_STATE):
                await writer.start()
                while await self.pause(0.3):
                    await self._one_transaction(writer, member, slot)

    async def _one_transaction(self, writer, member, slot):
        value = f"t{(number := next(self._numbers))}".encode()
        for leader in self.random.sample(OUTPUTS, len(OUTPUTS)):
            await writer.write(leader, value)
        await writer.stage(member, slot, number)
        await self.pause(self.random.choice((0, 0, 0.5)))
        if commit := self.random.random() < 0.8:
            self._may_commit[value] = (slot, number)
        await writer.end(commit)
        if commit:
            self._committed[value] = self.world.clock.now_ms()

    async def _produce(self, producer_id):
        client, sequences = KafkaClient(self.world), {each: itertools.count() for each in OUTPUTS}
        while await self.pause(0.2):
            leader = self.random.choice(OUTPUTS)
            await self._write_plain(client, leader, next(sequences[leader]), producer_id)

    async def _write_plain(self, client, leader, sequence, producer_id):
        value = f"p{next(self._numbers)}".encode().ljust(self.random.choice((8, 400)))
        who = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": sequence}
        reply = await client.produce(leader, encode_batch([Record(value=value)], **who))
        told = self._told[leader.number]
        check(reply.base_offset > max(told, default=-1), f"{reply.base_offset} is given out again")
        told[reply.base_offset] = (value, self.world.clock.now_ms())
