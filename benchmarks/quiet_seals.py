"""What a seal of one record costs the offloader, with all upkeep and the Iceberg table.

Time is sped up: in each round every partition seals and evicts, and the table commits once.
"""

import time
from collections.abc import Iterator

from confluent_kafka import Producer

from benchmarks.cold import on_minio
from benchmarks.harness import Bench, Result, cpu_seconds
from tests.harness.cluster import Cluster
from tests.harness.s3_proxy import S3Proxy
from tests.harness.waiting import eventually

ROUND_MS = 2000
ROUNDS = 45
"""Enough for the tiny files to be merged."""
PARTITIONS = 32


def run(bench: Bench) -> Iterator[Result]:
    with on_minio(bench) as (cluster, proxy):
        for partitions in (PARTITIONS, 1):
            yield from _measure(cluster, proxy, partitions, bench.scaled(ROUNDS))


def _measure(cluster: Cluster, proxy: S3Proxy, partitions: int, rounds: int) -> Iterator[Result]:
    each_round = (
        f"{name}.ms={ROUND_MS}" for name in ("local.retention", "iceberg.commit.interval")
    )
    settings = (f"segment.ms={ROUND_MS // 2}", *each_round)
    flags = ("--partitions", partitions, *(f"--config={each}" for each in settings))
    cluster.cli("topic", "create", topic := f"quiet-{partitions}", *flags)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "log_level": 0})
    [offloader] = cluster.offloaders

    def seal_each() -> None:
        seen, ends = len(proxy.requests), time.monotonic() + ROUND_MS / 1000
        for number in range(partitions):
            producer.produce(topic, b"quiet", partition=number)
        assert producer.flush(60) == 0

        def uploads() -> int:
            return sum(r.method == "PUT" and ".parquet" in r.target for r in proxy.requests[seen:])

        eventually(lambda: uploads() >= partitions)
        time.sleep(max(0, ends - time.monotonic()))

    seal_each()
    proxy.requests.clear()
    began_seconds, seals = cpu_seconds(offloader.pid), rounds * partitions
    for _ in range(rounds):
        seal_each()
    time_ms = 1000 * (cpu_seconds(offloader.pid) - began_seconds) / seals
    methods = [request.method for request in proxy.requests]
    reads = methods.count("GET") + methods.count("HEAD")
    puts_max, gets_max, ms_max = (2.2, 2, 20) if partitions > 1 else (None, None, None)
    label = f"a topic of {partitions}: PUTs for a seal"
    yield Result(label, (len(methods) - reads) / seals, at_most=puts_max)
    yield Result("  GETs", reads / seals, at_most=gets_max)
    yield Result("  the offloader's CPU", time_ms, "ms", at_most=ms_max)
