"""A user's DataFrame as the columns of records."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.columns import arrow_type, spark_type
from tierlog.errors import Invalid
from tierlog.records.row import HEADERS
from tierlog.schemas.topic import DATA_TYPE

_BYTES = (types.BinaryType, types.StringType)


def record_columns(
    records: DataFrame, topic: BrokerTopic, keep: Sequence[Column] = ()
) -> DataFrame:
    """`key`, `value`, `headers`, `partition` and `timestamp`, and after them those to `keep`.

    The first two are binary, and `partition` is a long. A column that `records` lacks is null,
    but for `headers`, which is empty.
    """
    given = {field.name.lower(): field.dataType for field in records.schema}
    if "value" not in given:
        raise Invalid(f"there is no column 'value' to write, only {records.schema.names}")
    columns = [
        _key(given.get("key")).cast("binary").alias("key"),
        _value(given["value"]).alias("value"),
        _headers(given.get("headers")).alias("headers"),
        _partition(given.get("partition")).cast("long").alias("partition"),
        _timestamp(given.get("timestamp")).cast(types.TimestampType()).alias("timestamp"),
        *keep,
    ]
    if not isinstance(given["value"], types.StructType):
        return records.select(*columns)
    is_named = isinstance(given.get(DATA_TYPE), types.StringType)
    return _encoded(records.select(*columns, *[DATA_TYPE] * is_named), topic, is_named)


def is_whole(kind: types.DataType | None) -> bool:
    return isinstance(kind, types.IntegralType) or (
        isinstance(kind, types.DecimalType) and kind.scale == 0
    )


def _encoded(rows: DataFrame, topic: BrokerTopic, is_named: bool) -> DataFrame:
    """With `is_named`, the last column has each row's event type, and is dropped."""
    from spark_tiered_reader.encoding.values import ValueEncoder  # It loads the record kernel.

    # The id comes first, so that the schemas which follow it surely have it.
    latest_id, schema = topic.latest_schema_id(), topic.schema()
    if schema is None or not schema.columns.schema_ids:
        raise Invalid(
            "column 'value' is a struct, and the topic has no schema to write it with: "
            "add one with `tierlog schema add`, or write to_json(value)"
        )
    if latest_id in schema.columns.left_out:
        raise Invalid(f"the topic's schema has no columns: {schema.columns.left_out[latest_id]}")
    encoder = ValueEncoder(schema, latest_id)
    key, value, *others = rows.schema.fields[: -1 if is_named else None]
    encoder.check(arrow_type(value.dataType), is_named)
    result = types.StructType([key, types.StructField("value", types.BinaryType()), *others])
    names = result.names

    def encode(chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in chunks:
            columns = chunk.columns
            event_types = columns.pop() if is_named else None
            columns[1] = encoder.encode(columns[1], event_types)
            yield pa.record_batch(columns, names)

    return rows.mapInArrow(encode, result)


def _key(kind: types.DataType | None) -> Column:
    if is_whole(kind):
        return sql.col("key").cast("string")
    return _taken("key", kind, isinstance(kind, _BYTES), "binary, string or a whole number")


def _value(kind: types.DataType) -> Column:
    if isinstance(kind, types.StructType):
        return sql.col("value")
    fits = isinstance(kind, _BYTES)
    return _taken("value", kind, fits, "binary, string or a struct").cast("binary")


def _headers(kind: types.DataType | None) -> Column:
    header = kind.elementType if isinstance(kind, types.ArrayType) else None
    fits = (
        isinstance(header, types.StructType)
        and header.names == ["key", "value"]
        and isinstance(header["key"].dataType, types.StringType)
        and isinstance(header["value"].dataType, _BYTES)
    )
    headers = _taken("headers", kind, fits, "array<struct<key:string,value:binary>>")
    # To hand a run of null arrays to Python, Spark takes time that grows with its square.
    return sql.coalesce(headers.cast(spark_type(HEADERS)), sql.array().cast(spark_type(HEADERS)))


def _partition(kind: types.DataType | None) -> Column:
    return _taken("partition", kind, isinstance(kind, types.IntegralType), "a whole number")


def _timestamp(kind: types.DataType | None) -> Column:
    if isinstance(kind, types.TimestampNTZType):
        # A cast would take the session's zone, which differs from one machine to the next.
        units = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")
        parts = ", ".join(f"extract({unit} FROM `timestamp`)" for unit in units)
        return sql.expr(f"make_timestamp_ltz({parts}, 'UTC')")
    fits = isinstance(kind, types.TimestampType)
    return _taken("timestamp", kind, fits, "timestamp or timestamp_ntz")


def _taken(name: str, kind: types.DataType | None, fits: bool, expected: str) -> Column:
    if kind is None or isinstance(kind, types.NullType):
        return sql.lit(None)
    if not fits:
        raise Invalid(f"column {name!r} must be {expected}, not {kind.simpleString()}")
    return sql.col(name)
