"""Holds, reasons and redrives, on virtual time."""

import asyncio
from dataclasses import replace
from unittest.mock import AsyncMock, patch

from brokers.admin import erasure_jobs
from brokers.admin.erasing import Erasures
from brokers.core.admission import Admission
from brokers.subscriptions import dead_letters
from brokers.subscriptions.redrive import Redrives
from cursor.subscriptions import dispatch
from cursor.subscriptions.failures import FAILED_JOINTLY
from cursor.subscriptions.share_acks import Verdict
from metadata.jobs.erasures import ERASING
from metadata.topics.topic import delete_topic
from tests.brokers.subscriptions import test_share_stories as shares
from tests.brokers.subscriptions.test_stories import offload, offsets, on_broker, write
from tests.monitoring.test_lag import lags, restart
from tests.simulator.client import Client
from tests.simulator.erasure_workload import INDEXED, Ledger, serve_erasures
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.runner import require_success
from tests.simulator.stores import at_once
from tests.simulator.subscriber import Subscriber
from tests.simulator.world import check
from tierlog.api.partitioner import partition_for
from tierlog.cold.layout import LOGS_PREFIX
from tierlog.errors import Invalid
from tierlog.records.plain import Record

QUEUE = {"queue.delete.acknowledged": "true"}
PATIENT = {"type": "shared", "consumer_timeout_ms": 600_000}


def story(tell):
    async def told(world):
        world.offloader_config = replace(world.offloader_config, grace_seconds=30)
        await world.start()
        await tell(world)

    def test():
        require_success(told, 0)

    test.story = told
    return test


async def failed(world, count=3, config=None, name="workers", **settings):
    """A topic whose every message is a dead letter."""
    topic = await world.create_topic("jobs", 1, config)
    await write(world, topic, [Record(b"k%d" % n, b"%d" % n, [("h", b"x")]) for n in range(count)])
    return topic, await fail_all(world, topic, name, **settings)


async def fail_all(world, topic, name="workers", **settings):
    settings |= {"max_deliveries": 1, "dead_letter_topic": "dead", "consumer_timeout_ms": 600_000}
    consumer = await Subscriber.attached(world, topic, name, **settings)
    await consumer.nack(*await consumer.drain(), reason="first")
    await asyncio.sleep(2)
    return consumer


async def dead(world, topic):
    return await on_broker(world, lambda broker: broker.topics.find(topic.namespace, "dead"))


async def letters(world, topic):
    return await Client(world, await dead(world, topic)).read_all()


async def backlog(consumer):
    return sum(each.backlog for each in await consumer.describe())


async def trim(world, topic, offset):
    owner = world.owner(topic.partition(0))
    await owner.call(owner.server.core.partitions.trim(topic, 0, offset))


async def erased(world):
    await world.until(lambda: not at_once(world.etcd.store.range(ERASING)).items, "erasure")


@story
async def test_a_hold_lasts_while_it_is_extended(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, 2)
    slow = await Subscriber.attached(world, topic, ack_timeout_ms=2000, backoff_ms=0)
    kept, dropped = await slow.receive()
    other = Subscriber(world, topic)
    for _ in range(4):
        await asyncio.sleep(1)
        assert await slow.extend(kept) == []
    (again,) = await other.drain()
    assert (again.offset, again.count, again.reason) == (1, 2, "it was not acknowledged in time")
    assert await slow.extend(kept, dropped, hold_ms=8000) == [dropped]
    await other.ack(again)
    assert await other.receive(wait=7) == []
    assert offsets(await other.receive(wait=2)) == [0]


@story
async def test_a_reason_survives_a_takeover_and_a_release_counts_nothing(world):
    topic = await world.create_topic("jobs")
    await write(world, topic, 1)
    consumer = await Subscriber.attached(world, topic, max_deliveries=2, dead_letter_topic="dead")
    await consumer.nack(*await consumer.receive(), delay_ms=0, reason="é" * 600)
    world.owner(topic.partition(0)).kill()
    for _ in range(3):
        (message,) = await consumer.receive(wait=10)
        assert (message.count, message.reason) == (2, "é" * 500)
        await consumer.release(message, delay_ms=2000)
        assert await consumer.receive(wait=1) == []
    await consumer.nack(*await consumer.receive(wait=10), reason="disk full")
    await asyncio.sleep(2)
    (letter,) = await letters(world, topic)
    assert dict(letter.headers)["dead-letter-reason"] == b"disk full"


@story
async def test_letters_go_back_once_and_to_their_own_subscription(world):
    topic, workers = await failed(world)
    others = await fail_all(world, topic, "others")
    assert (await workers.redrive_step(limit=1)).sent == 1
    world.owner(topic.partition(0)).kill()
    assert (await workers.redrive(), await workers.redrive()) == ((2, 0), (0, 0))
    got = await workers.drain()
    assert [(m.offset, m.value, m.headers, m.count, m.redriven) for m in got] == [
        (n, b"%d" % n, [("h", b"x")], 1, True) for n in range(3)
    ]
    assert (await backlog(workers), await backlog(others), await others.drain()) == (3, 0, [])
    assert len(await Client(world, topic).read_all()) == 3
    await workers.ack(*got)
    await workers.seek(offset=3)
    assert (await workers.redrive(), await backlog(workers)) == ((0, 0), 0)


@story
async def test_a_step_that_arrives_late_sends_nothing_again(world):
    _, workers = await failed(world)
    send, steps = Redrives._send, []

    async def remember(redrives, shares):
        steps.append(shares)
        return await send(redrives, shares)

    with patch.object(Redrives, "_send", remember):
        await workers.redrive()
    await workers.ack(*await workers.drain())
    again = await on_broker(world, lambda broker: broker.core.redrives._send(steps[0]))
    check(again.sent == 0 and not await workers.drain(), "letters were taken twice")


@story
async def test_it_needs_no_original_and_can_fail_again(world):
    topic, workers = await failed(world, config=QUEUE, type="key_shared")
    await world.until(lambda: world.record(topic.partition(0)).start_offset == 3, "the deletion")
    await offload(world, await dead(world, topic))
    await workers.redrive()
    await write(world, topic, 1)
    *good, bad, new = sorted(await workers.drain(), key=lambda each: each.offset)
    await workers.ack(*good, new)
    # The redriven one holds back neither the floor nor the deletion.
    await world.until(lambda: world.record(topic.partition(0)).start_offset == 4, "the deletion")
    await workers.nack(bad, reason="second")
    await asyncio.sleep(2)
    *_, first, second = await letters(world, topic)
    assert second.headers == (*first.headers[:-1], ("dead-letter-reason", b"second"))
    assert (await backlog(workers), await workers.redrive()) == (0, (1, 0))
    assert [each.value for each in await workers.drain()] == [b"2"]


@story
async def test_the_original_stands_in_for_a_letter_that_has_gone(world):
    topic, workers = await failed(world)
    await workers.redrive()
    await trim(world, await dead(world, topic), 2)
    await trim(world, topic, 1)
    await workers.release(*(got := await workers.drain()))
    assert [each.value for each in got] == [b"1", b"2"]
    await on_broker(world, lambda broker: broker.topics.delete(topic.namespace, "dead"))
    await asyncio.sleep(3)
    assert [each.value for each in await workers.drain()] == [b"1", b"2"]
    assert await backlog(workers) == 2


@story
async def test_letters_of_an_earlier_topic_with_the_name_stay(world):
    topic, _ = await failed(world)
    await on_broker(world, lambda broker: broker.topics.delete(topic.namespace, "jobs"))
    again = await world.create_topic("jobs")
    await write(world, again, [Record(value=b"new")])
    workers = await fail_all(world, again)
    assert await workers.redrive() == (1, 0)
    assert [each.value for each in await workers.drain()] == [b"new"]


@story
async def test_a_message_that_a_seek_has_brought_back_does_not_come_twice(world):
    _, workers = await failed(world)
    await workers.seek(offset=2)
    assert await workers.redrive() == (2, 1)
    assert sorted(offsets(await workers.drain())) == [0, 1, 2]


@story
async def test_a_full_partition_takes_the_rest_later(world):
    _, workers = await failed(world)
    with patch.object(dispatch, "REDRIVEN_MAX", 2):
        step = await workers.redrive_step()
        assert (step.sent, step.full) == (2, True)
        await workers.ack(*await workers.drain())
        assert await workers.redrive() == (1, 0)
    assert offsets(await workers.drain()) == [2]


@story
async def test_redriven_messages_count_as_lag_and_come_through_a_restore(world):
    topic, workers = await failed(world)
    await workers.redrive()
    await workers.ack(*await workers.receive(1))
    await restart(world)
    assert await lags(world) == {"workers": (2, 0)}
    await offload(world, await dead(world, topic))
    await offload(world, topic)
    await lose_etcd(world, survivors=[])
    await restore(world)
    await start_again(world)
    assert offsets(await Subscriber(world, topic).drain()) == [1, 2]


@story
async def test_an_erased_key_is_not_delivered_from_its_letter(world):
    topic, workers = await failed(world, config=INDEXED)
    await workers.redrive()
    await workers.release(*await workers.drain())
    await on_broker(world, lambda broker: broker.erasures.erase_key(topic, b"k1"))
    await erased(world)
    assert (offsets(await workers.drain()), await backlog(workers)) == ([0, 2], 2)


async def erasable(world, config, partitions=1):
    serve_erasures(world)
    for broker in world.brokers:
        broker.kill()
        broker.start()
    return Ledger(world, await world.create_topic("jobs", partitions, config))


async def quoting(world, config, **settings):
    """Ada's and Bob's messages have each failed once, for a reason that quotes it."""
    ledger = await erasable(world, config)
    await ledger.write(b"<ada>", b"<bob>")
    workers = await Subscriber.attached(world, ledger.topic, **settings, **PATIENT)
    await fail_quoting(workers)
    return ledger, workers


async def fail_quoting(workers):
    for message in await workers.drain():
        await workers.nack(message, delay_ms=0, reason=f"cannot take {message.value}")


async def erase_reasons(world, config):
    ledger, workers = await quoting(world, config)
    await fail_quoting(workers)
    await asyncio.sleep(120)  # The log is copied to the bucket.
    assert len(ledger.traces(b"cannot take b'<jobs 0>'")) > 1
    assert world.bucket.backend.list_keys(LOGS_PREFIX)
    await ledger.erase(b"<ada>")
    await ledger.until_done()
    await ledger.check_all()
    [left] = await workers.drain()
    assert (left.count, left.reason) == (3, "cannot take b'<jobs 1>'")


@story
async def test_an_erasure_removes_the_reasons_of_its_own_messages(world):
    await erase_reasons(world, INDEXED)


@story
async def test_a_search_removes_them_too(world):
    await erase_reasons(world, {})


@story
async def test_an_erasure_removes_a_reason_given_for_several_messages(world):
    """Ada's message has since been acknowledged, and Bob's lies in another partition."""
    ledger = await erasable(world, INDEXED, partitions=2)
    numbers = {key: partition_for(key, 2) for key in (b"<ada>", b"<bob>")}
    assert len({*numbers.values()}) == 2
    for key, number in numbers.items():
        await ledger.write(key, number=number)
    workers = await Subscriber.attached(world, ledger.topic, **PATIENT)
    await workers.nack(*await workers.drain(), delay_ms=0, reason="cannot take <ada>")
    ada, bob = sorted(await workers.drain(), key=lambda message: message.key)
    assert ada.reason == bob.reason == "cannot take <ada>"
    await workers.ack(ada)
    await workers.release(bob)

    await ledger.erase(b"<ada>")
    await ledger.until_done()

    await ledger.check_all()
    assert [(each.count, each.reason) for each in await workers.drain()] == [(2, FAILED_JOINTLY)]


@story
async def test_no_letter_holds_a_reason_given_for_several_messages(world):
    ledger = await erasable(world, INDEXED)
    await ledger.write(b"<ada>", b"<bob>")
    settings = PATIENT | {"max_deliveries": 1, "dead_letter_topic": "dead"}
    workers = await Subscriber.attached(world, ledger.topic, **settings)
    await workers.nack(*await workers.drain(), reason="cannot take <ada>")
    await asyncio.sleep(2)

    await ledger.erase(b"<ada>")
    await ledger.until_done()

    (left,) = await letters(world, ledger.topic)
    assert (left.key, dict(left.headers)["dead-letter-reason"]) == (
        b"<bob>",
        FAILED_JOINTLY.encode(),
    )


@story
async def test_erasing_a_letter_leaves_nothing_of_its_redriven_message(world):
    """The message's own partition has had its turn, as when its job is the first to end."""
    await world.create_topic("dead", 1, INDEXED)
    ledger, workers = await quoting(world, INDEXED, max_deliveries=2, dead_letter_topic="dead")
    await fail_quoting(workers)
    await asyncio.sleep(2)
    await workers.redrive()
    with patch.object(Erasures, "_erase_letters", AsyncMock()):
        await on_broker(world, lambda broker: broker.erasures.erase_key(ledger.topic, b"<ada>"))
    await erased(world)
    await fail_quoting(workers)
    holder = await dead(world, ledger.topic)
    await on_broker(world, lambda broker: broker.erasures.erase_key(holder, b"<ada>"))
    while at_once(world.etcd.store.range(ERASING)).items:
        await workers.release(*await workers.receive(wait=0))
    check(not ledger.traces(b"<ada>", b"<jobs 0>"), "the redriven message has left a trace")
    assert [each.key for each in await workers.drain()] == [b"<bob>"]


@story
async def test_an_erasure_in_a_topic_that_is_deleted_meanwhile_ends_with_its_purge(world):
    ledger, _ = await quoting(world, INDEXED)
    for offloader in world.offloaders:
        offloader.kill()
    await ledger.erase(b"<ada>")
    await delete_topic(world.etcd.store, ledger.topic.namespace, "jobs", world.clock.now_ms())
    for offloader in world.offloaders:
        offloader.start()
    await ledger.until_done()
    assert not ledger.traces(b"<ada>", b"<jobs 0>")


@story
async def test_a_letters_refusal_stays_out_of_the_servers_log(world):
    refuse = AsyncMock(side_effect=Invalid("<ada> does not fit the schema"))
    with patch.object(Admission, "check", refuse), patch.object(dead_letters, "log") as log:
        _, workers = await failed(world, 1)
    assert "<ada>" in str(await workers.describe())
    assert log.warning.called and "<ada>" not in str(log.mock_calls)


@story
async def test_a_restore_stores_no_reason(world):
    ledger, _ = await quoting(world, INDEXED)
    await lose_etcd(world, survivors=world.bookies)
    await restore(world)
    await start_again(world)
    assert [each.count for each in await Subscriber(world, ledger.topic).drain()] == [2, 2]
    assert not ledger.traces(b"cannot take")


@story
async def test_a_second_letter_does_not_slip_past_an_erasure(world):
    """The original is erased and the letters are found. Before their job is stored, one fails."""
    topic, workers = await failed(world, 1, INDEXED)
    await workers.redrive()
    message = await workers.drain()
    begin = erasure_jobs.begin_erasure

    async def late_begin(store, job_id, job, *rest):
        if job.topic == "dead" and message:
            await world.spawn(fail_again(message.pop()))
        await begin(store, job_id, job, *rest)

    async def fail_again(held):
        await erased(world)
        await workers.release(held)
        await workers.nack(*await workers.drain())
        await asyncio.sleep(1)

    with patch.object(erasure_jobs, "begin_erasure", late_begin):
        await Client(world, topic).insist(
            lambda: on_broker(world, lambda broker: broker.erasures.erase_key(topic, b"k0"))
        )
    await erased(world)
    check(not message and not await letters(world, topic), "a letter of the erased key is left")


@shares.story
async def test_a_share_group_gets_redriven_records_among_new_ones(world):
    settings = {"errors.deadletterqueue.topic.name": "dead"}
    topic, member = await shares.first_member(world, settings)
    await write(world, topic, [Record(value=b"%d" % n) for n in range(4)])
    await member.receive()
    verdicts = {0: Verdict.REJECT, 1: Verdict.RELEASE, 2: Verdict.REJECT, 3: Verdict.RELEASE}
    assert await member.acknowledge(verdicts) == 0
    await asyncio.sleep(2)
    await trim(world, topic, 1)
    operator = Subscriber(world, topic, shares.GROUP)
    assert await operator.redrive() == (2, 0)
    got = []
    while len(got) < 4:
        got += await member.receive()
    assert sorted((m.offset, m.value, m.count) for m in got) == [
        (n, b"%d" % n, 1 + n % 2) for n in range(4)
    ]
    assert await member.acknowledge(dict.fromkeys(range(4), Verdict.ACCEPT)) == 0
    assert await backlog(operator) == 0
