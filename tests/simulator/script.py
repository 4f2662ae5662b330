"""Scripted cases: one story each, told on virtual time with a few different sets of latencies."""

import asyncio
import itertools

import pytest

from brokers.admin.status import cluster_status
from metadata.jobs.requests import run_jobs
from tests.simulator.client import RETRIABLE, Client
from tests.simulator.runner import require_success
from tests.simulator.stores import EtcdClient
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.records.plain import Record, encode_batch

SEEDS = range(2)


def scripted(story):
    """Turn `async def story(world)` into a test."""

    @pytest.mark.parametrize("seed", SEEDS)
    def test(seed):
        require_success(story, seed)

    test.__doc__, test.story = story.__doc__, story
    return test


class Log:
    """One partition, and what has been acknowledged in it."""

    def __init__(self, world, topic, number=0):
        self.world = world
        self.topic = topic
        self.id = topic.partition(number)
        self.client = Client(world, topic, number)
        self.acknowledged = {}
        self._sequence = 0
        self._count = itertools.count()

    @classmethod
    async def create(cls, world, name="events", config=None):
        return cls(world, await world.create_topic(name, config=config))

    @property
    def record(self):
        return self.world.record(self.id)

    @property
    def manifest(self):
        key = ColdPartition(self.topic.namespace, *self.id).manifest_key
        return read_document(self.world.bucket.backend, key, Manifest)

    @property
    def owner(self):
        return self.world.owner(self.id)

    def through(self, broker):
        return Client(self.world, self.topic, self.id.number, broker)

    def batch(self, size=20, **producer):
        value = f"<{self.topic.name} {self.id.number} {next(self._count)}>".encode().ljust(size)
        record = Record(value=value, timestamp=self.world.clock.now_ms())
        return value, encode_batch([record], **producer)

    async def write(self, size=20, seconds=120):
        """Retry one record until it is acknowledged. Returns its value."""
        value, batch = self.batch(
            size, producer_id=1, producer_epoch=0, base_sequence=self._sequence
        )
        appended = await self.client.insist(lambda: self.client.append(batch), seconds)
        self._sequence += 1
        return self._keep(appended.offset, value)

    async def write_once(self, broker=None, size=20):
        value, batch = self.batch(size)
        return self._keep((await self.through(broker or self.owner).append(batch)).offset, value)

    async def refusal(self, broker=None, size=20):
        """Why one attempt to write is not acknowledged."""
        with pytest.raises(RETRIABLE) as raised:
            await self.write_once(broker, size)
        return str(raised.value)

    async def seal(self):
        return await self.client.insist(self.client.seal)

    async def offload(self):
        world, ends = self.world, {self.id: await self.seal()}
        await run_jobs(EtcdClient(world, "client"), world.runtime(world.outside), ends, evict=True)

    async def assert_whole(self):
        found = {record.offset: record.value for record in await self.client.read_all()}
        assert self.acknowledged and self.acknowledged.items() <= found.items()
        assert len(set(found.values())) == len(found)

    def _keep(self, offset, value):
        assert offset not in self.acknowledged
        self.acknowledged[offset] = value
        return value


async def many_logs(world, partitions):
    """Each has an owner and an open segment."""
    topic = await world.create_topic("events", partitions)
    logs = [Log(world, topic, number) for number in range(partitions)]
    await asyncio.gather(*(log.write() for log in logs))
    return logs


async def status(world):
    return await cluster_status(world.etcd.store)


async def problems(world):
    return "\n".join((await status(world)).problems)
