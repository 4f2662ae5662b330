"""Prefetching, and acknowledgements that are not waited for, against `tierlog standalone`."""

import asyncio
import subprocess
import sys
import time
import uuid

import aiohttp
import pytest

import tierlog
from tests.brokers.protocols.http.api import Api
from tests.harness.waiting import eventually, soon

EVERY_WAY = pytest.mark.parametrize("prefetch", [0, 4])


@pytest.fixture
def client(standalone):
    with tierlog.Client(standalone.http_url) as client:
        yield client
    assert "Traceback" not in standalone.log


@pytest.fixture
def topic(client):
    client.create_topic(name := uuid.uuid4().hex)
    client.produce_many(name, [tierlog.NewRecord(b"%d" % n, key=b"k") for n in range(10)])
    return name


@pytest.fixture
def state(standalone, topic):
    api = Api(standalone.http_url)
    return lambda field: api("GET", f"/v1/topics/{topic}/subscriptions/w").body[field]


def subscribe(client, topic, prefetch=4, **settings):
    return client.subscribe(topic, "w", start="earliest", prefetch=prefetch, **settings)


def take(subscription, count):
    return [subscription.receive(30) for _ in range(count)]


def counts(messages):
    return [(each.offset, each.delivery_count) for each in messages]


def test_a_consumer_holds_as_many_as_it_prefetches(client, topic, state):
    with subscribe(client, topic) as sub:
        assert state("unacknowledged") == 0
        first = sub.receive(30)
        eventually(lambda: state("unacknowledged") == 4)
        sub.ack(first)
        eventually(lambda: (state("backlog"), state("unacknowledged")) == (9, 4))
        assert [each.value for each in take(sub, 9)] == [b"%d" % n for n in range(1, 10)]
        assert sub.receive(0) is None


def test_closing_normally_counts_no_failure(client, topic):
    for _ in range(2):
        with subscribe(client, topic, max_deliveries=1) as sub:
            assert counts(take(sub, 2)) == [(0, 1), (1, 1)]


def test_only_what_was_tried_fails_with_its_consumer(client, topic):
    with pytest.raises(ValueError), subscribe(client, topic) as sub:
        take(sub, 2)
        raise ValueError
    with subscribe(client, topic) as sub:
        assert counts(take(sub, 4)) == [(0, 2), (1, 2), (2, 1), (3, 1)]


def test_only_the_message_that_kills_its_process_is_a_dead_letter(standalone, client, topic, state):
    subscribe(client, topic, max_deliveries=1, consumer_timeout_ms=2000).close()
    program = (
        f"import os, tierlog; client = tierlog.Client({standalone.http_url!r});"
        f"client.subscribe({topic!r}, 'w', prefetch=8).receive(); os._exit(3)"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=100).returncode == 3
    eventually(lambda: state("backlog") == 9)
    assert [each.value for each in client.read(f"{topic}-w-DLQ")] == [b"0"]
    with subscribe(client, topic) as sub:
        assert counts(take(sub, 9)) == [(n, 1) for n in range(1, 10)]


def test_a_stuck_consumer_loses_its_prefetched_messages_uncounted(client, topic, state):
    settings = {"ack_timeout_ms": 1000, "backoff_ms": 10**6}
    with subscribe(client, topic, **settings) as stuck, subscribe(client, topic, 0) as other:
        stuck.receive(30)
        eventually(lambda: state("unacknowledged") == 0)
        for offset in (1, 2, 3):
            other.ack(message := other.receive(30))
            assert counts([message]) == [(offset, 1)]
        assert counts([stuck.receive(30)]) == [(4, 1)]


@pytest.mark.parametrize("kind", ["exclusive", "failover", "key_shared"])
def test_no_prefetched_message_overtakes_a_rejected_one(client, topic, kind):
    with subscribe(client, topic, type=kind) as sub:
        first, _ = take(sub, 2)
        sub.nack(first, delay_ms=50)
        assert counts(take(sub, 3)) == [(0, 2), (2, 1), (3, 1)]


def test_a_cumulative_acknowledgement_leaves_the_prefetched_messages(client, topic):
    with subscribe(client, topic, type="exclusive") as sub:
        sub.ack(take(sub, 2)[-1], cumulative=True, wait=False)
    with subscribe(client, topic) as sub:
        assert counts(take(sub, 8)) == [(n, 1) for n in range(2, 10)]


def test_a_seek_drops_what_was_prefetched(client, topic):
    with subscribe(client, topic) as sub:
        sub.receive(30)
        sub.seek(offset=7)
        assert counts(take(sub, 3)) == [(7, 1), (8, 1), (9, 1)]


def test_nothing_is_prefetched_that_closing_would_lose(client, topic, state):
    with subscribe(client, topic, ack_on_delivery=True) as sub:
        take(sub, 2)
    assert state("backlog") == 8


def test_a_large_message_is_prefetched(client, topic):
    client.produce(topic, large := b"\0" * 900_000)
    with subscribe(client, topic) as sub:
        assert take(sub, 11)[-1].value == large


@EVERY_WAY
def test_closing_stores_the_acknowledgements(standalone, topic, state, prefetch):
    with tierlog.Client(standalone.http_url) as client:
        sub = subscribe(client, topic, prefetch)
        sub.ack(*take(sub, 3), wait=False)
        sub.flush()
        assert state("backlog") == 7
        for message in take(sub, 7):
            sub.ack(message, wait=False)
    assert (state("backlog"), state("consumers")) == (0, [])


@EVERY_WAY
@pytest.mark.parametrize("then", ["flush", "receive", "close", "close the client"])
def test_an_acknowledgement_that_fails_unawaited_is_raised(
    standalone, topic, state, prefetch, then
):
    with tierlog.Client(standalone.http_url) as client:
        sub = subscribe(client, topic, prefetch)
        sub.ack(sub.receive(30), cumulative=True, wait=False)
        with pytest.raises(tierlog.Invalid, match="cumulative"):
            if then == "receive":
                eventually(lambda: sub.receive(0) and False)
            else:
                {"flush": sub.flush, "close": sub.close, "close the client": client.close}[then]()
    assert (state("backlog"), state("consumers")) == (10, [])


def test_the_end_of_the_subscription_is_told(standalone, client, topic):
    with subscribe(client, topic) as sub:
        take(sub, 10)
        Api(standalone.http_url)("DELETE", f"/v1/topics/{topic}/subscriptions/w")
        with pytest.raises(tierlog.TierlogError, match="no subscription 'w'"):
            sub.receive(30)


async def test_closing_ends_a_wait_and_cancelling_loses_nothing(standalone, topic):
    async with tierlog.AsyncClient(standalone.http_url) as client:
        sub = await client.subscribe(topic, "w", prefetch=4)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sub.receive(), 0.05)
        await client.produce(topic, b"late")
        waits = [asyncio.create_task(sub.receive()) for _ in range(2)]
        await soon(lambda: any(each.done() for each in waits))
        await sub.close()
        ends = await asyncio.gather(*waits, return_exceptions=True)
    assert {getattr(each, "value", type(each)) for each in ends} == {b"late", tierlog.Invalid}


async def test_a_program_that_awaits_nothing_else_still_lets_the_loop_turn(standalone, topic):
    async with (
        tierlog.AsyncClient(standalone.http_url) as client,
        subscribe(client, topic, prefetch=10) as sub,
    ):
        await sub.receive(30)
        time.sleep(0.01)  # noqa: ASYNC251
        asyncio.get_running_loop().call_soon((turned := asyncio.Event()).set)
        await sub.receive(30)
        assert turned.is_set()


@pytest.mark.parametrize(
    "frame",
    [{"ack": ["7-0-00000000"]}, {"tried": ["x"]}, {"tried": ["7-0-00000000"]}, {"credit": -1}],
)
async def test_a_bad_frame_ends_the_socket_and_not_the_consumer(standalone, topic, state, frame):
    path = f"/v1/topics/{topic}/subscriptions/w"
    Api(standalone.http_url)("PUT", path, {})
    async with aiohttp.ClientSession(standalone.http_url) as session:
        socket = await session.ws_connect(f"{path}/consumers/c/socket?epoch=1")
        await socket.send_json({"type": "flow", **frame})
        assert (await socket.receive_json(timeout=30))["request"] is None
        assert (await socket.receive(timeout=30)).data == aiohttp.WSCloseCode.POLICY_VIOLATION
    assert [each["name"] for each in state("consumers")] == ["c"]


@pytest.mark.parametrize("prefetch", [-1, 10_001, 1.5, None])
def test_a_bad_prefetch_is_refused(client, prefetch):
    with pytest.raises(tierlog.Invalid, match="prefetch is from 0 to 10000"):
        client.subscribe("t", "w", prefetch=prefetch)
