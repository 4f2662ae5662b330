"""Schemas and Spark's checkpoints, across a mirror."""

import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

import spark_tiered_reader as tiered
from tests.brokers.mirrors.common import Mirror, ends, numbered, write, write_transactions
from tests.clients.apache import ApacheKafka
from tests.clients.common import new_topic
from tests.harness.cluster import Standalone
from tests.harness.waiting import eventually

pytestmark = pytest.mark.long


@pytest.fixture
def source(tmp_path):
    with Standalone(tmp_path / "source") as server:
        yield server


@pytest.fixture
def target(tmp_path):
    with Standalone(tmp_path / "target") as server:
        yield server


def registry(server):
    return SchemaRegistryClient({"url": f"{server.http_url}/registry"})


def avro(*names):
    fields = [{"name": name, "type": "string", "default": ""} for name in names]
    return json.dumps({"type": "record", "name": "Order", "fields": fields})


def write_avro(server, topic, **fields):
    encode = AvroSerializer(registry(server), avro(*fields))
    value = encode(fields, SerializationContext(topic, MessageField.VALUE))
    write(server.kafka_address, topic, [{"value": value}])


def test_typed_columns_work_before_and_after_the_promotion(spark, source, target):
    topic = new_topic(source.kafka_address)
    write_avro(source, topic, city="Oslo")
    address, url = f"kafka://{source.kafka_address}", f"{source.http_url}/registry"
    with Mirror(target, address, topic, "--registry", url) as mirror:
        mirror.wait_for(topic, 1)
        write_avro(source, topic, city="Lima", street="Sol")
        mirror.run("promote")
    write_avro(target, topic, city="Pune", street="", floor="2")
    target.cli("topic", "offload", topic)

    def cities():
        rows = tiered.read(spark, topic, store=target.store_url).orderBy("offset").collect()
        return [(row.data.city, row.data_error) for row in rows]

    assert cities() == [("Oslo", None), ("Lima", None), ("Pune", None)]


def test_a_clash_of_schema_ids_is_refused_by_name_and_stops_a_running_mirror(source, target):
    clashing, fine = (new_topic(source.kafka_address) for _ in range(2))
    write_avro(source, clashing, city="Oslo")
    for name in ("one", "two"):
        registry(target).register_schema(f"{name}-value", Schema(avro(name)))
    create = ("mirror", "create", "m", "--from", source.http_url, "--topics", clashing)
    assert f"{clashing}-value" in target.cli(*create, check=False).stderr

    with Mirror(target, source.http_url, fine) as mirror:
        mirror.wait_for(fine, 0)
        write_avro(source, fine, street="Sol")
        assert f"{fine}-value" in mirror.wait_stopped(fine)


def run_stream(frame, checkpoint):
    rows = []
    writer = frame.writeStream.foreachBatch(lambda batch, _: rows.extend(batch.collect()))
    query = writer.option("checkpointLocation", str(checkpoint)).start()
    try:
        query.processAllAvailable()
    finally:
        query.stop()
    return [bytes(row.value).decode() for row in sorted(rows, key=lambda row: row.offset)]


def test_a_stream_of_tierlog_goes_on_from_its_checkpoint(spark, source, target, tmp_path):
    topic = new_topic(source.kafka_address)

    def stream(server):
        where = {"store": server.store_url, "tail": server.http_url}
        return run_stream(tiered.read_stream(spark, topic, **where), tmp_path / "checkpoint")

    write(source.kafka_address, topic, numbered(2))
    assert stream(source) == ["v0", "v1"]
    write(source.kafka_address, topic, numbered(1, 2))
    with Mirror(target, source.http_url, topic) as mirror:
        mirror.wait_for(topic, 3)
        source.kill()
        mirror.run("promote", "--now")
    write(target.kafka_address, topic, numbered(1, 3))
    assert stream(target) == ["v2", "v3"]


def test_a_stream_of_kafka_goes_on_from_its_checkpoint(spark, target, tmp_path):
    def stream(address):
        options = {"kafka.bootstrap.servers": address, "startingOffsets": "earliest"}
        options |= {"kafka.isolation.level": "read_committed", "subscribe": topic}
        frame = spark.readStream.format("kafka").options(**options).load()
        return run_stream(frame, tmp_path / "checkpoint")

    with ApacheKafka(tmp_path) as kafka:
        address = kafka.wait_ready().kafka_address
        topic = new_topic(address)
        write_transactions(address, topic, [False, True])
        eventually(lambda: ends(address, topic) == [8])
        assert stream(address) == ["kept 1"] * 3
        write(address, topic, numbered(2))
        with Mirror(target, f"kafka://{address}", topic) as mirror:
            mirror.run("promote")
    write(target.kafka_address, topic, numbered(1, 2))
    assert stream(target.kafka_address) == ["v0", "v1", "v2"]
