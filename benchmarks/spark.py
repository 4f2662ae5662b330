"""Spark over a topic: against plain Parquet, and against Spark's Kafka source."""

import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from confluent_kafka import Producer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from benchmarks.harness import Bench, Result
from tests.harness.cluster import Cluster
from tests.harness.spark import jars_environment
from tierlog.client.connection import Connection

RECORDS = 10_000_000
PARTITIONS = 4
COLD_ROUNDS = 11
TYPED_ROUNDS = 2
TOPIC = "orders"
FIELDS = {"id": "integer", "user": "string", "city": "string", "cents": "integer", "note": "string"}
CITIES = (b"Lagos", b"Lima", b"Oslo", b"Osaka", b"Perth", b"Pune", b"Quito")
ORDER = b'{"id":%d,"user":"user-%06d","city":"%s","cents":%d,"note":"leave it at the door"}'

Query = Callable[[], list[Any]]


def run(bench: Bench) -> Iterator[Result]:
    records = bench.scaled(RECORDS)
    os.environ.update(jars_environment())
    with bench.cluster(brokers=1) as cluster:
        cents = _fill(cluster, records)
        config = {"spark.log.level": "ERROR", "spark.sql.warehouse.dir": str(bench.folder)}
        spark = tiered.session(config=config)
        try:
            yield from _against_parquet(spark, cluster.store_url, records)
            yield from _against_kafka(spark, cluster, cents)
        finally:
            spark.stop()


def _against_parquet(spark: SparkSession, store: str, records: int) -> Iterator[Result]:
    """Each time includes planning: manifests for one, and the files' schema for the other."""
    files = tiered.read(spark, TOPIC, store=store).inputFiles()

    def sizes(rows: DataFrame) -> list[Any]:
        totals = rows.groupBy("partition").agg(sql.count("*"), sql.sum(sql.length("value")))
        return sorted(totals.collect())

    answer, ours, plain = _race(
        lambda: sizes(tiered.read(spark, TOPIC, store=store)),
        lambda: sizes(spark.read.parquet(*files)),
        COLD_ROUNDS,
    )
    assert sum(count for _, count, _ in answer) == records
    yield Result("cold aggregate, spark.read.parquet", plain, "s")
    yield Result("cold aggregate, spark_tiered_reader.read", ours, "s")
    yield Result("cold aggregate, time against plain Parquet", ours / plain, "x", at_most=1.15)


def _against_kafka(spark: SparkSession, cluster: Cluster, cents: int) -> Iterator[Result]:
    """The Kafka source reads the hot copies, which is the broker's faster path."""
    kinds = {"integer": "long", "string": "string"}
    order = ", ".join(f"{name} {kinds[kind]}" for name, kind in FIELDS.items())
    source = {"kafka.bootstrap.servers": cluster.bootstrap, "subscribe": TOPIC}

    def by_city(rows: DataFrame) -> list[Any]:
        return sorted(rows.groupBy("data.city").agg(sql.sum("data.cents")).collect())

    def through_kafka() -> list[Any]:
        rows = spark.read.format("kafka").options(**source).load()
        return by_city(rows.select(sql.from_json(rows.value.cast("string"), order).alias("data")))

    answer, ours, kafka = _race(
        lambda: by_city(tiered.read(spark, TOPIC, store=cluster.store_url)),
        through_kafka,
        TYPED_ROUNDS,
    )
    assert sum(total for _, total in answer) == cents
    yield Result("typed aggregate, Kafka source and from_json", kafka, "s")
    yield Result("typed aggregate, spark_tiered_reader.read", ours, "s")
    yield Result("typed aggregate, speed against the Kafka source", kafka / ours, "x", at_least=5)


def _race(ours: Query, theirs: Query, rounds: int) -> tuple[list[Any], float, float]:
    """The answer that both give, and the median seconds of each, after a round to warm up."""
    answer = ours()
    assert theirs() == answer
    seconds: dict[Query, list[float]] = {ours: [], theirs: []}
    for turn in range(rounds):
        for query in (ours, theirs) if turn % 2 else (theirs, ours):
            began = time.perf_counter()
            assert query() == answer
            seconds[query].append(time.perf_counter() - began)
    return answer, statistics.median(seconds[ours]), statistics.median(seconds[theirs])


def _fill(cluster: Cluster, records: int) -> int:
    """Produce and offload the orders. Returns the sum of their cents."""
    keep_hot = "local.retention.ms=86400000"
    cluster.cli("topic", "create", TOPIC, "--partitions", PARTITIONS, "--config", keep_hot)
    schema = {"type": "object", "properties": {n: {"type": kind} for n, kind in FIELDS.items()}}
    with Connection(cluster.url) as connection:
        body = json.dumps({"schemaType": "JSON", "schema": json.dumps(schema)}).encode()
        connection.request("POST", f"/registry/subjects/{TOPIC}-value/versions", body=body)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "enable.idempotence": True})
    total = 0
    for number in range(records):
        mixed = number * 2654435761 % 2**32
        total += (cents := mixed % 20_000)
        value = ORDER % (number, mixed % 999_983, CITIES[mixed % len(CITIES)], cents)
        while True:
            try:
                producer.produce(TOPIC, value, partition=number % PARTITIONS)
                break
            except BufferError:
                producer.poll(0.01)
    assert producer.flush(300) == 0
    cluster.cli("topic", "offload", TOPIC, seconds=900)
    return total
