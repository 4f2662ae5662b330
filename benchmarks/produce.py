"""The write path: one producer, one broker, three bookies that sync, and no offloader."""

import statistics
from collections.abc import Iterator

from benchmarks.harness import Bench, Result, cpu_seconds, peak_resident_bytes
from benchmarks.producing import RECORD_BYTES, Sender, check_stored, medians
from tests.harness.cluster import Cluster

TOPIC = "events"
PARTITIONS = 4
"""As many as the mock cluster gives a topic."""
ROUNDS = 5
ROUND_RECORDS = 1_500_000
WARM_UP_RECORDS = 100_000
SINGLE_RECORDS = 5000
MEMORY_RECORDS = 600_000
MEMORY_BUDGET_BYTES = 64 << 20
"""Small, so that the first tenth of the data already fills the broker's cache."""
MEMORY_GROWTH_MAX = 1.25


def run(bench: Bench) -> Iterator[Result]:
    with bench.cluster(brokers=1, offloaders=0) as cluster:
        yield from _latency(cluster, bench.scaled(SINGLE_RECORDS))
        yield from _rate(cluster, bench.scaled(ROUND_RECORDS))
    budget = ("--memory-bytes", MEMORY_BUDGET_BYTES)
    with bench.cluster(brokers=1, offloaders=0, broker_flags=budget) as cluster:
        yield from _memory(cluster, bench.scaled(MEMORY_RECORDS))


def _rate(cluster: Cluster, records: int) -> Iterator[Result]:
    cluster.cli("topic", "create", TOPIC, "--partitions", PARTITIONS)
    ours, mock = Sender.to(cluster, TOPIC), Sender(TOPIC, {"test.mock.num.brokers": 1})
    for sender in (ours, mock):
        sender.rate(WARM_UP_RECORDS)
    before = {node: cpu_seconds(node.pid) for node in cluster.nodes}
    rate, mock_rate = medians(ROUNDS, lambda: ours.rate(records), lambda: mock.rate(records))
    gigabytes = ROUNDS * records * RECORD_BYTES / 1e9
    cost = {node: (cpu_seconds(node.pid) - before[node]) / gigabytes for node in cluster.nodes}
    check_stored(cluster, TOPIC, ours.sent)
    yield Result("100-byte records, librdkafka's in-memory mock cluster", mock_rate, "records/s")
    yield Result("100-byte records, 3 synced copies", rate, "records/s")
    yield Result("rate against the mock cluster", rate / mock_rate, "x", at_least=0.6)
    yield Result("CPU of the broker, per GB of values", cost[cluster.brokers[0]], "CPU-s")
    of_bookies = statistics.mean(cost[bookie] for bookie in cluster.bookies)
    yield Result("CPU of each bookie, per GB of values", of_bookies, "CPU-s")


def _latency(cluster: Cluster, records: int) -> Iterator[Result]:
    """From the client's `produce` to the end of its `flush`."""
    cluster.cli("topic", "create", "single")
    sender = Sender.to(cluster, "single", linger_ms=0)
    sender.rate(1)
    spans_ms = sorted(1000 * sender.seconds_for_each(range(1)) for _ in range(records))
    check_stored(cluster, "single", sender.sent)
    yield Result("one record at a time, median", statistics.median(spans_ms), "ms")
    yield Result("one record at a time, 99th percentile", spans_ms[records * 99 // 100], "ms")


def _memory(cluster: Cluster, records: int) -> Iterator[Result]:
    """Nothing is offloaded, so the bookies hold and index all of it."""

    def peaks() -> list[int]:
        roles = (cluster.brokers, cluster.bookies)
        return [max(peak_resident_bytes(node.pid) for node in nodes) for nodes in roles]

    cluster.cli("topic", "create", TOPIC, "--partitions", PARTITIONS)
    sender = Sender.to(cluster, TOPIC)
    sender.rate(records)
    early = peaks()
    sender.rate(9 * records)
    check_stored(cluster, TOPIC, sender.sent)
    for role, first, last in zip(("broker", "bookie"), early, peaks(), strict=True):
        yield Result(f"peak memory of a {role} after {sender.sent:,} records", last / 2**20, "MiB")
        yield Result("  against a tenth of the data", last / first, "x", at_most=MEMORY_GROWTH_MAX)
