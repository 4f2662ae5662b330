"""One key's five events among millions of records in the bucket: the bytes read, and the time."""

import statistics
import time
from collections.abc import Iterator
from random import Random

from confluent_kafka import Producer

import tierlog
from benchmarks.cold import offload, on_minio, orders, stored_manifest
from benchmarks.harness import Bench, Result, resident_bytes
from tests.harness.cluster import Cluster
from tests.harness.s3_proxy import S3Proxy

RECORDS = 10_000_000
RECORDS_PER_KEY = 10
EVENTS = 5
PROBES = 9
_STEP_RECORDS = 100_000


def run(bench: Bench) -> Iterator[Result]:
    large = max(bench.scaled(RECORDS), 1000)
    seconds = {}
    with on_minio(bench) as (cluster, proxy), tierlog.Client(cluster.url) as client:
        for records in (large // 10, large):
            topic, label = f"accounts-{records}", f"{records:,} records"
            client.create_topic(topic, partitions=1, config={"key.index": "true"})
            _fill(cluster, topic, records)
            offload(cluster, topic)
            (broker,) = cluster.brokers
            broker.restart().wait_ready()
            # This takes the partition over, and leaves the caches empty.
            cluster.get(f"/v1/topics/{topic}/partitions/0/offsets")
            files = stored_manifest(cluster, topic).files
            stored_bytes = sum(file.size_bytes for file in files)
            costs = [_read(client, proxy, topic, probe) for probe in range(PROBES)]
            seconds[records] = statistics.median(took for took, _ in costs)
            share = 100 * max(size_bytes for _, size_bytes in costs) / stored_bytes
            limit = 2 if records == large else None
            yield Result(f"{label}: stored bytes read, at worst", share, "%", at_most=limit)
            yield Result(f"{label}: first history after a start", 1000 * costs[0][0], "ms")
            yield Result(f"{label}: median history", 1000 * seconds[records], "ms")
            yield Result(f"{label}: broker's memory", resident_bytes(broker.pid) >> 20, "MiB")
        index_bytes = sum(file.key_index.size_bytes for file in files if file.key_index)
        yield Result("the index's share of the stored bytes", 100 * index_bytes / stored_bytes, "%")
    growth = seconds[large] / seconds[large // 10]
    yield Result("time with ten times the history", growth, "times", at_most=5)


def _fill(cluster: Cluster, topic: str, records: int) -> None:
    """Keys come in random order. No two events of the probes are near each other."""
    noise, values, errors = Random(0), orders(min(records, _STEP_RECORDS)), []
    keys = [b"account-%08d" % number for number in range(records // RECORDS_PER_KEY)]
    spacing = records // (EVENTS * PROBES)
    probes = {place * spacing: _probe_key(place % PROBES) for place in range(EVENTS * PROBES)}
    producer = Producer(
        {
            "bootstrap.servers": cluster.bootstrap,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "log_level": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
    )
    for first in range(0, records, len(values)):
        drawn = noise.choices(keys, k=min(len(values), records - first))
        for offset, (key, value) in enumerate(zip(drawn, values, strict=False), first):
            producer.produce(topic, value, probes.get(offset, key))
        assert (producer.flush(600), errors) == (0, [])


def _read(client: tierlog.Client, proxy: S3Proxy, topic: str, probe: int) -> tuple[float, int]:
    """The seconds, and the bytes asked of the files."""
    proxy.requests.clear()
    began = time.perf_counter()
    records = list(client.history(topic, _probe_key(probe)))
    seconds = time.perf_counter() - began
    assert len(records) == EVENTS
    return seconds, proxy.read_bytes()


def _probe_key(probe: int) -> bytes:
    return b"probe-%d" % probe
