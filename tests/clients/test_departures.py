"""librdkafka forgets every broker that a Metadata reply leaves out, and must still find its way."""

import asyncio
from functools import partial

import msgspec
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.producer import AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest

from brokers.protocols.kafka import connection
from brokers.protocols.kafka.codes import Code
from metadata.cluster.nodes import BROKERS
from metadata.store import Put
from tests.brokers.protocols.kafka import conftest
from tests.brokers.protocols.kafka.steering import Gate
from tests.brokers.protocols.kafka.wire import batch_of, connect
from tests.clients.common import SECONDS, consumer
from tests.harness.processes import free_port
from tests.harness.waiting import soon
from tierlog import formats

node, wire, broker_config = conftest.node, conftest.wire, conftest.broker_config


async def test_a_group_goes_on_after_a_moment_when_no_broker_had_a_lease(node, wire, monkeypatch):
    """Told of no broker at all, a client that knew two may never look for one again."""
    broker, gone = node.broker, f"127.0.0.1:{free_port()}"
    addresses = {"kafka_address": gone, "rpc_address": gone}
    killed = msgspec.structs.replace(broker.membership.record, id=7, draining=True, **addresses)
    put = Put(f"{BROKERS}7", formats.encode(killed), broker.membership.lease)
    await broker.nodes.broker_cache.reach(await node.store.transact([], [put]))
    await wire.produce("t", batch_of(b"before"))
    with consumer(node.kafka_address, "group") as member:

        async def next_value():
            async def poll():
                message = await asyncio.to_thread(member.poll, 0.1)
                return message and not message.error() and message.value()

            return await soon(poll)

        member.subscribe(["t"])
        assert await next_value() == b"before"
        await asyncio.to_thread(member.commit, asynchronous=False)

        rejoining = Gate(monkeypatch, node.store, "grant_lease")
        await node.store.revoke_lease(broker.membership.lease)
        await soon(lambda: not broker.nodes.brokers)
        told = await asyncio.to_thread(member.list_topics, "t", SECONDS)
        rejoining.open()
        assert list(told.brokers) == [broker.id]

        async def write():
            return (await wire.produce("t", batch_of(b"after"))).error_code == Code.NONE

        await soon(write)
        assert await next_value() == b"after"
        await asyncio.to_thread(member.close)


async def test_a_connection_that_adds_offsets_and_falls_silent_is_closed(node, wire, monkeypatch):
    monkeypatch.setattr(connection, "AFTER_ADD_OFFSETS_SECONDS_MAX", 0.2)
    request = partial(
        AddOffsetsToTxnRequest, transactional_id="x", producer_id=1, producer_epoch=0, group_id="g"
    )
    async with connect(node.kafka_address) as silent:
        for sent in [wire.send(request(), 3), wire.send(ApiVersionsRequest(), 0)]:
            await wire.receive(sent)
        await silent.call(request(), 3)
        assert await silent.receive_frame() is None
    assert (await wire.produce("t", batch_of(b"v"))).error_code == Code.NONE


async def test_adding_partitions_after_the_offsets_does_not_end_that_watch(node, wire, monkeypatch):
    monkeypatch.setattr(connection, "AFTER_ADD_OFFSETS_SECONDS_MAX", 0.2)
    producer = {"transactional_id": "x", "producer_id": 1, "producer_epoch": 0}
    offsets = AddOffsetsToTxnRequest(**producer, group_id="g")
    partitions = AddPartitionsToTxnRequest(
        **{f"v3_and_below_{name}": value for name, value in producer.items()},
        v3_and_below_topics=[],
    )
    end = EndTxnRequest(**producer, committed=True)
    async with connect(node.kafka_address) as silent:
        for client, requests in (
            (wire, (offsets, end, partitions)),
            (silent, (offsets, partitions)),
        ):
            for sent in [client.send(request, 3) for request in requests]:
                await client.receive(sent)
        assert await silent.receive_frame() is None
    assert (await wire.produce("t", batch_of(b"v"))).error_code == Code.NONE
