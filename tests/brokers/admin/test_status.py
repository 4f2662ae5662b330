import asyncio

from brokers.admin.status import cluster_status
from metadata.topics.partitions import PARTITIONS
from tests.simulator.script import many_logs, scripted


class Watched:
    def __init__(self, store):
        self.get, self.ranges, self._store = store.get, [], store

    async def range(self, prefix, **options):
        self.ranges.append(prefix)
        return await self._store.range(prefix, **options)


@scripted
async def test_status_reads_the_partition_records_once(world):
    await world.start()
    await many_logs(world, 3)
    store = Watched(world.etcd.store)
    assert (await cluster_status(store)).open_segments == 3
    assert store.ranges.count(PARTITIONS) == 1


@scripted
async def test_a_killed_broker_is_named_until_it_is_back_and_a_stopped_one_is_not(world):
    await world.start(brokers=3)
    witness, killed, stopped = world.brokers

    async def down():
        await asyncio.sleep(60)
        status = await witness.call(witness.server.core.cluster.status())
        return [each.kafka_address for each in status.down_brokers]

    await stopped.stop()
    killed.kill()
    assert await down() == [killed.kafka_address]
    killed.start()
    assert await down() == []
