"""How long writes pause when a broker dies, freezes, joins, stops or is drained.

A pause is the longest time between two acknowledgements of any one partition, around the event.
Each figure is the median of several events. `probe.py` says how the writes are sent; the figure
for a real client adds that client's own back-off.
"""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from confluent_kafka import Producer

from benchmarks.harness import Bench, Result
from benchmarks.probe import REST_SECONDS, Acknowledgements, Probe
from metadata.cluster.nodes import choose
from tests.faults.watching import healthy
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually
from tierlog.api.messages import Drain
from tierlog.client.connection import Connection

TOPIC = "events"
PARTITIONS = 100
ROUNDS = 5
LEASE_SECONDS = 4
CRASH_MS_MAX = (LEASE_SECONDS + 1) * 1000
MOVE_MS_MAX = 250
_QUIET_WRITES = 20
_SETTLE_SECONDS_MAX = 120


def run(bench: Bench) -> Iterator[Result]:
    flags = ("--lease-seconds", LEASE_SECONDS)
    rounds = bench.scaled(ROUNDS)
    with bench.cluster(brokers=2, broker_flags=flags) as cluster:
        cluster.cli("topic", "create", TOPIC, "--partitions", PARTITIONS)
        addresses = [broker.kafka_address for broker in cluster.brokers]
        with Probe(addresses, TOPIC, PARTITIONS) as probe:
            yield from _by_probe(cluster, probe, rounds)
        yield from _by_client(cluster, rounds)


def _by_probe(cluster: Cluster, probe: Probe, rounds: int) -> Iterator[Result]:
    """The second of two brokers comes and goes, and about half of the partitions move with it."""
    broker = cluster.brokers[1]
    addresses = {str(b["id"]): b["kafka_address"] for b in healthy(cluster)["brokers"]}
    topic_id = cluster.get(f"/v1/topics/{TOPIC}")["id"]
    shared = [addresses[choose(f"{topic_id}/{n}", addresses) or ""] for n in range(PARTITIONS)]
    alone = [cluster.brokers[0].kafka_address] * PARTITIONS
    eventually(lambda: probe.served_by == shared, _SETTLE_SECONDS_MAX)

    def pause_ms(event: Callable[[], object], layout: list[str]) -> float:
        began = time.monotonic()
        event()
        eventually(lambda: probe.served_by == layout, _SETTLE_SECONDS_MAX)
        probe.wait_for_all()
        return 1000 * probe.longest_gap(began)

    def drain(cancel: bool) -> None:
        with Connection(cluster.brokers[0].http_url) as connection:
            path = f"/v1/nodes/{broker.kafka_address}/drain"
            connection.call("POST", path, dict, body=Drain(cancel=cancel))

    def nothing() -> None:
        for _ in range(_QUIET_WRITES):
            probe.wait_for_all()

    events = [
        ("no event: one round of the probe", nothing, shared, None),
        ("a broker is drained", partial(drain, False), alone, MOVE_MS_MAX),
        ("its drain is cancelled", partial(drain, True), shared, MOVE_MS_MAX),
        ("a broker stops on SIGTERM", broker.stop, alone, MOVE_MS_MAX),
        ("a broker joins", broker.start, shared, MOVE_MS_MAX),
        ("a broker is frozen by SIGSTOP", broker.pause, alone, CRASH_MS_MAX),
        ("it is thawed, and rejoins", broker.resume, shared, MOVE_MS_MAX),
        ("a broker dies by kill -9", broker.kill, alone, CRASH_MS_MAX),
        ("it is started again", broker.start, shared, MOVE_MS_MAX),
    ]
    pauses = [[pause_ms(event, layout) for _, event, layout, _ in events] for _ in range(rounds)]
    for (name, _, _, limit), spans in zip(events, zip(*pauses, strict=True), strict=True):
        yield Result(f"pause, {name}", statistics.median(spans), "ms", at_most=limit)
        if limit:
            yield Result(f"  the worst of {rounds}", max(spans), "ms")


def _by_client(cluster: Cluster, rounds: int) -> Iterator[Result]:
    """An idempotent confluent-kafka producer, with its default back-off."""
    broker, acknowledged, done = cluster.brokers[1], Acknowledgements(PARTITIONS), threading.Event()
    writer = threading.Thread(target=_write, args=(cluster.bootstrap, acknowledged, done))

    def owns_some() -> bool:
        owners = cluster.get("/v1/status")["brokers"]
        return any(o["kafka_address"] == broker.kafka_address and o["partitions"] for o in owners)

    def pause_ms(event: Callable[[], object]) -> float:
        eventually(owns_some, _SETTLE_SECONDS_MAX)
        for _ in range(_QUIET_WRITES):
            acknowledged.wait_for_all()
        began = time.monotonic()
        event()
        acknowledged.wait_for_all()
        span_ms = 1000 * acknowledged.longest_gap(began)
        broker.start().wait_ready()
        return span_ms

    writer.start()
    try:
        for name, event, limit in (
            ("stops on SIGTERM", broker.stop, None),
            ("dies by kill -9", broker.kill, CRASH_MS_MAX),
        ):
            median = statistics.median(pause_ms(event) for _ in range(rounds))
            yield Result(f"pause for confluent-kafka, a broker {name}", median, "ms", at_most=limit)
    finally:
        done.set()
        writer.join()


def _write(bootstrap: str, acknowledged: Acknowledgements, done: threading.Event) -> None:
    """One record in flight on each partition, so that a backlog cannot pass for fresh writes."""
    producer = Producer(
        {"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0}
    )
    idle = list(range(PARTITIONS))

    def delivered(number: int, error: object, _: object) -> None:
        idle.append(number)
        if error is None:
            acknowledged.note(number)

    while not done.is_set():
        while idle:
            number = idle.pop()
            report = partial(delivered, number)
            producer.produce(TOPIC, bytes(100), partition=number, on_delivery=report)
        done.wait(REST_SECONDS)
        producer.poll(0)
