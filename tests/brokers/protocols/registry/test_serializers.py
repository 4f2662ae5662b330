"""Confluent's serializers, unchanged, from the producer to the consumer and to the table."""

import json
from datetime import UTC, datetime
from decimal import Decimal

from confluent_kafka.schema_registry import SchemaRegistryClient, topic_record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.brokers.protocols.registry.clients import (
    consume,
    create,
    offload,
    produce,
    succeed,
    table_rows,
)
from tests.tierlog.schemas.samples import Typed, decimal, json_object, record

NOON = datetime(2025, 3, 30, 12, tzinfo=UTC)
ADDRESS = 'syntax = "proto3"; package geo; message Address { string city = 1; }'
ORDER = """syntax = "proto3"; package shop;
import "geo/address.proto"; import "google/protobuf/timestamp.proto";
message Cancel { int32 order_id = 1; }
message Order { int32 order_id = 1; geo.Address to = 2; google.protobuf.Timestamp at = 3; }"""


def round_trip(server, topic, writes, make_deserializer):
    """Checks what a new consumer gets from the cold tier, and returns the table's rows."""
    context = SerializationContext(topic, MessageField.VALUE)
    create(server, topic)
    produce(server, topic, [serializer(value, context) for serializer, value in writes])
    offload(server, topic, evict=True)
    with SchemaRegistryClient({"url": f"{server.http_url}/registry"}) as fresh:
        deserializer = make_deserializer(fresh)
        read = [deserializer(value, context) for value in consume(server, topic, len(writes))]
    assert read == [value for _, value in writes]
    return [(row["data_type"], row["data"]) for row in table_rows(server, topic)]


def test_avro(server, registry, topic):
    schema = record(price=decimal(6, 2), at={"type": "long", "logicalType": "timestamp-millis"})
    value = {"price": Decimal("9.99"), "at": NOON}
    writes = [(AvroSerializer(registry, json.dumps(schema)), value)]
    assert round_trip(server, topic, writes, AvroDeserializer) == [("Event", value)]


def test_avro_with_a_subject_for_each_event_type(server, registry, topic):
    conf = {"subject.name.strategy": topic_record_subject_name_strategy}
    opened, paid = record("bank.Opened", id="int"), record("bank.Paid", id="int", cents="long")
    writes = [
        (AvroSerializer(registry, json.dumps(opened), conf=conf), {"id": 1}),
        (AvroSerializer(registry, json.dumps(paid), conf=conf), {"id": 1, "cents": 5}),
    ]
    assert round_trip(server, topic, writes, AvroDeserializer) == [
        ("bank.Opened", {"id": 1, "cents": None}),
        ("bank.Paid", {"id": 1, "cents": 5}),
    ]


def test_json_schema(server, registry, topic):
    schema = {"title": "Visit", **json_object(page="string", seconds="number")}
    value = {"page": "/", "seconds": 1.5}
    writes = [(JSONSerializer(json.dumps(schema), registry), value)]
    rows = round_trip(
        server, topic, writes, lambda fresh: JSONDeserializer(None, schema_registry_client=fresh)
    )
    assert rows == [("Visit", value)]


def test_protobuf_with_an_import(server, registry, topic):
    typed = Typed()
    order_id = typed.define(
        "PROTOBUF", ORDER, **{"geo/address.proto": typed.define("PROTOBUF", ADDRESS)}
    )
    order = typed.message_class(order_id, "Order")
    writes = [
        (ProtobufSerializer(order, registry), order(order_id=7, to={"city": "Oslo"}, at=NOON))
    ]
    rows = round_trip(server, topic, writes, lambda fresh: ProtobufDeserializer(order, None, fresh))
    assert rows == [("shop.Order", {"order_id": 7, "to": {"city": "Oslo"}, "at": NOON})]


def test_protobuf_that_was_registered_as_text(server, registry, topic):
    body = {"schemaType": "PROTOBUF", "schema": ADDRESS}
    succeed(server, "POST", f"/registry/subjects/{topic}-value/versions", body)
    typed = Typed()
    address = typed.message_class(typed.define("PROTOBUF", ADDRESS), "Address")
    serializer = ProtobufSerializer(address, registry, {"auto.register.schemas": False})
    writes = [(serializer, address(city="Rome"))]
    rows = round_trip(
        server, topic, writes, lambda fresh: ProtobufDeserializer(address, None, fresh)
    )
    assert rows == [("geo.Address", {"city": "Rome"})]
