"""Convert one JSON value to a topic's columns. JSON describes itself, so this needs no schema."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec

from tierlog.schemas.errors import Misfit
from tierlog.schemas.json_schema.shape import type_name
from tierlog.schemas.limits import Cells
from tierlog.schemas.parsed import INT32, INT64
from tierlog.schemas.shapes import Shape, count_fields

Read = Callable[[Any, Cells], Any]
"""Takes a value that is not null."""

DATE_PATTERN = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_DATE = re.compile(DATE_PATTERN)
_TIMESTAMP = re.compile(
    DATE_PATTERN + r"[Tt ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-5][0-9])"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse_json(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Misfit(f"the value is not JSON: {error}") from None


def reader(shape: Shape) -> Read:
    match shape.kind:
        case "struct":
            return _struct(shape)
        case "union":
            return _first_that_fits([(field.name, reader(field.shape)) for field in shape.fields])
        case "list":
            return _list(shape)
        case "map" if shape.fields[0].shape.kind == "string":
            return _map(shape)
    return _SCALARS.get(shape.kind) or _never(shape)


def _wrong(expected: str, value: object) -> Misfit:
    return Misfit(f"expected {expected}, found {type_name(value)}")


def _never(shape: Shape) -> Read:
    """A column that only an Avro or Protobuf schema can have made."""

    def refuse(value: Any, _: Cells) -> None:
        raise _wrong(shape.kind, value)

    return refuse


def _exactly(kind: type, expected: str) -> Read:
    def read(value: Any, _: Cells) -> Any:
        if type(value) is not kind:
            raise _wrong(expected, value)
        return value

    return read


def _whole(allowed: range) -> Read:
    def read(value: Any, _: Cells) -> int:
        # To JSON Schema, 1.0 is an integer. Past 2**53 its digits are already lost.
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        if type(value) is not int:
            raise _wrong("integer", value)
        if value not in allowed:
            raise Misfit("the integer is out of range")
        return value

    return read


def _number(value: Any, _: Cells) -> float:
    if type(value) not in (int, float):
        raise _wrong("number", value)
    try:
        return float(value)
    except OverflowError:
        raise Misfit("the number is out of range") from None


def read_timestamp(value: Any, _: object = None) -> int:
    try:
        if type(value) is str and _TIMESTAMP.fullmatch(value):
            return (datetime.fromisoformat(value.upper()) - _EPOCH) // _MICROSECOND
    except ValueError:
        pass
    raise Misfit("expected a time with its zone, such as 2025-01-31T08:00:00Z")


def read_date(value: Any, _: object = None) -> int:
    try:
        if type(value) is str and _DATE.fullmatch(value):
            return (date.fromisoformat(value) - _EPOCH.date()).days
    except ValueError:
        pass
    raise Misfit("expected a date, such as 2025-01-31")


_SCALARS: dict[str, Read] = {
    "boolean": _exactly(bool, "boolean"),
    "string": _exactly(str, "string"),
    "int": _whole(INT32),
    "long": _whole(INT64),
    "float": _number,
    "double": _number,
    "timestamp": read_timestamp,
    "date": read_date,
    "json": lambda value, _: msgspec.json.encode(value).decode(),
}


def _struct(shape: Shape) -> Read:
    by_source: dict[str, list[tuple[str, Read]]] = {}
    for field in shape.fields:
        by_source.setdefault(field.source, []).append((field.name, reader(field.shape)))
    # A field whose type has changed has a column for each type.
    members = {
        source: columns[0] if len(columns) == 1 else (None, _first_that_fits(columns))
        for source, columns in by_source.items()
    }

    def read_struct(value: Any, cells: Cells) -> dict[str, Any]:
        if type(value) is not dict:
            raise _wrong("object", value)
        row = {}
        for source, item in value.items():
            if item is not None and source in members:
                name, read = members[source]
                try:
                    if name is None:
                        row.update(read(item, cells))
                    else:
                        row[name] = read(item, cells)
                except Misfit as misfit:
                    raise misfit.inside(source) from None
        return row

    return read_struct


def _first_that_fits(columns: list[tuple[str, Read]]) -> Read:
    def read_first(value: Any, cells: Cells) -> dict[str, Any]:
        for name, read in columns:
            try:
                return {name: read(value, cells)}
            except Misfit:
                continue
        raise Misfit(f"this {type_name(value)} fits none of the field's types")

    return read_first


def _list(shape: Shape) -> Read:
    read, width = reader(shape.fields[0].shape), count_fields(shape)

    def read_list(value: Any, cells: Cells) -> list[Any]:
        if type(value) is not list:
            raise _wrong("array", value)
        cells.take(len(value) * width)
        return [None if item is None else read(item, cells) for item in value]

    return read_list


def _map(shape: Shape) -> Read:
    read, width = reader(shape.fields[1].shape), count_fields(shape)

    def read_map(value: Any, cells: Cells) -> list[tuple[str, Any]]:
        if type(value) is not dict:
            raise _wrong("object", value)
        cells.take(len(value) * width)
        return [(key, None if item is None else read(item, cells)) for key, item in value.items()]

    return read_map
