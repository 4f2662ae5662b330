"""A backfill against `df.write.parquet` after the same shuffle, both into a folder."""

import json
import shutil
import statistics
import time
from collections.abc import Callable, Iterator

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from benchmarks.harness import Bench, Result
from benchmarks.spark import CITIES, FIELDS
from tests.harness.cluster import Cluster
from tierlog import Client
from tierlog.client.connection import Connection

RECORDS = 10_000_000
PARTITIONS = 4
ROUNDS = 3
"""After one to warm up."""


def run(bench: Bench) -> Iterator[Result]:
    records = bench.scaled(RECORDS)
    with bench.cluster(brokers=1) as cluster:
        config = {"spark.log.level": "ERROR", "spark.sql.warehouse.dir": str(bench.folder)}
        spark = tiered.session(config=config)
        try:
            _orders(spark, records).write.parquet(str(bench.folder / "input"))
            orders = spark.read.parquet(str(bench.folder / "input"))
            for kind in ("plain", "typed"):
                yield from _race(bench, cluster, orders, records, kind)
        finally:
            spark.stop()


def _race(
    bench: Bench, cluster: Cluster, orders: DataFrame, records: int, kind: str
) -> Iterator[Result]:
    """A typed topic also indexes its keys. Spark then parses the values too, and has no index."""
    output, ours, theirs = bench.folder / "output", [], []
    shuffled = orders.repartition(PARTITIONS, "key").sortWithinPartitions("timestamp")
    if kind == "typed":
        kinds = {"integer": "long", "string": "string"}
        order = ", ".join(f"{name} {kinds[each]}" for name, each in FIELDS.items())
        shuffled = shuffled.withColumn("data", sql.from_json("value", order))
    for turn in range(ROUNDS + 1):
        _create(cluster, topic := f"{kind}-{turn}", kind == "typed")
        places = {"store": cluster.store_url, "url": cluster.url}
        ours.append(_seconds(tiered.backfill, orders, topic, order_by="timestamp", **places))
        theirs.append(_seconds(shuffled.write.parquet, str(output)))
        assert tiered.read(orders.sparkSession, topic, store=cluster.store_url).count() == records
        shutil.rmtree(output)
    backfill, plain = statistics.median(ours[1:]), statistics.median(theirs[1:])
    yield Result(f"{kind} topic, df.write.parquet", plain, "s")
    yield Result(f"{kind} topic, spark_tiered_reader.backfill", backfill, "s")
    yield Result(f"{kind} topic, time against plain Parquet", backfill / plain, "x", at_most=2)


def _seconds(work: Callable[..., object], *arguments: object, **keywords: object) -> float:
    began = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - began


def _create(cluster: Cluster, topic: str, is_typed: bool) -> None:
    with Client(cluster.url) as client:
        client.create_topic(topic, partitions=PARTITIONS, config={"key.index": str(is_typed)})
    if is_typed:
        schema = {"type": "object", "properties": {n: {"type": t} for n, t in FIELDS.items()}}
        body = json.dumps({"schemaType": "JSON", "schema": json.dumps(schema)}).encode()
        with Connection(cluster.url) as connection:
            connection.request("POST", f"/registry/subjects/{topic}-value/versions", body=body)


def _orders(spark: SparkSession, records: int) -> DataFrame:
    """Of a million users over ten years, in no order."""
    mixed = sql.pmod(sql.xxhash64("id"), sql.lit(2**48))
    user = sql.format_string("user-%06d", mixed % 999_983)
    cities = sql.array(*(sql.lit(city.decode()) for city in CITIES))
    order = sql.struct(
        "id",
        user.alias("user"),
        sql.get(cities, (mixed % len(CITIES)).cast("int")).alias("city"),
        (mixed % 20_000).alias("cents"),
        sql.lit("leave it at the door").alias("note"),
    )
    return spark.range(records).select(
        user.alias("key"),
        sql.to_json(order).alias("value"),
        sql.timestamp_millis(1_230_768_000_000 + mixed % 315_360_000_000).alias("timestamp"),
    )
