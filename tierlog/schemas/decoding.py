"""One key or value as JSON, by the schema that it was written with, for people and for scripts.

`find_frame` tells which schema that is. A broker gives it as a `WriterSchema`, and a `Decoder` of
that does the rest.
"""

import math
import struct
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgspec

from tierlog.api.messages import to_data
from tierlog.records.headers import Headers, last_header
from tierlog.schemas.errors import InvalidSchema, Misfit, excerpt
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.limits import CELLS_MAX, Cells
from tierlog.schemas.naming import FIRST_MESSAGE, split_name
from tierlog.schemas.parsed import Member
from tierlog.schemas.parsing import parse
from tierlog.schemas.records import HEADER_BYTES
from tierlog.schemas.shapes import Shape
from tierlog.schemas.source import SchemaType, WriterSchema

Part = Literal["key", "value"]

_NAME_CHARS_PER_CELL = 16
_PROBLEMS_SHOWN_MAX = 8
_EPOCH = datetime(1970, 1, 1)
_FLOAT = struct.Struct("f")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Frame(NamedTuple):
    schema: str
    """An id in digits, or a GUID in 32 hex digits."""
    payload: bytes
    indexes: bytes | None = None
    """What follows the schema's name in a header, which is Protobuf's way to the message."""


class Decoded(NamedTuple):
    json: bytes
    """On one line."""
    event_type: str | None
    """The name of the Avro record or the Protobuf message, or the JSON Schema's title."""
    problem: str | None
    """Why some fields are null."""


def find_frame(data: bytes | None, headers: Headers, part: Part = "value") -> Frame | None:
    """None if it names no schema. Raises Misfit for a header that cannot be read."""
    if data is None:
        return None
    if (name := last_header(headers, header := f"__{part}_schema_id")) is not None:
        schema, indexes = split_name(name, header)
        return Frame(str(schema), data, indexes)
    if len(data) >= HEADER_BYTES and data[0] == 0:
        # No registry gives out the id 0, and a small number in eight bytes begins so.
        schema_id = int.from_bytes(data[1:HEADER_BYTES])
        return Frame(str(schema_id), data[HEADER_BYTES:]) if schema_id else None
    return None


class Decoder:
    """It only computes, and several threads may use it at once."""

    def __init__(self, writer: WriterSchema) -> None:
        """Raises Misfit if the schema cannot be used."""
        source = writer.sources[0]
        self.schema_id = source.id
        self.type: SchemaType = source.type
        try:
            self._schema = parse(source, {each.id: each for each in writer.sources})
        except InvalidSchema as error:
            raise Misfit(f"schema {source.id} cannot be used: {error}") from None

    def decode(self, frame: Frame, cells_max: int = CELLS_MAX) -> Decoded:
        """Raises Misfit if it does not decode as a whole, or has more than `cells_max` values."""
        try:
            return self._decode(frame, Cells(cells_max))
        except RecursionError:
            raise Misfit("the value nests too deep") from None
        except (Misfit, MemoryError):
            raise
        except Exception as error:
            # Whatever a library makes of a strange value, the records after it must be shown.
            raise Misfit(excerpt(ascii(error))) from error

    def _decode(self, frame: Frame, cells: Cells) -> Decoded:
        schema, payload = self._schema, frame.payload
        if isinstance(schema, JsonSchema):
            return Decoded(_on_one_line(payload), schema.title, None)
        if frame.indexes is not None and self.type == "PROTOBUF":
            payload = (frame.indexes or FIRST_MESSAGE) + payload
        index, value = schema.decode(payload, cells)
        if value is None:
            return Decoded(b"null", None, None)
        event, problems = schema.events[index], [*cells.problems.items()][:_PROBLEMS_SHOWN_MAX]
        document = _plain(value, event.shape, cells.refilled())
        if event.name is None:  # It is no record, and was wrapped in one.
            (document,) = document.values()
        problem = "; ".join(str(each.inside(path)) for path, each in problems)
        return Decoded(msgspec.json.encode(document), event.name, problem or None)


def _on_one_line(text: bytes) -> bytes:
    """Numbers keep their digits."""
    try:
        return msgspec.json.format(text.decode(), indent=-1).encode()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Misfit(f"the value is not JSON: {error}") from None


def _plain(value: Any, shape: Shape, cells: Cells) -> Any:
    """As JSON can hold it. Bytes are written as in the HTTP API."""
    if value is None:
        return None
    match shape.kind:
        case "struct" | "union":
            return _members(value, shape, cells)
        case "list":
            return [_plain(item, shape.fields[0].shape, cells) for item in value]
        case "map":
            item_shape = shape.fields[1].shape
            return {_key(key): _plain(item, item_shape, cells) for key, item in value.items()}
        case "json":
            return msgspec.Raw(value.encode())
        case "binary":
            return to_data(value)
        case "decimal":
            return msgspec.Raw(format(value, "f").encode())
        case "float" | "double" if not math.isfinite(value):
            return _NOT_FINITE[str(value)]
        case "float":
            return _shortest(value)
        case "date" | "timestamp" | "local_timestamp":
            return _time(value, shape)
    return value


def _members(value: dict[str, Any], shape: Shape, cells: Cells) -> dict[str, Any]:
    members = {}
    for field in shape.fields:
        if field.source in value and not (isinstance(field, Member) and field.is_copy):
            # A long name is written again for each item of a list, and takes none of its bytes.
            cells.take(1 + len(field.source) // _NAME_CHARS_PER_CELL)
            members[field.source] = _plain(value[field.source], field.shape, cells)
    return members


def _key(key: object) -> str:
    return key if isinstance(key, str) else msgspec.json.encode(key).decode()


def _shortest(number: float) -> float:
    """0.1 in 32 bits would show as 0.10000000149011612."""
    for digits in range(1, 9):
        shorter = float(f"{number:.{digits}g}")
        if abs(shorter) < 3.4e38 and _FLOAT.pack(shorter) == _FLOAT.pack(number):
            return shorter
    return float(f"{number:.9g}")


def _time(number: int, shape: Shape) -> str | int:
    """Beyond the years 1 to 9999 it stays a number of days or microseconds."""
    try:
        if shape.kind == "date":
            return (_EPOCH + timedelta(days=number)).date().isoformat()
        time = _EPOCH + timedelta(microseconds=number)
    except OverflowError:
        return number
    return time.isoformat() + "Z" * (shape.kind == "timestamp")
