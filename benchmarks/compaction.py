"""Compaction of 0.5, 5 and 50 million keys, of which a tenth were written twice."""

from collections.abc import Iterator

from confluent_kafka import Producer

from benchmarks.cold import offload, on_minio, stored_manifest
from benchmarks.harness import Bench, Result, cpu_seconds, peak_resident_bytes
from tests.harness.cluster import Cluster
from tierlog.client.connection import Connection

KEYS = 500_000
GROWTH_MAX = 12
_STEP_KEYS = 100_000
_SECONDS_MAX = 3600


def run(bench: Bench) -> Iterator[Result]:
    with on_minio(bench, bookies=1, broker_flags=("--copies", 1)) as (cluster, proxy):
        [offloader], earlier_seconds = cluster.offloaders, 0.0
        for keys in (bench.scaled(KEYS) * times for times in (1, 10, 100)):
            cluster.cli("topic", "create", topic := f"keys-{keys}")
            _fill(cluster, topic, keys)
            offload(cluster, topic)
            stored_bytes = sum(each.size_bytes for each in stored_manifest(cluster, topic).files)
            offloader.restart().wait_ready()
            proxy.requests.clear()
            began_seconds = cpu_seconds(offloader.pid)
            with Connection(cluster.url) as connection:
                path, change = f"/v1/topics/{topic}", b'{"config":{"cleanup.policy":"compact"}}'
                connection.request("PATCH", path, body=change)
                connection.request(
                    "POST", f"{path}/offload", body=b'{"compact":true}', seconds=_SECONDS_MAX
                )
            seconds = cpu_seconds(offloader.pid) - began_seconds
            assert sum(each.rows for each in stored_manifest(cluster, topic).files) == keys
            yield Result(f"{keys:,} keys: the offloader's CPU", seconds, "s")
            if earlier_seconds:
                yield Result(
                    "  against a tenth", seconds / earlier_seconds, "times", None, GROWTH_MAX
                )
            yield Result("  its peak memory", peak_resident_bytes(offloader.pid) >> 20, "MiB")
            yield Result("  requests", len(proxy.requests))
            yield Result(
                "  bytes read, against those stored", proxy.read_bytes() / stored_bytes, "times"
            )
            earlier_seconds = seconds


def _fill(cluster: Cluster, topic: str, keys: int) -> None:
    errors: list[object] = []
    producer = Producer(
        {
            "bootstrap.servers": cluster.bootstrap,
            "enable.idempotence": True,
            "log_level": 0,
            "linger.ms": 50,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
    )
    for numbers in (range(keys), range(0, keys, 10)):
        for first in range(0, len(numbers), _STEP_KEYS):
            for number in numbers[first : first + _STEP_KEYS]:
                producer.produce(topic, b"value", b"%016x" % (number * 0x9E3779B97F4A7C15 % 2**64))
            assert (producer.flush(_SECONDS_MAX), errors) == (0, [])
