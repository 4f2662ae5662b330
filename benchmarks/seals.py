"""How long a write takes while segments seal, against the last release.

confluent-kafka sends 1 KiB records at a steady rate over one connection, so a reply that waits for
a seal holds up those of all partitions. Each cluster also has a topic whose segments never fill.
"""

import statistics
import time
from collections.abc import Iterator
from functools import partial

from confluent_kafka import KafkaError, Message, Producer

from benchmarks.harness import Bench, Result
from benchmarks.producing import medians
from tests.harness.cluster import Cluster

PARTITIONS = 8
RECORDS_A_SECOND = 500
ROUNDS = 5
ROUND_RECORDS = 1500
SEGMENT_BYTES = 64 << 10
"""About 8 seals a second."""
_VALUE = bytes(1024)


class Load:
    def __init__(self, cluster: Cluster, topic: str, segment_bytes: int) -> None:
        size = f"segment.bytes={segment_bytes}"
        cluster.cli("topic", "create", topic, "--partitions", PARTITIONS, "--config", size)
        self._topic = topic
        self._producer = Producer(
            {"bootstrap.servers": cluster.bootstrap, "linger.ms": 0, "log_level": 0}
        )
        self.p99_ms(2 * PARTITIONS)

    def p99_ms(self, records: int) -> float:
        latencies: list[float] = []

        def delivered(error: KafkaError | None, message: Message) -> None:
            if not error and (seconds := message.latency()):
                latencies.append(seconds)

        began = time.perf_counter()
        for number in range(records):
            time.sleep(max(0, began + number / RECORDS_A_SECOND - time.perf_counter()))
            self._producer.produce(
                self._topic, _VALUE, partition=number % PARTITIONS, on_delivery=delivered
            )
            self._producer.poll(0)
        self._producer.flush(60)
        assert len(latencies) == records, f"{len(latencies)} of {records} were acknowledged"
        return 1000 * statistics.quantiles(latencies, n=100, method="inclusive")[-1]


def run(bench: Bench) -> Iterator[Result]:
    records = max(2, bench.scaled(ROUND_RECORDS))
    with (
        bench.cluster(brokers=1, offloaders=0, released=True) as old,
        bench.cluster(brokers=1, offloaders=0) as new,
    ):
        loads = [
            Load(cluster, topic, segment_bytes)
            for cluster in (old, new)
            for topic, segment_bytes in (("calm", 1 << 30), ("sealing", SEGMENT_BYTES))
        ]
        p99s = medians(ROUNDS, *(partial(load.p99_ms, records) for load in loads))
    for name, (calm, sealing) in (("the last release", p99s[:2]), ("this code", p99s[2:])):
        yield Result(f"{name}: p99 of produce, with no seals", calm, "ms")
        yield Result("  while segments seal", sealing, "ms")
    yield Result("p99 while segments seal, against the release", p99s[3] / p99s[1], at_most=1)
