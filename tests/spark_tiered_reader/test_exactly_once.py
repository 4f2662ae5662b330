"""Spark's own retries and restarts."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition
from pyspark.errors import PythonException, StreamingQueryException

import spark_tiered_reader as tiered
from spark_tiered_reader.writing.driver import Driver
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.live import LiveTopic, numbers
from tierlog.client.connection import Connection
from tierlog.errors import Invalid


def consumed(topic, partitions=1):
    """By a Kafka client, with read_committed."""
    settings = {"group.id": "check", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    consumer, values = Consumer({"bootstrap.servers": topic.bootstrap, **settings}), []
    consumer.assign([TopicPartition(topic.name, number, 0) for number in range(partitions)])
    ended = set()
    while len(ended) < partitions:
        message = consumer.poll(60)
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF
            ended.add(message.partition())
        else:
            values.append(int(message.value()))
    consumer.close()
    return sorted(values)


def failing(spark, topic, failures):
    """Two tasks. The first fails once some of its rows are written, and then reverses them."""
    url, path = topic.url, f"/v1/topics/{topic.name}"

    def rows(_):
        import pyarrow as pa
        from pyspark import TaskContext

        def end_offset():
            return json.loads(Connection(url).request("GET", path))["partition_states"][0][
                "end_offset"
            ]

        task = TaskContext.get()
        own = [str(n) for n in range(task.partitionId(), 30_000, 2)]
        before, fails = end_offset(), task.partitionId() == 0 and task.attemptNumber() < failures
        yield pa.record_batch({"value": own[::-1] if task.attemptNumber() else own})
        if fails:
            while end_offset() < before + 20_000:
                # Spark passes rows on only while more of them come.
                yield pa.record_batch({"value": own})
            raise RuntimeError("the executor is lost")

    return spark.range(0, 2, 1, 2).mapInArrow(rows, "value string")


@pytest.mark.long
def test_a_retried_task_that_gets_its_rows_in_another_order_stores_each_once(spark, server):
    topic = LiveTopic(server)
    tiered.write(failing(spark, topic, failures=1), topic.name, url=topic.url)
    assert consumed(topic) == list(range(30_000))
    topic.offload(evict=True)
    assert numbers(topic.read(spark, tail=False)) == list(range(30_000))


@pytest.mark.long
def test_a_job_that_fails_stores_nothing(spark, server):
    topic = LiveTopic(server)
    with pytest.raises(PythonException, match="the executor is lost"):
        tiered.write(failing(spark, topic, failures=2), topic.name, url=topic.url)
    topic.produce([7])
    assert eventually(topic.committed) == [7]


@pytest.mark.long
def test_more_tasks_than_a_partition_takes_transactions(spark, server):
    topic = LiveTopic(server)
    rows = spark.range(0, 1200, 1, 1200).selectExpr("string(id) AS value")
    tiered.write(rows, topic.name, url=topic.url)
    assert topic.committed() == list(range(1200))


@pytest.mark.long
def test_a_write_in_parts_survives_a_retry(spark, server, monkeypatch):
    monkeypatch.setattr("spark_tiered_reader.writing.driver.PART_BYTES", 1)
    topic = LiveTopic(server)
    url, path = topic.url, f"/v1/topics/{topic.name}/offsets"

    def fail_once_a_part_is_stored(chunks):
        from pyspark import TaskContext

        for chunk in chunks:
            stable = json.loads(Connection(url).request("GET", path))["partitions"][0]["stable"]
            if stable and not TaskContext.get().attemptNumber():
                raise RuntimeError("the executor is lost")
            yield chunk
        assert TaskContext.get().attemptNumber(), "no part was stored in time"

    rows = spark.range(0, 600_000, 1, 1).selectExpr("string(id) AS value")
    tiered.write(rows.mapInArrow(fail_once_a_part_is_stored, rows.schema), topic.name, url=url)
    assert consumed(topic) == list(range(600_000))


class FileStream:
    def __init__(self, spark, topic, folder):
        self.spark, self.topic = spark, topic
        self.input, self.checkpoint = folder / "input", folder / "state [1]"
        self.input.mkdir()

    def add(self, values):
        (self.input / f"{values[0]}.txt").write_text("\n".join(map(str, values)))

    def run(self, tasks=2):
        rows = self.spark.readStream.text(str(self.input)).dropDuplicates().repartition(tasks)
        options = {"checkpoint": self.checkpoint, "trigger": {"availableNow": True}}
        query = tiered.write(rows, self.topic.name, url=self.topic.url, **options)
        assert query.awaitTermination(200)
        return self.topic.committed()

    def forget(self, *patterns):
        for path in [path for each in patterns for path in self.checkpoint.glob(each)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def stream(spark, server, tmp_path):
    stream = FileStream(spark, LiveTopic(server, partitions=2), tmp_path)
    stream.add(range(100))
    assert stream.run() == list(range(100))
    return stream


def test_a_repeated_micro_batch_is_stored_once_however_it_is_split(stream):
    stream.forget("commits/*", "state")
    stream.add(range(50, 150))
    assert stream.run(tasks=3) == list(range(150))


@pytest.mark.long
@pytest.mark.parametrize("deleted", [["*"], ["offsets", "commits", "sources", "state"]])
def test_batch_numbers_that_start_again_drop_nothing(stream, deleted):
    stream.forget(*deleted)
    (stream.input / "0.txt").unlink()
    stream.add(range(100, 200))
    assert stream.run() == list(range(200))


@pytest.mark.long
def test_a_driver_that_stalled_before_its_first_batch_stores_nothing_again(stream, monkeypatch):
    stalled = []

    def stall(driver, rows, *others):
        stalled.extend([driver, stream.spark.createDataFrame(rows.collect(), rows.schema), *others])
        raise RuntimeError("it stalls")

    stream.add(range(100, 200))
    with monkeypatch.context() as patch, pytest.raises(StreamingQueryException, match="it stalls"):
        patch.setattr(Driver, "write", stall)
        stream.run()
    stream.run()
    stream.add(range(200, 300))
    stream.run()
    with pytest.raises(Invalid, match="another driver"):
        Driver.write(*stalled)
    stream.forget("commits/2", "commits/.2.crc")
    assert stream.run() == list(range(300))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.xdist_group("spark")
def test_a_stream_whose_driver_and_brokers_are_killed_stores_each_row_once(tmp_path):
    moments = ["in_a_task", "after_the_tasks", "after_the_write", "after_the_write", "never"]
    (tmp_path / "input").mkdir()
    for first in range(0, 120_000, 20_000):
        text = "\n".join(map(str, range(first, first + 20_000)))
        (tmp_path / "input" / f"{first}.txt").write_text(text)
    with Cluster(tmp_path / "cluster", offloaders=0) as cluster:
        broker = cluster.brokers[0]
        broker.store_url = cluster.store_url
        topic = LiveTopic(broker, partitions=3)
        urls = ",".join(each.http_url for each in cluster.brokers)
        for run, moment in enumerate(moments):
            job = [sys.executable, Path(__file__).with_name("dying_stream.py")]
            done = subprocess.run(
                [*job, urls, topic.name, tmp_path, moment, str(1 + run % 3)],
                capture_output=True,
                text=True,
                start_new_session=True,
                timeout=300,
            )
            expected = 0 if moment == "never" else -signal.SIGKILL
            assert done.returncode == expected, done.stderr[-4000:]
            victim = cluster.brokers[run % 2]
            victim.kill()
            victim.start().wait_ready()
        values = consumed(topic, partitions=3)
        assert (len(values), set(values)) == (120_000, set(range(120_000)))
