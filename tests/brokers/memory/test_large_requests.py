"""Requests that ask for much memory are refused or made to wait, and hold up nobody else."""

import asyncio
import base64
import contextlib
import json
from functools import partial

import aiohttp
import pyarrow as pa
import pytest

from brokers.log import reading
from brokers.memory import pool as memory_pool
from brokers.protocols.kafka.codes import Code
from tests.brokers.protocols.kafka import conftest
from tests.brokers.protocols.kafka.steering import Gate, create, evict, partition_of
from tests.brokers.protocols.kafka.wire import batch_of, connect, fetch_request, values
from tests.harness import hogs
from tests.harness.batches import empty_headers, many_headers, squeezed
from tests.harness.waiting import soon
from tierlog.cold import parquet
from tierlog.records.plain import Record, encode_batch

MIB = 1 << 20
JSON = {"Content-Type": "application/json"}
SHOP = "?namespace=shop/live"
node, wire = conftest.node, conftest.wire


@pytest.fixture
def broker_config():
    return {"memory_bytes": 64 * MIB}


@pytest.fixture
async def http(node):
    async with aiohttp.ClientSession(node.http_url, read_bufsize=MIB) as session:

        async def call(method, path, body=None, **options):
            async with session.request(method, path, json=body, **options) as reply:
                content = await reply.read()
                return reply.status, json.loads(
                    content
                ) if "json" in reply.content_type else content

        call.session = session
        yield call


@pytest.fixture
async def hog():
    async with hogs.Hogs() as made:
        yield made


@pytest.fixture
def patient(monkeypatch):
    """Nothing is evicted or refused, so what gets through did not wait for that."""
    monkeypatch.setattr(memory_pool, "STALL_SECONDS", 999)
    monkeypatch.setattr(memory_pool, "WAIT_SECONDS_MAX", 999)


def plain_batch(size_bytes):
    return encode_batch([Record(value=bytes(size_bytes))]).data


async def write(http, query="", value="v"):
    return (await http("POST", f"/v1/topics/t/records{query}", {"records": [{"value": value}]}))[0]


async def test_what_would_decode_to_too_much_is_refused_before_it_is_built(node, wire, http):
    gzip = JSON | {"Content-Encoding": "gzip"}
    post = partial(http, "POST", "/v1/topics/t/records", headers=gzip)
    status, body = await post(data=hogs.record_with_headers(600_000))
    assert status == 413 and "may hold 1000000 JSON values" in body["error"]["message"]
    status, body = await post(data=hogs.record_with_headers(10_001))
    assert (status, body["error"]["code"]) == (400, "too_many_headers")
    refusal = await wire.produce("t", many_headers(3_000_000).data)
    assert refusal.error_code == Code.INVALID_RECORD and "10000 headers" in refusal.error_message
    schema = hogs.schema_with_metadata(3 * MIB)
    _, body = await http("POST", "/registry/subjects/s/versions", data=schema, headers=JSON)
    assert "2 MiB at most" in body["message"]
    assert (await post(data=hogs.record_with_headers(10_000)))[0] == 200
    await soon(lambda: not node.broker.budget.used_bytes)


async def test_a_topic_that_checks_json_refuses_a_value_of_too_many_parts(node, wire, http):
    schema = {"schemaType": "JSON", "schema": '{"type": "array"}'}
    assert (await http("POST", "/registry/subjects/checked-value/versions", schema))[0] == 200
    await create(node, "checked", config={"value.schema.validation": "true"})
    batch = squeezed(Record(None, b"[%b0]" % (b"[]," * 2_000_000), (), 1))
    assert "JSON values" in (await wire.produce("checked", batch.data)).error_message


async def test_unfinished_kafka_requests_count_and_hold_up_no_other(node, wire, http, hog, patient):
    budget = node.broker.budget
    for _ in range(20):
        await hog.kafka_upload(node.kafka_address, 4 * MIB, 3 * MIB)
    await soon(lambda: len(budget._waiters) == 20 - 4)
    assert budget.used_bytes == 4 * 4 * MIB
    assert (await wire.produce("t", batch_of(b"small"))).base_offset == 0
    assert await write(http) == 200
    await hog.aclose()
    await soon(lambda: not budget.used_bytes and not budget._waiters)


@pytest.mark.parametrize("told_bytes", [8 * MIB, None])
async def test_a_tenants_stalled_uploads_hold_up_no_other(
    node, wire, http, hog, patient, told_bytes
):
    for path, body in [
        ("/v1/tenants", {"name": "shop"}),
        (
            "/v1/namespaces",
            {"name": "shop/live", "quotas": {"produce.bytes.per.second": 1024}},
        ),
        (f"/v1/topics{SHOP}", {"name": "t"}),
    ]:
        assert (await http("POST", path, body))[0] == 200
    for _ in range(9):
        await hog.http_upload(node.http_url, f"/v1/topics/t/records{SHOP}", told_bytes, 7 * MIB)
    await soon(lambda: len(node.broker.budget._waiters) >= 6)
    assert await write(http, value="v" * 900_000) == 200
    assert (await wire.produce("t", plain_batch(900_000), 1)).error_code == Code.NONE
    assert not node.broker.budget.exhausted


async def test_stalled_uploads_make_way_for_one_that_waits(
    node, wire, http, hog, monkeypatch, caplog
):
    monkeypatch.setattr(memory_pool, "STALL_SECONDS", 0.2)
    await create(node, "large", config={"max.message.bytes": str(16 * MIB)})
    overdraft = await hog.http_upload(node.http_url, "/v1/topics/t/records", 32 * MIB, MIB)
    await soon(lambda: node.broker.budget.used_bytes >= 32 * MIB)
    await hog.kafka_upload(node.kafka_address, 32 * MIB, MIB)
    assert b" 503 " in await overdraft.readline()
    assert (await wire.produce("large", plain_batch(16 * MIB - 99))).error_code == Code.NONE
    assert "it is slow to send a request" in caplog.text


async def test_the_items_of_a_long_poll_count(node, wire, patient):
    request = fetch_request({("t", 0): 0})
    request.topics[0].partitions *= 10_000
    async with contextlib.AsyncExitStack() as stack:
        pollers = [await stack.enter_async_context(connect(node.kafka_address)) for _ in range(4)]
        sent = [poller.send(request) for poller in pollers]
        await soon(lambda: len(node.broker.budget._waiters) == 2)
        await wire.produce("t", batch_of(b"v"))
        for poller, each in zip(pollers, sent, strict=True):
            share = (await poller.receive(each)).responses[0].partitions[0]
            assert values(share) == [b"v"]


async def test_a_request_of_very_many_items_holds_its_memory_a_while_longer(node, wire):
    request = fetch_request({("t", 0): 0}, max_wait_ms=0)
    request.topics[0].partitions *= 30_000
    await wire.call(request)
    assert node.broker.budget.used_bytes > 25 * MIB
    await soon(lambda: not node.broker.budget.used_bytes)


async def test_few_of_a_partitions_readers_ask_bookies_at_once(node, wire, monkeypatch):
    await wire.produce("t", batch_of(b"v"))
    await (await partition_of(node, "t")).hand_over()
    partition, bookies = await partition_of(node, "t"), Gate(monkeypatch, reading, "read_entries")
    reads = asyncio.gather(*(partition.read(0, MIB, False) for _ in range(20)))
    await soon(lambda: bookies.held)
    assert bookies.held == 4
    bookies.open()
    assert all(read.batches for read in await reads)


async def test_large_request_headers_share_a_limit(node, http, hog):
    lines = f"X-Filler: {'x' * 8000}\r\n" * 120
    head = (hogs.http_head("GET", node.http_url, "/v1/topics") + lines).encode()
    readers = [await hog.stall(node.http_url.removeprefix("http://"), head) for _ in range(20)]
    await soon(lambda: any(each.at_eof() or each.exception() for each in readers), seconds=9)
    assert await write(http) == 200


async def test_a_reply_counts_until_it_is_read(node, http, hog, monkeypatch):
    monkeypatch.setattr(memory_pool, "STALL_SECONDS", 0.2)
    topic, budget = node.broker.topics.get("public/default", "t"), node.broker.budget
    await node.broker.logs.append(topic, 0, squeezed(Record(None, b"x" * (20 * MIB), (), 1)))
    await hog.unread_reply(node.http_url, path := "/v1/topics/t/partitions/0/records")
    await soon(lambda: 20 * MIB <= budget.used_bytes < 21 * MIB)
    assert await write(http) == 200
    assert len((await http("GET", path))[1]["records"][0]["value"]) == 20 * MIB
    await soon(lambda: not budget.used_bytes)


TEXT = '\0"é😀' * 150_000
BINARY = TEXT.encode() + b"\xff"
LARGE = [
    Record(b"k", TEXT.encode(), empty_headers(30_000, [("routing-key", b"a.b")]), 1),
    Record(b"k", BINARY, [("a", BINARY), ("b", None), (TEXT, b"c")], 1),
]
AS_JSON = [
    (TEXT, [{"key": "", "value": None}] * 30_000 + [{"key": "routing-key", "value": "a.b"}]),
    (
        base := {"base64": base64.b64encode(BINARY).decode()},
        [{"key": "a", "value": base}, {"key": "b", "value": None}, {"key": TEXT, "value": "c"}],
    ),
]


def contents(records):
    return [(each["value"], each["headers"]) for each in records]


@pytest.mark.parametrize("cold", [False, True])
async def test_large_records_of_format_1_come_whole_by_every_route(node, http, cold, monkeypatch):
    monkeypatch.setattr(parquet, "_AT_ONCE_BYTES_MAX", 1)
    topic = await create(node, "old", config={"key.index": "true"})
    await node.broker.logs.append(topic, 0, squeezed(*LARGE))
    if cold:
        await evict(node, "old")
    root = "/v1/topics/old"
    for offset, wanted in enumerate(AS_JSON):
        _, page = await http("GET", f"{root}/partitions/0/records?offset={offset}&limit=1")
        assert contents(page["records"]) == [wanted]
        _, page = await http("GET", f"{root}/events?key=k&from_version={offset}&limit=1")
        assert contents(page["records"]) == [wanted]
        _, page = await http("GET", f"{root}/partitions/0/arrow?start={offset}&end={offset + 1}")
        [row] = pa.ipc.open_stream(page).read_all().to_pylist()
        assert row["value"] == LARGE[offset].value
        assert [tuple(each.values()) for each in row["headers"]] == list(LARGE[offset].headers)
    async with http.session.get(f"{root}/stream?start=earliest", read_bufsize=9 * MIB) as stream:
        events = []
        while len(events) < 2:
            if (line := await stream.content.readline()).startswith(b"data: "):
                events.append(json.loads(line[6:]))
        assert contents(events) == AS_JSON

    settings = {"start": "earliest", "routing_keys": ["a.*"]}
    assert (await http("PUT", f"{root}/subscriptions/some", settings))[0] == 200
    wanted = {"wait_ms": 30_000}
    _, page = await http("POST", f"{root}/subscriptions/some/consumers/c/receive", wanted)
    assert contents(page["messages"]) == AS_JSON[:1]
    await http("PUT", f"{root}/subscriptions/all", {"start": "earliest", "max_deliveries": 1})
    async with http.session.ws_connect(
        f"{root}/subscriptions/all/socket", max_msg_size=0
    ) as socket:
        await socket.send_json({"type": "credit", "count": 2})
        messages = []
        while len(messages) < 2:
            messages += (await socket.receive_json(timeout=30))["messages"]
        assert contents(messages) == AS_JSON
        await socket.send_json({"type": "nack", "ids": [messages[0]["id"]], "delay_ms": 0})
        assert (await socket.receive_json(timeout=30))["type"] == "done"
    letters = (await http("GET", f"{root}/subscriptions/all"))[1]["dead_letter_topic"]

    async def buried():
        return (await http("GET", f"/v1/topics/{letters}/partitions/0/records"))[1].get("records")

    assert (await soon(buried))[0]["headers"][:-5] == AS_JSON[0][1]
