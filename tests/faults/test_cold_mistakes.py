"""Mistakes with the store and with the clock, on servers that are processes."""

import contextlib
import json
import shutil
import urllib.error
from datetime import UTC, datetime

import kafka
import pytest
from confluent_kafka import KafkaError, TopicPartition

import spark_tiered_reader as tiered
from tests.clients.common import consumer, new_topic, produce, read_messages
from tests.harness.clocks import SettableClock
from tests.harness.cluster import Standalone
from tests.harness.processes import run_tierlog
from tests.harness.waiting import eventually
from tierlog.errors import Corrupt, Unavailable

DAY = 86_400


def problems(server):
    return "\n".join(server.get("/v1/status")["problems"])


def count(server, topic, partitions=1):
    return len(read_messages(server.kafka_address, topic, partitions))


def refusal(server):
    """The last words of a server that is started, and must not run."""
    assert server.start().wait() == 1
    return server.log.strip().splitlines()[-1]


@pytest.mark.long
def test_an_offloader_on_a_copy_evicts_nothing_and_a_move_is_a_command(start_cluster, tmp_path):
    cluster = start_cluster(brokers=1)
    [broker], [offloader], copy = cluster.brokers, cluster.offloaders, tmp_path / "copy"
    topic = new_topic(cluster.bootstrap)
    produce(cluster.bootstrap, topic, range(100))
    cluster.cli("topic", "offload", topic, "--evict")
    offloader.stop()
    shutil.copytree(cluster.store_url, copy)
    produce(cluster.bootstrap, topic, range(200))
    on_the_copy = cluster.add_offloader("--store", copy)
    assert "one is a copy" in refusal(on_the_copy)
    offloader.start().wait_ready()
    cluster.cli("topic", "offload", topic, "--evict")
    assert count(broker, topic) == 300

    offloader.stop()
    move = ("store", "move", *cluster.metadata_flags, "--store", copy)
    assert "is not whole" in run_tierlog(*move, check=False).stderr
    shutil.copytree(cluster.store_url, copy, dirs_exist_ok=True)
    run_tierlog(*move)
    broker.stop()
    assert "tierlog store move" in refusal(broker)
    shutil.rmtree(cluster.store_url)
    moved = cluster.add_broker("--store", copy).start().wait_ready()
    on_the_copy.start().wait_ready()
    produce(moved.kafka_address, topic, range(50))
    moved.cli("topic", "offload", topic, "--evict")
    assert count(moved, topic) == 350


@pytest.mark.long
def test_a_standalone_folder_can_be_copied_and_moved(tmp_path):
    with Standalone(tmp_path / "first") as server:
        topic = new_topic(server.kafka_address)
        produce(server.kafka_address, topic, range(10))
        server.cli("topic", "offload", topic, "--evict")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    (tmp_path / "second").rename(tmp_path / "third")
    with Standalone(tmp_path / "third") as server:
        produce(server.kafka_address, topic, range(10))
        server.cli("topic", "offload", topic, "--evict")
        assert (count(server, topic), problems(server)) == (20, "")


@pytest.mark.long
def test_a_folder_from_a_backup_refuses_the_store_that_went_on(tmp_path, s3):
    server, backup = Standalone(tmp_path, s3), tmp_path / "backup"
    with server:
        topic = new_topic(server.kafka_address)
        produce(server.kafka_address, topic, range(100))
        server.cli("topic", "offload", topic, "--evict")
    shutil.copytree(server.data_dir, backup)
    with server:
        produce(server.kafka_address, topic, range(100))
        server.cli("topic", "offload", topic, "--evict")
    shutil.rmtree(server.data_dir)
    shutil.copytree(backup, server.data_dir)
    for _ in range(2):
        assert "the metadata has gone back" in refusal(server)

    restored = Standalone(tmp_path / "restored", s3)
    restored.data_dir.mkdir(parents=True)
    run_tierlog(
        "restore",
        "--bucket-only",
        "--metadata",
        f"sqlite://{restored.data_dir}/metadata.db",
        "--store",
        s3,
    )
    with restored:
        assert count(restored, topic) == 200


def test_every_reader_reports_a_deleted_manifest(tmp_path, spark):
    server = Standalone(tmp_path)
    with server:
        topic = new_topic(server.kafka_address, 2)
        produce(server.kafka_address, topic, range(100), 2)
        written = datetime.now(UTC)
        server.cli("topic", "offload", topic, "--evict")
        next(server.data_dir.glob("cold/**/0/manifest.json")).unlink()
        for demand in ({}, {"complete_until": written}, {"tail": server.http_url}):
            with pytest.raises(Corrupt, match=r"manifest.json is missing"):
                tiered.read(spark, topic, store=server.store_url, **demand)
        with pytest.raises(urllib.error.HTTPError) as raised:
            server.get(f"/v1/topics/{topic}/partitions/0/records?offset=0")
        assert "manifest.json is missing" in raised.value.read().decode()
        reader = consumer(server.kafka_address, "group")
        reader.assign([TopicPartition(topic, 0, 0)])
        assert reader.poll(60).error().code() == KafkaError.INVALID_MSG
        reader.close()
        eventually(lambda: "manifest.json is missing" in problems(server))
    places = ("--metadata", f"sqlite://{server.data_dir}/metadata.db", "--store", server.store_url)
    [rebuilt] = json.loads(run_tierlog("store", "rebuild", *places, "--json").stdout)["partitions"]
    assert (rebuilt["records"], rebuilt["losses"]) == (50, [])
    assert tiered.read(spark, topic, store=server.store_url, complete_until=written).count() == 100


@pytest.mark.long
def test_sql_and_kafka_python_report_a_deleted_folder_and_a_damaged_manifest(tmp_path):
    with Standalone(tmp_path) as server:
        topic = new_topic(server.kafka_address, 2)
        produce(server.kafka_address, topic, range(100), 2)
        server.cli("topic", "offload", topic, "--evict")
        first, second = sorted(server.data_dir.glob("cold/**/manifest.json"))
        shutil.rmtree(first.parent)
        query = ("sql", f"select count(*) from `{topic}`", "--store", server.store_url)
        assert "manifest.json is missing" in run_tierlog(*query, check=False).stderr
        second.write_text("damaged")
        for number in (0, 1):
            reader = kafka.KafkaConsumer(bootstrap_servers=server.kafka_address)
            reader.assign([partition := kafka.TopicPartition(topic, number)])
            reader.seek(partition, 0)
            with contextlib.closing(reader), pytest.raises(kafka.errors.CorruptRecordError):
                eventually(lambda reader=reader: reader.poll(500))
    places = ("--metadata", f"sqlite://{server.data_dir}/metadata.db", "--store", server.store_url)
    done = run_tierlog("store", "rebuild", *places, check=False)
    assert done.returncode == 1 and "--accept-loss" in done.stderr
    assert "offsets 0 to 49 are in no intact file: 50 records lost" in done.stdout
    assert "partition 1: rebuilt with 50 records" in done.stdout


@pytest.mark.long
@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_is_a_month_ahead_for_a_while(tmp_path, spark, restarts):
    server, clock = Standalone(tmp_path), SettableClock(tmp_path / "clock")
    server.env = clock.env

    def set_clock(seconds):
        if restarts:
            server.stop()
        clock.shift(seconds)
        if restarts:
            server.start().wait_ready()

    with server:
        topic = new_topic(server.kafka_address, retention_ms=7 * DAY * 1000)
        produce(server.kafka_address, topic, range(200))
        set_clock(30 * DAY)
        eventually(lambda: "30 days ahead of the cluster's time" in problems(server))
        server.cli("topic", "compact", topic)
        assert "apart" in server.cli("clock", "confirm", check=False).stderr
        set_clock(0)
        produce(server.kafka_address, topic, range(50))
        assert count(server, topic) == 250
        written = datetime.now(UTC)
        with pytest.raises(Unavailable, match="offload is behind"):
            tiered.read(spark, topic, store=server.store_url, complete_until=written)
        server.cli("topic", "offload", topic)
        whole = tiered.read(spark, topic, store=server.store_url, complete_until=written)
        assert whole.count() == 250
        eventually(lambda: problems(server) == "")

        set_clock(30 * DAY)
        server.cli("clock", "confirm", env=clock.env)
        eventually(lambda: count(server, topic) == 0 and problems(server) == "")
