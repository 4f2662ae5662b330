"""Appends and histories as users make them: over HTTP, in Python, by command, and through Kafka."""

import asyncio
import base64
import contextlib
import http.client
import json
import re
import runpy
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaError, Producer

import tierlog
from tests.brokers.protocols.http.api import Api
from tests.harness.processes import ROOT
from tests.harness.waiting import eventually
from tierlog import NO_EVENTS, NewRecord, VersionConflict
from tierlog.api.partitioner import partition_for
from tierlog.client import events
from tierlog.client.session import Session

INDEXED = {"key.index": "true"}
ONE = {"events": [{"value": "a"}]}
ledger = runpy.run_path(str(ROOT / "examples" / "ledger.py"))


@pytest.fixture(scope="module")
def api(standalone):
    return Api(standalone.http_url)


@pytest.fixture(scope="module")
def client(standalone):
    with tierlog.Client(standalone.http_url) as client:
        yield client


@pytest.fixture
def topic(client):
    client.create_topic(name := uuid.uuid4().hex, partitions=4, config=INDEXED)
    return name


def values(client, topic, key, **options):
    return [record.value for record in client.history(topic, key, **options)]


def test_versions_travel_as_entity_tags(standalone, api):
    path = api.new_topic(config=INDEXED) + "/events?key=acct-1"

    def tagged(method, body=None, **headers):
        with contextlib.closing(http.client.HTTPConnection(api.address, timeout=60)) as link:
            headers = {name.replace("_", "-"): text for name, text in headers.items()}
            link.request(method, path, body, {"Content-Type": "application/json", **headers})
            reply = link.getresponse()
            return reply.status, reply.headers["ETag"]

    two = json.dumps({"events": [{"value": "a"}, {"value": "b"}]})
    assert tagged("GET") == (200, '"-1"')
    assert tagged("POST", two, If_None_Match="*") == (200, '"1"')
    assert tagged("POST", two, If_None_Match="*") == (412, '"1"')
    assert tagged("GET", If_None_Match='"1"') == (304, '"1"')
    assert tagged("POST", two, If_Match='"1"') == (200, '"3"')
    assert tagged("GET", If_None_Match='"1"') == (200, '"3"')
    conflict = api("POST", path, ONE, If_Match='"1"')
    assert conflict.error == (412, "version_conflict")
    assert conflict.body["error"]["current_version"] == 3
    page = api("GET", path + "&from_version=1&limit=2").body
    assert ([each["offset"] for each in page["records"]], page["more"]) == ([1, 2], True)


def test_only_the_same_request_with_the_same_idempotency_key_is_a_retry(api):
    path = api.new_topic(config=INDEXED) + "/events?key="
    headers = {"If_None_Match": "*", "Idempotency_Key": "one"}
    for _ in range(2):
        assert api("POST", path + "k", ONE, **headers).body == {"partition": 0, "version": 0}
    assert api("POST", path + "k", {"events": [{"value": "b"}]}, **headers).status == 412
    assert api("POST", path + "k", ONE, If_None_Match="*", Idempotency_Key="two").status == 412
    assert api("POST", path + "other", ONE, **headers).body["version"] == 1


def test_a_bad_append_names_its_cause_and_stores_nothing(api):
    topic, plain = api.new_topic(config=INDEXED | {"max.message.bytes": "200"}), api.new_topic()
    path, new = topic + "/events?key=k", {"If_None_Match": "*"}
    assert api("POST", path, ONE).error == (428, "precondition_required")
    for tag in ("*", "0", 'W/"0"', '"0", "1"', '"-2"', '"' + "9" * 19 + '"'):
        assert api("POST", path, ONE, If_Match=tag).error == (400, "invalid")
    assert api("POST", path, ONE, If_Match='"-1"', **new).error == (400, "invalid")
    for body in ({"events": []}, {"events": [{"value": "a", "key": "k"}]}, "[", None):
        assert api("POST", path, body, **new).error == (400, "invalid")
    large = {"events": [{"value": "a"}, {"value": "b" * 200}]}
    assert api("POST", path, large, **new).error == (413, "too_large")
    for method, body in (("POST", ONE), ("GET", None)):
        for query in ("", "?key=a&key=b", "?key=" + "k" * 2049, "?key=k&lmit=1"):
            assert api(method, f"{topic}/events{query}", body, **new).error == (400, "invalid")
        assert api(method, plain + "/events?key=k", body, **new).error == (400, "no_key_index")
    assert api.ends(topic) == api.ends(plain) == [0]


def test_the_partitions_are_fixed(api):
    topic = api.new_topic(2, INDEXED)
    assert api("PATCH", topic, {"partitions": 3}).error == (400, "invalid_partitions")
    assert api("PATCH", topic, {"config": {"retention.ms": "100000"}}).status == 200
    stray = {"records": [{"key": "k", "value": "v"}], "partition": 1 - partition_for(b"k", 2)}
    assert api("POST", topic + "/records", stray).error == (400, "wrong_partition")


def test_the_python_client_appends_and_reads_a_history(client, topic, monkeypatch):
    monkeypatch.setattr(events, "RECORDS_PER_REQUEST_MAX", 2)
    paid = NewRecord(b"paid", headers=[("by", b"card"), ("by", None)], timestamp=5)
    first = client.append(topic, b"k", [b"opened", paid], expected_version=NO_EVENTS)
    last = client.append(topic, b"k", [b"", None], expected_version=first)
    with pytest.raises(VersionConflict, match="is at version 3") as conflict:
        client.append(topic, b"k", [b"late"], expected_version=first)
    assert (first, last, conflict.value.current_version) == (1, 3, 3)
    assert values(client, topic, b"k") == [b"opened", b"paid", b"", None]
    assert values(client, topic, b"k", latest=True) == [None]
    assert next(client.history(topic, b"k", from_version=first)) == tierlog.Record(
        partition=partition_for(b"k", 4),
        offset=1,
        timestamp=5,
        key=b"k",
        value=b"paid",
        headers=paid.headers,
    )
    for key, given, version in (("k", [b""], 3), (b"k", b"bare", 3), (b"k", [b""], None)):
        with pytest.raises(TypeError):
            client.append(topic, key, given, expected_version=version)
    for given in ([], [NewRecord(b"", key=b"another")]):
        with pytest.raises(tierlog.Invalid):
            client.append(topic, b"k", given, expected_version=3)


def test_any_bytes_are_a_key_of_their_own(client, topic):
    keys = [b"", b" ", b"+", b"%20", b"..", b"a/b?c&key=d#e", b"\xff", b"\xfe", b"\0" * 2048]
    client.produce(topic, b"no key")
    for key in keys:
        client.append(topic, key, [key], expected_version=NO_EVENTS)
    assert [values(client, topic, key) for key in keys] == [[key] for key in keys]


async def test_after_a_lost_reply_the_client_reports_the_truth(standalone, topic, monkeypatch):
    request, losses = Session.request, []

    async def lossy(*args, **options):
        reply = await request(*args, **options)
        if losses:
            raise losses.pop()
        return reply

    monkeypatch.setattr(Session, "request", lossy)
    async with tierlog.AsyncClient(standalone.http_url) as client:
        losses.append(tierlog.OutcomeUnknown("lost"))
        assert await client.append(topic, b"k", [b"a"], expected_version=NO_EVENTS) == 0
        losses.append(tierlog.OutcomeUnknown("lost"))
        with pytest.raises(VersionConflict):
            await client.append(topic, b"k", [b"a"], expected_version=NO_EVENTS)
        assert [record.offset async for record in client.history(topic, b"k")] == [0]


async def test_appends_that_share_a_request_each_get_their_own_outcome(standalone, monkeypatch):
    request, paths, lose = Session.request, [], False

    async def watched(session, method, path, *args, **options):
        paths.append(path.rpartition("/")[2])
        reply = await request(session, method, path, *args, **options)
        if lose and paths[-1] == "appends":
            raise tierlog.OutcomeUnknown("lost")
        return reply

    async def outcomes(*appends):
        paths.clear()
        calls = (client.append("shared", k, [v], expected_version=e) for k, v, e in appends)
        found = await asyncio.gather(*calls, return_exceptions=True)
        return [getattr(each, "code", "stored") for each in found]

    monkeypatch.setattr(Session, "request", watched)
    async with tierlog.AsyncClient(standalone.http_url) as client:
        await client.create_topic("shared", config=INDEXED | {"max.message.bytes": "200"})
        await client.append("shared", b"first", [b""], expected_version=NO_EVENTS)
        twins = await outcomes((b"twin", b"", -1), (b"twin", b"", -1), (b"a", b"", -1))
        assert sorted(twins) == ["stored", "stored", "version_conflict"]
        mixed = await outcomes((b"b", b"", -1), (b"c", b"", 7), (b"d", b"x" * 200, -1))
        assert (mixed, paths[0]) == (["stored", "version_conflict", "too_large"], "appends")
        lose = True
        assert await outcomes((b"e", b"", -1), (b"a", b"", -1)) == ["stored", "version_conflict"]
        stored = [record.key async for record in client.read("shared")]
    assert sorted(stored) == [b"a", b"b", b"e", b"first", b"twin"]


def test_a_key_in_an_open_transaction_does_not_hold_up_its_request(standalone, api):
    topic = api.new_topic(config=INDEXED)
    producer = Producer({"bootstrap.servers": standalone.kafka_address, "transactional.id": "t"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic.rpartition("/")[2], b"undecided", b"held")
    assert producer.flush(60) == 0
    appends = [{"key": key, "expected_version": -1, **ONE} for key in ("held", "free")]

    def outcomes():
        reply = api("POST", topic + "/appends", {"appends": appends}, Idempotency_Key="one")
        return [each.get("version") or each["error"]["code"] for each in reply.body["outcomes"]]

    eventually(lambda: outcomes() == ["outcome_unknown", 1])
    producer.abort_transaction(60)
    eventually(lambda: outcomes() == [3, 1])
    assert api("POST", topic + "/appends", {"appends": appends * 2}).error == (400, "invalid")
    appends[0]["events"] = ONE["events"] * 10_000
    assert api("POST", topic + "/appends", {"appends": appends}).error == (400, "invalid")


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_kafka_writes_move_versions_but_only_with_murmur2(standalone, client, topic, codec):
    keys = [b"acct-%d" % number for number in range(20)]

    def errors_with(**settings):
        errors = []
        settings |= {"bootstrap.servers": standalone.kafka_address, "compression.type": codec}
        producer = Producer(settings, on_delivery=lambda error, _: errors.append(error))
        for key in keys:
            producer.produce(topic, b"kafka" * 100, key)
        assert producer.flush(60) == 0
        return [error for error in errors if error]

    assert errors_with(partitioner="murmur2_random") == []
    for key in keys:
        (record,) = client.history(topic, key)
        with pytest.raises(VersionConflict) as conflict:
            client.append(topic, key, [b"a"], expected_version=NO_EVENTS)
        assert conflict.value.current_version == record.offset
    assert KafkaError.INVALID_RECORD in {error.code() for error in errors_with()}
    eventually(lambda: re.search(f"{topic}.*partitioner=murmur2_random", standalone.log))
    assert all(record.partition == partition_for(record.key, 4) for record in client.read(topic))


def test_the_commands_append_and_print_a_history(standalone, topic):
    def append(*args, **options):
        return standalone.cli("append", topic, "k", *args, **options)

    assert append("opened", "paid", "--expected-version", "none").stdout == "1\n"
    line = '{"value": "closed", "headers": [{"key": "by", "value": "ada"}]}\n'
    assert append("--expected-version", 1, input=line).stdout == "2\n"
    late = append("late", "--expected-version", 1, check=False)
    assert (late.returncode, late.stdout) == (3, "2\n")
    bad = append("--expected-version", 2, input=line + "closed\n", check=False)
    assert bad.returncode == 1 and "line 2 is no event" in bad.stderr
    assert (
        standalone.cli("history", topic, "k", "--from-version", 1).stdout == "1\tpaid\n2\tclosed\n"
    )
    key = base64.b64encode(b"k").decode()
    latest = standalone.cli("history", topic, key, "--key-base64", "--latest", "--json")
    assert json.loads(latest.stdout)["headers"] == [{"key": "by", "value": "ada"}]


def test_the_ledger_runs_and_racing_transfers_overdraw_nobody(
    standalone, client, monkeypatch, capsys
):
    monkeypatch.setenv("TIERLOG_URL", standalone.http_url)
    ledger["main"]()
    assert capsys.readouterr().out.splitlines()[2:] == ["ada: 7500 cents", "bob: 2500 cents"]

    bank, view = ledger["Bank"](client), ledger["Balances"](client)

    def is_paid(_):
        with contextlib.suppress(ledger["Refused"]):
            return bool(bank.transfer("ada", "bob", 290))
        return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(is_paid, range(30))) == 25
    assert view.catch_up() == {"ada": 250, "bob": 9750}
    assert [bank.load(name).cents for name in ("ada", "bob")] == [250, 9750]
    assert values(client, ledger["SNAPSHOTS"], b"ada")
    for refused in (lambda: bank.book("bob", -9751), lambda: bank.close("bob")):
        with pytest.raises(ledger["Refused"]):
            refused()


def test_an_erased_account_of_the_ledger_is_empty_whatever_its_snapshot_says(client):
    bank = ledger["Bank"](client)
    bank.create_topics()
    bank.open("eve")
    for _ in range(25):
        bank.book("eve", 4)
    assert values(client, ledger["SNAPSHOTS"], b"eve")

    client.erase(ledger["ACCOUNTS"], b"eve")
    assert bank.load("eve") == ledger["Account"]()
    with pytest.raises(ledger["Refused"]):
        bank.book("eve", 4)
    bank.open("eve")
    bank.book("eve", 7)
    assert bank.load("eve").cents == 7

    bank.erase("eve")
    assert values(client, ledger["SNAPSHOTS"], b"eve") == []
