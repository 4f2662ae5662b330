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
