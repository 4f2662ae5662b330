"""Kafka producer to broker to bookies to Parquet on S3 to Spark, each a process of its own."""

import contextlib
import itertools
import subprocess

import pytest
from confluent_kafka import TopicPartition

from tests.clients.common import SECONDS, consumer, new_topic
from tests.end_to_end.records import FIRST_MS, Sent, Writer, read_all, seeded
from tests.harness.cluster import Cluster
from tests.harness.processes import program
from tests.harness.waiting import eventually
from tierlog.api.messages import Offload
from tierlog.client.connection import Connection
from tierlog_cli.commands.topic import request_offload

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PARTITIONS = 3

pytestmark = pytest.mark.xdist_group("spark")


@pytest.fixture(scope="module")
def shared_cluster(s3_server, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
        with Cluster(tmp_path_factory.mktemp("cluster"), s3_server.new_store()) as cluster:
            yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Whole again, whatever the last test killed."""
    return shared_cluster.start()


@contextlib.contextmanager
def frozen(*servers):
    for server in servers:
        server.pause()
    try:
        yield
    finally:
        for server in servers:
            server.resume()


def states(cluster, topic):
    return cluster.get(f"/v1/topics/{topic}")["partition_states"]


def evict(cluster, topic):
    with Connection(cluster.url) as connection:
        request_offload(connection, topic, Offload(evict=True, timeout_seconds=SECONDS))


def disk_bytes(bookie):
    return sum(path.stat().st_blocks * 512 for path in bookie.data_dir.iterdir())


@pytest.mark.long
def test_every_codec_reads_the_same_across_the_seam_by_offset_and_by_time(cluster):
    topic, sent, numbers = new_topic(cluster.bootstrap, PARTITIONS), {}, itertools.count()
    for tier in ("cold", "hot"):
        for codec in CODECS:
            writer = Writer(cluster.bootstrap, topic, compression_type=codec)
            sent |= writer.write(seeded(itertools.islice(numbers, 300)))
        if tier == "cold":
            cluster.cli("topic", "offload", topic, "--evict")
    assert all(0 < state["hot_offset"] < state["end_offset"] for state in states(cluster, topic))
    assert len(sent) == 3000
    assert read_all(cluster.bootstrap, topic, PARTITIONS) == sent

    with consumer(cluster.bootstrap, "unused") as reader:
        for time_ms in (0, FIRST_MS + 7_005, FIRST_MS + 15_000, FIRST_MS + 22_005):
            asked = [TopicPartition(topic, number, time_ms) for number in range(PARTITIONS)]
            later = [place for place, record in sent.items() if record.timestamp >= time_ms]
            for found in reader.offsets_for_times(asked, SECONDS):
                assert found.offset == min(at for number, at in later if number == found.partition)


def test_kcat_writes_every_codec_and_reads_both_tiers(cluster):
    topic = new_topic(cluster.bootstrap, PARTITIONS)

    def kcat(*args, input=""):
        command = [program("kcat"), "-b", cluster.bootstrap, "-t", topic, "-K:", *args]
        return subprocess.run(
            command, input=input, capture_output=True, text=True, check=True, timeout=SECONDS
        ).stdout

    sent = []
    for codec in CODECS:
        lines = [f"{codec}-{number}:{'order ' * 20}" for number in range(50)]
        kcat("-P", "-z", codec, input="\n".join(lines))
        sent += lines
        if codec == "snappy":
            evict(cluster, topic)
    assert sorted(kcat("-C", "-e", "-X", "fetch.wait.max.ms=50").splitlines()) == sorted(sent)


def test_two_of_three_bookies_acknowledge_and_the_tail_needs_none(cluster):
    topic = new_topic(cluster.bootstrap)
    first, second, third = seeded([1, 2, 3])
    writer = Writer(cluster.bootstrap, topic)
    writer.write([first])
    with consumer(cluster.bootstrap, "unused") as waiting:
        waiting.assign([TopicPartition(topic, 0, 0)])
        assert waiting.poll(SECONDS).value() == first.value
        with frozen(cluster.bookies[0]):
            writer.write([second])
            assert waiting.poll(SECONDS).value() == second.value
            with frozen(cluster.bookies[1]):
                writer.send([third])
                assert writer.producer.flush(1) == 1
                assert waiting.poll(0) is None
                with frozen(cluster.bookies[2]):
                    tail = read_all(cluster.bootstrap, topic, 1)
                    assert tail == {(0, 0): first, (0, 1): second}
        assert writer.write()[0, 2] == third
        assert waiting.poll(SECONDS).value() == third.value


def test_segments_seal_by_size_and_age_and_the_bookies_get_their_space_back(cluster):
    for earlier in cluster.get("/v1/topics")["topics"]:
        evict(cluster, earlier["name"])
    by_size = new_topic(cluster.bootstrap, segment_bytes=1 << 20, local_retention_ms=0)
    by_age = new_topic(cluster.bootstrap, segment_ms=500, local_retention_ms=0)
    with frozen(*cluster.offloaders):
        large = Writer(cluster.bootstrap, by_size).write(seeded(range(500), 20_000))
        small = Writer(cluster.bootstrap, by_age).write(seeded(range(5)))
        assert states(cluster, by_size)[0]["hot_segments"] >= 4
        eventually(lambda: min(map(disk_bytes, cluster.bookies)) > 8 << 20, ignoring=OSError)

    eventually(lambda: states(cluster, by_age)[0]["hot_offset"] == 5, SECONDS)
    eventually(lambda: states(cluster, by_size)[0]["hot_offset"] > 400, SECONDS)
    evict(cluster, by_size)
    eventually(lambda: max(map(disk_bytes, cluster.bookies)) < 1 << 20, SECONDS, OSError)
    assert read_all(cluster.bootstrap, by_size, 1) == large
    assert read_all(cluster.bootstrap, by_age, 1) == small


def test_another_broker_carries_on_after_the_owner_is_killed_in_mid_stream(cluster):
    topic = new_topic(cluster.bootstrap, PARTITIONS)
    writer = Writer(cluster.bootstrap, topic, batch_num_messages=20)
    writer.write(seeded(range(500)))
    owner = cluster.owner(topic)
    writer.send(seeded(range(500, 3000)))
    owner.kill()
    sent = writer.write(seeded(range(3000, 4000)))
    assert cluster.owner(topic) is not owner
    assert len(sent) == 4000
    assert read_all(cluster.bootstrap, topic, PARTITIONS) == sent


def test_spark_reads_with_all_servers_killed_and_a_restart_loses_nothing(cluster, spark):
    import spark_tiered_reader as tiered

    topic = new_topic(cluster.bootstrap, PARTITIONS)
    writer = Writer(cluster.bootstrap, topic, compression_type="zstd", batch_num_messages=20)
    for start in (0, 1000):
        offloaded = dict(writer.write(seeded(range(start, start + 1000))))
        evict(cluster, topic)
    writer.write(seeded(range(2000, 2500)))
    writer.send(seeded(range(2500, 4000)))
    cluster.kill()

    frame = tiered.read(spark, topic, store=cluster.store_url)
    assert "FileScan parquet" in frame._jdf.queryExecution().executedPlan().toString()
    assert {file.partition("://")[0] for file in frame.inputFiles()} == {"s3a"}
    rows = frame.selectExpr("*", "unix_millis(timestamp) AS ms").collect()
    assert len(rows) == 2000
    assert offloaded == {
        (row.partition, row.offset): Sent(
            row.key, row.value, [tuple(header) for header in row.headers or []], row.ms
        )
        for row in rows
    }

    cluster.start()
    sent = writer.write(seeded(range(4000, 4500)))
    assert len(sent) == 4500
    assert read_all(cluster.bootstrap, topic, PARTITIONS) == sent


def test_sigterm_stops_each_server_cleanly_and_hands_its_work_over(cluster):
    topic = new_topic(cluster.bootstrap)
    writer = Writer(cluster.bootstrap, topic)
    writer.write(seeded(range(100)))
    # The lease of an offloader that an earlier test killed may not have run out yet.
    eventually(lambda: len(cluster.get("/v1/status")["offloaders"]) == 1)
    leaving = [cluster.owner(topic), cluster.bookies[0], cluster.offloaders[0]]
    for server in leaving:
        logged = len(server.log)
        assert server.stop() == 0
        assert "Traceback" not in server.log[logged:]

    status = cluster.get("/v1/status")
    assert [broker["http_url"] for broker in status["brokers"]] == [cluster.url]
    assert [bookie["alive"] for bookie in status["bookies"]].count(True) == 2
    assert status["offloaders"] == []
    sent = writer.write(seeded(range(100, 200)))
    assert read_all(cluster.bootstrap, topic, 1) == sent
