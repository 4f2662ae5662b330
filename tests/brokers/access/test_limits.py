"""Limits on connections, sizes and waiting, and how quotas reach a client."""

import asyncio
import contextlib
import gzip
import zlib
from urllib.parse import urlsplit

from kafka.protocol import metadata

from brokers.listeners import sign_in
from brokers.protocols.http import connections
from tests.brokers.access.secured import ADMIN, OURS, secured
from tests.brokers.protocols.kafka.wire import batch_of, connect, fetch_request, produce_request
from tests.harness.waiting import soon

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@contextlib.asynccontextmanager
async def http_link(server):
    url = urlsplit(server.node.http_url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def until_closed(reader):
    with contextlib.suppress(ConnectionError):
        async with asyncio.timeout(30):
            return await reader.read()
    return b""


async def test_a_stranger_gets_small_frames_and_little_time(server, monkeypatch, caplog):
    topic = await server.topic()
    async with connect(server.node.kafka_address) as wire:
        wire.writer.write((sign_in.STRANGER_FRAME_BYTES_MAX + 1).to_bytes(4))
        assert await wire.receive_frame() is None
        await soon(lambda: "8193 bytes exceeds 8192" in caplog.text)
    async with server.kafka(ADMIN.into(OURS)) as member:
        monkeypatch.setattr(sign_in, "STRANGER_SECONDS_MAX", 0)
        async with connect(server.node.kafka_address) as wire:
            assert await wire.receive_frame() is None
        assert (await member.produce(topic, batch_of(bytes(100_000)))).error_code == 0


async def test_connections_past_the_limit_are_told_so_but_probes_pass(tmp_path, caplog):
    async with secured(tmp_path, connections_max=1) as server:
        async with server.kafka(ADMIN), connect(server.node.kafka_address) as surplus:
            assert await surplus.receive_frame() is None
            assert "--connections-max" in caplog.text
        async with http_link(server) as (reader, writer):
            writer.write(HEALTH)
            await reader.readuntil(b"ok\n")
            reply = await server.http(ADMIN, "GET", "/v1/status")
            assert (reply.status, "limit of 1" in reply.body["error"]["message"]) == (503, True)
            async with http_link(server) as (probe, asking):
                asking.write(HEALTH)
                assert (await until_closed(probe)).endswith(b"ok\n")
        await soon(lambda: server.do("GET", "/v1/status"))


async def test_slow_headers_end_a_connection_and_a_long_poll_does_not(server, monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS_MAX", 0.5)
    topic = f"/v1/topics/{await server.topic()}"
    path = f"{topic}/partitions/0/records?offset=0&wait_ms=30000&namespace={OURS}"
    poll = asyncio.create_task(server.do("GET", path))
    async with http_link(server) as silent, http_link(server) as slow, http_link(server) as kept:
        for reader, writer in (slow, kept):
            writer.write(HEALTH)
            await reader.readuntil(b"ok\n")
        slow[1].write(HEALTH[:-2])
        assert [await until_closed(reader) for reader, _ in (silent, slow)] == [b"", b""]
        kept[1].write(HEALTH)
        await kept[0].readuntil(b"ok\n")
    await server.do("POST", f"{topic}/records?namespace={OURS}", {"records": [{"value": "v"}]})
    assert (await poll)["records"]


async def test_idle_connections_are_closed(tmp_path):
    async with secured(tmp_path, idle_seconds=1) as server, server.kafka(ADMIN) as wire:
        async with http_link(server) as (reader, writer):
            writer.write(HEALTH)
            assert (await until_closed(reader)).endswith(b"ok\n")
        assert await wire.receive_frame() is None


async def test_a_client_that_reads_no_replies_is_dropped(server, monkeypatch):
    monkeypatch.setattr(connections, "UNREAD_SECONDS_MAX", 0)
    async with http_link(server) as (_, writer):
        request = HEALTH.replace(b"/healthz", b"/v1/openapi.json")
        writer.write(request * 500)

        def dropped():
            if not writer.is_closing():
                writer.write(request)
            return writer.is_closing()

        await soon(dropped)


async def test_a_kafka_client_that_ignores_its_throttle_time_waits_all_the_same(server):
    quotas = {"produce.bytes.per.second": 20_000, "consume.bytes.per.second": 20_000}
    await server.do("PATCH", f"/v1/namespaces/{OURS}", {"quotas": quotas})
    topic, clock = await server.topic(), asyncio.get_running_loop().time
    async with server.kafka(ADMIN.into(OURS)) as wire:
        for request in (
            produce_request(topic, batch_of(bytes(30_000))),
            fetch_request({(topic, 0): 0}),
        ):
            began, throttle_ms = clock(), (await wire.call(request)).throttle_time_ms
            await wire.call(metadata.MetadataRequest(topics=[]))
            assert 0 < throttle_ms <= 1000 * (clock() - began) + 5


async def test_what_a_throttled_client_sends_stays_out_of_the_shared_memory(server):
    quotas = {"produce.bytes.per.second": 1024}
    await server.do("PATCH", f"/v1/namespaces/{OURS}", {"quotas": quotas})
    request = produce_request(await server.topic(), batch_of(bytes(50_000)))
    async with server.kafka(ADMIN.into(OURS)) as wire, server.kafka(ADMIN) as other:
        assert (await wire.call(request)).throttle_time_ms > 5000
        wire.send(request)
        for _ in range(5):
            await other.call(metadata.MetadataRequest(topics=[]))
        assert server.broker.budget.used_bytes < 50_000


async def test_a_producer_that_keeps_asking_for_a_refused_topic_cannot_flood_the_audit(server):
    await server.do("PATCH", f"/v1/namespaces/{OURS}", {"quotas": {"topics": 1}})
    await server.topic()
    owner = await server.user("admin")
    asked = metadata.MetadataRequest.MetadataRequestTopic(name="one-more")
    request = metadata.MetadataRequest(topics=[asked], allow_auto_topic_creation=True)
    tries = 0
    async with server.kafka(owner) as wire:
        while not server.broker.audit.lost and tries < 1000:
            assert (await wire.call(request)).topics[0].error_code
            tries += 1
    outcomes = [entry["outcome"] for entry in await server.audit(owner)]
    assert outcomes == ["quota_exceeded"] * (tries - 1)


async def test_an_http_writer_far_over_its_rate_is_told_when_to_come_back(server):
    await server.do(
        "PATCH", f"/v1/namespaces/{OURS}", {"quotas": {"produce.bytes.per.second": 1024}}
    )
    path = f"/v1/topics/{await server.topic()}/records?namespace={OURS}"
    await server.do("POST", path, {"records": [{"value": "v" * 500_000}]})
    reply = await server.http(ADMIN, "POST", path, {"records": [{"value": "v"}]})
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")


async def test_a_stranger_gets_few_requests_and_one_line_of_the_log(server, caplog):
    for _ in range(2):
        async with connect(server.node.kafka_address) as wire:
            for _ in range(sign_in.STRANGER_FRAMES_MAX):
                await wire.call(metadata.ApiVersionsRequest(), 0)
            wire.send(metadata.ApiVersionsRequest(), 0)
            assert await wire.receive_frame() is None
    assert caplog.text.count("too many requests") == 1


async def test_a_body_is_inflated_only_for_a_caller_with_the_grant(server, monkeypatch):
    inflaters, make = [], zlib.decompressobj
    monkeypatch.setattr(zlib, "decompressobj", lambda *a, **k: inflaters.append(1) or make(*a, **k))
    packed = gzip.compress(b'{"name": "packed"}')
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    for own, body, outcome in (
        ({}, packed, (401, 0)),
        (ADMIN.headers, packed[:-4], (400, 1)),
        (ADMIN.headers, packed, (200, 2)),
    ):
        async with server.session.post("/v1/topics", data=body, headers=headers | own) as reply:
            assert (reply.status, len(inflaters)) == outcome
