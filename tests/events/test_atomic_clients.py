"""Atomic appends as users make and read them, through real processes."""

import asyncio
import contextlib
import json
import random
import time
import uuid
from collections import Counter
from pathlib import Path

import confluent_kafka
import kafka
import pyarrow.parquet as pq
import pytest

import tierlog
from tests.brokers.log.test_retries import TOPIC, serving
from tests.brokers.protocols.http.api import Api
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually, soon
from tests.simulator.transfer_workload import KEYS, PARTITIONS
from tierlog import NO_EVENTS, NewRecord, VersionConflict
from tierlog.client.session import Session

INDEXED = {"key.index": "true"}
ADA, ANN, BOB, _, CAT, _ = KEYS
KILLS, TRANSFERS_BETWEEN_KILLS = 8, 30


@pytest.fixture(scope="module")
def client(standalone):
    with tierlog.Client(standalone.http_url) as client:
        yield client


@pytest.fixture
def topic(client):
    client.create_topic(name := uuid.uuid4().hex, partitions=PARTITIONS, config=INDEXED)
    return name


def move(client, topic, value, versions):
    events = [NewRecord(value, key=key) for key in versions]
    return client.append_atomically(topic, events, expected_versions=versions)


def body(*keys, version=NO_EVENTS, **more):
    return {
        "expected": [{"key": key.decode(), "version": version} for key in keys],
        "events": [{"key": key.decode(), "value": "v", **more} for key in keys],
    }


def test_events_keep_their_order_and_each_key_gets_its_version(client, topic):
    keys = (BOB, ADA, ANN, ADA)
    events = [NewRecord(b"%d" % n, key=key, headers=[("n", b"1")]) for n, key in enumerate(keys)]
    new = dict.fromkeys(keys, NO_EVENTS)
    assert client.append_atomically(topic, events, expected_versions=new) == {
        BOB: 0,
        ADA: 2,
        ANN: 1,
    }
    assert [record.value for record in client.read(topic)] == [b"1", b"2", b"3", b"0"]
    assert [record.headers for record in client.history(topic, BOB)] == [[("n", b"1")]]
    with pytest.raises(VersionConflict, match="account-") as refused:
        move(client, topic, b"x", {ADA: 2, BOB: NO_EVENTS})
    assert (refused.value.key, refused.value.current_version) == (BOB, 0)
    assert client.append(topic, ADA, [b"alone"], expected_version=2) > 2
    large = move(client, topic, bytes(100_000), dict.fromkeys([b"\xff", b"", CAT], NO_EVENTS))
    assert [next(client.history(topic, key)).offset for key in large] == [*large.values()]


def test_no_reader_gets_a_record_of_a_refused_append(standalone, client, topic):
    versions = move(client, topic, b"first", {ADA: NO_EVENTS, BOB: NO_EVENTS})
    with pytest.raises(VersionConflict):
        move(client, topic, b"refused", {**versions, CAT: 7})
    move(client, topic, b"second", versions)
    wanted = Counter({b"first": 2, b"second": 2})

    def drain(poll):
        """Each partition ends with a record that is wanted."""
        found = Counter()
        eventually(lambda: found.update(poll()) or found[b"second"] == 2)
        return found

    assert Counter(record.value for record in client.read(topic)) == wanted
    uncommitted = kafka.KafkaConsumer(
        topic, bootstrap_servers=standalone.kafka_address, auto_offset_reset="earliest"
    )
    with contextlib.closing(uncommitted):
        assert (
            drain(lambda: (r.value for rs in uncommitted.poll(100).values() for r in rs)) == wanted
        )
    for level in ("read_committed", "read_uncommitted"):
        config = {"bootstrap.servers": standalone.kafka_address, "group.id": "g"}
        with contextlib.closing(
            confluent_kafka.Consumer({**config, "isolation.level": level})
        ) as c:
            c.assign([confluent_kafka.TopicPartition(topic, n, 0) for n in range(PARTITIONS)])
            assert drain(lambda: (each.value() for each in c.consume(10, 0.1))) == wanted
    with client.subscribe(topic, "audit", start="earliest") as subscription:
        assert drain(lambda: [subscription.receive(timeout=5).value]) == wanted
    standalone.cli("topic", "offload", topic)
    topic_id = standalone.get(f"/v1/topics/{topic}")["id"]
    files = Path(standalone.store_url).glob(f"**/{topic_id}/*/*.parquet")
    rows = (value for file in files for value in pq.read_table(file)["value"].to_pylist())
    assert Counter(rows) == wanted


def test_a_wrong_request_names_its_fault_and_stores_nothing(standalone, client, topic):
    api, path = Api(standalone.http_url), f"/v1/topics/{topic}/atomic-appends"
    both = body(ADA, BOB)
    client.create_topic(wide := uuid.uuid4().hex, partitions=200, config=INDEXED)
    for where, request, code, words in (
        (path, {**both, "events": both["events"][:1]}, "invalid", "has no event"),
        (path, {**both, "expected": both["expected"][:1]}, "invalid", "has no expected version"),
        (path, body(ADA, ADA), "invalid", "twice"),
        (path, body(ADA, b"k" * 3000), "invalid", "2048 bytes"),
        (path, body(ADA, BOB, version=-2), "invalid", "version"),
        (path, body(*(b"%d" % n for n in range(1001))), "invalid", "1000"),
        (path, body(ADA, BOB, value="v" * 2_000_000), "too_large", "max.message.bytes"),
        (path, body(ADA, BOB, timestamp_ms=2**62), "invalid_timestamp", "9999"),
        (path.replace(topic, wide), body(*(b"%d" % n for n in range(999))), "invalid", "span 100"),
        (api.new_topic() + "/atomic-appends", both, "no_key_index", "key.index"),
    ):
        error = api("POST", where, request).body["error"]
        assert error["code"] == code and words in error["message"], error
    for events in ([b"bare"], [NewRecord(b"keyless")]):
        with pytest.raises(TypeError):
            client.append_atomically(topic, events, expected_versions={ADA: NO_EVENTS})
    with pytest.raises(tierlog.Invalid, match="1 to 10000 events"):
        client.append_atomically(topic, [], expected_versions={})
    assert api.ends(f"/v1/topics/{topic}") == [0] * PARTITIONS


@pytest.mark.parametrize("keys", [(ADA, ANN), (ADA, BOB)], ids=["one partition", "two"])
async def test_a_repeat_gets_the_first_reply_whatever_would_refuse_it_now(tmp_path, keys):
    async with serving(tmp_path, PARTITIONS, **INDEXED) as server:

        def send(name, **headers):
            request = body(*keys, value="v" * 3000)
            path = f"{TOPIC}/atomic-appends"
            return server.http("POST", path, request, Idempotency_Key=name, **headers)

        first = await send("one")
        assert first.status == 200 and await send("one") == first
        refused = await send("two")
        assert refused.error == (409, "version_conflict")
        assert refused.body["error"]["key"] == ADA.decode()
        long_ago = str(int(time.time() - 3600) * 1000)
        assert (await send("two", Idempotency_First_Sent=long_ago)).status == 504
        await server.configure({"max.message.bytes": "2000"})
        assert await send("one") == first
        assert (await send("two")).error == (413, "too_large")


async def test_a_partition_that_refuses_its_part_takes_the_earlier_parts_with_it(tmp_path):
    config = {**INDEXED, "message.timestamp.after.max.ms": "60000"}
    async with serving(tmp_path, PARTITIONS, **config) as server:
        request = body(ADA, BOB)
        request["events"][1]["timestamp_ms"] = 2**45
        reply = await server.http("POST", f"{TOPIC}/atomic-appends", request)
        assert reply.error == (400, "invalid_timestamp")
        assert (await server.http("POST", f"{TOPIC}/atomic-appends", body(ADA, BOB))).status == 200


async def test_the_client_repeats_an_append_whose_reply_is_lost(standalone, topic, monkeypatch):
    request, sent = Session.request, []

    async def lossy(*arguments, **options):
        sent.append(dict(options["headers"]))
        reply = await request(*arguments, **options)
        if len(sent) == 1:
            raise tierlog.OutcomeUnknown("lost")
        return reply

    monkeypatch.setattr(Session, "request", lossy)
    async with tierlog.AsyncClient(standalone.http_url) as client:
        assert await move(client, topic, b"a", {ADA: -1, BOB: -1}) == {ADA: 0, BOB: 0}
    assert ["Idempotency-First-Sent" in headers for headers in sent] == [False, True]


def test_a_history_is_read_backwards_from_both_tiers(standalone, client, topic):
    version = NO_EVENTS
    for is_offloaded in (True, True, False):
        version = client.append(topic, ADA, [b"v"] * 70, expected_version=version)
        client.produce(topic, b"other", key=ANN)
        if is_offloaded:
            standalone.cli("topic", "offload", topic, "--evict")
    forwards = list(client.history(topic, ADA))
    assert len(forwards) == 210
    assert list(client.history(topic, ADA, backwards=True)) == forwards[::-1]
    rest = client.history(topic, ADA, from_version=forwards[50].offset, backwards=True)
    assert list(rest) == forwards[50:][::-1]
    assert list(client.history(topic, BOB, backwards=True)) == []
    both = f"/v1/topics/{topic}/events?key=k&latest=true&before_version=3"
    assert Api(standalone.http_url)("GET", both).error == (400, "invalid")


@pytest.mark.long
async def test_no_money_is_made_or_lost_while_brokers_are_killed(tmp_path):
    stored, stopping = {}, asyncio.Event()

    async def transfer(url, noise):
        async with tierlog.AsyncClient(url, retry_seconds=200) as client:
            while not stopping.is_set():
                versions, cents, name = {}, noise.randint(1, 99), uuid.uuid4().hex
                for key in noise.sample(KEYS, 2):
                    last = [each async for each in client.history("accounts", key, latest=True)]
                    versions[key] = last[0].offset if last else NO_EVENTS
                events = [
                    NewRecord(json.dumps([name, amount, version]).encode(), key=key)
                    for (key, version), amount in zip(
                        versions.items(), (-cents, cents), strict=True
                    )
                ]
                with contextlib.suppress(VersionConflict):
                    new = await client.append_atomically(
                        "accounts", events, expected_versions=versions
                    )
                    stored.update({(each.key, new[each.key]): each.value for each in events})

    async def progress():
        wanted = len(stored) + 2 * TRANSFERS_BETWEEN_KILLS
        await soon(lambda: len(stored) >= wanted or any(each.done() for each in tellers), 200)

    with Cluster(tmp_path) as cluster:
        urls = [broker.http_url for broker in cluster.brokers]
        async with tierlog.AsyncClient(",".join(urls)) as client:
            config = {**INDEXED, "segment.ms": "1000", "local.retention.ms": "0"}
            await client.create_topic("accounts", partitions=PARTITIONS, config=config)
            tellers = [
                asyncio.create_task(transfer(",".join(urls[:: (-1) ** n]), random.Random(n)))
                for n in range(6)
            ]
            try:
                for left in reversed(range(KILLS)):
                    await progress()
                    victims = [cluster.brokers[left % 2], *cluster.bookies[: left % 3 == 2]]
                    for victim in victims:
                        victim.kill()
                    for victim in victims if left else ():
                        await asyncio.to_thread(victim.start().wait_ready)
                await progress()
            finally:
                stopping.set()
                await asyncio.gather(*tellers)
            found = {}
            for key in KEYS:
                version = NO_EVENTS
                async for record in client.history("accounts", key):
                    assert json.loads(record.value)[2] == version
                    found[key, (version := record.offset)] = record.value

            async def is_consumed():
                return {(r.key, r.offset): r.value async for r in client.read("accounts")} == found

            await soon(is_consumed)
    assert found == stored
    assert sum(json.loads(value)[1] for value in found.values()) == 0
