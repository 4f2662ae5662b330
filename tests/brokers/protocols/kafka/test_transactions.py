"""Transaction version 2 where it is tierlog's own affair: the cluster's format, and limits."""

import asyncio
import threading
from collections import Counter

import pytest
from kafka.protocol import admin, metadata, producer

from brokers.protocols.kafka import describe_producers
from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.txn_offset_commit import TxnOffsetCommitRequest
from brokers.transactions import machine
from tests.brokers.protocols.kafka.test_configs import format_1  # noqa: F401
from tests.brokers.protocols.kafka.wire import connect, produce_request, produced
from tests.clients.common import new_topic, produce, read
from tests.clients.jvm import run_java
from tests.harness.waiting import soon
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.plain import Record, encode_batch


async def started(wire, name):
    async def attempt():
        request = producer.InitProducerIdRequest(
            transactional_id=name, transaction_timeout_ms=60_000
        )
        reply = await wire.call(request)
        return not reply.error_code and reply

    reply = await soon(attempt)
    return {"producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}


async def write(wire, name, who):
    batch = encode_batch([Record(value=b"v")], base_sequence=0, transactional=bool(name), **who)
    request = produce_request("t", batch.data)
    request.transactional_id = name
    return produced(await wire.call(request, 12))


async def test_format_1_does_not_offer_it_and_raises_no_epoch(node, format_1, wire):  # noqa: F811
    await soon(lambda: node.broker.format.current == 1)
    versions = await wire.call(metadata.ApiVersionsRequest(), 4)
    assert "transaction.version" not in {each.name for each in versions.finalized_features}
    who = await started(wire, "w")
    refused = await write(wire, "w", who)
    assert refused.error_code == Code.NOT_ENOUGH_REPLICAS
    assert "tierlog upgrade" in refused.error_message

    added = [("w", *who.values(), False, [("t", [0])])]
    await wire.call(producer.AddPartitionsToTxnRequest(transactions=added), 5)
    assert (await write(wire, "w", who)).error_code == Code.NONE
    ended = await wire.call(producer.EndTxnRequest(transactional_id="w", committed=True, **who), 5)
    assert (ended.error_code, ended.producer_id, ended.producer_epoch) == (Code.NONE, -1, -1)


async def test_format_1_knows_a_late_request_of_any_version_by_its_connection(node, format_1):  # noqa: F811
    await soon(lambda: node.broker.format.current == 1)
    address = node.kafka_address
    async with connect(address) as first, connect(address) as second:
        who = {"transactional_id": "w", **await started(first, "w")}
        begin = producer.AddOffsetsToTxnRequest(group_id="g", **who)
        topic = TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic(
            name="t", partitions=[(0, 1, -1, "")]
        )
        stage = TxnOffsetCommitRequest(group_id="g", topics=[topic], **who)
        commit = producer.EndTxnRequest(committed=True, **who)
        assert (await second.call(begin)).error_code == Code.NONE
        async with connect(address) as newer:
            assert (await newer.call(stage, 5)).topics[0].partitions[0].error_code == Code.NONE
            assert (await newer.call(commit, 5)).error_code == Code.NONE
            assert (await newer.call(begin)).error_code == Code.NONE
        for old, late in [(first, stage), (second, commit)]:
            old.send(late, 5)
            assert await old.receive_frame() is None


async def test_a_long_list_of_ids_leaves_turns_for_other_work(node, wire, monkeypatch):
    await started(wire, "w")
    shard = await node.broker.transactions.of((DEFAULT_NAMESPACE, "w"))
    for number in range(2000):
        key = machine.TransactionKey(DEFAULT_NAMESPACE, f"job-{number}")
        shard.transactions.begin_epoch(key, 1000, None, 10**9 + number, 2**42)
    loop, turns, checks, threads = asyncio.get_running_loop(), [], Counter(), []
    encode = admin.ListTransactionsResponse.encode

    def may(*_, **__):
        if not checks[len(turns)]:
            loop.call_soon(turns.append, None)
        checks[len(turns)] += 1
        return True

    def encode_noting_thread(*args, **options):
        threads.append(threading.current_thread())
        return encode(*args, **options)

    monkeypatch.setattr(Call, "may", may)
    monkeypatch.setattr(admin.ListTransactionsResponse, "encode", encode_noting_thread)
    listed = (await wire.call(admin.ListTransactionsRequest())).transaction_states
    assert len(listed) == checks.total() == 2001
    assert (listed[-1].transactional_id, listed[-1].producer_id) == ("job-1999", 10**9 + 1999)
    assert max(checks.values()) <= 500
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


async def test_a_write_cannot_begin_the_transaction_of_another_id(wire):
    theirs, _ = await started(wire, "theirs"), await started(wire, "ours")
    assert (await write(wire, "ours", theirs)).error_code == Code.INVALID_TXN_STATE
    described = await wire.call(admin.DescribeTransactionsRequest(transactional_ids=["theirs"]))
    assert described.transaction_states[0].transaction_state == "Empty"


async def test_of_many_producers_the_open_ones_and_the_latest_are_described(wire, monkeypatch):
    monkeypatch.setattr(describe_producers, "IDLE_PRODUCERS_LISTED_MAX", 4)
    names = ["w", None, None, None]
    producers = [await started(wire, name) for name in names]
    for name, who in zip(names, producers, strict=True):
        assert (await write(wire, name, who)).error_code == Code.NONE
    reply = await wire.call(admin.DescribeProducersRequest(topics=[("t", [0, 1])]))
    listed = [each.producer_id for each in reply.topics[0].partitions[0].active_producers]
    assert listed == [producers[at]["producer_id"] for at in (0, 3, 2)]


@pytest.mark.long
async def test_java_goes_on_under_a_new_id_when_its_epochs_run_out(node, wire, monkeypatch):
    monkeypatch.setattr(machine, "EPOCH_MAX", 2)
    address = node.kafka_address
    target = await asyncio.to_thread(new_topic, address)
    await asyncio.to_thread(produce, address, "t", range(5))
    await asyncio.to_thread(run_java, "Transact", address, "t", target, "w", "classic", 5)
    assert await asyncio.to_thread(read, address, target) == list("01234")
    reply = await wire.call(admin.DescribeProducersRequest(topics=[(target, [0])]))
    assert len(reply.topics[0].partitions[0].active_producers) == 4


async def test_format_1_keeps_the_longest_time_out_of_its_release(node, format_1, wire):  # noqa: F811
    async def code(timeout_ms):
        begin = producer.InitProducerIdRequest(
            transactional_id="slow", transaction_timeout_ms=timeout_ms
        )
        return (await wire.call(begin)).error_code

    assert [await code(900_001), await code(900_000)] == [Code.INVALID_TRANSACTION_TIMEOUT, 0]
