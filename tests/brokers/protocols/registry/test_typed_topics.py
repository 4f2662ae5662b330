"""Typed columns from end to end: a Kafka client writes, and Spark or PyIceberg reads."""

import json
from pathlib import Path

import pytest
from pyspark.sql.types import DoubleType, LongType

import spark_tiered_reader as tiered
from tests.brokers.protocols.registry.clients import (
    add_schema,
    consume,
    create,
    offload,
    produce,
    send,
    succeed,
    table_of,
    table_rows,
)
from tests.harness.cluster import Cluster
from tests.harness.processes import run_tierlog
from tests.harness.waiting import eventually
from tests.tierlog.schemas.samples import avro_value, json_object, optional, record, text


def spark_frame(spark, server, topic, tail=False):
    url = server.http_url if tail else None
    return tiered.read(spark, topic, store=server.store_url, tail=url).orderBy("offset")


def data_of(server, topic):
    return [row.get("data") for row in table_rows(server, topic)]


def test_an_added_field_and_a_widened_int_read_as_one_frame(server, spark, topic):
    old, new = record(n="int"), optional(record(n="long"), "note", "string")
    create(server, topic)
    old_id = add_schema(server, topic, old, "AVRO")
    produce(server, topic, [avro_value(old_id, old, {"n": 1})])
    offload(server, topic, evict=True)
    produce(server, topic, [avro_value(old_id, old, {"n": 2})])
    new_id = add_schema(server, topic, new, "AVRO")
    produce(server, topic, [avro_value(new_id, new, {"n": 2**40, "note": "x"})])
    expected = [(1, None), (2, None), (2**40, "x")]

    for tail in (True, False):
        frame = spark_frame(spark, server, topic, tail).select("data.n", "data.note")
        assert frame.schema["n"].dataType == LongType()
        assert [tuple(row) for row in frame.collect()] == expected
        offload(server, topic, evict=True)
    assert [tuple(data.values()) for data in data_of(server, topic)] == expected


@pytest.mark.long
def test_spark_types_a_hot_record_that_names_its_schema_in_a_header(server, spark, topic):
    create(server, topic)
    schema = record(n="int")
    value = avro_value(add_schema(server, topic, schema, "AVRO"), schema, {"n": 7})
    send(server, topic, [(value, None), (value[5:], [("__value_schema_id", value[:5])])])
    frame = spark_frame(spark, server, topic, tail=True).select("data.n")
    assert [row.n for row in frame.collect()] == [7, 7]


def test_a_record_that_does_not_convert_is_kept_with_its_reason(server, spark, topic):
    values = [b'{"n": 1}', b'{"n": "two"}', b'{"n": 3}']
    create(server, topic)
    add_schema(server, topic, json_object(n="integer"))
    produce(server, topic, values)
    offload(server, topic, evict=True)
    assert consume(server, topic, 3) == values
    rows = spark_frame(spark, server, topic).select("data.n", "data_error").collect()
    reason = "n: expected integer, found string"
    assert [tuple(row) for row in rows] == [(1, None), (None, reason), (3, None)]


def test_an_integer_that_becomes_a_number_is_rewritten_unasked(server, spark, topic):
    create(server, topic)
    for kind, number in (("integer", 1), ("number", 2.5)):
        add_schema(server, topic, json_object(n=kind))
        produce(server, topic, [text({"n": number})])
        offload(server, topic)
    eventually(lambda: data_of(server, topic) == [{"n": 1.0}, {"n": 2.5}], ignoring=OSError)
    frame = spark_frame(spark, server, topic).select("data.n")
    assert (frame.schema["n"].dataType, [row.n for row in frame.collect()]) == (
        DoubleType(),
        [1, 2.5],
    )


@pytest.mark.long
def test_a_later_schema_is_applied_to_history_on_request(server, topic, tmp_path):
    create(server, topic)
    produce(server, topic, [b'{"n": 1}'])
    offload(server, topic, evict=True)
    file = tmp_path / "schema.json"
    file.write_text(json.dumps(json_object(n="integer")), "utf-16")
    assert "Registered schema" in server.cli("schema", "add", topic, file).stdout
    assert data_of(server, topic) == [None]
    server.cli("schema", "apply", topic)
    assert data_of(server, topic) == [{"n": 1}]
    assert table_of(server, topic).location() in server.cli("topic", "describe", topic).stdout


def test_the_table_follows_merging_retention_and_deletion(server, spark, topic):
    create(server, topic)
    add_schema(server, topic, json_object(n="integer"))
    for n in range(3):
        produce(server, topic, [text({"n": n})])
        offload(server, topic, evict=True)
    planned = spark_frame(spark, server, topic)
    offload(server, topic, compact=True)
    table = table_of(server, topic)
    (merged,) = [Path(task.file.file_path) for task in table.scan().plan_files()]
    eventually(lambda: list(merged.parent.glob("*.parquet")) == [merged])
    assert data_of(server, topic) == [{"n": n} for n in range(3)]
    with pytest.raises(Exception, match=f"FILE_NOT_EXIST.*{merged.parent}"):
        planned.collect()

    succeed(server, "PATCH", f"/v1/topics/{topic}", {"config": {"retention.ms": "1"}})
    eventually(lambda: not merged.exists())
    assert data_of(server, topic) == []
    succeed(server, "DELETE", f"/v1/topics/{topic}")
    folder = merged.parent.parent
    eventually(lambda: not [*folder.glob("schema"), *folder.glob("iceberg/metadata/*")])


@pytest.mark.long
def test_restore_brings_back_the_schemas_under_their_ids(s3, tmp_path):
    schema = record(n="int")
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with Cluster(tmp_path / "old", s3, brokers=1, offloaders=2) as old:
        (broker,) = old.brokers
        add_schema(broker, "unrelated", json_object(a="string"))
        create(broker, "orders")
        schema_id = add_schema(broker, "orders", schema, "AVRO")
        produce(broker, "orders", [avro_value(schema_id, schema, {"n": 1})])
        offload(broker, "orders")

    new = Cluster(tmp_path / "new", s3, brokers=1)
    try:
        new.etcd.start()
        run_tierlog("restore", "--bucket-only", "--metadata", new.etcd.url, "--store", s3)
        (broker,) = new.start().brokers
        assert succeed(broker, "GET", "/registry/subjects") == ["orders-value", "unrelated-value"]
        assert add_schema(broker, "orders", schema, "AVRO") == schema_id
        produce(broker, "orders", [avro_value(schema_id, schema, {"n": 2})])
        offload(broker, "orders")
        assert data_of(broker, "orders") == [{"n": 1}, {"n": 2}]
    finally:
        new.kill()
