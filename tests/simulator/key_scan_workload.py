"""Topics that begin without a key index, under faults: erasing there, and turning the index on."""

import asyncio
import contextlib
import itertools
from dataclasses import replace
from functools import partial

import msgspec

from metadata.topics.topic import Topic, load_topic, with_config
from tests.simulator.client import RETRIABLE, Client
from tests.simulator.erasure_workload import Ledger, serve_erasures, use_and_erase
from tests.simulator.faults import Faults
from tests.simulator.stores import at_once
from tests.simulator.world import check
from tierlog.api.partitioner import partition_for
from tierlog.errors import Invalid
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.rpc import Method

FAULT_SECONDS = 10
PARTITIONS = 2
KEYS = [b"<key %d>" % number for number in range(6)]


class _Ask(msgspec.Struct):
    name: str
    text: bytes


_ALTER = Method("test.alter_key_index", _Ask, Topic)
_HISTORY = Method("test.history", _Ask, list[bytes])


async def start_world(world):
    random = world.random
    world.offloader_config = replace(
        world.offloader_config,
        grace_seconds=random.choice((1, 86_400)),
        row_group_bytes=random.choice((400, 100_000)),
        step_bytes=random.choice((1, 1 << 20)),
        merge_files_min=3,
        unindexed_files_max=1,
    )
    await world.start(bookies=3, brokers=2, offloaders=random.choice((1, 2)))
    config = {"segment.ms": 1500, "local.retention.ms": random.choice((0, 60_000))}
    return await world.create_topic("accounts", PARTITIONS, config)


async def erasure_by_scan(world):
    """Each write goes to any partition."""
    serve_erasures(world)
    ledger = Ledger(world, await start_world(world))
    faults, work = Faults(world, ledger.topic.partition_ids()), world.spawn(use_and_erase(ledger))
    await faults.inject(FAULT_SECONDS)
    ledger.stopping = True
    await faults.heal()
    await work
    await ledger.until_done()
    await asyncio.sleep(10)  # Requests that were on their way arrive.
    await ledger.check_all()


def serve_key_index(world):
    """Each broker goes by its own view of the topic, as it does for a client."""

    async def attach(machine, broker):
        def alter(ask):
            change = partial(with_config, changes={"key.index": ask.text.decode()})
            return broker.topics.update("public/default", ask.name, change)

        async def history(ask):
            topic = await broker.topics.find("public/default", ask.name)
            return [r.value for r in (await broker.logs.history(topic, ask.text, 0, 1000)).records]

        broker.rpc.handle(_ALTER, alter)
        broker.rpc.handle(_HISTORY, history)

    world.broker_parts.append(attach)


class LateIndex:
    """While the index is on, no key lies in a wrong partition, and no history lacks a record."""

    @classmethod
    async def scenario(cls, world):
        serve_key_index(world)
        workload = cls(world, await start_world(world))
        steps = (workload._write_on(), workload._read_on(), workload._toggle())
        work, faults = list(map(world.spawn, steps)), Faults(world, workload.topic.partition_ids())
        await faults.inject(FAULT_SECONDS)
        workload.stopping = True
        await faults.heal()
        await asyncio.gather(*work)
        await workload.finish()

    def __init__(self, world, topic):
        self.world = world
        self.topic = topic
        self.stopping = False
        self.clients = [Client(world, topic, number) for number in range(topic.partitions)]
        self._stored = {key: set() for key in KEYS}
        self._count = itertools.count()
        self._has_stray = False
        world.etcd.after_write.append(self._check_state)

    @property
    def state(self):
        loaded = at_once(load_topic(self.world.etcd.store, self.topic.namespace, self.topic.name))
        return loaded.topic.key_index

    async def write(self, key, is_stray=False):
        """One attempt."""
        client = self.clients[(partition_for(key, PARTITIONS) + is_stray) % PARTITIONS]
        value = b"<%d>" % next(self._count)
        try:
            await client.append(encode_batch([Record(key, value)]))
        except RETRIABLE:
            client.move_on()
        except Invalid as refusal:
            check(is_stray, f"a key in its own partition is refused: {refusal}")
        else:
            self._stored[key].add(value)
            self._has_stray |= is_stray
            self._check_state()

    async def read(self, key):
        """Whether it was answered."""
        before, client = set(self._stored[key]), self.world.random.choice(self.clients)
        with contextlib.suppress(*RETRIABLE, Invalid):
            values = await client._call(_HISTORY, _Ask(self.topic.name, key))
            check(before <= set(values), f"the history of {key} lacks {before - set(values)}")
            return True
        client.move_on()
        return False

    def alter(self, text):
        client = self.clients[0]
        return client.insist(lambda: client._call(_ALTER, _Ask(self.topic.name, text)), 600)

    async def until_settled(self):
        await self.world.until(lambda: self.state in ("on", "off", "refused"), "the index", 300)

    async def finish(self):
        await asyncio.sleep(10)  # Requests that were on their way arrive.
        await self.until_settled()
        await self.alter(b"true")
        await self.until_settled()
        log = [(c.number, record) for c in self.clients for record in await c.read_all()]
        strays = [record for at, record in log if partition_for(record.key, PARTITIONS) != at]
        check(self.state == ("refused" if strays else "on"), f"it is {self.state}, with {strays}")
        await asyncio.sleep(1)
        for key in () if strays else KEYS:
            self._stored[key] = {record.value for _, record in log if record.key == key}
            check(await self.read(key), "the index is on, and a history is refused")

    def _check_state(self):
        check(not self._has_stray or self.state != "on", "a key has slipped past the index")

    async def _write_on(self):
        random = self.world.random
        stray_at = random.choice((None, "checking", "indexing", "indexing", "on", "ending"))
        while not self.stopping:
            await self.write(random.choice(KEYS), self.state == stray_at)
            await asyncio.sleep(random.uniform(0, 0.3))

    async def _read_on(self):
        while not self.stopping:
            await self.read(self.world.random.choice(KEYS))
            await asyncio.sleep(self.world.random.uniform(0, 0.5))

    async def _toggle(self):
        random = self.world.random
        for text in itertools.cycle((b"true", b"false")):
            await asyncio.sleep(random.uniform(0, 2) if text == b"true" else random.uniform(1, 9))
            if self.stopping:
                return
            await self.alter(text)
