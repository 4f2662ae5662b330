"""Replay from MinIO: against the hot tier, through a slow store, and beside a producer."""

import sys
import time
from collections.abc import Iterator
from functools import partial

from confluent_kafka import Producer

from benchmarks.cold import MEMORY_GROWTH_MAX, fill, offload, on_minio, orders, replay_rate
from benchmarks.harness import Bench, Result, cpu_seconds, peak_resident_bytes
from benchmarks.producing import RECORD_BYTES, medians
from tests.harness.cluster import Cluster, Endpoint
from tests.harness.processes import ROOT, Process
from tests.harness.s3_proxy import S3Proxy

RECORDS = 4_000_000
ROUNDS = 3
DELAY_SECONDS = 0.05
LOAD_RECORDS_PER_SECOND = 5000
LOAD_RECORDS = 25_000
MEMORY_BUDGET_BYTES = 64 << 20
"""Small, so that a tenth of the data already fills the broker's cache."""


def run(bench: Bench) -> Iterator[Result]:
    records = bench.scaled(RECORDS)
    with on_minio(bench) as (cluster, proxy):
        for topic in ("hot", "cold"):
            cluster.cli("topic", "create", topic, "--config", "local.retention.ms=86400000")
            fill(cluster, topic, records)
        cluster.cli("topic", "offload", "hot", seconds=600)
        offload(cluster, "cold")
        yield from _rates(cluster, proxy, records)
        yield from _beside_a_producer(cluster, records, bench.scaled(LOAD_RECORDS))
        cluster.brokers[0].stop()
        small = cluster.add_broker("--memory-bytes", MEMORY_BUDGET_BYTES)
        yield from _memory(small.start().wait_ready(), records)


def _rates(cluster: Cluster, proxy: S3Proxy, records: int) -> Iterator[Result]:
    """The broker restarts before each pass, so all comes from the bookies or from the store."""
    [broker] = cluster.brokers
    costs: dict[str, float] = {}

    def rate(topic: str, delay_seconds: float) -> float:
        broker.stop()
        broker.start().wait_ready()
        proxy.requests.clear()
        proxy.get_delay_seconds, before = delay_seconds, cpu_seconds(broker.pid)
        found = replay_rate(broker.kafka_address, topic, records)
        proxy.get_delay_seconds, costs[topic] = 0, cpu_seconds(broker.pid) - before
        reads = proxy.file_reads()
        assert bool(reads) == (topic == "cold")
        assert len(set(reads)) == len(reads), "a range was fetched twice"
        return found

    passes = (("hot", 0), ("cold", DELAY_SECONDS), ("cold", 0))
    hot, delayed, cold = medians(ROUNDS, *(partial(rate, *each) for each in passes))
    gets = sum(request.method == "GET" for request in proxy.requests)
    yield Result("100-byte records from the bookies", hot, "records/s")
    yield Result("100-byte records from MinIO", cold, "records/s")
    yield Result("cold against hot", cold / hot, "x", at_least=0.5)
    yield Result("with 50 ms added to every GET, against without", delayed / cold, "x", 0.5)
    for topic, seconds in costs.items():
        yield Result(
            f"CPU of the broker, per million {topic} records", seconds / records * 1e6, "CPU-s"
        )
    yield Result("S3 requests, per GiB of values replayed", gets / (records * RECORD_BYTES / 2**30))


def _beside_a_producer(cluster: Cluster, records: int, load_records: int) -> Iterator[Result]:
    """The consumer is a process of its own, which replays again and again as fast as it can."""
    cluster.cli("topic", "create", "live")
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "acks": "all", "log_level": 0})
    values = orders(load_records)
    _p99_ms(producer, values[:1])
    command = [sys.executable, "-m", "benchmarks.cold", cluster.bootstrap, "cold", records]
    with Process(command, cluster.folder / "replay.log", {"PYTHONPATH": str(ROOT)}) as replayer:
        replayer.wait_until(lambda: replayer.log, 600)

        def busy() -> float:
            replayer.resume()
            return _p99_ms(producer, values)

        def quiet() -> float:
            replayer.pause()
            return _p99_ms(producer, values)

        alone, beside = medians(ROUNDS, quiet, busy)
        assert replayer.running, replayer.log
    yield Result(f"p99 of a producer at {LOAD_RECORDS_PER_SECOND:,} records/s", alone, "ms")
    yield Result("  during a full replay", beside, "ms")
    yield Result("  growth", beside / alone, "x", at_most=2)


def _p99_ms(producer: Producer, values: list[bytes]) -> float:
    """From when a record was due to its delivery report, with the client's default batching."""
    seconds, errors, began = [], set(), time.perf_counter()

    def delivered(due: float, error: object, _: object) -> None:
        errors.add(error)
        seconds.append(time.perf_counter() - due)

    for number, value in enumerate(values):
        due = began + number / LOAD_RECORDS_PER_SECOND
        while time.perf_counter() < due:
            producer.poll(0.001)
        producer.produce("live", value, on_delivery=partial(delivered, due))
    assert (producer.flush(60), errors) == (0, {None})
    return 1000 * sorted(seconds)[len(seconds) * 99 // 100]


def _memory(broker: Endpoint, records: int) -> Iterator[Result]:
    peaks = []
    for count in (records // 10, records):
        replay_rate(broker.kafka_address, "cold", count)
        peaks.append(peak_resident_bytes(broker.pid))
        yield Result(
            f"peak memory of a broker that replayed {count:,} records", peaks[-1] / 2**20, "MiB"
        )
    yield Result("  growth", peaks[1] / peaks[0], "x", at_most=MEMORY_GROWTH_MAX)
