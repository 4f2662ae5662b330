"""A topic's columns as an Iceberg schema."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tierlog.records.row import FIELD_ID, SCHEMA
from tierlog.schemas.shapes import Field, arrow_field
from tierlog.schemas.topic import TopicSchema

Fields = list[dict[str, Any]]
_LAST_RAW_ID = 11
_TYPES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
    pa.timestamp("us", "UTC"): "timestamptz",
    pa.timestamp("us"): "timestamp",
}


def table_fields(typed: TopicSchema | None, hidden_ids: Collection[int] = ()) -> Fields:
    shown = _shown(typed.columns.top_fields, hidden_ids) if typed else []
    return _fields([*SCHEMA, *map(arrow_field, shown)])


def last_column_id(typed: TopicSchema | None) -> int:
    return typed.columns.next_field_id - 1 if typed else _LAST_RAW_ID


def _shown(fields: Sequence[Field], hidden_ids: Collection[int]) -> list[Field]:
    """A struct goes with its last member, and a list or a map with any of its parts."""
    shown = []
    for field in fields:
        shape = field.shape
        parts = _shown(shape.fields, hidden_ids)
        is_whole = bool(parts) if shape.has_members else len(parts) == len(shape.fields)
        if is_whole and field.id not in hidden_ids:
            shown.append(replace(field, shape=replace(shape, fields=tuple(parts))))
    return shown


def _fields(fields: Iterable[pa.Field]) -> Fields:
    return [
        {
            "id": _id(each),
            "name": each.name,
            "type": _type(each.type),
            "required": not each.nullable,
        }
        for each in fields
    ]


def _type(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        return {"type": "struct", "fields": _fields(kind)}
    if pa.types.is_map(kind):
        key = {"key-id": _id(kind.key_field), "key": _type(kind.key_type)}
        return {"type": "map", **key, **_inner("value", kind.item_field)}
    if pa.types.is_list(kind):
        return {"type": "list", **_inner("element", kind.value_field)}
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    return _TYPES[kind]


def _inner(part: str, field: pa.Field) -> dict[str, Any]:
    required = not field.nullable
    return {f"{part}-id": _id(field), part: _type(field.type), f"{part}-required": required}


def _id(field: pa.Field) -> int:
    return int(field.metadata[FIELD_ID])
