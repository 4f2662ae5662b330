"""A broker among 100,000 idle topics against one among none, and 2,000 active partitions."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.harness import Bench, Result, cpu_seconds, resident_bytes
from benchmarks.producing import Sender, check_stored, medians
from metadata.store import OPERATIONS_MAX, Put
from metadata.topics.partitions import PartitionRecord, partition_key
from metadata.topics.topic import Topic, topic_key
from tests.harness.cluster import Cluster
from tierlog import formats
from tierlog.names import DEFAULT_NAMESPACE
from tierlog_cli.servers.wiring import metadata_store

IDLE_TOPICS = 100_000
ACTIVE_PARTITIONS = 2000
ROUNDS = 5
ROUND_RECORDS = 700_000
STARTS = 3
RECOVERY_RATIO_MAX = 0.2
TOPIC = "events"


def run(bench: Bench) -> Iterator[Result]:
    yield from _idle_topics(bench, bench.scaled(IDLE_TOPICS))
    count = bench.scaled(ACTIVE_PARTITIONS)
    *_, old_recovery = old = list(_active_partitions(bench, count, released=True))
    *_, recovery = new = list(_active_partitions(bench, count, released=False))
    yield from (replace(each, measure=f"released: {each.measure.strip()}") for each in old)
    yield from new
    ratio = recovery.figure / old_recovery.figure
    yield Result("  against the last release", ratio, "x", at_most=RECOVERY_RATIO_MAX)


def _idle_topics(bench: Bench, count: int) -> Iterator[Result]:
    with (
        bench.cluster(brokers=1, offloaders=0) as empty,
        bench.cluster(brokers=1, offloaders=0) as crowded,
    ):
        clusters, among = (empty, crowded), f"{count:,} idle topics"
        crowded.brokers[0].stop()
        asyncio.run(_add_idle_topics(crowded.etcd.url, count))
        starts = medians(STARTS, *(partial(_start_seconds, cluster) for cluster in clusters))
        sizes = [resident_bytes(cluster.brokers[0].pid) for cluster in clusters]
        assert crowded.get(f"/v1/topics/idle-{count - 1}")["partitions"] == 1
        yield Result("broker start, no topics", starts[0], "s")
        yield Result(f"broker start, {among}", starts[1], "s", at_most=10)
        yield Result("broker memory for each idle topic", (sizes[1] - sizes[0]) / count, "bytes")
        senders = [_warm_sender(cluster, 4) for cluster in clusters]
        records = bench.scaled(ROUND_RECORDS)
        rates = medians(ROUNDS, *(partial(sender.rate, records) for sender in senders))
        for cluster, sender in zip(clusters, senders, strict=True):
            check_stored(cluster, TOPIC, sender.sent)
        yield Result(f"100-byte records, {among}", rates[1], "records/s")
        yield Result("  against no idle topics", rates[1] / rates[0], "x", at_least=0.9)


def _active_partitions(bench: Bench, count: int, released: bool) -> Iterator[Result]:
    """No segment ends for its age, so a slower cluster has as much to recover as a faster one."""
    with bench.cluster(brokers=1, released=released) as cluster:
        broker, each = cluster.brokers[0], f"each of {count:,} partitions"
        cluster.cli(
            "topic", "create", TOPIC, "--partitions", count, "--config", "segment.ms=3600000"
        )
        sender = Sender.to(cluster, TOPIC, enable_idempotence=True, sticky_partitioning_linger_ms=0)
        write_each = partial(sender.seconds_for_each, range(count))
        yield Result(f"a first record on {each}", write_each(), "s")
        yield Result(f"one more record on {each}", medians(ROUNDS, write_each)[0], "s")
        records = bench.scaled(ROUND_RECORDS)
        (rate,) = medians(ROUNDS, partial(sender.rate, records))
        yield Result(f"100-byte records, spread over {count:,} partitions", rate, "records/s")
        yield Result("  broker memory", resident_bytes(broker.pid) / 2**20, "MiB")
        yield Result("  broker CPU between writes", _cpu_share(broker.pid) * 100, "% of a core")
        (status,) = cluster.get("/v1/status")["brokers"]
        yield Result("  partitions that the broker owns", status["partitions"], at_least=count)
        broker.restart().wait_ready()
        yield Result(f"after kill -9 and a restart, a record on {each}", write_each(), "s")
        check_stored(cluster, TOPIC, sender.sent)


async def _add_idle_topics(url: str, count: int) -> None:
    """Straight into etcd, as topics that were written once and have been offloaded since."""
    used = formats.encode(PartitionRecord(epoch=1, next_offset=1000, stable_offset=1000))
    puts = []
    for number in range(count):
        topic = Topic(
            id=str(uuid.uuid4()),
            namespace=DEFAULT_NAMESPACE,
            name=f"idle-{number}",
            partitions=1,
            config={},
            created_ms=0,
        )
        puts.append(Put(topic_key(topic.namespace, topic.name), formats.encode(topic)))
        puts.append(Put(partition_key(topic.partition(0)), used))
    async with metadata_store(url) as store:
        for start in range(0, len(puts), OPERATIONS_MAX):
            await store.transact([], puts[start : start + OPERATIONS_MAX])


def _start_seconds(cluster: Cluster) -> float:
    """From the start of the process until it says that it is ready."""
    broker = cluster.brokers[0]
    if broker.running:
        broker.stop()
    began = time.perf_counter()
    broker.start().wait_ready()
    return time.perf_counter() - began


def _warm_sender(cluster: Cluster, partitions: int) -> Sender:
    cluster.cli("topic", "create", TOPIC, "--partitions", partitions)
    sender = Sender.to(cluster, TOPIC)
    sender.seconds_for_each(range(partitions))
    return sender


def _cpu_share(pid: int, seconds: float = 5) -> float:
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds
