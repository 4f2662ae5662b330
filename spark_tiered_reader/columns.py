"""The columns that a reader sees: those of Spark's Kafka source, `arrival`, and the typed ones."""

from collections.abc import Iterable

import pyarrow as pa
from pyspark.sql import types

from tierlog.errors import Invalid, NewerFormat
from tierlog.names import check_name
from tierlog.records.row import SCHEMA

STORED = {
    "key": "key",
    "value": "value",
    "topic": None,
    "partition": "partition",
    "offset": "offset",
    "timestamp": "timestamp",
    "timestampType": "timestamp_type",
    "headers": "headers",
    "arrival": "arrival",
}
"""Each column in order, with its name in the files."""
RAW_FIELDS = [SCHEMA.field(name) for name in STORED.values() if name]

_SPARK_TYPES = {
    pa.bool_(): types.BooleanType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
    pa.timestamp("us", "UTC"): types.TimestampType(),
    pa.timestamp("us"): types.TimestampNTZType(),
}
_ARROW_TYPES = {spark: arrow for arrow, spark in _SPARK_TYPES.items()} | {
    types.NullType(): pa.null(),
    types.ByteType(): pa.int8(),
    types.ShortType(): pa.int16(),
}


def visible_schema(typed: Iterable[pa.Field]) -> pa.Schema:
    raw = [
        pa.field(name, SCHEMA.field(stored).type if stored else pa.string())
        for name, stored in STORED.items()
    ]
    return pa.schema(map(_loosened, [*raw, *typed]))


def visible_columns(topic: str) -> list[str]:
    """The untyped columns, from a scan of the files. They are SQL text, because each `Column`
    takes some twenty calls to the JVM."""
    check_name(topic)
    return [
        f"`{stored}` AS `{name}`" if stored else f"'{topic}' AS `{name}`"
        for name, stored in STORED.items()
    ]


def visible_rows(rows: pa.RecordBatch, topic: str, schema: pa.Schema) -> pa.RecordBatch:
    """`rows` have the files' columns, and `schema` comes from `visible_schema`."""
    columns = [
        rows[stored].cast(field.type)
        if (stored := STORED.get(field.name, field.name))
        else pa.repeat(topic, rows.num_rows)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def spark_schema(fields: Iterable[pa.Field]) -> types.StructType:
    return types.StructType([types.StructField(f.name, spark_type(f.type)) for f in fields])


def spark_type(kind: pa.DataType) -> types.DataType:
    if pa.types.is_struct(kind):
        return spark_schema(kind)
    if pa.types.is_map(kind):
        return types.MapType(spark_type(kind.key_type), spark_type(kind.item_type))
    if pa.types.is_list(kind):
        return types.ArrayType(spark_type(kind.value_type))
    if pa.types.is_decimal(kind):
        return types.DecimalType(kind.precision, kind.scale)
    if kind not in _SPARK_TYPES:
        raise NewerFormat(f"this tierlog cannot give Spark a column of {kind}: upgrade tierlog")
    return _SPARK_TYPES[kind]


def arrow_type(kind: types.DataType) -> pa.DataType:
    """PySpark's own function for this takes other arguments in each release."""
    if isinstance(kind, types.StructType):
        return pa.struct([(field.name, arrow_type(field.dataType)) for field in kind])
    if isinstance(kind, types.MapType):
        return pa.map_(arrow_type(kind.keyType), arrow_type(kind.valueType))
    if isinstance(kind, types.ArrayType):
        return pa.list_(arrow_type(kind.elementType))
    if isinstance(kind, types.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if isinstance(kind, types.StringType):  # Of any collation.
        return pa.string()
    if kind not in _ARROW_TYPES:
        raise Invalid(f"a value cannot have a field of type {kind.simpleString()}: cast it first")
    return _ARROW_TYPES[kind]


def _loosened(field: pa.Field) -> pa.Field:
    """Nullable throughout and without field ids, which is how Spark sees any Parquet file."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_loosened, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_loosened(kind.key_field).type, _loosened(kind.item_field).type)
    elif pa.types.is_list(kind):
        kind = pa.list_(_loosened(kind.value_field).with_name("element"))
    return pa.field(field.name, kind)
