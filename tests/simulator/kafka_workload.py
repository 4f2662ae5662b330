"""What the scenarios with Kafka clients share: the cluster, its faults, and the final read."""

import asyncio
import io
from unittest.mock import patch

import pyarrow.parquet as pq

from brokers.state import state_log
from metadata.jobs.requests import run_jobs
from tests.simulator.client import Client
from tests.simulator.faults import Faults
from tests.simulator.kafka_client import KafkaClient, Leader, serve_kafka
from tests.simulator.stores import EtcdClient
from tests.simulator.world import check
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest

FAULT_SECONDS = 15


class KafkaWorkload:
    """A subclass gives the clients to run, the logs to aim faults at, and the final checks."""

    partitions = 2
    config = ()
    """More settings of the topic, as pairs."""

    def __init__(self, world):
        self.world = world
        self.random = world.random
        self.topic = None
        self.stopping = False

    @classmethod
    async def scenario(cls, world):
        with patch.object(state_log, "SNAPSHOT_AFTER_BYTES", world.random.choice((3000, 1 << 20))):
            await cls(world).run()

    async def run(self):
        world, random = self.world, self.random
        world.broker_parts.append(serve_kafka)
        await world.start(random.choice((3, 3, 4)), random.choice((2, 2, 3)))
        config = {
            "segment.ms": random.choice((3000, 300_000)),
            "local.retention.ms": random.choice((0, 60_000)),
            **dict(self.config),
        }
        self.topic = await world.create_topic("events", self.partitions, config)
        clients = [world.spawn(client) for client in self.clients()]
        faults = Faults(world, self.targets())
        await faults.inject(FAULT_SECONDS)
        await faults.heal()
        await self.recover()
        self.stopping = True
        await world.until(lambda: all(each.done() for each in clients), "the clients' last steps")
        await self.finish()

    async def recover(self):
        """Wait until the clients get on again."""

    async def pause(self, seconds):
        await asyncio.sleep(self.random.uniform(0, 2 * seconds))
        return not self.stopping

    async def read_both_tiers(self, number):
        """The value at each offset. A consumer, the bucket and a replay must all agree on it."""
        reader, leader = KafkaClient(self.world), Leader(self.topic.name, number)
        values = {record.offset: record.value for record in await reader.read_all(leader)}
        client, partition = Client(self.world, self.topic, number), self.topic.partition(number)
        end = await client.insist(client.seal)
        store, runtime = EtcdClient(self.world, "client"), self.world.runtime(self.world.outside)
        await client.insist(
            lambda: run_jobs(store, runtime, {partition: end}, evict=True, seconds=120)
        )
        check(self._rows(partition) == [*values.items()], "the bucket and a consumer disagree")
        replayed = [(record.offset, record.value) for record in await reader.read_all(leader)]
        check(replayed == [*values.items()], "a replay and the first read disagree")
        return values

    def _rows(self, partition):
        backend, cold = self.world.bucket.backend, ColdPartition(self.topic.namespace, *partition)
        manifest, rows = read_document(backend, cold.manifest_key, Manifest), []
        for file in manifest.files if manifest else ():
            parquet = pq.ParquetFile(io.BytesIO(backend.objects[cold.file_key(file.name)]))
            table = parquet.read(["offset", "value"], use_threads=False)
            rows += zip(*table.to_pydict().values(), strict=True)
        return rows
