"""The clients, the routes, the socket and the command, against `tierlog standalone`."""

import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import jsonschema
import pytest
from click.testing import CliRunner
from confluent_kafka import KafkaError, Producer

import tierlog
from tests.brokers.protocols.http.api import Api
from tests.harness.processes import ROOT
from tests.harness.waiting import eventually, soon
from tierlog_cli.main import main


@pytest.fixture(scope="module")
def api(standalone):
    yield Api(standalone.http_url)
    assert "Traceback" not in standalone.log


@pytest.fixture
def client(standalone, api):
    with tierlog.Client(standalone.http_url) as client:
        yield client


@pytest.fixture
def topic(client):
    client.create_topic(name := uuid.uuid4().hex)
    return name


def path(topic, name="workers"):
    return f"/v1/topics/{topic}/subscriptions/{name}"


def values(subscription, count):
    """Exactly this many are there."""
    messages = []
    while len(messages) < count:
        messages.append(subscription.receive(timeout=30))
    assert subscription.receive(timeout=0) is None
    return [message.value for message in messages]


def test_a_message_is_rejected_until_it_is_a_dead_letter(client, topic):
    client.produce(topic, b"\xff\0", key=b"\xfe", headers=[("h", None)], timestamp=7)
    with client.subscribe(topic, "w", start="earliest", max_deliveries=2, backoff_ms=1) as sub:
        for count in (1, 2):
            message = sub.receive(timeout=30)
            assert (message.key, message.value, message.timestamp) == (b"\xfe", b"\xff\0", 7)
            assert (message.headers, message.delivery_count) == ([("h", None)], count)
            sub.nack(message)
        with client.subscribe(f"{topic}-w-DLQ", "w", start="earliest") as dead:
            letter = dead.receive(timeout=30)
        assert (letter.key, letter.value, letter.timestamp) == (b"\xfe", b"\xff\0", 7)
        assert dict(letter.headers)["dead-letter-topic"] == topic.encode()
        assert sub.receive(timeout=0) is None
    with pytest.raises(tierlog.Invalid, match="closed"):
        sub.receive()


def test_a_clean_close_is_no_failure(client, topic):
    client.produce_many(topic, [b"%d" % n for n in range(10)])
    for done in range(3):
        with client.subscribe(topic, "w", start="earliest", max_deliveries=3) as sub:
            sub.ack(first := sub.receive_many(10, 30)[0])
            assert (first.offset, first.delivery_count) == (done, 1)
    with client.subscribe(topic, "w") as sub:
        assert values(sub, 7) == [b"%d" % n for n in range(3, 10)]


def test_an_exception_that_ends_a_consumer_is_a_failure(standalone, client, topic):
    client.produce(topic, b"poison")
    with pytest.raises(KeyboardInterrupt), client.subscribe(topic, "w", start="earliest") as sub:
        assert sub.receive(30).delivery_count == 1
        raise KeyboardInterrupt
    with pytest.raises(ValueError), client.subscribe(topic, "w") as sub:
        assert sub.receive(30).delivery_count == 1
        raise ValueError
    with pytest.raises(ValueError), tierlog.Client(standalone.http_url) as other:
        assert other.subscribe(topic, "w").receive(30).delivery_count == 2
        raise ValueError
    assert client.subscribe(topic, "w").receive(30).delivery_count == 3


async def test_only_a_socket_that_breaks_or_reports_an_error_has_failed(
    standalone, api, client, topic
):
    client.produce(topic, b"job")
    api("PUT", path(topic), {"start": "earliest"})
    counts = []
    for code in (1000, 1001, 1011, None, 1000):
        async with aiohttp.ClientSession() as session:
            socket = await session.ws_connect(standalone.http_url + path(topic) + "/socket")
            await socket.send_json({"type": "credit", "count": 1})
            counts += [m["delivery_count"] for m in (await socket.receive_json())["messages"]]
            if code:
                await socket.close(code=code)
    assert counts == [1, 1, 1, 2, 3]


@pytest.mark.parametrize(("limit", "fate"), [(3, "is a dead letter"), (0, "is not delayed")])
def test_a_time_that_cannot_be_read_is_reported(api, client, topic, limit, fate):
    client.produce(topic, b"when?", headers=[("deliver-at-ms", b"tomorrow")])
    client.produce(topic, b"now")
    settings = {"type": "exclusive", "start": "earliest", "max_deliveries": limit}
    with client.subscribe(topic, "workers", **settings) as sub:
        wanted = [b"now"] if limit else [b"when?", b"now"]
        assert values(sub, len(wanted)) == wanted
        problem = eventually(lambda: api("GET", path(topic)).body["partitions"][0]["problem"])
    assert problem.startswith(f"offset 0 {fate}: its deliver-at-ms")
    if limit:
        (letter,) = client.read(f"{topic}-workers-DLQ")
        assert dict(letter.headers)["dead-letter-reason"].endswith(b"milliseconds: tomorrow")


def test_the_four_exchanges(client, topic):
    wanted = {
        "fanout": ({}, [b"eu.paid", b"eu.x.paid", b"us.sent", b"plain"]),
        "direct": ({"routing_keys": ["us.sent", "eu"]}, [b"us.sent"]),
        "topic": ({"routing_keys": ["eu.#.paid"]}, [b"eu.paid", b"eu.x.paid"]),
        "headers": ({"headers": {"size": "7"}}, [b"eu.paid", b"us.sent"]),
    }
    subs = {name: client.subscribe(topic, name, **given) for name, (given, _) in wanted.items()}
    for key in (b"eu.paid", b"eu.x.paid", b"us.sent"):
        client.produce(topic, key, headers=[("routing-key", key), ("size", b"%d" % len(key))])
    client.produce(topic, b"plain")
    for name, (_, expected) in wanted.items():
        assert values(subs[name], len(expected)) == expected


def test_a_delayed_message_is_never_early(client, topic):
    with client.subscribe(topic, "w") as sub:
        due_ms = int(time.time() * 1000) + 400
        client.produce(topic, b"later", headers=[("deliver-at-ms", b"%d.0" % due_ms)])
        assert sub.receive(timeout=30).value == b"later"
        assert time.time() * 1000 >= due_ms - 2  # Two clocks are read in whole milliseconds.


def test_aborted_and_undecided_records_are_not_delivered(standalone, client, topic):
    producer = Producer({"bootstrap.servers": standalone.kafka_address, "transactional.id": topic})
    producer.init_transactions(60)
    with client.subscribe(topic, "w") as sub:
        for value, end in (
            (b"no", producer.abort_transaction),
            (b"yes", producer.commit_transaction),
        ):
            producer.begin_transaction()
            producer.produce(topic, value)
            assert producer.flush(60) == 0
            assert sub.receive(timeout=0) is None
            end(60)
        assert values(sub, 1) == [b"yes"]


def test_a_full_backlog_refuses_both_kinds_of_producer(standalone, api, client):
    client.create_topic("full", config={"queue.backlog.records": "2"})
    with client.subscribe("full", "w") as sub:
        client.produce_many("full", [b"1", b"2"])
        refused = api("POST", "/v1/topics/full/records", {"records": [{"value": "3"}]})
        assert refused.error == (503, "backlog_full")
        errors, producer = (
            [],
            Producer({"bootstrap.servers": standalone.kafka_address, "retries": 0}),
        )
        for _ in range(2):
            producer.produce("full", b"4", on_delivery=lambda error, _: errors.append(error))
            producer.flush(60)
            sub.ack(sub.receive(timeout=30))
        assert [error and error.code() for error in errors] == [
            KafkaError.NOT_ENOUGH_REPLICAS,
            None,
        ]


def test_an_erased_message_does_not_come_again(client):
    client.create_topic("people", config={"key.index": "true"})
    client.produce_many("people", [tierlog.NewRecord(key, key=key) for key in (b"ada", b"bob")])
    with client.subscribe("people", "w", type="key_shared", start="earliest") as sub:
        assert values(sub, 2) == [b"ada", b"bob"]
        client.erase("people", b"ada")
        assert values(sub, 1) == [b"bob"]


@pytest.mark.parametrize(
    "change", [{"queue.delete.acknowledged": "true"}, {"queue.backlog.records": "0"}]
)
def test_a_queue_setting_that_would_lose_records_by_mistake_is_refused(api, change):
    protected = api.new_topic(config={"deletion.protection": "true"})
    assert api("PATCH", protected, {"config": change}).status == 400


def test_threads_share_a_subscription_and_closing_ends_their_wait(client, topic):
    with ThreadPoolExecutor(3) as pool, client.subscribe(topic, "w") as sub:
        waits = [pool.submit(sub.receive) for _ in range(3)]
        client.produce_many(topic, [b"1", b"2"])
        eventually(lambda: sum(each.done() for each in waits) == 2)
        assert sorted(each.result().value for each in waits if each.done()) == [b"1", b"2"]
    assert sum(isinstance(each.exception(), tierlog.Invalid) for each in waits) == 1


async def test_the_async_client(standalone, topic):
    async with tierlog.AsyncClient(standalone.http_url) as client:
        async with client.subscribe(topic, "w", type="exclusive") as sub:
            with pytest.raises(tierlog.AlreadyExists, match="no more consumers"):
                await client.subscribe(topic, "w")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(sub.receive_many(5), 0.05)
            await client.produce_many(topic, [b"0", b"1", b"2"])
            messages = [await sub.receive(30) for _ in range(3)]
            assert [(m.offset, m.delivery_count) for m in messages] == [(0, 1), (1, 1), (2, 1)]
            await sub.ack(messages[1], cumulative=True)
        sub = await client.subscribe(topic, "w")
        assert [(m.offset, m.delivery_count) for m in await sub.receive_many(5, 30)] == [(2, 1)]
        assert await sub.seek(offset=1) == [tierlog.Position(0, 1)]
        assert (await sub.receive(30)).offset == 1
    async with tierlog.AsyncClient(standalone.http_url) as client, client.subscribe(topic, "w"):
        pass  # Closing the first client has detached its consumer.


async def test_a_lost_reply_is_not_overtaken(standalone, client, topic, monkeypatch):
    client.produce_many(topic, [b"0", b"1"])
    async with tierlog.AsyncClient(standalone.http_url) as other:
        sub = await other.subscribe(topic, "w", type="failover", start="earliest")
        call = other._session.call

        async def lose(*args, **options):
            monkeypatch.undo()
            assert (await call(*args, **options)).messages
            raise tierlog.OutcomeUnknown("no reply")

        monkeypatch.setattr(other._session, "call", lose)
        assert (await sub.receive(30)).value == b"0"


def test_plain_requests(api, client, topic):
    client.produce_many(topic, [b"0", b"1", b"2"])
    at, consumer = path(topic), path(topic) + "/consumers/c1"
    assert api("PUT", at, {"start": "earliest", "type": "key-shared"}).body["type"] == "key_shared"
    assert api("PUT", at, {"backoff_ms": 10**6}).body["type"] == "key_shared"
    assert api("PUT", consumer).status == api("POST", consumer + "/heartbeat").status == 204
    got = eventually(lambda: api("POST", consumer + "/receive", {"limit": 3}).body["messages"])
    assert api("POST", consumer + "/ack", {"ids": [got[0]["id"]]}).status == 204
    assert api("POST", consumer + "/nack", {"ids": [got[1]["id"]]}).status == 204
    detail = api("GET", at).body
    assert detail["consumers"] == [{"name": "c1", "unacknowledged": 1}]
    assert detail["partitions"][0].items() >= {"offset": 1, "backlog": 2, "waiting": 1}.items()
    assert api("DELETE", consumer).status == 204
    assert api("POST", consumer + "/receive").error == (400, "consumer_closed")
    assert api("DELETE", at).status == 204
    assert api("POST", consumer + "/receive").error == (404, "unknown_subscription")


def test_bad_requests_are_refused_and_change_nothing(api, client, topic):
    client.produce(topic, b"0")
    at, consumer = path(topic), path(topic) + "/consumers/c1"
    api("PUT", at, {"start": "earliest"})
    (message,) = api("POST", consumer + "/receive", {"wait_ms": 30_000}).body["messages"]
    real, before = message["id"], api("GET", at).body
    for method, url, body, error in [
        ("PUT", at, {"type": "exclusive"}, (409, "already_exists")),
        ("PUT", at, {"routing_keys": ["a"]}, (409, "already_exists")),
        ("PUT", at, {"type": "queue"}, (400, "invalid")),
        ("PUT", at, {"max_deliveries": 1, "dead_letter_topic": topic}, (400, "invalid")),
        ("PUT", at, {"max_deliveries": 1, "dead_letter_topic": "a/b"}, (400, "invalid_name")),
        ("PUT", at, {"dead_letter_topic": "dead"}, (400, "invalid")),
        ("PUT", path(topic, "new"), {"routing_keys": ["é" * 200]}, (400, "invalid")),
        ("PUT", path(topic, "a%2Fb"), {}, (400, "invalid_name")),
        ("PUT", path("missing"), {}, (404, "unknown_topic")),
        ("POST", at + "/seek", {}, (400, "invalid")),
        ("POST", at + "/seek", {"offset": 0, "partition": 1}, (404, "unknown_topic")),
        ("POST", consumer + "/receive", {"limit": 0}, (400, "invalid")),
        ("POST", consumer + "/ack", {"ids": [real, "seven"]}, (400, "invalid")),
        ("POST", consumer + "/ack", {"ids": [real.replace("0-0-", "0-1-")]}, (400, "invalid")),
        ("POST", consumer + "/ack", {"ids": [real], "cumulative": True}, (400, "invalid")),
        ("GET", at + "/socket", None, (400, "invalid")),
    ]:
        assert api(method, url, body).error == error, (method, url, body)
    assert api("GET", at).body["partitions"][0]["backlog"] == 1
    assert (
        api("GET", f"/v1/topics/{topic}/subscriptions").body["subscriptions"][0].items()
        <= before.items()
    )
    for wrong in ({"routing_keys": "a.b"}, {"headers": {"a": b"bytes"}}):
        with pytest.raises(TypeError):
            client.subscribe(topic, "other", **wrong)


async def test_a_socket_gives_only_what_has_credit(standalone, api, client, topic):
    described = api.document["paths"][path("{topic}", "{subscription}") + "/socket"]["get"]
    client.produce_many(topic, [b"0", b"1", b"2"])
    api("PUT", path(topic), {"start": "earliest"})

    def conforming(frame, side):
        schema = described["responses"]["101"][f"x-{side}-frames"]
        jsonschema.validate(frame, {**schema, "components": api.document["components"]})
        return frame

    async def ask(**frame):
        await socket.send_json(conforming(frame, "client"))
        return conforming(await socket.receive_json(timeout=30), "broker")

    async with aiohttp.ClientSession() as session:
        socket = await session.ws_connect(standalone.http_url + path(topic) + "/socket")
        ids = [each["id"] for each in (await ask(type="credit", count=2))["messages"]]
        assert await ask(type="ack", ids=ids[:1], request=7) == {"type": "done", "request": 7}
        assert (await ask(type="ack", ids=["x"], request=8))["error"]["code"] == "invalid"
        assert (await ask(type="nack", ids=ids[1:], delay_ms=0))["type"] == "done"
        assert api("GET", path(topic)).body["unacknowledged"] == 0
        messages = (await ask(type="credit", count=1))["messages"]
        assert [(each["value"], each["delivery_count"]) for each in messages] == [("1", 2)]
        await socket.send_str("{")
        assert (await socket.receive_json(timeout=30))["request"] is None
        assert (await socket.receive(timeout=30)).type == aiohttp.WSMsgType.CLOSE
        await soon(lambda: api("GET", path(topic)).body["consumers"] == [])
        socket = await session.ws_connect(standalone.http_url + path(topic) + "/socket")
        assert [m["value"] for m in (await ask(type="credit", count=9))["messages"]] == ["1", "2"]
        api("DELETE", path(topic))
        assert (await socket.receive_json(timeout=30))["error"]["code"] == "unknown_subscription"


def test_the_command(standalone, client, topic):
    def run(*args):
        done = CliRunner().invoke(main, ["subscription", *args, "--url", standalone.http_url])
        return done.output

    for second in (1, 2, 3):
        client.produce(topic, b"v", timestamp=second * 1000)
    with client.subscribe(topic, "workers", start="earliest") as sub:
        sub.receive(timeout=30)
        assert run("list", topic).split()[4:] == ["workers", "shared", "-"]
        assert run("describe", topic, "workers").split()[4:8] == ["workers", "shared", "3", "1"]
    for to, backlog in (("latest", 0), ("1970-01-01T00:00:02", 2), ("2", 1), ("earliest", 3)):
        assert run("seek", topic, "workers", "--to", to).split()[2:] == ["0", str(3 - backlog)]
        assert json.loads(run("describe", topic, "workers", "--json"))["backlog"] == backlog
    assert run("delete", topic, "workers") == "Deleted workers\n"
    assert "has no subscription 'workers'" in run("describe", topic, "workers")
    assert json.loads(run("list", topic, "--json")) == []


def test_the_request_and_reply_example(standalone):
    command = [sys.executable, ROOT / "examples" / "request_reply.py", "ping", "pong"]
    env = {**os.environ, "TIERLOG_URL": standalone.http_url}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert (done.stdout, done.stderr) == ("ping -> PING\npong -> PONG\n", "")
