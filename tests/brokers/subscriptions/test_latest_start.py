"""Where a subscription begins that a Pulsar consumer makes at the latest message."""

import asyncio

from brokers.access.caller import Anyone
from brokers.core.outlets import Joining
from tests.brokers.subscriptions.test_stories import on_broker
from tests.simulator.script import Log, scripted


@scripted
async def test_what_is_sent_while_the_cursors_load_is_not_skipped(world):
    await world.start(brokers=1)
    log = await Log.create(world)
    await log.write()
    loading, written = asyncio.Event(), asyncio.Event()

    async def subscribe(broker):
        async def get_slowly(*place, get=broker.host.shards.get):
            loading.set()
            await written.wait()
            return await get(*place)

        broker.host.shards.get = get_slowly
        joining = Joining("late", "exclusive", "latest")
        return (await broker.core.outlets.subscribe(Anyone(), log.topic, 0, joining)).backlog

    backlog = asyncio.ensure_future(on_broker(world, subscribe))
    await loading.wait()
    await log.write()
    written.set()
    assert await backlog == 1
