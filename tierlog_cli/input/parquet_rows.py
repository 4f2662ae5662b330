"""A Parquet file's rows, in values that JSON holds without loss."""

import contextlib
import math
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tierlog.errors import Invalid
from tierlog_cli.input.fields import to_json
from tierlog_cli.input.records import Row
from tierlog_cli.input.source import CHUNK_BYTES, Source
from tierlog_cli.input.text import BadLine

_BATCH_ROWS = 1024
_SPARK_KEY = b"org.apache.spark.version"
_EPOCH = datetime(1970, 1, 1)
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_Convert = Callable[[Any], Any]


def read_parquet(source: Source) -> Iterator[Row]:
    number = 1
    with _seekable(source) as file:
        try:
            # In nanoseconds, the times that Spark writes would wrap around outside 1677 to 2262.
            parquet = pq.ParquetFile(
                file,
                buffer_size=CHUNK_BYTES,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            plain_type, convert = _plan(_row_type(parquet))
        except (OSError, pa.ArrowException) as error:
            raise Invalid(f"the input is no whole Parquet file: {error}") from None
        try:
            for batch in parquet.iter_batches(_BATCH_ROWS):
                for fields in batch.to_struct_array().cast(plain_type).to_pylist():
                    yield Row(number, convert(fields))
                    number += 1
                done = (number - 1) / parquet.metadata.num_rows
                source.pipe.bytes_read = int(done * os.fstat(source.pipe.descriptor).st_size)
        except (OSError, OverflowError, ValueError, pa.ArrowException) as error:
            raise BadLine(number, f"cannot read it: {error}") from None


def _row_type(parquet: pq.ParquetFile) -> pa.StructType:
    """Spark's INT96 times are instants, though that type cannot say so."""
    fields = list(parquet.schema_arrow)
    if _SPARK_KEY in (parquet.metadata.metadata or {}):
        leaves = (column.physical_type == "INT96" for column in parquet.schema)
        fields = [_with_instants(field, leaves) for field in fields]
    return pa.struct(fields)


def _with_instants(field: pa.Field, leaves: Iterator[bool]) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([_with_instants(each, leaves) for each in kind])
    elif pa.types.is_map(kind):
        kind = pa.map_(*(_with_instants(f, leaves) for f in (kind.key_field, kind.item_field)))
    elif pa.types.is_list(kind):
        kind = pa.list_(_with_instants(kind.value_field, leaves))
    elif next(leaves):
        kind = pa.timestamp("us", "UTC")
    return field.with_type(kind)


@contextlib.contextmanager
def _seekable(source: Source) -> Iterator[IO[bytes]]:
    """Parquet is read from its end."""
    descriptor = source.pipe.descriptor
    if not source.is_unpacked and stat.S_ISREG(os.fstat(descriptor).st_mode):
        with open(descriptor, "rb", closefd=False) as file:
            yield file
    else:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            yield copy


def _plan(kind: pa.DataType) -> tuple[pa.DataType, _Convert]:
    """The type to cast to, so that Python's values lose nothing, and what to do with each."""
    plain, convert = _plan_present(kind)
    return plain, lambda value: None if value is None else convert(value)


def _plan_present(kind: pa.DataType) -> tuple[pa.DataType, _Convert]:
    types = pa.types
    if types.is_struct(kind):
        return _plan_struct(kind)
    if types.is_map(kind):
        return _plan_map(kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        item_type, convert = _plan(kind.value_type)
        return pa.large_list(item_type), lambda items: list(map(convert, items))
    if types.is_dictionary(kind):
        return _plan_present(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return (kind, str) if kind == pa.uuid() else _plan_present(kind.storage_type)
    if types.is_timestamp(kind):
        return pa.int64(), lambda count: _time(count, _DIGITS[kind.unit]) + "Z" * bool(kind.tz)
    if types.is_duration(kind):
        return pa.int64(), lambda count: _duration(count, _DIGITS[kind.unit])
    if types.is_date(kind) or types.is_time(kind):
        return pa.string(), str
    if types.is_floating(kind):
        # Through text, a float of 32 bits gets the digits that it has, and no more.
        return pa.string(), _float
    return kind, lambda value: value


def _plan_struct(kind: pa.StructType) -> tuple[pa.DataType, _Convert]:
    plans: dict[str, tuple[pa.DataType, _Convert]] = {}
    for field in kind:
        if field.name in plans:
            raise Invalid(f"the input has two columns named {field.name!r}")
        plans[field.name] = _plan(field.type)
    plain = pa.struct([(name, each) for name, (each, _) in plans.items()])
    return plain, lambda row: {name: plans[name][1](value) for name, value in row.items()}


def _plan_map(kind: pa.MapType) -> tuple[pa.DataType, _Convert]:
    (key_type, key), (item_type, item) = _plan(kind.key_type), _plan(kind.item_type)

    def convert(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
        found = {_name(key(name)): item(value) for name, value in pairs}
        if len(found) < len(pairs):
            raise ValueError("a map has one key twice")
        return found

    return pa.map_(key_type, item_type), convert


def _name(key: object) -> str:
    return key if isinstance(key, str) else to_json(key).decode().strip('"')


def _float(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else _NOT_FINITE[str(number)]


def _time(count: int, digits: int) -> str:
    seconds, fraction = divmod(count, 10**digits)
    return (_EPOCH + timedelta(seconds=seconds)).isoformat() + _fraction(fraction, digits)


def _duration(count: int, digits: int) -> str:
    seconds, fraction = divmod(abs(count), 10**digits)
    return f"{'-' * (count < 0)}PT{seconds}{_fraction(fraction, digits)}S"


def _fraction(count: int, digits: int) -> str:
    return f".{count:0{digits}}".rstrip("0") if count else ""
