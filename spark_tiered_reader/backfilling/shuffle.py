"""The Spark plan that brings each slice's rows to one task, in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from spark_tiered_reader.backfilling.job import (
    HASH,
    PLACE,
    PRECEDING,
    RECORD_COLUMNS,
    SLICE,
    TASK,
    Job,
    fingerprint,
)
from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.record_columns import record_columns
from tierlog.errors import Invalid
from tierlog.schemas.topic import DATA_TYPE

SLICE_ROWS_MIN, SLICE_ROWS_MAX = 250_000, 10_000_000
SLICES_MAX = 1024
_SAMPLES_PER_SLICE = 100
_ORDER = "order_"
_MICROS = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_EXACT_JSON = {
    "timeZone": "UTC",
    "timestampFormat": _MICROS,
    "timestampNTZFormat": _MICROS,
    "ignoreNullFields": "true",
}
"""The same in every session."""


@dataclass(frozen=True, slots=True)
class Slicing:
    bounds: Sequence[Any]
    """The values of the first order column at which the second and later slices begin."""
    kind: types.DataType

    @property
    def count(self) -> int:
        return len(self.bounds) + 1

    def slice_of(self, order: Column, first: int, end: int) -> Column:
        """A binary search. It keeps the order even if Python has shifted a bound's time zone."""
        if end - first == 1:
            return sql.lit(first)
        middle = (first + end) // 2
        is_early = order < sql.lit(self.bounds[middle - 1]).cast(self.kind)
        early, late = self.slice_of(order, first, middle), self.slice_of(order, middle, end)
        return sql.when(is_early, early).otherwise(late)


def order_columns(records: DataFrame, order_by: str | Sequence[str]) -> list[str]:
    names = list(order_by) if isinstance(order_by, list | tuple) else [order_by]
    if not names or not all(isinstance(name, str) for name in names):
        raise Invalid(f"order_by takes a column's name, or a list of names, not {order_by!r}")
    for name in map(str, names):
        try:
            kind = _type_of(records, name)
        except AnalysisException:
            raise Invalid(
                f"order_by names {name!r}, and there are only {records.columns}"
            ) from None
        if not isinstance(kind, types.AtomicType):
            raise Invalid(f"order_by cannot sort by {name!r}, which is {kind.simpleString()}")
    return list(map(str, names))


def hashed_rows(records: DataFrame, topic: BrokerTopic, order: Sequence[str]) -> DataFrame:
    """The records' columns, what they are sorted by, and a hash of both."""
    if "timestamp" not in map(str.lower, records.columns):
        kind, first = _type_of(records, order[0]), sql.col(order[0])
        if isinstance(kind, types.TimestampType | types.TimestampNTZType):
            records = records.withColumn("timestamp", first)
        elif isinstance(kind, types.DateType):
            records = records.withColumn("timestamp", first.cast("timestamp_ntz"))
    keep = [sql.col(name).alias(f"{_ORDER}{number}") for number, name in enumerate(order)]
    rows = record_columns(records, topic, [*keep, _value_hash(records).alias(HASH)])
    # Spark's hash passes over a null, so it would take a key alone for the same value alone.
    nulls = (sql.col(name).isNull() for name in RECORD_COLUMNS)
    return rows.withColumn(HASH, sql.xxhash64(*(n for n in rows.columns if n != "value"), *nulls))


def _value_hash(records: DataFrame) -> Column:
    """Of the value as it is given, since a struct's bytes change with the topic's schema."""
    given = {field.name.lower(): field.dataType for field in records.schema}
    if not isinstance(kind := given.get("value"), types.StructType):
        return sql.xxhash64("value")
    value = sql.col("value")
    if _is_flat(kind):
        nulls = (value[name].isNull() for name in kind.names)
        parts = [sql.lit(",".join(kind.names)), value, *nulls]
    else:
        # Spark hashes no map or variant, and runs the items of arrays and structs together.
        parts = [sql.to_json(value, _EXACT_JSON)]
    is_named = isinstance(given.get(DATA_TYPE), types.StringType)
    return sql.xxhash64(*parts, *[DATA_TYPE] * is_named)


def _is_flat(kind: types.StructType) -> bool:
    """Its fields are plain values, and Spark can tell their names apart."""
    kinds = [field.dataType for field in kind]
    is_plain = all(isinstance(k, types.AtomicType) and k.typeName() != "variant" for k in kinds)
    return is_plain and len({name.lower() for name in kind.names}) == len(kinds)


def fingerprint_of(rows: DataFrame) -> str:
    totals = rows.agg(sql.count("*"), sql.sum(sql.col(HASH).cast("decimal(38,0)")))
    count, hash_sum = totals.collect()[0]
    return fingerprint(count, int(hash_sum or 0))


def slice_by_order(records: DataFrame, name: str, rows: int, partitions: int) -> Slicing:
    """As many tasks as a shuffle has, if that leaves files of a useful size, or more if need be."""
    setting = records.sparkSession.conf.get("spark.sql.shuffle.partitions") or ""
    tasks = max(int(setting) if setting.isdecimal() else 1, -(-rows // SLICE_ROWS_MAX))
    count = min(-(-tasks // partitions), rows // partitions // SLICE_ROWS_MIN, SLICES_MAX)
    kind = _type_of(records, name)
    if count <= 1:
        return Slicing((), kind)
    order = records.select(sql.col(name).alias(_ORDER)).dropna()
    sample = order.sample(fraction=min(count * _SAMPLES_PER_SLICE / rows, 1.0), seed=0)
    values = [value for (value,) in sample.repartition(1).sortWithinPartitions(_ORDER).collect()]
    return Slicing([values[len(values) * n // count] for n in range(1, count) if values], kind)


def into_tasks(
    rows: DataFrame, records: DataFrame, order_by: Sequence[str], job: Job, slicing: Slicing
) -> DataFrame:
    """`rows` are the hashed `records`.

    Most of Spark's time goes into handing rows to Python and back, and that grows with each
    column. So none is sent that would be empty, or a copy of another.
    """
    given = {name.lower() for name in records.columns}
    order = [_sorted_by(records, name, number) for number, name in enumerate(order_by)]
    kept = [name for name in RECORD_COLUMNS if name != "headers" or name in given]
    only_sorted = [name for name in order if name not in kept]
    passed = rows.select(*kept, HASH, *only_sorted)
    schema = types.StructType([types.StructField(f.name, f.dataType) for f in passed.schema])
    schema.add(PLACE, "long").add(TASK, "integer")
    routing = [sql.col("partition")] if "partition" in given else []
    if slicing.count > 1:
        routing.append(slicing.slice_of(sql.col(order[0]), 0, slicing.count).alias(SLICE))
        schema.add(PRECEDING, "long")

    def route(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from spark_tiered_reader.backfilling.routing import route_rows  # It loads the kernel.

        task = TaskContext.get()
        assert task
        return route_rows(job, order, task.partitionId(), batches)

    routed = rows.select(*passed.columns, *routing).mapInArrow(route, schema)
    tasks = len(job.plan.first_offsets) * job.slices
    # The rows that tell how many come before have no order, and so are sorted first.
    if hasattr(type(routed), "repartitionById"):
        ordered = routed.repartitionById(tasks, TASK).sortWithinPartitions(*order, PLACE)
    else:
        ordered = routed.repartition(tasks, TASK).sortWithinPartitions(TASK, *order, PLACE)
    return ordered.drop(*only_sorted, PLACE)


def _sorted_by(records: DataFrame, name: str, number: int) -> str:
    """Which column of the hashed rows holds the order column `name`."""
    has_times = "timestamp" in map(str.lower, records.columns)
    is_source = name == "timestamp" if has_times else number == 0
    is_same = is_source and isinstance(_type_of(records, name), types.TimestampType)
    return "timestamp" if is_same else f"{_ORDER}{number}"


def _type_of(records: DataFrame, name: str) -> types.DataType:
    return records.select(sql.col(name)).schema.fields[0].dataType
