import random
from collections import Counter

import pyarrow as pa
import pytest
from kafka.partitioner import murmur2
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.writing.at_least_once import produce
from tests.spark_tiered_reader.live import LiveTopic, numbers
from tests.spark_tiered_reader.stores import StoredTopic
from tierlog.client.connection import Connection
from tierlog.client.session import Session
from tierlog.errors import Invalid, NotFound, OutcomeUnknown
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.row import HEADERS, TIME

ROWS = pa.schema(
    {
        "key": pa.binary(),
        "value": pa.binary(),
        "headers": HEADERS,
        "partition": pa.int64(),
        "timestamp": TIME,
    }
)


def run_task(topic, *rows):
    """What an executor does with these rows."""
    broker = BrokerTopic.of(topic.url, DEFAULT_NAMESPACE, topic.name, None, None)
    produce(broker, broker.target(), [pa.RecordBatch.from_pylist(list(rows), ROWS)])
    return [stable for _, stable in broker.tail().offsets]


def test_a_topic_is_copied_with_keys_headers_partitions_and_times(spark, server):
    source, copy = LiveTopic(server, partitions=2), LiveTopic(server, partitions=2)
    source.produce([b"", None, b"\xff"], partition=1, key=b"k", headers=[("h", None), ("h", b"")])
    source.produce([b"plain"])
    records = source.read(spark)
    assert tiered.write(records, copy.name, url=copy.url) is None
    own = ("topic", "arrival")
    assert copy.read(spark).drop(*own).collect() == records.drop(*own).collect()


@pytest.mark.parametrize("keeps_partition", [True, False])
def test_a_copy_keeps_the_order_of_each_keys_records(spark, server, tmp_path, keeps_partition):
    # Spark scans the largest file first.
    source, copy = StoredTopic(tmp_path), LiveTopic(server, partitions=2)
    values = [
        b"opened",
        b"paid" + random.Random(1).randbytes(999),
        random.Random(2).randbytes(9999),
    ]
    source.commit([source.file([n], key=[b"k"], value=[value]) for n, value in enumerate(values)])
    records = tiered.read(spark, source.name, store=source.store)
    tiered.write(records if keeps_partition else records.drop("partition"), copy.name, url=copy.url)
    assert [row.value for row in copy.read(spark).orderBy("offset").collect()] == values


def test_keys_go_where_java_clients_put_them_in_order_and_in_batches_that_fit(spark, server):
    topic = LiveTopic(server, partitions=3, config={"max.message.bytes": "2000"})
    rows = spark.range(0, 1000, 1, 1).selectExpr("string(id % 10) AS key", "string(id) AS Value")
    tiered.write(rows, topic.name, url=topic.url)
    written = topic.read(spark).collect()
    assert all(row.partition == (murmur2(row.key) & 0x7FFFFFFF) % 3 for row in written)
    for key in range(10):
        of_key = [int(row.value) for row in written if int(row.key) == key]
        assert of_key == list(range(key, 1000, 10))


@pytest.mark.long
def test_without_exactly_once_a_retried_task_repeats_only_its_own_rows(spark, server):
    topic = LiveTopic(server, partitions=2)
    url, name = topic.url, topic.name

    def fail_once_some_are_written(batches):
        import pyarrow as pa
        from pyspark import TaskContext

        task = TaskContext.get()
        filler = pa.schema([pa.field("value", pa.string(), nullable=False)])
        yield from batches
        if (task.partitionId(), task.attemptNumber()) == (0, 0):
            path = f"/v1/topics/{name}/partitions/0/records"
            while b'"value":"0"' not in Connection(url).request("GET", path):
                # Spark passes rows on only while more of them come.
                yield pa.record_batch([["-1"] * 10_000], filler)
            raise RuntimeError("the executor is lost")

    rows = spark.range(0, 60_000, 1, 2).select(sql.col("id").cast("string").alias("value"))
    rows = rows.mapInArrow(fail_once_some_are_written, rows.schema)
    rows = rows.withColumn("partition", sql.spark_partition_id())
    tiered.write(rows, name, url=url, exactly_once=False)
    counts = Counter(numbers(topic.read(spark).where("value != '-1'")))
    assert sorted(counts) == list(range(60_000))
    assert counts[0] == 2 == max(counts.values())
    assert {counts[number] for number in range(30_000, 60_000)} == {1}


def test_a_lost_reply_adds_no_duplicate(server, monkeypatch):
    topic, request, sent = LiveTopic(server), Session.request, []

    async def lose_every_other_reply(self, method, path, *args, **options):
        reply = await request(self, method, path, *args, **options)
        if path.endswith("/batches"):
            sent.append(path)
            if len(sent) % 2:
                raise OutcomeUnknown("no reply")
        return reply

    monkeypatch.setattr(Session, "request", lose_every_other_reply)
    assert run_task(topic, {"value": b"a"}, {"value": b"b"}) == [2]
    assert run_task(topic, {"value": b"a"}, {"value": b"b"}) == [4]
    assert len(sent) == 4


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"partition": 1}, "partition 1, and the topic has 1"),
        ({"partition": -1}, "partition -1"),
        ({"headers": [None]}, "a header has no key"),
        ({"timestamp": -1000}, "before 1970"),
        ({"value": bytes(2 << 20)}, "max.message.bytes"),
    ],
)
def test_a_row_that_cannot_be_a_record_fails_its_task(server, row, cause):
    topic = LiveTopic(server)
    with pytest.raises(Invalid, match=cause):
        run_task(topic, row)
    assert run_task(topic, {"value": b"next"}) == [1]


def test_a_topic_that_refuses_unfit_values_refuses_them_from_spark(server):
    topic = LiveTopic(server, config={"value.schema.validation": "true"})
    topic.register({"type": "object", "properties": {"id": {"type": "integer"}}})
    with pytest.raises(Invalid):
        run_task(topic, {"value": b'{"id": "one"}'})
    assert run_task(topic, {"value": b'{"id": 1}'}) == [1]


def test_mistakes_are_refused_before_any_task_runs(spark, server):
    topic, good = LiveTopic(server), spark.sql("SELECT 'v' AS value")
    stream = spark.readStream.format("rate").load().selectExpr("string(value) AS value")
    for rows, options, cause in (
        (spark.range(1), {}, "no column 'value'"),
        (spark.sql("SELECT 1 AS value"), {}, "'value' must be binary, string or a struct, not int"),
        (good.withColumn("headers", sql.lit("h")), {}, "'headers' must be array"),
        (good, {"checkpoint": "folder"}, "only to a streaming"),
        (stream, {}, "needs checkpoint="),
    ):
        with pytest.raises(Invalid, match=cause):
            tiered.write(rows, topic.name, url=server.http_url, **options)
    with pytest.raises(NotFound, match="no topic 'absent'"):
        tiered.write(good, "absent", url=server.http_url)
