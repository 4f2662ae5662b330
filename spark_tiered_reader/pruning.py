"""Which files a query can do without, by the filters in Spark's own optimized plan of it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from tierlog.cold.manifest import Listed

Spans = Mapping[str, tuple[float, float]]
"""The least and the greatest value of each column. An empty span has only nulls."""
Test = Callable[[Spans], bool]
"""False only if no row within the spans passes."""

_TIMES = ("timestamp", "arrival")
_TYPES = {"partition": "int", "offset": "bigint", **dict.fromkeys(_TIMES, "timestamp")}
_COMPARISONS: dict[str, Callable[[float, float, int], bool]] = {
    "EqualTo": lambda least, greatest, value: least <= value <= greatest,
    "LessThan": lambda least, _, value: least < value,
    "LessThanOrEqual": lambda least, _, value: least <= value,
    "GreaterThan": lambda _, greatest, value: greatest > value,
    "GreaterThanOrEqual": lambda _, greatest, value: greatest >= value,
}
_MIRRORED = {
    "LessThan": "GreaterThan",
    "LessThanOrEqual": "GreaterThanOrEqual",
    "GreaterThan": "LessThan",
    "GreaterThanOrEqual": "LessThanOrEqual",
}
_PRESENT = re.compile(
    r"\b(current_(date|time|timestamp)|curdate|now|localtimestamp|unix_timestamp)\b"
)


def is_query(spark: SparkSession, text: str) -> bool:
    """False for a command, which Spark would run at once, and under Spark Connect."""
    try:
        spark._jsparkSession.sessionState().sqlParser().parseQuery(text)
    except (AttributeError, Py4JError, PySparkException):
        return False
    return True


def find_tests(spark: SparkSession, query: str, folders: Mapping[str, str]) -> dict[str, Test]:
    """By topic. For now each is a view over its empty folder. One without a test is read whole."""
    if not folders:
        return {}
    plan = spark.sql(query)._jdf.queryExecution().optimizedPlan()
    scans = list(_scans(plan, None, moves=bool(_PRESENT.search(query.lower()))))
    tests = {}
    for topic, folder in folders.items():
        if own := [test for path, test in scans if path.endswith(f"/{folder}")]:
            tests[topic] = _any_of(own)
    return tests


def spans_of(number: int, listed: Listed) -> Spans:
    def micros(least_ms: int | None, greatest_ms: int | None) -> tuple[float, float]:
        if least_ms is None or greatest_ms is None:
            return math.inf, -math.inf
        return least_ms * 1000, greatest_ms * 1000

    return {
        "partition": (number, number),
        "offset": (listed.first_offset, listed.end_offset - 1),
        "timestamp": micros(listed.min_timestamp_ms, listed.max_timestamp_ms),
        "arrival": micros(listed.min_arrival_ms, listed.max_arrival_ms),
    }


def _scans(plan: Any, condition: Any, moves: bool) -> Iterator[tuple[str, Test]]:
    """Each one's folder, and the test of the filter that lies right above it."""
    kind = plan.nodeName()
    if kind == "LogicalRelation":
        test = _test(condition, moves) if condition else _always
        yield plan.relation().location().rootPaths().head().toString(), test
    for child in _items(plan.children()):
        yield from _scans(child, plan.condition() if kind == "Filter" else None, moves)
    for subquery in _items(plan.subqueries()):
        yield from _scans(subquery, None, moves)


def _test(condition: Any, moves: bool) -> Test:
    """If the query `moves` with the clock, it runs a moment later, so no time bounds it above."""
    kind, parts = condition.nodeName(), _items(condition.children())
    if kind in ("And", "Or"):
        tests = [_test(part, moves) for part in parts]
        return _any_of(tests) if kind == "Or" else lambda spans: all(t(spans) for t in tests)
    if kind in _COMPARISONS and parts[0].nodeName() == "Literal":
        kind, parts = _MIRRORED.get(kind, kind), parts[::-1]
    column = parts[0].name() if parts and parts[0].nodeName() == "AttributeReference" else ""
    column = column.lower()
    if column not in _TYPES or parts[0].dataType().simpleString() != _TYPES[column]:
        return _always
    if kind == "InSet":
        kind, values = "EqualTo", _items(condition.hset().toList())
    elif kind in ("In", *_COMPARISONS) and all(p.nodeName() == "Literal" for p in parts[1:]):
        kind, values = "EqualTo" if kind == "In" else kind, [part.value() for part in parts[1:]]
    else:
        return _always
    if moves and not (column in _TIMES and kind.startswith("Greater")):
        return _always
    compare, known = _COMPARISONS[kind], [value for value in values if value is not None]
    return lambda spans: any(compare(*spans[column], value) for value in known)


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(at) for at in range(sequence.size())]


def _any_of(tests: Sequence[Test]) -> Test:
    return lambda spans: any(test(spans) for test in tests)


def _always(_: Spans) -> bool:
    return True
