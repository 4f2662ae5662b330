"""Offloaders and brokers as processes, with a proxy that holds up their requests to S3."""

import json
import random
import threading
from collections import Counter

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.clients.common import new_topic, produce, read, settings
from tests.harness.cluster import Cluster, Standalone
from tests.harness.processes import run_tierlog
from tests.harness.s3_proxy import S3Proxy
from tests.harness.waiting import eventually

pytestmark = pytest.mark.long


@pytest.fixture
def proxy(s3, s3_server, monkeypatch):
    with S3Proxy(s3_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


def test_a_default_client_replays_through_2_s_requests_and_no_range_is_fetched_twice(
    tmp_path, s3, proxy
):
    noise = random.Random(0)
    values = [noise.randbytes(10_000) for _ in range(6000)]
    with Standalone(tmp_path, s3) as server:
        topic = new_topic(server.kafka_address)
        producer = Producer(settings(server.kafka_address))
        for value in values:
            producer.produce(topic, value)
        assert producer.flush(60) == 0
        server.cli("topic", "offload", topic, "--evict")
        server.restart().wait_ready()
        proxy.get_delay_seconds = 2
        with Consumer(settings(server.kafka_address, group_id="unused")) as reader:
            reader.assign([TopicPartition(topic, 0, 0)])
            assert [message.value() for message in reader.consume(len(values), 120)] == values
    reads = Counter(proxy.file_reads())
    assert len(reads) > 5
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("fate", ["kill", "pause"])
def test_an_offloader_takes_over_from_one_that_stops_between_upload_and_commit(
    tmp_path, s3, s3_server, proxy, fate
):
    stopped, released = threading.Event(), threading.Event()

    def stop_at_the_first_commit(request):
        uploaded = any(".parquet" in each.target for each in proxy.requests)
        if uploaded and request.method == "PUT" and "manifest" in request.target:
            stopped.set()
            released.wait(120)

    proxy.before = stop_at_the_first_commit
    grace = ["--grace-seconds", 2]
    cluster = Cluster(tmp_path, s3, 1, 1, 1, 2, ["--copies", 1], offloader_flags=grace)
    victim, survivor = cluster.offloaders
    survivor.env = cluster.brokers[0].env = s3_server.settings
    with cluster:
        topic = new_topic(cluster.bootstrap, 24, segment_ms=500, local_retention_ms=0)
        produce(cluster.bootstrap, topic, range(240), partitions=24)
        assert stopped.wait(60)
        getattr(victim, fate)()

        def hot_offsets():
            states = cluster.get(f"/v1/topics/{topic}")["partition_states"]
            return {state["hot_offset"] for state in states}

        def stored_files():
            bucket = s3.split("/")[2]
            found = s3_server.client().list_objects_v2(Bucket=bucket)["Contents"]
            return sum(item["Key"].endswith(".parquet") for item in found)

        eventually(lambda: hot_offsets() == {10}, 90)
        released.set()
        victim.resume()
        eventually(lambda: stored_files() == 24, 90)
        assert read(cluster.bootstrap, topic, 24) == sorted(map(str, range(240)))
        report = run_tierlog("verify", "--store", s3, "--metadata", cluster.etcd.url, "--json")
        assert json.loads(report.stdout)["records"] == 240
        assert survivor.running
        assert victim.running == (fate == "pause")
