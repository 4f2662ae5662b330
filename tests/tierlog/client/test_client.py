"""`tierlog.Client` and `tierlog.AsyncClient` against a running server."""

import asyncio
import gc
import inspect
import itertools
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import tierlog
from tests.harness.cluster import Cluster
from tests.harness.processes import free_port
from tests.harness.relay import Relay
from tests.harness.waiting import eventually
from tierlog import AsyncClient, Client, NewRecord, Position
from tierlog.api.partitioner import partition_for
from tierlog.client import producing, sequencing

SMALL_BATCHES = {"max.message.bytes": "500"}


@pytest.fixture
def client(standalone):
    with Client(standalone.http_url) as client:
        yield client


def new_topic(client, partitions=1, config=None):
    name = uuid.uuid4().hex
    client.create_topic(name, partitions=partitions, config=config)
    return name


def values(client, topic, **options):
    return [record.value for record in client.read(topic, **options)]


def numbered(count):
    return [b"%d" % number for number in range(count)]


def is_write(method, path):
    return method == "POST" and "/records" in path


def writes(relay):
    return sum(is_write(method, path) for method, path, _ in relay.requests)


def test_a_record_comes_back_whole_from_its_keys_partition(client):
    topic = new_topic(client, 5)
    fields = {"key": b"\xff\0", "headers": [("é", b"\x80"), ("é", None)], "timestamp": 7}
    position = client.produce(topic, None, **fields)
    assert position == Position(partition_for(b"\xff\0", 5), 0)
    expected = tierlog.Record(partition=position.partition, offset=0, value=None, **fields)
    assert list(client.read(topic)) == [expected]


def test_many_records_keep_their_order_over_many_batches(client):
    topic = new_topic(client, 3, SMALL_BATCHES)
    records = [NewRecord(value, key=value[-1:]) for value in numbered(200)]
    positions = client.produce_many(topic, iter(records))
    stored = {Position(r.partition, r.offset): r.value for r in client.read(topic)}
    assert [stored.pop(position) for position in positions] == numbered(200)
    assert not stored
    for partition in range(3):
        found = values(client, topic, partition=partition)
        assert found == sorted(found, key=int)
    assert client.produce_many(topic, []) == []


async def test_calls_that_overlap_share_a_batch_and_a_bad_one_fails_alone(standalone, client):
    topic = new_topic(client)
    with Relay(standalone.http_url) as relay:
        async with AsyncClient(relay.url) as many:
            positions = await asyncio.gather(*(many.produce(topic, v) for v in numbered(500)))
            assert writes(relay) == 1
            calls = (many.produce(topic, b"x", timestamp=ms) for ms in (1, 2**62, 3))
            first, bad, last = await asyncio.gather(*calls, return_exceptions=True)
    stored = values(client, topic)
    assert [stored[position.offset] for position in positions] == numbered(500)
    assert (first.offset, bad.code, last.offset) == (500, "invalid_timestamp", 501)


def test_threads_share_a_client(client):
    topic = new_topic(client)
    with ThreadPoolExecutor(8) as pool:
        positions = list(pool.map(lambda value: client.produce(topic, value), numbered(80)))
    stored = values(client, topic)
    assert (
        [stored[position.offset] for position in positions]
        == numbered(80)
        == sorted(stored, key=int)
    )


def test_lost_replies_store_nothing_twice(standalone, client):
    topic, losing = new_topic(client, 1, SMALL_BATCHES), itertools.cycle([True, False])
    with (
        Relay(standalone.http_url, lambda method, _: method == "POST" and next(losing)) as relay,
        Client(relay.url) as unlucky,
    ):
        positions = unlucky.produce_many(topic, numbered(40))
    assert [position.offset for position in positions] == list(range(40))
    assert values(client, topic) == numbered(40)


def test_the_record_after_a_doubtful_one_is_not_taken_for_its_retry(standalone, client):
    topic, losing = new_topic(client), iter([True, False])
    with (
        Relay(standalone.http_url, lambda *request: is_write(*request) and next(losing)) as relay,
        Client(relay.url, retry_seconds=0) as impatient,
    ):
        with pytest.raises(tierlog.OutcomeUnknown):
            impatient.produce(topic, b"doubtful")
        impatient.produce(topic, b"next")
    assert values(client, topic) == [b"doubtful", b"next"]


def test_a_partition_that_the_client_forgot_takes_new_records(client, monkeypatch):
    for module in (producing, sequencing):
        monkeypatch.setattr(module, "PARTITIONS_MAX", 1)
    topic = new_topic(client, 2)
    for number, value in enumerate(numbered(6)):
        client.produce(topic, value, partition=number % 2)
    assert sorted(values(client, topic)) == numbered(6)


def test_a_refusal_says_which_records_are_stored_and_leaves_no_gap(client):
    topic = new_topic(client, 1, SMALL_BATCHES)
    with pytest.raises(tierlog.PartlyStored, match="1 of 3") as raised:
        client.produce_many(topic, [b"first", b"x" * 600, b"last"])
    assert raised.value.positions == [Position(0, 0), None, None]
    assert raised.value.__cause__.code == "too_large"
    client.produce(topic, b"later")
    assert values(client, topic) == [b"first", b"later"]


def test_a_topic_that_is_made_again_takes_the_same_clients_records(standalone, client):
    topic = new_topic(client)
    client.produce(topic, b"old")
    standalone.cli("topic", "delete", topic)
    with pytest.raises(tierlog.NotFound):
        client.produce(topic, b"lost")
    client.create_topic(topic)
    client.create_topic(topic, exist_ok=True)
    with pytest.raises(tierlog.AlreadyExists):
        client.create_topic(topic)
    assert client.produce(topic, b"new") == Position(0, 0)


async def test_a_cancelled_call_harms_no_other_and_close_waits_for_writes(standalone, client):
    topic = new_topic(client)
    async with AsyncClient(standalone.http_url) as many:
        await many.produce(topic, b"first")
        dropped, kept = (asyncio.create_task(many.produce(topic, v)) for v in (b"no", b"yes"))
        await asyncio.sleep(0)
        dropped.cancel()
    assert (await kept).offset == 1
    assert values(client, topic) == [b"first", b"yes"]


def test_reading_starts_where_it_is_told(client):
    topic = new_topic(client)
    client.produce_many(topic, [NewRecord(v, timestamp=int(v)) for v in numbered(12_000)])
    assert values(client, topic) == numbered(12_000)
    assert (
        values(client, topic, offset=11_999)
        == values(client, topic, timestamp=11_999)
        == [b"11999"]
    )
    assert values(client, topic, offset=12_000) == values(client, topic, timestamp=12_000) == []
    with pytest.raises(tierlog.OffsetOutOfRange):
        values(client, topic, offset=12_001)


def test_following_gives_what_arrives_on_any_partition(client):
    topic = new_topic(client, 2)
    client.produce(topic, b"before")
    records = client.read(topic, follow=True)
    assert next(records).value == b"before"
    for partition in (1, 0, 1):
        position = client.produce(topic, b"live", partition=partition)
        record = next(records)
        assert Position(record.partition, record.offset) == position


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda c, t: c.produce(t, "text"), TypeError, "a value must be bytes"),
        (lambda c, t: c.produce(t, b"", headers={"ab": b""}), TypeError, "pairs"),
        (lambda c, t: c.produce(t, b"", headers=[("\ud800", b"")]), tierlog.Invalid, "Unicode"),
        (lambda c, t: c.produce_many(t, b"ab"), TypeError, "not int"),
        (lambda c, t: c.produce(t, b"", partition=2), tierlog.NotFound, "no partition 2"),
        (lambda c, t: c.produce("../status", b""), tierlog.Invalid, "name"),
        (lambda c, t: c.produce("absent", b""), tierlog.NotFound, "absent"),
        (lambda c, t: values(c, t, offset=0), tierlog.Invalid, "needs a partition"),
        (lambda c, t: values(c, t, offset=0, timestamp=0), tierlog.Invalid, "not both"),
    ],
)
def test_a_bad_call_names_the_cause_and_stores_nothing(client, call, error, cause):
    topic = new_topic(client, 2)
    with pytest.raises(error, match=cause):
        call(client, topic)
    assert values(client, topic) == []


def test_settings_come_from_variables_and_a_dead_broker_is_passed_over(standalone, monkeypatch):
    dead = f"http://127.0.0.1:{free_port()}"
    with Relay(standalone.http_url) as relay:
        monkeypatch.setenv("TIERLOG_URL", f"{dead},{relay.url}")
        monkeypatch.setenv("TIERLOG_TOKEN", "secret")
        with Client(namespace="a/b", retry_seconds=0) as client:
            new_topic(client)
    ((_, path, headers),) = relay.requests
    assert (path, headers["Authorization"]) == ("/v1/topics?namespace=a%2Fb", "Bearer secret")
    with (
        Client(dead, retry_seconds=0) as client,
        pytest.raises(tierlog.Unavailable, match="refused"),
    ):
        client.produce("any", b"")


def test_a_client_leaves_no_thread_and_refuses_calls_once_closed_or_forked(standalone, monkeypatch):
    before = set(threading.enumerate())
    with Client(standalone.http_url) as closed:
        topic = new_topic(closed)
        with monkeypatch.context() as patch, pytest.raises(tierlog.Invalid, match="fork"):
            patch.setattr(os, "getpid", lambda: 0)
            closed.produce(topic, b"")
    with pytest.raises(tierlog.Invalid, match="closed"):
        closed.produce(topic, b"")
    Client(standalone.http_url).produce(topic, b"")
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= before)


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = [name for name in dir(kind) if not name.startswith("_")]
        return {
            name: list(inspect.signature(getattr(kind, name)).parameters)
            for name in ("__init__", *public)
        }

    assert methods(Client) == methods(AsyncClient)
    assert all(hasattr(tierlog, name) for name in tierlog.__all__)


def test_importing_loads_nothing_and_the_client_loads_no_kernel():
    script = (
        "import sys, tierlog; assert 'msgspec' not in sys.modules; tierlog.Client; "
        "assert not {'pyarrow', 'tierlog.records.kernel.decode'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_writers_and_a_reader_outlive_their_broker(tmp_path, fault):
    with Cluster(tmp_path, offloaders=0) as cluster:
        with Client(cluster.url) as first:
            topic = new_topic(first)
            first.produce(topic, b"start")
        owner = cluster.owner(topic)
        brokers = sorted(cluster.brokers, key=lambda broker: broker is not owner)
        with Client(",".join(broker.http_url for broker in brokers)) as client:
            followed = client.read(topic, follow=True)
            assert next(followed).value == b"start"

            def write(value):
                if value == b"100":
                    getattr(owner, fault)()
                return client.produce(topic, value).offset

            with ThreadPoolExecutor(8) as pool:
                written = dict(zip(pool.map(write, numbered(300)), numbered(300), strict=True))
            assert {r.offset: r.value for r in itertools.islice(followed, 300)} == written
            assert len(values(client, topic)) == 301
