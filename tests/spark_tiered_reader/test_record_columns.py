from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from tests.spark_tiered_reader.live import LiveTopic
from tests.tierlog.schemas.samples import Typed, json_object, logical, record
from tierlog.errors import Invalid

AT = datetime(2025, 3, 30, 2, 30, 0, 123000, UTC)
"""An hour that Berlin's clocks skipped."""
STRINGS = {"type": "array", "items": "string"}
SCHEMAS = {
    "AVRO": record("Order", id="long", tags=STRINGS, at=logical("timestamp-millis")),
    "JSON": json_object(
        id="integer",
        tags=STRINGS | {"items": {"type": "string"}},
        at={"type": "string", "format": "date-time"},
    ),
    "PROTOBUF": """syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message Order { int64 id = 1; repeated string tags = 2; google.protobuf.Timestamp at = 3; }
    """,
}


@pytest.fixture
def in_berlin(spark):
    spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    yield
    spark.conf.set("spark.sql.session.timeZone", "UTC")


def deserialized(kind, topic, value):
    registry = SchemaRegistryClient({"url": f"{topic.url}/registry"})
    context = SerializationContext(topic.name, MessageField.VALUE)
    if kind == "AVRO":
        return AvroDeserializer(registry)(value, context)
    if kind == "JSON":
        order = JSONDeserializer(None, schema_registry_client=registry)(value, context)
        return order | {"at": datetime.fromisoformat(order["at"])}
    typed = Typed()
    order_class = typed.message_class(typed.define(kind, SCHEMAS[kind]), "Order")
    order = ProtobufDeserializer(order_class)(value, context)
    return {"id": order.id, "tags": list(order.tags), "at": order.at.ToDatetime(UTC)}


@pytest.mark.usefixtures("in_berlin")
@pytest.mark.parametrize(
    "kind", ["AVRO", *(pytest.param(k, marks=pytest.mark.long) for k in ("JSON", "PROTOBUF"))]
)
def test_a_struct_is_read_back_as_typed_columns_and_by_confluents_deserializer(spark, server, kind):
    topic = LiveTopic(server, config={"value.schema.validation": "true"})
    topic.register(SCHEMAS[kind], kind)
    rows = spark.range(-1, 1, 1, 1).selectExpr(
        "id AS key",
        "TIMESTAMP_NTZ '2025-03-30 02:30:00.123' AS timestamp",
        "if(id < 0, struct(id, array('ż') AS tags, TIMESTAMP '2025-03-30 02:30:00.123Z' AS at), "
        "null) AS value",
    )
    tiered.write(rows, topic.name, url=topic.url)
    micros = [sql.unix_micros(name).alias(name[-2:]) for name in ("timestamp", "data.at")]
    read = topic.read(spark).select("key", "data.id", "data.tags", *micros, "value")
    order, tombstone = read.orderBy("key").collect()
    at = round(AT.timestamp() * 10**6)
    assert order[:-1] == (b"-1", -1, ["ż"], at, at)
    assert tuple(tombstone) == (b"0", None, None, at, None, None)
    assert deserialized(kind, topic, bytes(order.value)) == {"id": -1, "tags": ["ż"], "at": AT}


def test_a_struct_that_cannot_fit_is_refused_before_any_task_runs(spark, server):
    topic, rows = LiveTopic(server), spark.sql("SELECT struct('one' AS id) AS value")
    with pytest.raises(Invalid, match="the topic has no schema"):
        tiered.write(rows, topic.name, url=topic.url)
    topic.register(record(id="long"), "AVRO")
    with pytest.raises(Invalid, match="id: the schema has a whole number, and the column is of"):
        tiered.write(rows, topic.name, url=topic.url)
