"""Clocks that jump, drift, or come back after a long downtime."""

import asyncio

import pytest

from metadata.topics.topic import DELETED, delete_topic
from tests.simulator.runner import require_success
from tests.simulator.script import Log, problems, scripted
from tests.simulator.time_passing import pass_time
from tierlog.cold.documents import read_document
from tierlog.cold.layout import progress_key
from tierlog.cold.progress import Progress, complete_ms

DAY_MS = 86_400_000
A_WEEK = {"retention.ms": 7 * DAY_MS}


def completeness(log):
    progress = read_document(log.world.bucket.backend, progress_key(log.topic.namespace), Progress)
    return complete_ms(progress, log.id, log.manifest)


async def restart_all(world, skew_ms=None, down_seconds=0):
    for machine in world.machines:
        machine.kill()
        machine.clock.skew_ms = machine.clock.skew_ms if skew_ms is None else skew_ms
    await asyncio.sleep(down_seconds)
    for machine in world.machines:
        machine.start()
    await world.until_up()


@scripted
async def test_a_long_downtime_expires_and_purges_nothing_until_it_is_confirmed(world):
    await world.start(brokers=1)
    log, deleted = await Log.create(world, config=A_WEEK), await Log.create(world, "deleted")
    await log.write()
    await log.offload()
    await delete_topic(world.etcd.store, deleted.topic.namespace, "deleted", world.clock.now_ms())
    await restart_all(world, 30 * DAY_MS)
    later = await log.write()
    await log.offload()
    await asyncio.sleep(10)
    assert "30 days ahead of the cluster's time" in await problems(world)
    assert (await world.etcd.store.range(DELETED)).items
    await log.assert_whole()

    await pass_time(world, 0)
    await world.until(lambda: log.record.start_offset == 1, "retention")
    assert [record.value for record in await log.client.read_all()] == [later]
    assert not (await world.etcd.store.range(DELETED)).items
    assert completeness(log) > world.clock.now_ms() + 29 * DAY_MS
    assert await problems(world) == ""


@scripted
async def test_a_downtime_is_believed_once_as_much_time_has_passed_again(world):
    await world.start(brokers=1)
    await restart_all(world, down_seconds=70)
    await asyncio.sleep(60)
    assert "seconds ahead of the cluster's time" in await problems(world)
    await asyncio.sleep(35)
    assert await problems(world) == ""


@scripted
async def test_records_that_a_clock_behind_has_dated_last_their_time(world):
    await world.start(brokers=1)
    log = await Log.create(world, config=A_WEEK)
    await restart_all(world, -30 * DAY_MS)
    await log.write()
    await asyncio.sleep(2)
    assert "30 days behind" in await problems(world)
    await restart_all(world, 0)
    await log.offload()
    await asyncio.sleep(10)
    await log.assert_whole()


@scripted
async def test_a_cluster_that_began_on_a_clock_ahead_takes_its_claims_back(world):
    await world.start(brokers=1)
    log = await Log.create(world)
    await pass_time(world, 30 * DAY_MS)
    await log.write()
    await log.offload()
    await log.write()
    for machine in world.machines:
        machine.clock.skew_ms = 0
    written_ms = world.clock.now_ms()
    await log.write()
    await asyncio.sleep(6)
    assert completeness(log) <= written_ms
    await log.offload()
    assert written_ms < completeness(log) <= world.clock.now_ms()


@pytest.mark.parametrize("step_ms", [-900, 900])
def test_a_broker_whose_clock_drifts_is_outvoted(step_ms):
    async def story(world):
        await world.start(brokers=3)
        drifting = world.brokers[0]
        for _ in range(6):
            drifting.clock.skew_ms += step_ms
            await asyncio.sleep(5)
        await asyncio.sleep(12)
        [problem] = (await problems(world)).splitlines()
        assert problem.startswith(f"broker {drifting.server.id}: its clock is")
        assert abs(drifting.server.clock.now_ms() - world.clock.now_ms()) <= 2000

    require_success(story, 0)
