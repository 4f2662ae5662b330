"""The events scenario: sixteen writers race on a few keys, beside a plain producer."""

import asyncio
import contextlib
from dataclasses import replace

from brokers.log import calls
from brokers.log.calls import OfKey, Recall, WriteIf
from brokers.log.keyed import Condition
from metadata.jobs.requests import run_jobs
from tests.events.chains import Chains
from tests.simulator.client import RETRIABLE, Client
from tests.simulator.faults import Faults
from tests.simulator.stores import EtcdClient
from tests.simulator.world import check
from tierlog import NO_EVENTS
from tierlog.records.plain import Record, encode_batch

FAULT_SECONDS = 12
WRITERS = 16
KEYS = (b"a", b"b", b"c")
_ROUND_SECONDS = 2.5


class KeyClient(Client):
    def prepare(self, key, values, expected):
        """Each call of the result sends the same request."""
        batch = encode_batch(Record(key, v, (), self.world.clock.now_ms()) for v in values)
        condition = Condition(key, expected, self.world.random.randbytes(12), values[-1] is None)
        request = WriteIf(self.topic, self.number, batch.max_timestamp_ms, condition)
        return lambda: self._call(calls.APPEND_IF, request, [batch.data])

    def append_if(self, key, values, expected):
        return self.insist(self.prepare(key, values, expected), seconds=600)

    def version(self, key):
        return self._call(calls.VERSION, OfKey(self.topic, self.number, key))

    def page(self, key, from_version=0, limit=1000, latest=False):
        request = Recall(self.topic, self.number, key, from_version, limit, latest)
        return self._call(calls.HISTORY, request)

    async def history(self, key, from_version=0, limit=1000):
        records = []
        while True:
            page = await self.insist(lambda at=from_version: self.page(key, at, limit), 600)
            records += page.records
            if not page.more:
                return records
            from_version = page.version + 1


class EventWorkload:
    @classmethod
    async def scenario(cls, world):
        random = world.random
        memory_bytes = random.choice((16 << 10, 64 << 20))
        world.broker_config = replace(world.broker_config, memory_bytes=memory_bytes)
        world.offloader_config = replace(
            world.offloader_config, row_group_bytes=1000, merge_files_min=3, grace_seconds=1
        )
        await world.start(bookies=random.choice((3, 4)), brokers=2, offloaders=1)
        config = {
            "key.index": "true",
            "segment.ms": random.choice((4000, 300_000)),
            "local.retention.ms": random.choice((0, 60_000)),
        }
        workload = cls(world, topic := await world.create_topic("accounts", 1, config))
        faults = Faults(world, topic.partition_ids())
        await faults.inject(FAULT_SECONDS)
        await faults.heal()
        await workload.finish()

    def __init__(self, world, topic):
        self.world = world
        self._topic = topic
        self._chains = Chains()
        self._stopping = False
        work = [self._produce(), self._read(), *(self._write() for _ in range(WRITERS))]
        self._tasks = [world.spawn(each) for each in work]

    async def finish(self):
        world, chains = self.world, self._chains
        self._stopping = True
        await world.until(lambda: all(task.done() for task in self._tasks), "the last append", 700)
        client = KeyClient(world, self._topic)
        log = await client.read_all()
        ends = {self._topic.partition(0): await client.insist(client.seal)}
        store, runtime = EtcdClient(world, "client"), world.runtime(world.outside)
        await client.insist(lambda: run_jobs(store, runtime, ends, evict=True, seconds=120))
        for key in KEYS:
            records = await client.history(key)
            in_log = [record._replace(headers=[]) for record in log if record.key == key]
            check(records == in_log, f"{key} differs from the log")
            version = chains.check_history(key, records, chains.latest[key])
            verdict = await client.append_if(key, [b"last"], version)
            check(verdict.stored, f"{key} is not at the version of its last record")

    async def _write(self):
        client, chains, random = KeyClient(self.world, self._topic), self._chains, self.world.random
        while await self._next_round():
            key = random.choice(KEYS)
            # The others in this round have heard the same, or something older.
            before = chains.latest[key]
            expected = random.choice((before, before, before, NO_EVENTS))
            values = chains.values(expected, random.randint(1, 3))
            stored, version = await client.append_if(key, values, expected)
            if stored:
                chains.was_stored(key, values, version)
            else:
                chains.was_refused(values, expected, version, before)
                chains.latest[key] = max(chains.latest[key], version)
            if random.random() < 0.3:
                client.move_on()

    async def _produce(self):
        client, chains = KeyClient(self.world, self._topic), self._chains
        while await self._next_round():
            key, values = self.world.random.choice(KEYS), chains.values(None, 1)
            client.move_on()
            with contextlib.suppress(*RETRIABLE):
                appended = await client.append(encode_batch([Record(key, values[0])]))
                chains.was_stored(key, values, appended.offset)

    async def _read(self):
        client, chains, random = KeyClient(self.world, self._topic), self._chains, self.world.random
        while await self._next_round():
            client.move_on()
            before = chains.latest[key := random.choice(KEYS)]
            records = await client.history(key, limit=random.choice((4, 1000)))
            chains.check_history(key, records, before)

    async def _next_round(self):
        """All wake together, so that their appends are pending at the same time."""
        await asyncio.sleep(_ROUND_SECONDS - self.world.loop.now % _ROUND_SECONDS + 1e-6)
        return not self._stopping
