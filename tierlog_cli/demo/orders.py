"""The demo's order events, and two ways to sum them up from the cold tier."""

import importlib.util
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from tierlog.cold.backend import Backend, MissingObject
from tierlog.cold.catalog import read_topic
from tierlog.cold.documents import read_document
from tierlog.cold.manifest import ColdFile, Manifest
from tierlog.cold.pages import PageContents
from tierlog.names import DEFAULT_NAMESPACE

TOPIC = "orders"
COUNTRIES = ("BR", "DE", "IN", "JP", "NG", "US")
_CUSTOMERS = 50_000
_JAVA_VERSION_MIN = 17
_LOG_ERRORS_ONLY = """
rootLogger = error, console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
"""
_EVENT = b'{"order_id":%d,"customer":"%b","country":"%b","quantity":%d,"amount_cents":%d}'


class Order(NamedTuple):
    key: bytes
    value: bytes
    country: str
    amount_cents: int


Totals = dict[str, tuple[int, int]]
"""Orders and cents, by country."""


def orders(count: int) -> Iterator[Order]:
    random = Random(0).random
    for number in range(count):
        customer = int(random() * _CUSTOMERS)
        key, country = b"customer-%d" % customer, COUNTRIES[customer % len(COUNTRIES)]
        quantity = 1 + int(random() * 5)
        cents = quantity * (199 + int(random() * 9800))
        yield Order(key, _EVENT % (number, key, country.encode(), quantity, cents), country, cents)


def cold_files(backend: Backend) -> dict[str, ColdFile]:
    """By key in the store."""
    topic = read_topic(backend, DEFAULT_NAMESPACE, TOPIC)
    files = {}
    for partition in topic.cold_partitions(DEFAULT_NAMESPACE) if topic else ():
        if manifest := read_document(backend, partition.manifest_key, Manifest):
            listed = list(manifest.files)
            for each in listed:
                key = partition.file_key(each.name)
                if isinstance(each, ColdFile):
                    files[key] = each
                elif page := read_document(backend, key, PageContents):
                    listed += page.files
                else:
                    raise MissingObject(f"{backend.url}/{key} is missing")
    return files


def spark_obstacle(store: str) -> str | None:
    """Why Spark cannot read the store here, if it cannot."""
    if importlib.util.find_spec("pyspark") is None:
        return "PySpark is not installed"
    home = os.environ.get("JAVA_HOME")
    try:
        java = Path(home, "bin", "java") if home else "java"
        said = subprocess.run([java, "-version"], capture_output=True, text=True, check=True).stderr
    except (OSError, subprocess.CalledProcessError):
        return "Java is not installed"
    if (version := re.search(r'version "([0-9]+)', said)) and int(version[1]) < _JAVA_VERSION_MIN:
        return f"Spark needs Java {_JAVA_VERSION_MIN} or later"
    if store.startswith("s3://") and not os.environ.get("TIERLOG_SPARK_JARS"):
        return "TIERLOG_SPARK_JARS names no folder with Spark's S3 jars"
    return None


def totals_by_spark(store: str, scratch: Path) -> Totals:
    from pyspark.sql import functions as sql

    import spark_tiered_reader as tiered

    quiet = scratch / "log4j2.properties"
    quiet.write_text(_LOG_ERRORS_ONLY)
    config = {
        "spark.driver.extraJavaOptions": f"-Dlog4j.configurationFile={quiet.as_uri()}",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
    }
    with tiered.session(store, config=config) as spark:
        order = sql.from_json(sql.col("value").cast("string"), "country STRING, amount_cents LONG")
        rows = (
            tiered.read(spark, TOPIC, store=store)
            .select(order.alias("order"))
            .groupBy("order.country")
            .agg(sql.count("*"), sql.sum("order.amount_cents"))
            .collect()
        )
    return {country: (count, cents) for country, count, cents in rows}


def totals_by_arrow(backend: Backend) -> Totals:
    import pyarrow as pa
    from pyarrow import json, parquet

    tables = []
    for key, file in cold_files(backend).items():
        data = backend.get_range(key, 0, file.size_bytes)
        values = parquet.ParquetFile(pa.BufferReader(data)).read(["value"])["value"]
        tables.append(json.read_json(pa.BufferReader(b"\n".join(values.to_pylist()))))
    sums = [("amount_cents", "count"), ("amount_cents", "sum")]
    rows = pa.concat_tables(tables).group_by("country").aggregate(sums).to_pylist()
    return {row["country"]: (row["amount_cents_count"], row["amount_cents_sum"]) for row in rows}
