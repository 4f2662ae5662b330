"""Columns as Protobuf."""

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor as Proto

from spark_tiered_reader.encoding import fitting, pieces
from spark_tiered_reader.encoding.fitting import expect, inside, refuse_nulls
from spark_tiered_reader.encoding.pieces import Encode
from tierlog.schemas.avro.binary import long_bytes
from tierlog.schemas.errors import Misfit
from tierlog.schemas.protobuf.readers import decimal_shape, field_parameters, is_map
from tierlog.schemas.protobuf.schema import ProtobufSchema
from tierlog.schemas.shapes import LONG, STRING
from tierlog.schemas.times import named_time

_VARINT, _EIGHT_BYTES, _SIZED, _FOUR_BYTES = 0, 1, 2, 5
_WHOLE = {
    Proto.TYPE_INT32: (_VARINT, pa.int32(), pieces.varint),
    Proto.TYPE_INT64: (_VARINT, pa.int64(), pieces.varint),
    Proto.TYPE_UINT32: (_VARINT, pa.uint32(), pieces.varint),
    Proto.TYPE_UINT64: (_VARINT, pa.uint64(), pieces.varint),
    Proto.TYPE_SINT32: (_VARINT, pa.int32(), pieces.zigzag),
    Proto.TYPE_SINT64: (_VARINT, pa.int64(), pieces.zigzag),
    Proto.TYPE_FIXED32: (_FOUR_BYTES, pa.uint32(), pieces.little_endian),
    Proto.TYPE_FIXED64: (_EIGHT_BYTES, pa.uint64(), pieces.little_endian),
    Proto.TYPE_SFIXED32: (_FOUR_BYTES, pa.int32(), pieces.little_endian),
    Proto.TYPE_SFIXED64: (_EIGHT_BYTES, pa.int64(), pieces.little_endian),
}


def encoders(schema: ProtobufSchema) -> list[Encode]:
    """One for each of its events."""
    return [partial(_event, path, message) for path, message in schema.messages]


def _event(path: tuple[int, ...], message: Any, rows: pa.Array) -> pa.Array:
    # The path to the message is in Avro's numbers: a count, and no count stands for [0].
    numbers = (0,) if path == (0,) else (len(path), *path)
    return pieces.prefixed(b"".join(map(long_bytes, numbers)), _message(message, rows))


def _message(message: Any, rows: pa.Array) -> pa.Array:
    given = fitting.known_members(rows, list(message.fields_by_name), message.full_name)
    parts = {}
    for field in sorted(message.fields, key=lambda each: each.number):
        with inside(field.name):
            if field.is_required:
                if field.name not in given:
                    raise Misfit("the struct lacks this field, and it is required")
                refuse_nulls(given[field.name], rows.null_count)
            if field.name in given and not pa.types.is_null(given[field.name].type):
                parts[field.name] = _field(field, given[field.name])
    for choice in message.oneofs:
        if present := [parts[each.name] for each in choice.fields if each.name in parts]:
            fitting.one_of(present, f"the oneof {choice.name}")
    return pieces.joined(rows, parts.values())


def _field(field: Any, column: pa.Array) -> pa.Array:
    if not field.is_repeated:
        return _tagged(field, *_single(field, column))
    if is_map(field):
        counts, entries = pieces.items_of(expect(column, pa.types.is_map, "a map"))
        pairs = zip(field.message_type.fields, entries.flatten(), strict=True)
        parts = [_field(part, refuse_nulls(each)) for part, each in pairs]
        return pieces.regrouped(counts, _tagged(field, _SIZED, pieces.joined(entries, parts)))
    counts, items = pieces.items_of(expect(column, fitting.is_list, "a repeated field"))
    wire_type, encoded = _single(field, refuse_nulls(items))
    if field.is_packed:
        return _tagged(field, _SIZED, pieces.regrouped(counts, encoded))
    return pieces.regrouped(counts, _tagged(field, wire_type, encoded))


def _tagged(field: Any, wire_type: int, data: pa.Array) -> pa.Array:
    tag = pieces.varint(pa.array([field.number << 3 | wire_type]))[0].as_py()
    return pieces.prefixed(tag, pieces.sized(data, pieces.varint) if wire_type == _SIZED else data)


def _single(field: Any, column: pa.Array) -> tuple[int, pa.Array]:
    """The wire type, and the bytes without their length."""
    time_name = field_parameters(field).get("connect.name")
    if pa.types.is_null(column.type):
        return _SIZED, column.cast(pa.binary())
    if field.type in _WHOLE:
        wire_type, kind, write = _WHOLE[field.type]
        return wire_type, write(fitting.whole(column, kind, named_time(time_name, LONG)))
    match field.type:
        case Proto.TYPE_BOOL:
            return _VARINT, pieces.varint(fitting.boolean(column))
        case Proto.TYPE_FLOAT:
            return _FOUR_BYTES, pieces.little_endian(fitting.floating(column, pa.float32()))
        case Proto.TYPE_DOUBLE:
            return _EIGHT_BYTES, pieces.little_endian(fitting.floating(column, pa.float64()))
        case Proto.TYPE_STRING:
            return _SIZED, fitting.text(column, named_time(time_name, STRING))
        case Proto.TYPE_BYTES:
            return _SIZED, fitting.binary(column)
        case Proto.TYPE_ENUM:
            symbols = field.enum_type.values
            indexes = fitting.symbol_indexes(column, [each.name for each in symbols])
            return _VARINT, pieces.varint(pa.array([each.number for each in symbols]).take(indexes))
        case Proto.TYPE_GROUP:
            raise Misfit("a group cannot be written")
    return _SIZED, _nested(field, column)


def _nested(field: Any, column: pa.Array) -> pa.Array:
    """The typed columns show some messages as plain values, and those are taken too."""
    message = field.message_type
    if pa.types.is_struct(column.type):
        return _message(message, column)
    match message.file.name:
        case "google/protobuf/timestamp.proto":
            micros = fitting.micros(expect(column, fitting.is_time, "a timestamp"))
            seconds = fitting.floor_divide(micros, 10**6)
            nanos = pc.multiply(pc.subtract(micros, pc.multiply(seconds, 10**6)), 1000)
            parts = {"seconds": seconds, "nanos": nanos}
        case "google/protobuf/wrappers.proto":
            parts = {"value": column}
        case "confluent/type/decimal.proto":
            shape = decimal_shape(field)
            parts = {
                "value": pieces.unscaled(fitting.decimal(column, shape.precision, shape.scale)),
                "precision": pa.repeat(shape.precision, len(column)),
                "scale": pa.repeat(shape.scale, len(column)),
            }
        case _:
            return _from_json(message, expect(column, fitting.is_text, message.full_name))
    fields = message.fields_by_name
    return pieces.joined(column, [_field(fields[name], each) for name, each in parts.items()])


def _from_json(message: Any, texts: pa.Array) -> pa.Array:
    """For `Struct`, `Value` and recursion. No library reads these in bulk."""
    new, pool = message_factory.GetMessageClass(message), message.file.pool

    def convert(text: str) -> bytes:
        try:
            return json_format.Parse(text, new(), descriptor_pool=pool).SerializeToString()
        except json_format.ParseError as error:
            raise Misfit(f"the text is no {message.full_name} in JSON: {error}") from None

    return pa.array([t if t is None else convert(t) for t in texts.to_pylist()], pa.binary())
