"""Receipts that the snapshot has no room for, with etcd down and clocks that jump."""

import asyncio
from unittest.mock import patch

import pytest

from brokers.log import calls, producers
from brokers.log.calls import Write
from brokers.log.receipts import REMEMBERED_SECONDS
from metadata.topics.receipts import RECEIPTS
from tests.simulator.script import Log, scripted
from tierlog.errors import Unavailable
from tierlog.records.plain import Record, encode_batch

BATCH = encode_batch([Record(value=b"")])


async def write(log, number):
    return await log.client.insist(lambda: send(log.client, number))


async def send(client, number):
    request = Write(client.topic, 0, -1, b"%d" % number)
    return (await client._call(calls.APPEND, request, [BATCH.data])).offset


async def pages(world):
    return len((await world.etcd.store.range(RECEIPTS)).items)


def small_snapshots():
    return patch.multiple(producers, RECEIPTS_MAX=2, _SNAPSHOT_MAX=10, UNSAVED_MAX=40)


@scripted
async def test_pages_last_their_time_whatever_the_clocks_say_and_then_go(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    with small_snapshots():
        assert [await write(log, number) for number in range(20)] == [*range(20)]
        for broker in world.brokers:
            broker.clock.skew_ms = 30 * 86_400_000
        log.owner.kill()
        assert await write(log, 0) == 0
        await asyncio.sleep(REMEMBERED_SECONDS - 10)
        assert await write(log, 0) == 0
        await asyncio.sleep(20)
        assert not await pages(world)


@scripted
async def test_without_etcd_a_write_that_could_not_be_remembered_is_not_taken(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    with small_snapshots():
        await write(log, 0)
        owner = log.owner
        world.etcd.down = True
        assert [await send(log.through(owner), number) for number in range(40)] == [*range(40)]
        client = log.through(owner)
        client.seconds = 15
        with pytest.raises(Unavailable, match="cannot remember more writes"):
            await send(client, 40)
        await log.write_once(owner)
        owner.kill()
        world.etcd.down = False
        assert await write(log, 0) == 0
        assert len(producers.Producers(log.record.producers).receipts) <= 10
        assert [await write(log, number) for number in range(41)] == [*range(40), 41]
        assert [await write(log, number) for number in range(41, 50)] == [*range(42, 51)]
        await asyncio.sleep(1)
        log.owner.kill()
        owner.start()
        assert [await write(log, number) for number in range(40)] == [*range(40)]
