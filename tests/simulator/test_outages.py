"""What stays bounded when the bucket or the bookies stop answering."""

import asyncio
from dataclasses import replace

from brokers.log.roller import SEGMENTS_SOFT_MAX
from metadata.topics.partitions import partition_key
from tests.simulator.script import Log, problems, scripted


@scripted
async def test_without_the_bucket_writes_go_on_and_the_segment_list_stops_growing(world):
    await world.start(brokers=1)
    log = await Log.create(world, config={"segment.bytes": 1024, "local.retention.ms": 0})
    world.bucket.down = True
    for _ in range(SEGMENTS_SOFT_MAX + 40):
        await log.write(size=1100)
        await asyncio.sleep(0.03)
    assert len(log.record.segments) == SEGMENTS_SOFT_MAX
    assert len((await world.etcd.store.get(partition_key(log.id))).value) < 128 << 10
    await asyncio.sleep(10)
    assert "S3 does not answer" in await problems(world)
    await log.assert_whole()
    world.bucket.mend()
    await world.until(lambda: log.record.hot_offset == len(log.acknowledged), "the offload")
    await asyncio.sleep(30)
    assert not await problems(world)
    await log.assert_whole()


@scripted
async def test_unacknowledged_entries_stay_within_the_memory_budget(world):
    world.broker_config = replace(world.broker_config, memory_bytes=200_000)
    await world.start(brokers=1, offloaders=0)
    log = await Log.create(world)
    await log.write()
    budget = log.owner.server.budget
    for bookie in world.bookies:
        bookie.freeze()
    writes = [world.spawn(log.write_once(size=10_000)) for _ in range(50)]
    await asyncio.sleep(1)
    assert budget.exhausted and budget.used_bytes < budget.limit_bytes + 11_000
    for bookie in world.bookies:
        bookie.thaw()
    await asyncio.gather(*writes)
    assert budget.used_bytes == 0
    await log.assert_whole()
