"""The CPU that a 16 KiB batch costs the broker and the bookies, against the last release.

confluent-kafka sends 1 KiB records with 5 requests in flight, and three bookies sync them. Both
clusters run side by side and take turns, so that a busy spell of the machine falls on both alike.
"""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.harness import Bench, Result, cpu_seconds
from benchmarks.producing import Sender, check_stored
from tests.harness.cluster import Cluster

TOPIC = "events"
PARTITIONS = 8
RECORD_BYTES = 1024
BATCH_RECORDS = 15
"""As many as fit into 16 KiB."""
ROUNDS = 5
ROUND_SECONDS = 2
WARM_UP_BATCHES = 500
CPU_RATIO_MAX = 0.4


class Cost(NamedTuple):
    megabytes_a_second: float
    broker_us: float
    bookie_us: float
    """The mean of the three."""
    total_us: float


class Load:
    def __init__(self, cluster: Cluster) -> None:
        cluster.cli("topic", "create", TOPIC, "--partitions", PARTITIONS)
        self._cluster = cluster
        self._sender = Sender.to(
            cluster, TOPIC, RECORD_BYTES, batch_size=16 << 10, max_in_flight=5, linger_ms=10
        )
        self._sender.seconds_for_each(range(PARTITIONS))
        self._rate = self._sender.rate(WARM_UP_BATCHES * BATCH_RECORDS)

    def measure(self, seconds: float) -> Cost:
        batches = math.ceil(seconds * self._rate / BATCH_RECORDS)
        nodes = [*self._cluster.brokers, *self._cluster.bookies]
        before = [cpu_seconds(node.pid) for node in nodes]
        rate = self._rate = self._sender.rate(batches * BATCH_RECORDS)
        broker_us, *bookies_us = (
            (cpu_seconds(node.pid) - earlier) / batches * 1e6
            for node, earlier in zip(nodes, before, strict=True)
        )
        check_stored(self._cluster, TOPIC, self._sender.sent)
        total_us = broker_us + sum(bookies_us)
        return Cost(rate * RECORD_BYTES / 1e6, broker_us, statistics.mean(bookies_us), total_us)


def run(bench: Bench) -> Iterator[Result]:
    seconds = ROUND_SECONDS * bench.scale
    with (
        bench.cluster(brokers=1, offloaders=0, released=True) as old,
        bench.cluster(brokers=1, offloaders=0) as new,
    ):
        loads = Load(old), Load(new)
        rounds = [[load.measure(seconds) for load in loads] for _ in range(ROUNDS)]
    released, current = (_median(costs) for costs in zip(*rounds, strict=True))
    for name, cost in (("the last release", released), ("this code", current)):
        yield Result(f"{name}: 16 KiB batches, 5 in flight", cost.megabytes_a_second, "MB/s")
        yield Result("  CPU of the broker, for a batch", cost.broker_us, "µs")
        yield Result("  CPU of each bookie, for a batch", cost.bookie_us, "µs")
    yield Result("CPU of the broker, against the release", current.broker_us / released.broker_us)
    yield Result("CPU of a bookie, against the release", current.bookie_us / released.bookie_us)
    ratio = current.total_us / released.total_us
    yield Result("CPU of the broker and all bookies, against it", ratio, at_most=CPU_RATIO_MAX)


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
