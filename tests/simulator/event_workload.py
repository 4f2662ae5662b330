"""The events scenario: sixteen writers race on a few keys, alone and in shared batches."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial

from brokers.log import calls
from brokers.log.calls import OfKey, Recall, WriteIf, WriteTogether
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
        return self.prepare_together((key, values, expected))[1][0]

    def together(self, *appends):
        """The parts and the batch for these (key, values, expected version)."""
        new_id = partial(self.world.random.randbytes, 12)
        parts = [(Condition(k, e, new_id(), vs[-1] is None), len(vs)) for k, vs, e in appends]
        return parts, self._batch(appends)

    def prepare_together(self, *appends):
        """What sends them together, and what sends each one alone, all as the same requests."""
        parts, batch = self.together(*appends)
        about = (self.topic, self.number, batch.max_timestamp_ms)
        alone = [
            partial(
                self._call, calls.APPEND_IF, WriteIf(*about, condition), [self._batch([each]).data]
            )
            for each, (condition, _) in zip(appends, parts, strict=True)
        ]
        request = WriteTogether(*about, parts)
        return partial(self._call, calls.APPEND_TOGETHER, request, [batch.data]), alone

    def _batch(self, appends):
        now_ms = self.world.clock.now_ms()
        return encode_batch(Record(key, v, (), now_ms) for key, vs, _ in appends for v in vs)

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
            # The others in this round have heard the same, or something older.
            heard = {key: chains.latest[key] for key in random.sample(KEYS, random.randint(1, 2))}
            appends = []
            for key, before in heard.items():
                expected = random.choice((before, before, before, NO_EVENTS))
                appends.append((key, chains.values(expected, random.randint(1, 3)), expected))
            together, alone = client.prepare_together(*appends)
            versions = {}
            if len(appends) > 1:
                with contextlib.suppress(*RETRIABLE):
                    versions = await together()
            for (key, values, expected), send in zip(appends, alone, strict=True):
                stored, version = True, versions.get(key)
                if version is None:
                    stored, version = await client.insist(send, seconds=600)
                if stored:
                    chains.was_stored(key, values, version)
                else:
                    chains.was_refused(values, expected, version, heard[key])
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
