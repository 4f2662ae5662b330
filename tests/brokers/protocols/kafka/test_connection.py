import contextlib
import struct

import pytest
from kafka.protocol.metadata import ApiVersionsResponse, MetadataRequest

from brokers.listeners.sign_in import FRAME_BYTES_MAX
from brokers.memory import pool as memory_pool
from brokers.protocols.kafka.api_versions import ApiVersionsRequest
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.decoding import ITEMS_MAX
from brokers.protocols.kafka.produce_request import BATCHES_MAX
from tests.brokers.protocols.kafka.steering import create, partition_of
from tests.brokers.protocols.kafka.wire import (
    batch_of,
    connect,
    fetch_request,
    frame_of,
    produce_request,
    produced,
    shares,
    values,
)
from tests.harness.waiting import soon
from tierlog.records.validate import validate
from tierlog_cli.servers.wiring import standalone

PRODUCE = frame_of(produce_request("t", batch_of(b"v")), 8)


def head(api_key, version):
    return struct.pack(">hhih", api_key, version, 1, -1)


MALFORMED = {
    "empty": b"",
    "half a header": PRODUCE[:5],
    "cut in the batch": PRODUCE[:-1],
    "negative batch length": head(0, 2) + struct.pack(">hiih1siii", 1, 9, 1, 1, b"t", 1, 0, -2),
    "too many batches": head(0, 2) + struct.pack(">hiih1si", 1, 9, 1, 1, b"t", BATCHES_MAX + 1),
    "negative count of topics": head(0, 2) + struct.pack(">hii", 1, 9, -1),
    "null topic": head(0, 2) + struct.pack(">hiihi", 1, 9, 1, -1, 0),
    "unknown API": head(999, 0),
    "version not offered": head(1, 3) + bytes(40),
    "count that lies": head(3, 1) + struct.pack(">i", 2**31 - 1),
    "negative count": head(3, 1) + struct.pack(">i", -2),
    "negative length": head(3, 1) + struct.pack(">ih", 1000, -2),
    "null name": head(3, 1) + struct.pack(">ih", 1, -1),
    "name not UTF-8": head(3, 1) + struct.pack(">ih", 1, 1) + b"\xff",
    "too many items": head(3, 1) + struct.pack(">i", ITEMS_MAX + 1) + bytes(2 * ITEMS_MAX + 2),
    "tag count that lies": head(18, 3) + b"\xff\xff\xff\xff\x07",
}


async def test_a_malformed_frame_ends_its_own_connection_and_stores_nothing(node, wire, caplog):
    for name, frame in MALFORMED.items():
        async with connect(node.kafka_address) as bad:
            bad.send_frame(frame)
            bad.send_frame(PRODUCE)
            assert await bad.receive_frame() is None, name
    assert (await wire.produce("t", batch_of(b"v"))).base_offset == 0
    assert [record.levelname for record in caplog.records] == ["WARNING"] * len(MALFORMED)
    assert node.broker.budget.used_bytes == 0


async def test_an_oversized_frame_is_refused_before_its_bytes_arrive(wire):
    wire.writer.write((FRAME_BYTES_MAX + 1).to_bytes(4))
    assert await wire.receive_frame() is None


async def test_a_frame_that_never_ends_stores_nothing(node, wire):
    async with connect(node.kafka_address) as bad:
        bad.writer.write(len(PRODUCE).to_bytes(4) + PRODUCE[:-1])
        bad.writer.write_eof()
        assert await bad.receive_frame() is None
    assert (await wire.produce("t", batch_of(b"v"))).base_offset == 0


async def test_a_newer_api_versions_request_is_told_what_to_try(wire):
    wire.send_frame(head(18, 99) + b"anything")
    response = await wire.receive((ApiVersionsResponse, 0, 1))
    assert response.error_code == Code.UNSUPPORTED_VERSION
    [offered] = response.api_keys
    assert (await wire.call(ApiVersionsRequest(), offered.max_version)).error_code == Code.NONE


async def test_a_client_that_means_another_broker_is_sent_to_its_bootstrap_list(wire):
    known = await wire.call(MetadataRequest(topics=[]))
    cluster, node = known.cluster_id, known.controller_id
    for cluster_id, node_id, code in [
        (cluster, node, Code.NONE),
        (cluster, node + 1, Code.REBOOTSTRAP_REQUIRED),
        ("another", node, Code.REBOOTSTRAP_REQUIRED),
        (cluster, -1, Code.INVALID_REQUEST),
    ]:
        response = await wire.call(ApiVersionsRequest(cluster_id=cluster_id, node_id=node_id))
        assert response.error_code == code


async def test_replies_keep_the_order_of_requests(wire):
    sent = []
    for index in range(600):
        sent.append(wire.send(produce_request("t", batch_of(b"v"), index % 2)))
        if index % 290 == 7:
            sent.append(wire.send(MetadataRequest(topics=None)))
    responses = [await wire.receive(each) for each in sent]
    offsets = [produced(each).base_offset for each in responses if hasattr(each, "responses")]
    assert offsets == [index // 2 for index in range(600)]


async def test_acks_0_gets_no_reply_and_the_next_request_sees_the_write(wire):
    wire.send(produce_request("t", batch_of(b"v"), acks=0))
    assert (await wire.offset_at("t", -1)).offset == 1


async def test_with_acks_0_a_producer_may_hang_up_at_once(node):
    async with connect(node.kafka_address) as hasty:
        for _ in range(700):
            hasty.send(produce_request("t", batch_of(b"v"), acks=0))
        hasty.writer.write_eof()
        await hasty.receive_frame()
    partition = await partition_of(node, "t")
    await soon(lambda: partition.offsets.end == 700)


async def test_with_acks_0_an_error_closes_the_connection(wire):
    wire.send(produce_request("missing", batch_of(b"v"), acks=0))
    assert await wire.receive_frame() is None


async def test_at_the_budget_producers_are_not_read_and_consumers_are(node, wire):
    budget = node.broker.budget
    budget.take(budget.limit_bytes)
    await wire.produce("t", batch_of(b"in flight"))
    held = wire.send(produce_request("t", batch_of(b"held")))
    async with connect(node.kafka_address) as reader:
        assert values(await reader.fetch("t", 0)) == [b"in flight"]
        assert values(await reader.fetch("t", 1, max_wait_ms=200)) == []
    budget.give(budget.limit_bytes)
    assert produced(await wire.receive(held)).base_offset == 1


@pytest.mark.parametrize("broker_config", [{"memory_bytes": 64 << 20}])
async def test_consumers_that_stop_reading_cost_bounded_memory(node, wire, monkeypatch, caplog):
    monkeypatch.setattr(memory_pool, "STALL_SECONDS", 0.2)
    budget, batch = node.broker.budget, batch_of(bytes(500_000))
    for _ in range(8):
        await wire.produce("t", batch)
    peak_bytes, take = 0, budget.take

    def watched(size_bytes):
        nonlocal peak_bytes
        take(size_bytes)
        peak_bytes = max(peak_bytes, budget.used_bytes)

    monkeypatch.setattr(budget, "take", watched)
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(50):
            stalled = await stack.enter_async_context(connect(node.kafka_address))
            stalled.writer.transport.pause_reading()
            for _ in range(100):
                stalled.send(fetch_request({("t", 0): 0}, partition_max_bytes=8 << 20))
        await soon(lambda: "leaves replies unread" in caplog.text)
        assert (await wire.produce("t", batch_of(b"new"))).base_offset == 8
        assert values(await wire.fetch("t", 8)) == [b"new"]
    await soon(lambda: budget.used_bytes == 0)
    assert peak_bytes < budget.limit_bytes


async def test_idle_connections_are_closed_and_waiting_ones_are_not(tmp_path):
    async with standalone(tmp_path, idle_seconds=1) as node:
        await create(node, "t")
        async with connect(node.kafka_address) as waiting:
            sent = waiting.send(fetch_request({("t", 0): 0}))
            async with connect(node.kafka_address) as idle:
                assert await idle.receive_frame() is None
            (await partition_of(node, "t")).append(validate(batch_of(b"v")))
            assert values(shares(await waiting.receive(sent))[0]) == [b"v"]
