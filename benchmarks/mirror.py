"""A mirror against MirrorMaker 2, each copying the same topic of one Kafka into one tierlog.

Both are timed from their first record to their last, so MirrorMaker's slow start does not count.
Its CPU is its own process's. A mirror runs inside the broker, so its CPU is the whole broker's,
although MirrorMaker needs that broker too.
"""

import random
import time
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Producer

from benchmarks.harness import Bench, Result, cpu_seconds
from tests.clients.apache import ApacheKafka
from tests.clients.common import new_topic, settings
from tests.clients.mirror_maker import mirror_maker
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually

RECORDS = 1_000_000
VALUE_BYTES = 1000
PARTITIONS = 4
SECONDS_MAX = 900


class Run(NamedTuple):
    megabytes_per_second: float
    cpu_ms_per_megabyte: float


def run(bench: Bench) -> Iterator[Result]:
    records = bench.scaled(RECORDS)
    with ApacheKafka(bench.folder) as kafka, bench.cluster(brokers=1) as cluster:
        source = kafka.wait_ready().kafka_address
        topic, broker = _fill(source, records), cluster.brokers[0]
        with mirror_maker(bench.folder, source, cluster.bootstrap, ["-Xmx1g"]) as maker:
            theirs = _watch(cluster, topic, records, maker.pid)
        cluster.cli("topic", "offload", topic, "--evict")
        cluster.cli("topic", "delete", topic)
        body = {"name": "old", "source": f"kafka://{source}", "topics": topic}
        broker.post("/v1/mirrors", body)
        ours = _watch(cluster, topic, records, broker.pid)
    for name, each in (("MirrorMaker 2", theirs), ("tierlog mirror", ours)):
        yield Result(f"{name}, rate", each.megabytes_per_second, "MB/s")
        yield Result(f"{name}, CPU", each.cpu_ms_per_megabyte, "ms/MB")
    rate, cpu = (mine / other for mine, other in zip(ours, theirs, strict=True))
    yield Result("rate against MirrorMaker 2", rate, "x", at_least=1)
    yield Result("CPU against MirrorMaker 2", cpu, "x", at_most=0.5)


def _fill(address: str, records: int) -> str:
    """In batches of 16 KiB, as Java's producer makes them, and from an idempotent producer."""
    topic, seeded = new_topic(address, PARTITIONS), random.Random(1)
    values = [seeded.randbytes(VALUE_BYTES // 2).hex() for _ in range(10_000)]
    producer = Producer(settings(address, batch_size=16 << 10, enable_idempotence=True))
    for number in range(records):
        producer.produce(topic, values[number % len(values)], f"key {number}")
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    return topic


def _watch(cluster: Cluster, topic: str, records: int, pid: int) -> Run:
    def copied() -> int:
        time.sleep(0.05)
        return sum(at["stable"] for at in cluster.get(f"/v1/topics/{topic}/offsets")["partitions"])

    first = eventually(copied, SECONDS_MAX, ignoring=OSError)
    began, cpu_before = time.perf_counter(), cpu_seconds(pid)
    eventually(lambda: copied() >= records, SECONDS_MAX)
    seconds, cpu = time.perf_counter() - began, cpu_seconds(pid) - cpu_before
    megabytes = (records - first) * VALUE_BYTES / 1e6
    return Run(megabytes / seconds, cpu * 1000 / megabytes)
