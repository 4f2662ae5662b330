"""Lag where nobody consumes, on virtual time: partitions go idle, and brokers restart."""

import asyncio

from brokers.monitoring.traffic import Scope
from metadata.topics.subscriptions import BACKLOGS, cursor_log
from tests.brokers.subscriptions.test_stories import keys, offload, on_broker, story, write
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.subscriber import Subscriber

QUICK = {"segment.ms": 1000}


async def watch(world):
    async def start(broker):
        broker.monitor.start()

    for machine in world.brokers:
        if machine.server:
            await machine.call(start(machine.server))


async def lags(world):
    """The list's records and unknown partitions. The brokers' metrics must add up to the same."""
    await asyncio.sleep(6)
    listed, silent = await on_broker(world, lambda broker: broker.monitor.cluster_lags(Scope()))
    assert not silent
    summed = {lag.name: 0 for lag in listed}
    for machine in filter(lambda each: each.server, world.brokers):
        _, family, _ = await machine.call(machine.server.monitor._lags.families())
        for (_, name, _), records in family.series.items():
            summed[name] += records
    assert summed == {lag.name: lag.records for lag in listed}
    return {lag.name: (lag.records, lag.unknown) for lag in listed}


def owned(world, topic):
    partitions = topic.partition_ids()
    return [each for each in (*partitions, *map(cursor_log, partitions)) if world.owner(each)]


async def abandoned(world, partitions=4):
    """Each partition has ten messages. `workers` acknowledges three of them, and `done` all."""
    topic = await world.create_topic("jobs", partitions, QUICK)
    workers, done = [await Subscriber.attached(world, topic, name) for name in ("workers", "done")]
    for number in range(partitions):
        await write(world, topic, 10, number)
    await workers.ack(*(each for each in await workers.drain() if each.offset in (0, 4, 9)))
    await done.ack(*await done.drain())
    return topic


async def restart(world):
    for machine in world.brokers:
        await machine.stop()
    for machine in world.brokers:
        machine.start()
    await world.until_up()
    await watch(world)


@story
async def test_a_backlog_stays_whole_as_partitions_go_idle_and_wake(world):
    await watch(world)
    topic = await abandoned(world)
    for _ in range(55):
        assert await lags(world) == {"workers": (28, 0), "done": (0, 0)}
    assert not owned(world, topic)
    await write(world, topic, 5, 2)
    assert await lags(world) == {"workers": (33, 0), "done": (5, 0)}
    assert {each.number for each in owned(world, topic)} == {2}
    await world.brokers[0].stop()
    assert await lags(world) == {"workers": (33, 0), "done": (5, 0)}


@story
async def test_after_a_restart_it_takes_no_owner_and_in_the_end_no_bookie(world):
    topic = await abandoned(world)
    await restart(world)
    assert await lags(world) == {"workers": (28, 0), "done": (0, 0)}
    assert not owned(world, topic)
    for machine in world.bookies:
        machine.kill()
    assert await lags(world) == {"workers": (28, 0), "done": (0, 0)}
    for machine in world.bookies:
        machine.start()
    await on_broker(world, lambda broker: broker.topics.delete(topic.namespace, "jobs"))
    assert await lags(world) == {}
    await asyncio.sleep(45)
    assert not [key for key in await keys(world) if key.startswith(BACKLOGS)]


@story
async def test_a_note_does_not_outlast_acknowledgements_that_nobody_watched(world):
    topic = await abandoned(world, 1)
    await restart(world)
    assert (await lags(world))["workers"] == (7, 0)
    workers = Subscriber(world, topic)
    await workers.ack(*(await workers.drain())[:2])
    await restart(world)
    assert (await lags(world))["workers"] == (5, 0)


@story
async def test_a_backlog_that_cannot_be_read_is_listed_as_unknown(world):
    await abandoned(world)
    await restart(world)
    for machine in world.bookies:
        machine.kill()
    assert await lags(world) == {"workers": (0, 4), "done": (0, 4)}
    for machine in world.bookies:
        machine.start()
    await asyncio.sleep(5)
    assert await lags(world) == {"workers": (28, 0), "done": (0, 0)}


@story
async def test_retention_shortens_an_idle_backlog(world):
    topic = await world.create_topic("jobs", 1, QUICK | {"retention.ms": 60_000})
    await Subscriber.attached(world, topic)
    await write(world, topic, 10)
    await restart(world)
    assert await lags(world) == {"workers": (10, 0)}
    await world.until(lambda: world.record(topic.partition(0)).start_offset, "expiry", 900)
    assert await lags(world) == {"workers": (0, 0)}
    assert not owned(world, topic)


@story
async def test_a_restored_subscription_has_its_lag_before_any_consumer_comes(world):
    topic = await abandoned(world, 1)
    await offload(world, topic)
    await lose_etcd(world, survivors=[])
    await restore(world)
    await start_again(world)
    await watch(world)
    before = await lags(world)
    assert not owned(world, topic)
    await Subscriber(world, topic).describe()
    assert await lags(world) == before
    assert before["workers"][0] - before["done"][0] == 7
