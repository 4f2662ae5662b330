"""Transaction version 2 where it is tierlog's own affair: the cluster's format, and limits."""

import asyncio

import pytest
from kafka.protocol import admin, metadata, producer

from brokers.protocols.kafka import describe_producers
from brokers.protocols.kafka.codes import Code
from brokers.transactions import machine
from tests.brokers.protocols.kafka.test_configs import format_1  # noqa: F401
from tests.brokers.protocols.kafka.wire import produce_request, produced
from tests.clients.common import new_topic, produce, read
from tests.clients.jvm import run_java
from tests.harness.waiting import soon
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
