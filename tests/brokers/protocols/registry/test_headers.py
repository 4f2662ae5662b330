"""Records that name their schema in a header, as Confluent's serializers write them."""

import hashlib
import json
import uuid

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.brokers.protocols.registry.clients import (
    add_schema,
    avro,
    create,
    offload,
    refusal,
    send,
    succeed,
    table_rows,
)
from tests.harness.waiting import eventually
from tests.tierlog.schemas.samples import Typed, avro_value, json_object, record

IN_HEADER = {"schema.id.serializer": header_schema_id_serializer}
KEY = "__value_schema_id"
NUMBER, TEXT = record(n="int"), record(s="string")
PROTO = 'syntax = "proto3"; message Cancel { string why = 1; } message Order { int32 n = 1; }'


def serialized(topic, serializer, value):
    context = SerializationContext(topic, MessageField.VALUE, [("trace", b"1")])
    return serializer(value, context), context.headers


def typed(server, topic):
    return [(row["data"], row["data_error"]) for row in table_rows(server, topic)]


def avro_case(registry):
    serializer = AvroSerializer(registry, json.dumps(record(n="int", s="string")), conf=IN_HEADER)
    return serializer, {"n": 0, "s": "its deserializer wants six bytes"}, AvroDeserializer


def json_case(registry):
    schema = json.dumps({"title": "Order", **json_object(n="integer")})
    serializer = JSONSerializer(schema, registry, conf=IN_HEADER)
    return serializer, {"n": 0}, lambda fresh: JSONDeserializer(None, schema_registry_client=fresh)


def protobuf_case(registry):
    schemas = Typed()
    order = schemas.message_class(schemas.define("PROTOBUF", PROTO), "Order")
    serializer = ProtobufSerializer(order, registry, IN_HEADER)
    return serializer, order(n=0), lambda fresh: ProtobufDeserializer(order, {}, fresh)


@pytest.mark.parametrize("case", [avro_case, json_case, protobuf_case])
def test_they_are_validated_typed_and_deserialized(server, registry, topic, case):
    create(server, topic, value_schema_validation="true")
    serializer, sent, deserializer = case(registry)
    value, headers = serialized(topic, serializer, sent)
    records = [(value, headers), (None, headers), (value, headers)]
    assert send(server, topic, records, **{"compression.type": "gzip"}) == [None] * 3
    unknown = [(KEY, b"\1" + bytes(16))]
    for unfit in ((b"\xff" * 3, headers), (b"\2", unknown), (b"\2", [(KEY, b"\1")])):
        _, error = send(server, topic, [(value, headers), unfit], **{"linger.ms": 50})
        assert error.code() == KafkaError.INVALID_RECORD

    offload(server, topic)
    rows = [(data and data["n"], error) for data, error in typed(server, topic)]
    assert rows[:3] == [(0, None), (None, None), (0, None)]
    with SchemaRegistryClient({"url": f"{server.http_url}/registry"}) as fresh:
        context = SerializationContext(topic, MessageField.VALUE, headers)
        assert deserializer(fresh)(value, context) == sent


def test_the_header_comes_before_what_the_value_seems_to_say(server, registry, topic):
    create(server, topic)
    first = add_schema(server, topic, NUMBER, "AVRO")
    raw = record("Raw", b={"type": "fixed", "name": "Six", "size": 6})
    registry.set_compatibility(f"{topic}-value", "NONE")
    look_alike = avro_value(first, NUMBER, {"n": 1})
    serializer = AvroSerializer(registry, json.dumps(raw), conf=IN_HEADER)
    by_id = (KEY, look_alike[:5])
    records = [
        serialized(topic, serializer, {"b": look_alike}),
        (look_alike, [(KEY, None)]),
        (b"\4", [(KEY, b"outdated"), by_id]),
        (look_alike, [(KEY, b"")]),
    ]
    assert send(server, topic, records) == [None] * 4
    offload(server, topic)
    assert typed(server, topic) == [
        ({"n": None, "b": look_alike}, None),
        ({"n": 1, "b": None}, None),
        ({"n": 2, "b": None}, None),
        (None, f"header {KEY} holds neither a schema's id nor its GUID"),
    ]


def test_records_with_confluents_guid_are_typed_once_their_schema_is_imported(
    server, registry, topic
):
    create(server, topic)
    add_schema(server, topic, NUMBER, "AVRO")
    text = json.dumps(record(topic.replace("-", "_"), s="string"))
    guid = uuid.UUID(hashlib.md5(text.encode()).hexdigest())
    send(server, topic, [(b"\2x", [(KEY, b"\1" + guid.bytes)])])
    offload(server, topic)
    assert typed(server, topic) == [(None, f"schema {guid.hex} is in none of the topic's subjects")]
    registry.update_mode(f"{topic}-value", "IMPORT", force=True)
    body = {"schema": text, "id": 2**30 + 5}
    reply = succeed(server, "POST", f"/registry/subjects/{topic}-value/versions", body)
    assert (reply["guid"], registry.get_schema_by_guid(str(guid)).schema_str) == (str(guid), text)
    eventually(lambda: typed(server, topic) == [({"n": None, "s": "x"}, None)], ignoring=OSError)


def test_json_under_a_guid_of_another_registry_is_plain_json(server, topic):
    create(server, topic, value_schema_validation="true")
    add_schema(server, topic, json_object(n="integer"))
    assert send(server, topic, [(b'{"n": 1}', [(KEY, b"\1" + bytes(16))])]) == [None]
    offload(server, topic)
    assert typed(server, topic) == [({"n": 1}, None)]


def test_a_guid_is_of_one_schema_and_not_of_its_id(server, empty_registry, registry, topic):
    guid = empty_registry.register_schema_full_response("s", avro(TEXT)).guid
    assert guid == empty_registry.get_latest_version("s").guid
    ids = succeed(server, "GET", f"{empty_registry.path}/schemas/guids/{guid}/ids")
    assert ids == [{"context": ".", "id": 1}]
    add_schema(server, topic, NUMBER, "AVRO")
    assert [refusal(registry.get_schema_by_guid, each) for each in (guid, "x")] == [40403] * 2
