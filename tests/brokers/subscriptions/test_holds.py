"""Extending, releasing, reasons and redrives in each interface, against `tierlog standalone`."""

# ruff: noqa: F811
import uuid

import aiohttp
import pytest
from confluent_kafka import TopicPartition

import tierlog
from cursor.subscriptions.failures import FAILED_JOINTLY
from tests.brokers.protocols.http.api import Api
from tests.brokers.subscriptions.test_prefetch import (  # noqa: F401
    EVERY_WAY,
    client,
    counts,
    state,
    subscribe,
    take,
    topic,
)
from tests.clients.common import SECONDS, admin, new_topic
from tests.clients.test_share_groups import new_group, work_until_last
from tests.harness.waiting import eventually


def bury(client, topic, count, **settings):
    """The first `count` messages become dead letters, and the others are acknowledged."""
    with subscribe(client, topic, 0, max_deliveries=1, **settings) as sub:
        messages = sub.receive_many(10, 30)
        sub.ack(*messages[count:])
        for message in messages[:count]:
            sub.nack(message, reason=KeyError("size"))
    return letters_of(client, topic, count)


def letters_of(client, topic, count):
    return eventually(lambda: len(got := [*client.read(f"{topic}-w-DLQ")]) == count and got)


@EVERY_WAY
def test_a_worker_extends_releases_and_says_why(client, topic, prefetch):
    with subscribe(client, topic, prefetch, type="exclusive", backoff_ms=0) as sub:
        first = sub.receive(30)
        assert sub.extend(first) == []
        sub.release(first)
        assert sub.extend(first) == [first]
        first = sub.receive(30)
        assert (first.offset, first.delivery_count, first.reason) == (0, 1, None)
        sub.nack(first, reason="bad name \udc80" + "x" * 5000)
        first = sub.receive(30)
        assert (first.delivery_count, first.reason[:15], len(first.reason)) == (
            2,
            "bad name \\udc80",
            1000,
        )
        assert sub.extend(first, hold_ms=100) == []
        eventually(lambda: sub.receive(30).offset == 0)


@EVERY_WAY
@pytest.mark.parametrize(("key", "kept"), [(None, "no room"), (b"ada", FAILED_JOINTLY)])
def test_a_reason_for_several_is_in_their_letters_unless_one_has_a_key(client, prefetch, key, kept):
    client.create_topic(topic := uuid.uuid4().hex)
    client.produce_many(topic, [tierlog.NewRecord(b"1"), tierlog.NewRecord(b"2", key=key)])
    with subscribe(client, topic, prefetch, max_deliveries=1) as sub:
        sub.nack(*take(sub, 2), reason="no room")
    reasons = [dict(each.headers)["dead-letter-reason"] for each in letters_of(client, topic, 2)]
    assert reasons == [kept.encode()] * 2


@pytest.mark.parametrize("socket_path", ["socket", "consumers/c/socket?epoch=1"])
async def test_both_sockets_take_the_frames(standalone, topic, socket_path):
    path = f"/v1/topics/{topic}/subscriptions/w"
    Api(standalone.http_url)("PUT", path, {"start": "earliest", "backoff_ms": 0})
    prefetches = "epoch" in socket_path

    async def next_message():
        credit = {"type": "flow", "credit": 1} if prefetches else {"type": "credit", "count": 1}
        await socket.send_json(credit)
        (message,) = (await socket.receive_json(timeout=30))["messages"]
        if prefetches:
            await socket.send_json({"type": "flow", "tried": [message["id"]]})
        return message

    async def ask(kind, **fields):
        await socket.send_json({"type": kind, "ids": [held], "request": 7, **fields})
        return await socket.receive_json(timeout=30)

    done = {"type": "done", "request": 7}
    async with aiohttp.ClientSession() as session:
        socket = await session.ws_connect(f"{standalone.http_url}{path}/{socket_path}")
        held = (await next_message())["id"]
        assert await ask("extend", hold_ms=60_000) == done
        assert await ask("release") == done
        assert await ask("extend") == done | {"lost": [held]}
        assert (await next_message())["delivery_count"] == 1
        assert await ask("nack", reason="why") == done
        again = await next_message()
        assert (again["id"], again["delivery_count"], again["reason"]) == (held, 2, "why")


def test_the_command_sends_letters_back_once(standalone, client, topic, state):
    def redrive(*flags, name="w"):
        done = standalone.cli("subscription", "redrive", topic, name, *flags, check=False)
        return done.stdout + done.stderr

    letters = bury(client, topic, 3)
    assert dict(letters[0].headers)["dead-letter-reason"] == b"KeyError: 'size'"
    assert redrive("--limit", 1) == "Sent 1 dead letter back to w\n"
    assert redrive() == "Sent 2 dead letters back to w\n"
    assert redrive() == "Sent 0 dead letters back to w\n"
    with client.subscribe(topic, "w") as sub:
        got = take(sub, 3)
        assert [(m.value, m.headers, m.redriven) for m in got] == [
            (b"%d" % n, [], True) for n in range(3)
        ]
        sub.ack(*got)
    assert (state("backlog"), len([*client.read(topic)])) == (0, 10)
    client.subscribe(topic, "plain").close()
    assert "has no dead-letter topic" in redrive(name="plain")


@EVERY_WAY
async def test_a_cumulative_acknowledgement_covers_only_what_came_before(
    standalone, client, topic, state, prefetch
):
    bury(client, topic, 2, type="exclusive")
    client.produce(topic, b"earlier")
    async with (
        tierlog.AsyncClient(standalone.http_url) as own,
        own.subscribe(topic, "w", prefetch=prefetch) as sub,
    ):
        earlier = await sub.receive(30)
        Api(standalone.http_url)("POST", f"/v1/topics/{topic}/subscriptions/w/redrive", {})
        assert counts([await sub.receive(30) for _ in range(2)]) == [(0, 1), (1, 1)]
        await sub.ack(earlier, cumulative=True)
        assert state("backlog") == 2
        await own.produce(topic, b"later")
        await sub.ack(await sub.receive(30), cumulative=True)
        assert state("backlog") == 0


def test_librdkafka_gets_a_redriven_record_whose_original_is_deleted(standalone, client):
    address = standalone.kafka_address
    topic = new_topic(address)
    group = new_group(address, errors_deadletterqueue_topic_name=f"{topic}-dead")
    client.produce(topic, b"mended")
    with client.subscribe(
        topic, group, start="earliest", max_deliveries=1, dead_letter_topic=f"{topic}-dead"
    ) as sub:
        sub.nack(sub.receive(30))
    eventually(lambda: [*client.read(f"{topic}-dead")])
    kafka = admin(address)
    (deleting,) = kafka.delete_records([TopicPartition(topic, 0, 1)]).values()
    assert deleting.result(SECONDS).low_watermark == 1
    standalone.cli("subscription", "redrive", topic, group)
    assert work_until_last(address, group, topic) == [("mended", 1)]
