"""Pulsar's schemas through the admin routes, and from a real client to the other readers."""

import json
import uuid

import pulsar
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from pulsar import schema as types

import spark_tiered_reader as tiered
from tests.brokers.protocols.registry import clients as kafka
from tests.harness.cluster import Standalone
from tests.harness.pulsar import from_start, pulsar_client, receive
from tests.harness.waiting import eventually
from tests.tierlog.schemas.samples import avro_value, optional, record

ONE = record(n="int")


class Place(types.Record):
    city = types.String()


class Order(types.Record):
    number = types.Long(required=True)
    price = types.Double()
    tags = types.Array(types.String())
    counts = types.Map(types.Integer())
    place = Place()


ORDER = {"number": 7, "price": 2.5, "tags": ["a"], "counts": {"b": 1}, "place": {"city": "Oslo"}}


def order():
    return Order(**ORDER | {"place": Place(city="Oslo")})


def posted(schema, kind="AVRO", **properties):
    return {"type": kind, "schema": json.dumps(schema), "properties": properties}


@pytest.fixture
def topic():
    return f"topic-{uuid.uuid4().hex[:8]}"


def test_schemas_are_added_compared_and_deleted(admin):
    def on(method, rest, body=None):
        return admin.do(method, f"{base}/{rest}", body)

    base, other = f"schemas/{admin.namespace}/t", posted(record(n="string"))
    assert admin.refusal("GET", f"{base}/schema").startswith("404")
    assert on("POST", "schema", posted(ONE, owner="ann")) == {"version": {"version": 0}}
    assert on("POST", "schema", posted(optional(ONE, "m", "int"))) == {"version": {"version": 1}}
    shown = {"version": 0, "type": "AVRO", "data": json.dumps(ONE), "properties": {"owner": "ann"}}
    assert on("GET", "schema/0") == shown == on("GET", "schemas")["getSchemaResponses"][0]
    assert [on("POST", "version", each)["version"] for each in (posted(ONE), other)] == [0, -1]
    assert on("POST", "compatibility", other)["compatibility"] is False
    assert admin.refusal("POST", f"{base}/schema", other).startswith("409")
    assert admin.refusal("POST", f"{base}/schema", posted({})).startswith("422")
    admin.on_namespace("PUT", "/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    assert on("POST", "compatibility", other)["compatibility"] is True
    admin.on("PUT", "t/schemaCompatibilityStrategy", "FORWARD")
    assert on("POST", "compatibility", other)["schemaCompatibilityStrategy"] == "FORWARD"
    on("DELETE", "schema")
    assert admin.refusal("GET", f"{base}/schema").startswith("404")
    assert on("POST", "schema", other) == {"version": {"version": 2}}


def test_a_new_topic_is_free_of_its_deleted_namesakes_schemas(admin):
    path = f"schemas/{admin.namespace}/t/schema"
    admin.do("POST", path, posted(ONE))
    admin.on("DELETE", "t"), admin.on("PUT", "t")
    assert admin.do("POST", path, posted(record(n="string"))) == {"version": {"version": 0}}


@pytest.mark.parametrize("kind", [types.AvroSchema, types.JsonSchema])
def test_pythons_records_pass_validation_and_become_columns(server, client, topic, kind):
    kafka.create(server, topic, value_schema_validation="true")
    client.create_producer(topic, schema=kind(Order)).send(order())
    kafka.offload(server, topic)
    (row,) = kafka.table_rows(server, topic)
    assert (row["data"], row["data_error"]) == (ORDER | {"counts": [("b", 1)]}, None)
    assert receive(from_start(client, topic, schema=kind(Order)), 1)[0].value() == order()


def test_confluents_deserializer_reads_a_pulsar_producers_avro(server, client, topic):
    client.create_producer(topic, schema=types.AvroSchema(Order)).send(order())
    consumer = Consumer({"bootstrap.servers": server.kafka_address, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    message = consumer.poll(60)
    consumer.close()
    with SchemaRegistryClient({"url": f"{server.http_url}/registry"}) as registry:
        context = SerializationContext(topic, MessageField.VALUE, message.headers())
        assert AvroDeserializer(registry)(message.value(), context) == ORDER


def test_an_attached_consumer_reads_a_schema_that_kafkas_producer_registers_later(
    server, client, topic
):
    class Counted(types.Record):
        n = types.Integer(required=True)

    first = record("Counted", n="int")
    kafka.create(server, topic)
    consumer = from_start(client, topic, schema=types.AvroSchema(Counted))
    later = {**first, "fields": [{"name": "m", "type": "string", "default": ""}, *first["fields"]]}
    value = avro_value(kafka.add_schema(server, topic, later, "AVRO"), later, {"m": "x", "n": 5})
    kafka.produce(server, topic, [value])
    assert receive(consumer, 1)[0].value().n == 5


@pytest.mark.long
def test_spark_reads_the_columns_hot_and_cold(server, client, spark, topic):
    producer = client.create_producer(topic, schema=types.AvroSchema(Order))
    producer.send(order())
    kafka.offload(server, topic, evict=True)
    producer.send(order())
    frame = tiered.read(spark, topic, store=server.store_url, tail=server.http_url)
    assert [row.city for row in frame.select("data.place.city").collect()] == ["Oslo"] * 2


@pytest.mark.long
def test_a_mirror_has_the_versions_that_its_records_name(server, client, topic, tmp_path):
    client.create_producer(topic, schema=types.AvroSchema(Order)).send(order())
    client.create_producer(f"{topic}-text", schema=types.StringSchema()).send("hello")
    with Standalone(tmp_path, pulsar=True) as copy, pulsar_client(copy.pulsar_url) as there:
        copy.cli("mirror", "create", "m", "--from", server.http_url, "--topics", f"{topic}.*")
        for name in (topic, f"{topic}-text"):
            path = f"/admin/v2/schemas/public/default/{name}/schema"
            eventually(lambda path=path: copy.get(path) == server.get(path), ignoring=OSError)
        earliest, schema = pulsar.MessageId.earliest, types.AvroSchema(Order)
        (message,) = receive(there.create_reader(topic, earliest, schema=schema), 1)
        assert (message.value(), message.schema_version()) == (order(), "\0" * 8)
        copy.cli("mirror", "promote", "m")
        there.create_producer(topic, schema=schema).send(order())
        assert copy.get(f"/admin/v2/schemas/public/default/{topic}/schema")["version"] == 0
        kafka.offload(copy, topic)
        assert [row["data"]["number"] for row in kafka.table_rows(copy, topic)] == [7, 7]
