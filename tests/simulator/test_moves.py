"""The number by which clients tell old news of leaders from new."""

import asyncio

from brokers.ownership.moves import KEY
from metadata.store import Delete
from tests.simulator.script import Log, many_logs, scripted


def views(world, topic):
    """What each broker would tell a client."""
    servers = (machine.server for machine in world.brokers if machine.running and machine.server)
    return {
        (
            server.core.moves.last_second(topic),
            tuple(server.owners.leader(each).id for each in topic.partition_ids()),
        )
        for server in servers
    }


async def settled(world, topic):
    await asyncio.sleep(20)
    [view] = views(world, topic)
    return view


@scripted
async def test_it_rises_with_every_move_of_busy_and_of_idle_partitions_and_only_then(world):
    await world.start(offloaders=0)
    busy, idle = (await many_logs(world, 12))[0].topic, await world.create_topic("idle", 12)
    leaving, before = world.brokers[0], None
    for change in (lambda: None, leaving.kill, leaving.start):
        change()
        now = await settled(world, busy), await settled(world, idle)
        for (second, leaders), (earlier, former) in zip(now, before or (), strict=False):
            assert second > earlier and leaders != former
        before = now
    assert await settled(world, busy) == before[0]
    await asyncio.gather(*(Log(world, idle, number).write() for number in range(12)))
    assert await settled(world, idle) == before[1]
    assert before[1][0] <= world.clock.now_ms() / 1000


@scripted
async def test_it_does_not_fall_with_the_loss_of_its_record(world):
    await world.start(offloaders=0, brokers=1)
    topic, [broker] = await world.create_topic("events"), world.brokers
    await asyncio.sleep(30)
    await broker.stop()
    broker.start()
    second, _ = await settled(world, topic)
    await broker.stop()
    await world.etcd.store.transact([], [Delete(KEY)])
    broker.start()
    await world.until_up()
    assert broker.server.core.moves.last_second(topic) > second
