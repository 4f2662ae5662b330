"""The brokers' subscriptions, on virtual time."""

import asyncio
from dataclasses import replace

import pytest
from msgspec import structs

from brokers.log.errors import BacklogFull
from brokers.subscriptions.pages import DECODED_BYTES_MAX
from cursor.subscriptions.errors import SubscriptionBusy, UnknownSubscription
from metadata.jobs.requests import run_jobs
from metadata.topics.subscriptions import cursor_log
from metadata.topics.topic import UnknownTopic
from tests.simulator.client import Client
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.runner import require_success
from tests.simulator.stores import EtcdClient
from tests.simulator.subscriber import Subscriber
from tierlog.cold.documents import read_document
from tierlog.cold.log_copy import LogCopy
from tierlog.errors import Unavailable
from tierlog.records.plain import Record, encode_batch


def story(tell):
    def test():
        async def told(world):
            world.offloader_config = replace(world.offloader_config, grace_seconds=30)
            await world.start()
            await tell(world)

        require_success(told, 0)

    return test


async def write(world, topic, records, number=0):
    client = Client(world, topic, number)
    batch = encode_batch([Record(value=b"v")] * records if isinstance(records, int) else records)
    return await client.insist(lambda: client.append(batch))


async def offload(world, topic, **options):
    client = Client(world, topic)
    ends = {topic.partition(0): await client.insist(client.seal)}
    store, runtime = EtcdClient(world, "client"), world.runtime(world.outside)
    await run_jobs(store, runtime, ends, evict=True, **options)


async def on_broker(world, work):
    machine = next(each for each in world.brokers if each.server)
    return await machine.call(work(machine.server))


async def keys(world):
    return [item.key for item in (await world.etcd.store.range("")).items]


def offsets(messages):
    return [message.offset for message in messages]


@story
async def test_credit_holds_over_partitions_of_several_brokers(world):
    topic = await world.create_topic("jobs", 8)
    one, other = [await Subscriber.attached(world, topic, name) for name in ("one", "other")]
    for number in range(8):
        await write(world, topic, 5, number)
    owners = [world.owner(partition) for partition in topic.partition_ids()]
    assert len(set(owners)) == 2
    assert owners == [world.owner(cursor_log(partition)) for partition in topic.partition_ids()]
    assert len(await one.receive(3)) == 3
    assert sum(sum(each.held.values()) for each in await one.describe()) == 3
    assert (len(await one.drain()), len(await other.drain())) == (37, 40)
    for number in range(8):
        waiting = world.spawn(one.receive(wait=20))
        await asyncio.sleep(1.3)
        await write(world, topic, 1, number)
        began = world.loop.now
        assert offsets(await waiting) == [5] and world.loop.now - began < 0.2


@story
async def test_latest_is_as_of_creation_and_new_partitions_are_read_whole(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, 3)
    consumer = await Subscriber.attached(world, topic, start="latest")
    await write(world, topic, 1)
    wider = await on_broker(
        world,
        lambda b: b.topics.update(
            topic.namespace, "jobs", lambda t: structs.replace(t, partitions=2)
        ),
    )
    await write(world, wider, 2, 1)
    got = await consumer.drain()
    assert sorted((each.partition, each.offset) for each in got) == [(0, 3), (1, 0), (1, 1)]


@story
async def test_an_exclusive_consumer_keeps_all_partitions_through_a_takeover(world):
    topic = await world.create_topic("jobs", 4)
    first = await Subscriber.attached(world, topic, type="exclusive")
    world.owner(topic.partition(0)).kill()
    for number in range(4):
        await write(world, topic, 2, number)
    second = Subscriber(world, topic)
    with pytest.raises(SubscriptionBusy):
        await second.receive()
    got = await first.drain()
    await first.ack(*(each for each in got if each.offset and each.partition), cumulative=True)
    await first.detach()
    assert [(m.partition, m.offset, m.count) for m in await second.drain()] == [
        (0, 0, 1),
        (0, 1, 1),
    ]


@story
async def test_a_silent_consumer_loses_its_messages_and_a_beating_one_keeps_them(world):
    topic = await world.create_topic("jobs", config={"segment.ms": 1000})
    await write(world, topic, 2)
    silent = await Subscriber.attached(
        world, topic, ack_timeout_ms=10**6, consumer_timeout_ms=60_000
    )
    beating = Subscriber(world, topic)
    assert offsets(await silent.receive(1) + await beating.receive(1)) == [0, 1]
    for _ in range(12):  # For longer than an idle partition is kept.
        await asyncio.sleep(30)
        await beating.heartbeat()
    assert [(each.offset, each.count) for each in await beating.drain()] == [(0, 2)]


@story
async def test_an_idle_subscription_costs_no_owner(world):
    topic = await world.create_topic("jobs", config={"segment.ms": 1000})
    await write(world, topic, 2)
    consumer = await Subscriber.attached(world, topic)
    await consumer.ack(*await consumer.receive(1))
    await consumer.detach()
    await world.until(lambda: not world.owner(cursor_log(topic.partition(0))), "idling", 400)
    assert all(machine.server.budget.used_bytes == 0 for machine in world.brokers)
    assert offsets(await Subscriber(world, topic).drain()) == [1]


@story
async def test_at_most_once_delivers_nothing_twice(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, 4)
    consumer = await Subscriber.attached(world, topic, ack_on_delivery=True)
    assert offsets(await consumer.receive(2)) == [0, 1]
    world.owner(topic.partition(0)).kill()
    assert offsets(await consumer.drain()) == [2, 3]


@story
async def test_acknowledging_needs_neither_etcd_nor_the_bucket(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, 3)
    consumer = await Subscriber.attached(world, topic)
    await asyncio.sleep(3)
    await consumer.ack(*await consumer.receive(1))
    world.etcd.down = world.bucket.down = True
    await asyncio.sleep(8)
    await consumer.ack(*(got := await consumer.drain()))
    assert offsets(got) == [1, 2]


@story
async def test_cold_offsets_and_compaction_gaps(world):
    topic = await world.create_topic("jobs", config={"cleanup.policy": "compact"})
    await write(world, topic, [Record(key, b"v") for key in (b"a", b"b", b"a", b"c", b"b")])
    early = await Subscriber.attached(world, topic, "early", consumer_timeout_ms=60_000)
    held = await early.drain()
    await offload(world, topic, compact=True)
    await asyncio.sleep(3)
    await write(world, topic, [Record(b"d", b"v")])
    await early.nack(*held, delay_ms=0)
    for consumer in (early, await Subscriber.attached(world, topic, "late")):
        await consumer.ack(*(got := await consumer.drain()))
        assert offsets(got) == [2, 3, 4, 5]
        assert [(each.floor, each.backlog) for each in await consumer.describe()] == [(6, 0)]


@story
async def test_a_seek_voids_old_acknowledgements_and_survives_a_crash(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, [Record(value=b"v", timestamp=ms) for ms in (2, 4, 6, 8)])
    consumer = await Subscriber.attached(world, topic)
    await consumer.ack(*(old := await consumer.drain()))
    await offload(world, topic)
    assert await consumer.seek(time_ms=3) == [1]
    await consumer.ack(*old)
    world.owner(topic.partition(0)).kill()
    assert offsets(await consumer.drain()) == [1, 2, 3]
    assert (await consumer.seek(time_ms=9), await consumer.drain()) == ([4], [])
    assert (await consumer.seek(offset=3), offsets(await consumer.drain())) == ([3], [3])


@story
async def test_a_seek_to_a_time_keeps_what_is_written_during_its_search(world):
    topic = await world.create_topic("jobs")
    consumer = await Subscriber.attached(world, topic)

    def then_write(search):
        async def searched(*query):
            found = await search(*query)
            await write(world, topic, [Record(value=b"v", timestamp=10)])
            return found

        return searched

    for broker in world.brokers:
        broker.server.logs.find_time = then_write(broker.server.logs.find_time)
    await consumer.seek(time_ms=9)
    assert offsets(await consumer.drain()) == [0]


@story
async def test_a_batch_of_very_many_records_is_delivered_over_several_pages(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, [Record()] * (count := DECODED_BYTES_MAX // 200 + 100))
    consumer = await Subscriber.attached(world, topic)
    received = []
    while messages := await consumer.drain():
        await consumer.ack(*messages)
        received += offsets(messages)
    assert received == list(range(count))


@story
async def test_a_refused_dead_letter_stays_and_holds_up_no_other(world):
    topic = await world.create_topic("jobs")
    dead = await world.create_topic("dead", config={"max.message.bytes": 500})
    await write(world, topic, [Record(b"k", b"v" * 1000), Record(b"k", b"small")])
    consumer = await Subscriber.attached(world, topic, max_deliveries=1, dead_letter_topic="dead")
    await consumer.nack(*await consumer.drain())
    await asyncio.sleep(3)
    (letter,) = await Client(world, dead).read_all()
    assert (letter.value, dict(letter.headers)["dead-letter-offset"]) == (b"small", b"1")
    (standing,) = await consumer.describe()
    assert standing.backlog == 1 and "max.message.bytes" in standing.problem
    await on_broker(world, lambda broker: broker.topics.delete(topic.namespace, "dead"))
    await asyncio.sleep(3)
    assert [(each.backlog, each.problem) for each in await consumer.describe()] == [(0, "")]


@story
async def test_a_queue_deletes_what_every_subscription_has_acknowledged(world):
    topic = await world.create_topic("jobs", config={"queue.delete.acknowledged": "true"})
    await write(world, topic, 6)

    async def start_offset():
        await asyncio.sleep(12)
        return world.record(topic.partition(0)).start_offset

    assert await start_offset() == 0
    quick, slow = [await Subscriber.attached(world, topic, name) for name in ("quick", "slow")]
    await quick.ack(*await quick.drain())
    await slow.ack(*(each for each in await slow.drain() if each.offset != 2))
    assert await start_offset() == 2
    await slow.delete()
    assert await start_offset() == 6
    with pytest.raises(UnknownSubscription):
        await slow.receive()


@story
async def test_a_seek_is_not_confirmed_for_records_that_a_queue_is_deleting(world):
    topic = await world.create_topic("jobs", config={"queue.delete.acknowledged": "true"})
    await write(world, topic, 6)
    consumer, sought = await Subscriber.attached(world, topic), []
    partition = world.owner(topic.partition(0)).server.owners.owned(topic.partition(0))
    trim = partition.trim

    async def seek_then_trim(offset):
        sought.extend(await consumer.seek(offset=0))
        await trim(offset)

    partition.trim = seek_then_trim
    await consumer.ack(*await consumer.drain())
    await world.until(lambda: sought, "the trim")
    assert sought == [6]


@story
async def test_a_failed_deletion_is_not_repeated_under_a_new_subscription(world):
    topic = await world.create_topic("jobs", config={"queue.delete.acknowledged": "true"})
    await write(world, topic, 6)
    first, asked = await Subscriber.attached(world, topic, "first"), []
    partition = world.owner(topic.partition(0)).server.owners.owned(topic.partition(0))

    async def refuse(offset):
        asked.append(offset)
        raise Unavailable("no quorum")

    partition.trim = refuse
    await first.ack(*await first.drain())
    await world.until(lambda: asked, "the first trim")
    del partition.trim
    late = await Subscriber.attached(world, topic, "late")
    await late.ack(*(await late.drain())[:2])
    await world.until(lambda: partition.offsets.start, "the second trim")
    assert partition.offsets.start == 2


@story
async def test_a_full_backlog_refuses_producers_even_after_a_takeover(world):
    topic = await world.create_topic("jobs", config={"queue.backlog.records": 3})
    consumer = await Subscriber.attached(world, topic)
    await Subscriber.attached(world, topic, "picky", routing_keys=("other",))
    await write(world, topic, 3)
    batch = encode_batch([Record(value=b"v")])
    for _ in range(2):
        with pytest.raises(BacklogFull):
            await on_broker(world, lambda broker: broker.logs.append(topic, 0, batch))
        if all(machine.server for machine in world.brokers):
            world.owner(topic.partition(0)).kill()
            await asyncio.sleep(1)
    await consumer.ack(*await consumer.receive(1))
    assert (await write(world, topic, 1)).offset == 3


@story
async def test_a_full_backlog_drops_its_oldest_and_counts_only_its_own(world):
    config = {"queue.backlog.records": 3, "queue.overflow": "drop-oldest"}
    topic = await world.create_topic("jobs", config=config)
    every = await Subscriber.attached(world, topic)
    picky = await Subscriber.attached(world, topic, "picky", routing_keys=("rare",))
    await write(world, topic, [Record(headers=[("routing-key", b"rare")])])
    await write(world, topic, 5000)
    await asyncio.sleep(2)
    assert (offsets(await every.drain()), offsets(await picky.drain())) == ([4998, 4999, 5000], [0])


@story
async def test_subscriptions_go_with_their_topic(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, [Record(b"secret", b"secret", [("secret", b"secret")])] * 2)
    consumer = await Subscriber.attached(world, topic, type="key_shared")
    old = await consumer.drain()
    await consumer.nack(*old)

    def copies():
        return [key for key in world.bucket.backend.objects if "subscriptions" in key]

    await offload(world, topic)
    (copy,) = (read_document(world.bucket.backend, key, LogCopy) for key in copies())
    assert b"failed" in copy.batches and b"secret" not in copy.batches
    await on_broker(world, lambda broker: broker.topics.delete(topic.namespace, "jobs"))
    with pytest.raises(UnknownTopic):
        await consumer.receive()
    again = await world.create_topic("jobs")
    await write(world, again, 2)
    await asyncio.sleep(45)
    assert not copies() and not [key for key in await keys(world) if "subscription" in key]
    fresh = await Subscriber.attached(world, again)
    await fresh.ack(*old)
    assert offsets(await fresh.drain()) == [0, 1]


@story
async def test_a_restore_brings_subscriptions_back(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, 4)
    consumer = await Subscriber.attached(world, topic, type="exclusive")
    await (await Subscriber.attached(world, topic, "deleted")).delete()
    await consumer.ack(*(each for each in await consumer.drain() if each.offset in (0, 2)))
    await offload(world, topic)
    await write(world, topic, 1)
    await lose_etcd(world, survivors=[])
    assert (await restore(world)).subscriptions == 1
    await start_again(world)
    new = await write(world, topic, 1)
    consumer = Subscriber(world, topic)
    await consumer.ack(*(got := await consumer.drain()))
    assert offsets(got) == [1, 3, new.offset]
    assert (await consumer.ensure()).settings.type == "exclusive"
    assert not [key for key in await keys(world) if "seeds" in key]
