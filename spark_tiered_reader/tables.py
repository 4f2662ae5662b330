"""Spark SQL with topics as tables."""

import re
import tempfile
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from spark_tiered_reader.batch import read, read_some
from spark_tiered_reader.pruning import Test, find_tests, is_query, spans_of
from tierlog.cold.manifest import Listed
from tierlog.errors import Invalid, NotFound


def query_topics(spark: SparkSession, query: str, **where: Any) -> DataFrame:
    """Only the topics that it names are read, and only the files that its filters may pass.

    `where` has the arguments of `read`.
    """

    def columns_of(name: str) -> DataFrame:
        return read(spark, name, partitions=(), **where)

    with tempfile.TemporaryDirectory(prefix="tierlog-sql-") as scratch:
        folders: dict[str, str] = {}
        # The first plan is over empty folders, so that it takes no list of files.
        while name := _missing_topic(partial(_analyze, spark, query), query, columns_of, folders):
            folder = Path(scratch, folders.setdefault(name, f"topic-{len(folders)}"))
            folder.mkdir()
            empty = spark.read.schema(columns_of(name).schema).parquet(folder.as_uri())
            empty.createOrReplaceTempView(f"`{name}`")
        tests = find_tests(spark, query, folders)
    for name in folders:
        wanted = partial(_passes, tests.get(name))
        read_some(wanted, spark, name, **where).createOrReplaceTempView(f"`{name}`")
    results: list[DataFrame] = []
    while name := _missing_topic(
        lambda: results.append(spark.sql(query)), query, columns_of, folders
    ):
        folders[name] = ""
        read(spark, name, **where).createOrReplaceTempView(f"`{name}`")
    return results[0]


def _passes(test: Test | None, number: int, listed: Listed) -> bool:
    return test is None or test(spans_of(number, listed))


def _missing_topic(
    attempt: Callable[[], object],
    query: str,
    read: Callable[[str], DataFrame],
    opened: Container[str],
) -> str:
    """Spark names each table that it misses, so no topics are listed."""
    try:
        attempt()
    except AnalysisException as error:
        relation = (error.getMessageParameters() or {}).get("relationName") or ""
        if error.getCondition() != "TABLE_OR_VIEW_NOT_FOUND" or relation.strip("`") in opened:
            raise
        read(name := _topic_name(relation))
        _check_no_twin(query, name, read)
        return name
    return ""


def _analyze(spark: SparkSession, query: str) -> None:
    if is_query(spark, query):
        spark.sql(query)


def _topic_name(relation: str) -> str:
    if not (plain := re.fullmatch(r"`([^`]*)`", relation)):
        dotted = relation.replace("`", "")
        raise NotFound(f"there is no table {dotted}: for the topic of that name, write `{dotted}`")
    return plain[1]


def _check_no_twin(query: str, name: str, read: Callable[[str], DataFrame]) -> None:
    """Spark ignores case in names, and would answer for both topics with the rows of one."""
    for spelling in set(re.findall(re.escape(name), query, re.IGNORECASE | re.ASCII)) - {name}:
        try:
            read(spelling)
        except NotFound:
            continue
        raise Invalid(f"one query cannot tell the topics {name!r} and {spelling!r} apart")
