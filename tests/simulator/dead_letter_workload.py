"""Every message becomes a dead letter, while its key is being erased. No copy may be left.

Some are redriven meanwhile, and become dead letters again.
"""

import asyncio
import contextlib
from functools import partial
from unittest.mock import patch

from brokers.ownership.routing import Logs
from metadata.jobs.erasures import ERASING
from tests.simulator.client import Client
from tests.simulator.erasure_workload import INDEXED, Ledger, serve_erasures
from tests.simulator.faults import Faults
from tests.simulator.stores import at_once
from tests.simulator.subscriber import Subscriber
from tests.simulator.world import check
from tierlog.errors import Invalid

FAULT_SECONDS = 8


class _Source(Ledger):
    def _search_if_done(self):
        """The source's job may end before that of its dead letters."""


async def dead_letters(world):
    append = Logs.append

    async def late_append(logs, topic, *args, **options):
        """A letter is held up for a while, or until its topic has been searched for copies."""
        deadline = world.loop.now + world.random.choice((0, 0.5))
        jobs = partial(world.etcd.store.range, ERASING + topic.id)
        while world.loop.now < deadline and not at_once(jobs()).items:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return await append(logs, topic, *args, **options)

    with patch.object(Logs, "append", late_append):
        await _run(world)


async def _run(world):
    serve_erasures(world)
    await world.start()
    configs = [world.random.choice((INDEXED, {})) for _ in range(2)]
    source = _Source(world, await world.create_topic("accounts", 1, configs[0]))
    dead = await world.create_topic("dead", 1, configs[1])
    options = {"type": "shared", "max_deliveries": 1, "dead_letter_topic": "dead"}
    consumer = await Subscriber.attached(world, source.topic, **options)
    faults = Faults(world, [source.id, dead.partition(0)])
    work = world.spawn(_kill_and_erase(source, consumer))
    await faults.inject(FAULT_SECONDS)
    source.stopping = True
    await faults.heal()
    await work
    await world.until(lambda: not at_once(world.etcd.store.range(ERASING)).items, "erasure", 300)
    await asyncio.sleep(10)  # Letters that were on their way arrive.
    await source.check_all()
    left = {record.key for record in await Client(world, dead).read_all()}
    check(left <= {b"stays"}, f"erased keys are among the dead letters: {left}")


async def _kill_and_erase(source, consumer):
    async def reject(messages):
        await asyncio.sleep(random.uniform(0, 0.05))
        with contextlib.suppress(Invalid):
            for key in sorted({each.key for each in messages}):
                own = [each for each in messages if each.key == key]
                await consumer.nack(*own, reason=f"cannot take {key}")

    async def erase(key):
        await asyncio.sleep(random.uniform(0, 0.05))
        await source.erase(key)

    random, count = source.world.random, 0
    while not source.stopping:
        key = b"<key %d>" % (count := count + 1)
        await source.write(key, b"stays", key)
        messages = await consumer.receive()
        if random.random() < 0.5:
            await reject(messages)
            await asyncio.sleep(0.1)
            await consumer.redrive()
            messages = await consumer.receive()
        await asyncio.gather(reject(messages), erase(key))
        await asyncio.sleep(random.uniform(0, 2))
