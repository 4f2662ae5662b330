import json

import pytest
from confluent_kafka import KafkaError

from brokers.schemas import service
from brokers.schemas.messages import Proposal
from metadata.store.sqlite import SqliteStore
from tests.brokers.protocols.registry.clients import (
    add_schema,
    consume,
    create,
    http,
    produce,
    try_produce,
)
from tests.offloader.typed_bench import NAMESPACE, TOPIC
from tests.tierlog.schemas.samples import avro_value, json_object, record
from tierlog.errors import Unavailable
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.system import system_runtime
from tierlog.schemas.errors import RecordDoesNotFit

POSITIVE = json_object(n={"type": "integer", "minimum": 1}) | {"required": ["n"]}


def post(server, topic, *values):
    records = [{"value": value} for value in values]
    return http(server, "POST", f"/v1/topics/{topic}/records", {"records": records})


def test_kafka_refuses_an_unfit_record_and_keeps_the_order_of_the_rest(server, topic):
    create(server, topic, value_schema_validation="true")
    schema = record(n="int")
    schema_id = add_schema(server, topic, schema, "AVRO")
    good = [avro_value(schema_id, schema, {"n": n}) for n in range(50)]
    values = [*good[:25], b"plain", good[0] + b"!", None, *good[25:]]
    errors = try_produce(server, topic, values, **{"batch.num.messages": 1, "linger.ms": 0})
    assert [error.code() for error in errors if error] == [KafkaError.INVALID_RECORD] * 2
    assert consume(server, topic, 51) == [*good[:25], None, *good[25:]]


def test_http_refuses_the_whole_batch_and_says_why(server, topic):
    create(server, topic, value_schema_validation="true")
    assert "has no schema" in post(server, topic, "{}")[1]["error"]["message"]
    add_schema(server, topic, POSITIVE)
    status, reply = post(server, topic, '{"n": 1}', '{"n": 0}')
    assert (status, reply["error"]["code"]) == (400, "record_does_not_fit")
    assert "record 1 of the batch: n: " in reply["error"]["message"]
    assert post(server, topic, '{"n": 2}')[0] == 200
    assert consume(server, topic, 1) == [b'{"n": 2}']


def test_without_the_setting_a_topic_takes_anything(server, topic):
    create(server, topic)
    add_schema(server, topic, POSITIVE)
    produce(server, topic, [b"anything"])


def batch(value):
    return encode_batch([Record(value=value)])


@pytest.fixture
async def store():
    return SqliteStore(system_runtime(), ":memory:")


async def register(store, schema):
    other_broker = service.Schemas(system_runtime(), store)
    await other_broker.registrar.register(
        NAMESPACE, "orders-value", Proposal(json.dumps(schema), "JSON")
    )


async def test_a_schema_just_registered_elsewhere_is_accepted_at_once(store, monkeypatch):
    monkeypatch.setattr(service, "TRUSTED_SECONDS", 3600)
    schemas = service.Schemas(system_runtime(), store)
    await register(store, POSITIVE)
    with pytest.raises(RecordDoesNotFit):
        await schemas.check(TOPIC, batch(b'{"n": 0.5}'))
    await register(store, json_object(n="number"))
    await schemas.check(TOPIC, batch(b'{"n": 0.5}'))


async def test_without_the_store_good_records_pass_and_others_may_be_retried(store, monkeypatch):
    monkeypatch.setattr(service, "TRUSTED_SECONDS", 0)
    schemas, reads = service.Schemas(system_runtime(), store), []
    await register(store, POSITIVE)
    await schemas.check(TOPIC, batch(b'{"n": 1}'))

    async def down(keys):
        reads.append(keys)
        raise Unavailable("no quorum")

    monkeypatch.setattr(store, "get_many", down)
    for _ in range(3):
        await schemas.check(TOPIC, batch(b'{"n": 1}'))
    assert len(reads) == 1
    with pytest.raises(Unavailable):
        await schemas.check(TOPIC, batch(b"{}"))


async def test_a_value_that_breaks_a_library_is_refused_like_any_other(store):
    schemas = service.Schemas(system_runtime(), store)
    # Protobuf takes this for its own Any, and looks for fields that it lacks.
    text = 'syntax = "proto3"; package google.protobuf; message Any { Any next = 1; }'
    await schemas.registrar.register(NAMESPACE, "orders-value", Proposal(text, "PROTOBUF"))
    with pytest.raises(RecordDoesNotFit, match="record 0 of the batch: AttributeError"):
        await schemas.check(TOPIC, batch(b"\0\0\0\0\1" + b"\0" + b"\x0a\x02\x0a\x00"))
