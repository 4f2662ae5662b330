"""Spark SQL with topics as tables."""

import re
from collections.abc import Callable

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from tierlog.errors import Invalid, NotFound


def query_topics(spark: SparkSession, query: str, read: Callable[[str], DataFrame]) -> DataFrame:
    """Spark names each table that it misses, so only those topics are read, and none is listed."""
    opened: set[str] = set()
    while True:
        try:
            return spark.sql(query)
        except AnalysisException as error:
            relation = (error.getMessageParameters() or {}).get("relationName")
            if error.getCondition() != "TABLE_OR_VIEW_NOT_FOUND" or relation in opened:
                raise
            name = _topic_name(relation or "")
            opened.add(f"`{name}`")
        records = read(name)
        _check_no_twin(query, name, read)
        records.createOrReplaceTempView(f"`{name}`")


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
