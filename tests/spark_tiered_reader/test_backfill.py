import functools
import json
import os
import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from kafka.partitioner import murmur2
from pyspark import TaskContext
from pyspark.errors import PythonException
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from spark_tiered_reader.backfilling import driver, shuffle
from spark_tiered_reader.backfilling.job import Job
from spark_tiered_reader.backfilling.routing import route_rows
from tests.clients.common import read_messages
from tests.harness.iceberg import open_table
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.live import LiveTopic, numbers
from tierlog import Client
from tierlog.api.backfills import BackfillAborted, BackfillPlan, RecordRules, TopicHasRecords
from tierlog.errors import Invalid
from tierlog.records.key_partitions import partition_column
from tierlog.records.row import HEADERS, TIME

ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
START_MS = 1_230_768_000_000


def events(spark, count, first=0):
    """Ten keys, in an order that is not that of their times."""
    ids = spark.range(0, count, 1, 3).select((first + sql.col("id") * 7919 % count).alias("id"))
    return ids.selectExpr(
        "id % 10 AS key", "string(id) AS value", f"timestamp_millis({START_MS} + id) AS at"
    )


def load(rows, topic, order_by="at", **options):
    options = {"store": topic.store, "url": topic.url, **options}
    return tiered.backfill(rows, topic.name, order_by=order_by, **options)


def home(key, partitions):
    return (murmur2(key) & 0x7FFFFFFF) % partitions


def stored_files(topic):
    topic_id = topic.request("GET", f"/v1/topics/{topic.name}")["id"]
    return sorted(Path(topic.store, "public/default", topic_id).glob("*/*.parquet"))


def assert_in_order(topic, partitions, ids):
    """As a Kafka client reads them."""
    messages = read_messages(topic.bootstrap, topic.name, partitions)
    for number in range(partitions):
        own = [i for i in ids if home(b"%d" % (i % 10), partitions) == number]
        found = [m for m in messages if m.partition() == number]
        assert [(m.offset(), m.timestamp()[1]) for m in found] == [
            (offset, START_MS + i) for offset, i in enumerate(own)
        ]
    return messages


def test_only_the_same_struct_has_the_same_hash_and_in_any_time_zone(spark):
    def hash_of(value, event_type="A"):
        rows = spark.sql(f"SELECT {value} AS value, '{event_type}' AS data_type")
        return rows.select(shuffle._value_hash(rows))

    def hashes(*frames):
        return [row[0] for row in functools.reduce(type(frames[0]).union, frames).collect()]

    values = [
        "struct(5 AS debit, int(NULL) AS credit)",
        "struct(int(NULL) AS debit, 5 AS credit)",
        "struct(5 AS debit)",
        "struct(5 AS credit)",
        "struct(5 AS credit, 5 AS Credit)",
        "struct(array(1, 2) AS a, array(3) AS b)",
        "struct(array(1) AS a, array(2, 3) AS b)",
        "struct(map('at', timestamp_micros(2)) AS times)",
        "struct(map('at', timestamp_micros(1)) AS times)",
    ]
    found = hashes(hash_of(values[0], "B"), *map(hash_of, values))
    assert len(set(found)) == len(values) + 1
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Pacific/Chatham")
    try:
        assert hashes(hash_of(values[-1])) == found[-1:]
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)


def test_every_reader_gets_the_rows_in_order_and_a_second_call_adds_none(
    spark, server, monkeypatch
):
    monkeypatch.setattr(shuffle, "SLICE_ROWS_MIN", 10)
    monkeypatch.setattr(shuffle, "SLICE_ROWS_MAX", 200)
    topic = LiveTopic(server, partitions=2, config={"key.index": "true"})
    topic.register(ORDER)
    rows = events(spark, 1000).withColumn("value", sql.expr("named_struct('id', bigint(value))"))
    assert load(rows, topic) == tiered.Backfilled(records=1000, repeated=False)
    assert len(stored_files(topic)) == 6
    topic.register(ORDER | {"description": "Values that are encoded now name this one."})
    assert load(rows.repartition(2), topic) == tiered.Backfilled(records=1000, repeated=True)

    assert_in_order(topic, 2, range(1000))
    assert topic.read(spark, tail=False).agg(sql.sum("data.id")).first()[0] == sum(range(1000))
    table = open_table(topic.request("GET", f"/v1/topics/{topic.name}")["iceberg"])
    assert sorted(each["id"] for each in table.scan().to_arrow()["data"].to_pylist()) == [
        *range(1000)
    ]
    with Client(topic.url) as client:
        history = list(client.history(topic.name, b"7"))
        assert len(history) == 100
        client.append(topic.name, b"7", [b"new"], expected_version=history[-1].offset)


def test_bad_arguments_are_refused_before_anything_begins(spark, server):
    topic = LiveTopic(server)
    rows = events(spark, 10)
    with pytest.raises(Invalid, match="order_by names 'time', and there are only"):
        load(rows, topic, "time")
    with pytest.raises(Invalid, match="order_by takes a column's name"):
        load(rows, topic, [])
    with pytest.raises(Invalid, match="cannot sort by 'at', which is array<bigint>"):
        load(rows.withColumn("at", sql.array("key")), topic)
    with pytest.raises(Invalid, match="takes no stream"):
        load(spark.readStream.format("rate").load(), topic, "timestamp")


def test_keys_of_any_length_go_where_the_java_client_puts_them():
    draw = random.Random(1)
    keys = [draw.randbytes(size) for size in range(40) for _ in range(5)]
    for partitions in (1, 7, 10_000):
        found = partition_column(pa.array([b"cut off", *keys]).slice(1), partitions)
        assert found.to_pylist() == [home(key, partitions) for key in keys]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"order": None}, "null in a column of order_by"),
        ({"partition": 3}, "partition 3, and the topic has 3"),
        ({"partition": -1}, "partition -1"),
        ({"partition": (home(b"k", 3) + 1) % 3}, "another partition than its key's"),
        ({"timestamp": -1}, "before 1970"),
        ({"timestamp": 2**60}, "after 9999"),
        ({"timestamp": 6_000_000}, "message.timestamp settings do not allow 6000 ms"),
        ({"value": bytes(1000)}, "max.message.bytes is 1000"),
        ({"headers": [{"key": "h", "value": bytes(500)}] * 2}, "max.message.bytes is 1000"),
        ({"headers": [None]}, "a header has no key"),
    ],
)
def test_a_row_that_a_broker_would_refuse_is_refused(row, cause):
    rules = RecordRules(
        indexes_keys=True,
        bounded_text=(),
        validates_values=False,
        log_append_time=False,
        record_bytes_max=1000,
        earliest_ms=0,
        latest_ms=5000,
        retention_ms=None,
    )
    plan = BackfillPlan(topic_id="t", first_offsets=(0, 0, 0), arrival_ms=0, rules=rules)
    kinds = {"key": pa.binary(), "value": pa.binary(), "timestamp": TIME}
    kinds |= {"headers": pa.list_(HEADERS.value_type)}
    schema = pa.schema(kinds | dict.fromkeys(("order", "partition", "slice"), pa.int64()))
    good = {"key": b"k", "order": 1, "slice": 0, "headers": [{"key": "h", "value": bytes(900)}]}

    def route(*rows):
        batch = pa.RecordBatch.from_pylist(list(rows), schema)
        return list(route_rows(Job(None, None, plan, None, 1), ["order"], 0, [batch]))

    assert route(good, good)[0]["task"].to_pylist() == [home(b"k", 3)] * 2
    with pytest.raises(Invalid, match=cause):
        route(good, good | {"headers": None} | row)


@pytest.mark.long
def test_a_topic_is_copied_with_all_that_its_records_have(spark, server):
    source, copy = LiveTopic(server, partitions=2), LiveTopic(server, partitions=2)
    source.produce([b"", None, b"\xff"], partition=1, key=b"k", headers=[("h", None), ("h", b"")])
    source.produce([b"plain"])
    records, own = source.read(spark), ("topic", "arrival")
    load(records, copy, "offset")
    for tail in (True, False):
        copied = copy.read(spark, tail).drop(*own).orderBy("partition", "offset")
        assert copied.collect() == records.drop(*own).orderBy("partition", "offset").collect()


@pytest.mark.long
def test_rows_without_keys_are_spread_and_ties_keep_their_order(spark, server):
    topic, setting = LiveTopic(server, partitions=3), "spark.sql.execution.arrow.maxRecordsPerBatch"
    spark.conf.set(setting, 20)
    try:
        load(spark.range(0, 300, 1, 4).selectExpr("string(id) AS value", "'same' AS at"), topic)
    finally:
        spark.conf.unset(setting)
    messages = read_messages(topic.bootstrap, topic.name, 3)
    by_partition = [[int(m.value()) for m in messages if m.partition() == n] for n in range(3)]
    assert all(len(own) > 50 and own == sorted(own) for own in by_partition)
    assert len(messages) == 300


@pytest.mark.long
@pytest.mark.parametrize(
    "order",
    [
        "lpad(value, 5, '0')",
        "cast(value AS decimal(9, 2))",
        "double(value) / 7",
        "date_add(DATE'2009-01-01', int(value))",
        # Across the hour that the JVM's zone skips.
        "TIMESTAMP_NTZ'2020-10-04 00:00:00' + make_dt_interval(0, 0, int(value))",
    ],
)
def test_slices_follow_one_another_by_any_kind_of_column(spark, server, monkeypatch, order):
    monkeypatch.setattr(shuffle, "SLICE_ROWS_MIN", 10)
    monkeypatch.setattr(shuffle, "SLICE_ROWS_MAX", 100)
    topic = LiveTopic(server)
    rows = events(spark, 400).selectExpr("key", "value", f"named_struct('n', {order}) AS by")
    load(rows, topic, ["by.n", "key"])
    assert len(stored_files(topic)) == 4
    assert [int(m.value()) for m in read_messages(topic.bootstrap, topic.name)] == [*range(400)]


@pytest.mark.long
@pytest.mark.parametrize(("order_by", "step"), [("timestamp", 1), ("at", -1)])
def test_a_timestamp_gives_the_order_only_if_it_is_named(spark, server, order_by, step):
    topic = LiveTopic(server)
    rows = spark.range(50).selectExpr(
        "string(id) AS value", "timestamp_micros(id) AS timestamp", "timestamp_micros(-id) AS at"
    )
    load(rows.orderBy(sql.hash("value")), topic, order_by)
    found = [int(m.value()) for m in read_messages(topic.bootstrap, topic.name)]
    assert found == [*range(50)][::step]


@pytest.mark.long
def test_a_topic_with_records_takes_more_only_if_told_to_and_only_once(spark, server):
    topic = LiveTopic(server, partitions=2)
    assert load(events(spark, 10).limit(0), topic).records == 0
    load(events(spark, 100), topic)
    later = events(spark, 50, first=100)
    with pytest.raises(TopicHasRecords, match="append=True"):
        load(later, topic)
    assert [load(later, topic, append=True).repeated for _ in range(2)] == [False, True]
    assert_in_order(topic, 2, range(150))
    topic.produce([150], partition=1)
    load(events(spark, 9, first=151), topic, append=True)
    assert load(events(spark, 100), topic).repeated
    assert numbers(topic.read(spark, tail=False)) == [*range(160)]


@pytest.mark.long
def test_a_task_that_fails_after_its_file_leaves_no_row_twice(spark, server, monkeypatch):
    def failing_once(results):
        results = list(results)
        if TaskContext.get().attemptNumber() == 0:
            os._exit(1)
        yield from results

    map_in_arrow = type(spark.range(1)).mapInArrow

    def tampered(frame, run, schema):
        is_writer = schema == "written binary"
        return map_in_arrow(
            frame, (lambda rows: failing_once(run(rows))) if is_writer else run, schema
        )

    monkeypatch.setattr(type(spark.range(1)), "mapInArrow", tampered)
    topic = LiveTopic(server, partitions=2)
    assert load(events(spark, 100), topic).records == 100
    assert len(stored_files(topic)) == 4
    assert_in_order(topic, 2, range(100))
    assert numbers(topic.read(spark, tail=False)) == [*range(100)]


@pytest.mark.long
def test_a_write_meanwhile_aborts_it_and_its_files_go(spark, server, monkeypatch):
    topic, list_files = LiveTopic(server, partitions=2), driver._list_files

    def after_a_write(job, written):
        assert len(stored_files(topic)) == 2
        topic.produce([-1], partition=1)
        return list_files(job, written)

    monkeypatch.setattr(driver, "_list_files", after_a_write)
    with pytest.raises(BackfillAborted, match=r"nothing was loaded: partition 1 .* was written to"):
        load(events(spark, 100), topic)
    eventually(lambda: not stored_files(topic))
    assert numbers(topic.read(spark)) == [-1]


@pytest.mark.long
def test_a_wrong_store_or_an_unfit_value_loads_nothing(spark, server, tmp_path):
    topic = LiveTopic(server, config={"value.schema.validation": "true"})
    topic.register(ORDER)
    rows = events(spark, 10).withColumn("value", sql.expr("""concat('{"id":', value, '}')"""))
    with pytest.raises(Invalid, match="is not this cluster's store"):
        load(rows, topic, store=tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(PythonException, match="the topic's schema refuses a row"):
        load(rows.replace('{"id":7}', "{}"), topic)
    assert load(rows, topic) == tiered.Backfilled(records=10, repeated=False)


@pytest.mark.long
def test_retention_counts_from_the_load(spark, server, caplog):
    topic = LiveTopic(server, config={"retention.ms": "86400000"})
    began = datetime.now(UTC).timestamp()
    load(events(spark, 10).withColumn("at", sql.expr("at + INTERVAL 999 MICROSECONDS")), topic)
    assert "deleted that long from now" in caplog.text
    topic.offload(compact=True)
    rows = topic.read(spark).selectExpr("unix_micros(timestamp) AS t", "double(arrival) AS a")
    assert sorted(row.t for row in rows.collect()) == [(START_MS + i) * 1000 for i in range(10)]
    assert all(row.a >= began - 1 for row in rows.collect())


@pytest.mark.long
def test_a_subscription_and_a_stream_that_wait_get_the_rows(spark, server, tmp_path):
    topic = LiveTopic(server, partitions=2)
    stream = topic.stream(spark).writeStream.format("memory").queryName("backfilled")
    query = stream.option("checkpointLocation", os.fspath(tmp_path)).start()
    try:
        with Client(topic.url) as client, client.subscribe(topic.name, "audit") as subscription:
            assert not subscription.receive(timeout=0.2)
            load(events(spark, 100), topic)
            got = []
            eventually(lambda: got.extend(subscription.receive_many(100, 1)) or len(got) >= 100)
            assert sorted(json.loads(message.value) for message in got) == [*range(100)]
        eventually(lambda: numbers(spark.table("backfilled")) == [*range(100)], 90)
    finally:
        query.stop()
