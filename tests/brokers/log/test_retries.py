"""A retry after a lost reply is stored once and told so, whatever has happened meanwhile."""

import asyncio
import contextlib
import time
from functools import partial

import confluent_kafka
import kafka
import pytest
from msgspec.structs import replace

from brokers.log import receipts
from brokers.log.producers import PRODUCERS_MAX, RECEIPTS_MAX
from brokers.protocols.kafka.codes import Code
from brokers.tenants import meter
from brokers.transactions import producer_ids
from metadata.cluster.identity import PRODUCER_IDS_KEY, ProducerIds, allocate_producer_ids
from metadata.jobs.requests import run_jobs
from metadata.store import Put
from metadata.tenancy.changes import update_scope
from metadata.tenancy.tenants import PRODUCE_RATE, STORAGE
from metadata.topics.receipts import RECEIPTS
from metadata.topics.topic import with_config
from tests.brokers.protocols.http.api import Api
from tests.brokers.protocols.kafka.wire import connect
from tests.brokers.protocols.kafka.wire import values as fetched_values
from tests.harness.waiting import soon
from tests.tierlog.records.samples import resealed
from tierlog import formats
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.plain import Record, encode_batch
from tierlog_cli.servers import wiring

VALUE = "v" * 3000
RECORDS = [{"key": str(number), "value": VALUE} for number in range(8)]
TOPIC = "/v1/topics/t"


class Server:
    def __init__(self, node, api, wire):
        self.broker, self.wire, self._api = node.broker, wire, api

    @property
    def topic(self):
        return self.broker.topics.get(DEFAULT_NAMESPACE, "t")

    def http(self, *request, **headers):
        return asyncio.to_thread(partial(self._api, *request, **headers))

    async def stored(self):
        return sum(await asyncio.to_thread(self._api.ends, TOPIC))

    async def configure(self, config):
        change = partial(with_config, changes=config)
        await self.broker.topics.update(DEFAULT_NAMESPACE, "t", change)

    async def limit(self, quotas):
        store, change = self.broker.store, partial(replace, quotas=quotas)
        _, revision = await update_scope(store, DEFAULT_NAMESPACE, change)
        await self.broker.tenants.cache.reach(revision)

    async def crowd(self, number, requests=3 * RECEIPTS_MAX, producers=PRODUCERS_MAX * 5 // 4):
        """Other clients write to the partition."""
        append, other = partial(self.broker.logs.append, self.topic, number), [Record(value=b"")]
        await asyncio.gather(*(append(encode_batch(other), b"%d" % n) for n in range(requests)))
        await asyncio.gather(*(append(batch(100 + n, value=b"")) for n in range(producers)))
        settled = self.broker.owners.owned(self.topic.partition(number))._appender.settled
        await soon(lambda: not settled.overflows)

    async def forget(self, monkeypatch):
        """Every producer and key that has written so far."""
        await self.crowd(0)
        assert await self.pages()
        monkeypatch.setattr(receipts, "REMEMBERED_SECONDS", 0)

        async def expired():
            return not await self.pages()

        await soon(expired)

    async def pages(self):
        return (await self.broker.store.range(RECEIPTS)).items


@contextlib.asynccontextmanager
async def serving(folder, partitions=0, **config):
    async with wiring.standalone(folder) as node, connect(node.kafka_address) as wire:
        if partitions:
            await node.broker.topics.create(DEFAULT_NAMESPACE, "t", partitions, config)
        yield Server(node, await asyncio.to_thread(Api, node.http_url), wire)


def batch(producer, sequence=0, value=VALUE.encode(), timestamp=1, key=None, epoch=0):  # noqa: B008
    record = Record(key, value, timestamp=timestamp)
    return encode_batch(
        [record], producer_id=producer, producer_epoch=epoch, base_sequence=sequence
    )


async def by_kafka(server, n):
    result = await server.wire.produce("t", batch(10 + n, key=b"k").data)
    return not result.error_code and [result.base_offset]


async def by_key(server, n):
    body = {"records": RECORDS}
    return accepted(await server.http("POST", f"{TOPIC}/records", body, Idempotency_Key=str(n)))


async def by_producer(server, n, sequence=0):
    body = {"records": RECORDS, "partition": 0, "producer": {"id": 20 + n, "sequence": sequence}}
    return accepted(await server.http("POST", f"{TOPIC}/records", body))


async def by_batch(server, n):
    path, data = f"{TOPIC}/partitions/0/batches", bytes(batch(30 + n, key=b"k").data)
    return accepted(await server.http("POST", path, data, Content_Type="application/octet-stream"))


async def by_append(server, n):
    body, headers = {"events": [{"value": VALUE}]}, {"If_None_Match": "*", "Idempotency_Key": "a"}
    return accepted(await server.http("POST", f"{TOPIC}/events?key=one{n}", body, **headers))


async def by_appends(server, n):
    body = {"appends": [{"key": f"many{n}", "expected_version": -1, "events": [{"value": VALUE}]}]}
    reply = accepted(await server.http("POST", f"{TOPIC}/appends", body, Idempotency_Key="a"))
    return reply and not reply["outcomes"][0].get("error") and reply


def accepted(reply):
    assert reply.status < 500, reply
    return reply.status == 200 and reply.body


WAYS = (by_kafka, by_key, by_producer, by_batch, by_append, by_appends)


async def shrink_the_size(server):
    await server.configure({"max.message.bytes": "1024"})


async def demand_a_schema(server):
    schema = {"schemaType": "JSON", "schema": '{"type": "object"}'}
    await server.http("POST", "/registry/subjects/t-value/versions", schema)
    await server.configure({"value.schema.validation": "true"})


async def use_up_the_storage(server):
    await server.limit({STORAGE: 1024})
    await soon(lambda: server.broker.tenants._full)


async def use_up_the_rate(server):
    await server.limit({PRODUCE_RATE: 1024})
    server.broker.tenants.produced(DEFAULT_NAMESPACE, 1 << 20)


@pytest.mark.parametrize(
    "change", [shrink_the_size, demand_a_schema, use_up_the_storage, use_up_the_rate]
)
async def test_a_stored_write_is_not_refused_by_a_later_limit(tmp_path, monkeypatch, change):
    monkeypatch.setattr(meter, "MEASURE_SECONDS", 0.05)
    async with serving(tmp_path, 1, **{"key.index": "true"}) as server:
        first = [await way(server, 0) for way in WAYS]
        stored = await server.stored()
        await change(server)
        assert all(first)
        assert [await way(server, 0) for way in WAYS] == first
        async with connect(server.broker.membership.record.kafka_address) as server.wire:
            assert not any([await way(server, 1) for way in WAYS])
        assert await server.stored() == stored


@pytest.mark.parametrize("last_offset_delta", [2**31 - 1, -(2**31)])
async def test_a_refused_batch_of_any_span_is_no_retry(tmp_path, last_offset_delta):
    data = bytearray(batch(7).data)
    data[23:27] = last_offset_delta.to_bytes(4, signed=True)
    async with serving(tmp_path, 1) as server:
        assert await by_kafka(server, 0)
        result = await server.wire.produce("t", resealed(data))
        assert result.error_code in (Code.INVALID_RECORD, Code.CORRUPT_MESSAGE)
        assert await by_kafka(server, 1) == [1]


async def test_a_request_that_was_stored_in_part_is_not_called_refused(tmp_path, monkeypatch):
    async with serving(tmp_path, 2) as server:
        append = server.broker.logs.append
        with monkeypatch.context() as patch:
            patch.setattr(server.broker.logs, "append", lambda t, _, *rest: append(t, 0, *rest))
            await by_key(server, 0)
        await shrink_the_size(server)
        body = {"records": RECORDS}
        reply = await server.http("POST", f"{TOPIC}/records", body, Idempotency_Key="0")
        assert reply.error == (504, "outcome_unknown")


async def test_a_repeat_goes_the_way_of_its_first_try_after_partitions_are_added(tmp_path):
    async with serving(tmp_path, 1) as server:
        first = []
        for count in (2, 5):
            first.append(await by_key(server, count))
            await server.http("PATCH", TOPIC, {"partitions": count})
        first.append(await by_key(server, 0))
        assert [await by_key(server, n) for n in (2, 5, 0)] == first
        assert await server.stored() == 3 * len(RECORDS)


async def test_a_write_is_remembered_behind_thousands_of_others_and_a_restart(tmp_path):
    ways = WAYS[:4]
    async with serving(tmp_path, 1) as server:
        first = [await way(server, 0) for way in ways]
        await server.crowd(0)
        stored = await server.stored()
        assert [await way(server, 0) for way in ways] == first
        ends = {server.topic.partition(0): await server.broker.logs.seal(server.topic, 0)}
        await run_jobs(server.broker.store, server.broker.runtime, ends, evict=True)
    async with serving(tmp_path) as server:
        assert [await way(server, 0) for way in ways] == first
        assert await server.stored() == stored
        assert not await by_producer(server, 0, sequence=len(RECORDS) + 1)
        assert await by_producer(server, 0, sequence=len(RECORDS))
        assert await by_producer(server, 1)


async def test_a_retry_that_is_too_late_to_be_judged_stores_nothing(tmp_path, monkeypatch):
    async with serving(tmp_path, 1) as server:
        for way in WAYS[:3]:
            assert await way(server, 0)
        assert not (await server.wire.produce("t", batch(10, 1).data)).error_code
        await server.forget(monkeypatch)
        stored, now_ms = await server.stored(), time.time_ns() // 10**6
        headers = {"Idempotency_Key": "0", "Idempotency_First_Sent": str(now_ms - 3_600_000)}
        late = await server.http("POST", f"{TOPIC}/records", {"records": RECORDS}, **headers)
        assert late.error == (504, "outcome_unknown")
        assert not await by_producer(server, 0)
        result = await server.wire.produce("t", batch(10, 1).data)
        assert result.error_code == Code.UNKNOWN_PRODUCER_ID
        assert await server.stored() == stored
        result = await server.wire.produce("t", batch(10, 2, timestamp=now_ms).data)
        assert result.base_offset == stored


async def test_a_forgotten_first_batch_is_not_stored_again(tmp_path, monkeypatch):
    async def send(*batch_fields, **named):
        result = await server.wire.produce("t", batch(*batch_fields, **named).data)
        return result.error_code or result.base_offset - stored

    async with serving(tmp_path, 1) as server:
        stored, now_ms = 0, time.time_ns() // 10**6
        assert [await send(10), await send(11, epoch=3)] == [0, 1]
        await server.forget(monkeypatch)
        stored, refused = await server.stored(), Code.UNKNOWN_PRODUCER_ID
        async with connect(server.broker.membership.record.kafka_address) as lost:
            assert (await lost.produce("t", batch(10).data)).error_code == refused
        assert [await send(10), await send(11, epoch=3)] == [refused] * 2
        # Nothing overtakes it, in this epoch or in the next.
        assert await send(10, 1, timestamp=now_ms) == refused
        assert await send(10, 1, timestamp=now_ms, epoch=1) == refused
        assert [await send(10, epoch=1), await send(10, 1, epoch=1)] == [0, 1]
        assert await send(12, timestamp=now_ms) == 2


def by_confluent(address, values):
    settings = {"enable.idempotence": True, "batch.num.messages": 2}
    producer, errors = confluent_kafka.Producer({"bootstrap.servers": address, **settings}), []
    for value in values:
        producer.produce("t", value, timestamp=1, on_delivery=lambda e, _: errors.append(e))
    producer.flush(60)
    assert errors == [None] * len(values)


def by_kafka_python(address, values):
    producer = kafka.KafkaProducer(bootstrap_servers=address, enable_idempotence=True, batch_size=0)
    try:
        with pytest.raises(kafka.errors.UnknownProducerIdError):
            producer.send("t", b"in doubt", timestamp_ms=1).get(20)
        for sent in [producer.send("t", value, timestamp_ms=1) for value in values]:
            sent.get(20)
    finally:
        producer.close(1)


@pytest.mark.parametrize("produce", [by_confluent, by_kafka_python])
async def test_a_client_that_may_be_forgotten_writes_old_records(tmp_path, monkeypatch, produce):
    values = [b"%d" % n for n in range(20)]
    monkeypatch.setattr(producer_ids, "BLOCK_SECONDS", 0)
    async with serving(tmp_path, 1) as server:
        # So that the client's id is below those of the forgotten producers.
        await server.broker.store.transact(
            [], [Put(PRODUCER_IDS_KEY, formats.encode(ProducerIds()))]
        )
        await server.forget(monkeypatch)
        stored = await server.stored()
        await asyncio.to_thread(produce, server.broker.membership.record.kafka_address, values)
        assert fetched_values(await server.wire.fetch("t", stored)) == values
        assert server.broker.monitor.meters._errors["kafka", "Produce", "unknown_producer"]


async def test_a_new_producer_id_is_above_all_that_were_given_a_while_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(producer_ids, "BLOCK_SECONDS", 0)
    async with serving(tmp_path) as server:
        take = server.broker.transactions.producer_ids.take
        first = await take()
        [elsewhere] = await allocate_producer_ids(server.broker.store, 1)
        assert first < elsewhere < await take()
