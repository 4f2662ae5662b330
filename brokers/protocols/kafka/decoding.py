"""Requests from bytes, by kafka-python's schemas and into its classes.

The library's own decoder is made for replies from a trusted broker: it follows negative lengths,
believes any count, and lets null through everywhere.
"""

import functools
import struct
import sys
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from brokers.protocols.kafka.call import Message
from tierlog.errors import Invalid

ITEMS_MAX = 100_000
"""Array elements and tagged fields in one request."""
STRING_BYTES_MAX = 2**15 - 1

ITEM_BYTES = 1 << 10
_HEADER = struct.Struct(">hhi")
BODY_AT = _HEADER.size
_INT16 = struct.Struct(">h")
_INT32 = struct.Struct(">i")
_INT8 = struct.Struct(">b")
_NUMBERS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "int64": "q",
    "float64": "d",
}


class Malformed(Invalid):
    code = "malformed_request"


class NeedsRoom(Exception):
    """The request has more items than there is memory for now."""

    def __init__(self, frame: memoryview) -> None:
        self.size_bytes = min(ITEMS_MAX, len(frame)) * ITEM_BYTES
        """The most that they can take."""


class Header(msgspec.Struct, frozen=True, gc=False):
    api_key: int
    version: int
    correlation_id: int


class Decoded(NamedTuple):
    client_id: str
    request: Message
    size_bytes: int
    """About what its items take, with the handler's work on each."""


class _Cursor:
    __slots__ = ("at", "data", "items_left", "items_with_no_room")

    def __init__(self, data: memoryview, at: int, room_bytes: int) -> None:
        self.data, self.at, self.items_left = data, at, ITEMS_MAX
        self.items_with_no_room = ITEMS_MAX - room_bytes // ITEM_BYTES

    def number(self, layout: struct.Struct) -> Any:
        self.at += layout.size
        return layout.unpack_from(self.data, self.at - layout.size)[0]

    def varint(self) -> int:
        number = 0
        for shift in (0, 7, 14, 21, 28):
            byte, self.at = self.data[self.at], self.at + 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise Malformed("a varint is too long")

    def take(self, size: int) -> memoryview:
        start, self.at = self.at, self.at + size
        if size < 0 or self.at > len(self.data):
            raise Malformed(f"a field claims {size} bytes, and {len(self.data) - start} are left")
        return self.data[start : self.at]

    def text(self, size: int) -> str:
        if size > STRING_BYTES_MAX:
            raise Malformed(f"a string is longer than {STRING_BYTES_MAX} bytes")
        return str(self.take(size), "utf-8")

    def items(self, count: int) -> range:
        self.items_left -= count
        if count < 0 or self.items_left < 0:
            raise Malformed(f"a list claims {count} items; a request may hold {ITEMS_MAX} in all")
        if self.items_left < self.items_with_no_room:
            if count > len(self.data) - self.at:
                raise Malformed(f"a list claims {count} items, and its request is shorter")
            raise NeedsRoom(self.data)
        return range(count)

    def uuid(self) -> UUID | None:
        return _uuid(bytes(self.take(16)))

    def tags(self, known: Mapping[int, tuple[str, "_Read"]], message: Message = None) -> None:
        """Sets the `known` fields of `message`, and skips the others."""
        if not self.data[self.at]:
            self.at += 1
            return
        for _ in self.items(self.varint()):
            tag, size = self.varint(), self.varint()
            if tag not in known:
                self.take(size)
                continue
            (name, read), end = known[tag], self.at + size
            setattr(message, name, read(self))
            if self.at != end:
                raise Malformed(f"the tagged field {name} is not {size} bytes long")


_Read = Callable[[_Cursor], Any]
_Step = Callable[[_Cursor, Message], None]
"""Sets one or more fields."""


@functools.lru_cache(maxsize=4096)
def _uuid(data: bytes) -> UUID | None:
    return UUID(bytes=data) if any(data) else None


def decode_header(frame: memoryview) -> Header:
    if len(frame) < BODY_AT:
        raise Malformed("a request is shorter than its header")
    return Header(*_HEADER.unpack_from(frame))


def decode_request(
    frame: memoryview, kind: Message, version: int, room_bytes: int = sys.maxsize
) -> Decoded:
    """Raises NeedsRoom."""
    flexible, read = _request_reader(kind, version)
    cursor = _Cursor(frame, BODY_AT, room_bytes)
    try:
        size = cursor.number(_INT16)
        client_id = "" if size == -1 else cursor.text(size)
        if flexible:
            cursor.tags({})
        # As in Kafka, bytes after the last field are ignored: some clients send them.
        request = read(cursor)
        return Decoded(client_id, request, (ITEMS_MAX - cursor.items_left) * ITEM_BYTES)
    except (struct.error, IndexError):
        raise Malformed("a request is cut short") from None
    except UnicodeDecodeError:
        raise Malformed("a string is not UTF-8") from None


@functools.cache
def _request_reader(kind: Message, version: int) -> tuple[bool, _Read]:
    flexible = kind.flexible_version_q(version)
    return flexible, _struct_reader(kind, version, flexible)


def _struct_reader(kind: Message, version: int, flexible: bool) -> _Read:
    present = [field for field in kind.fields.values() if field.for_version_q(version)]
    tagged = {
        field.tag: (field.name, _field_reader(field, version, flexible))
        for field in present
        if field.tagged_field_q(version)
    }
    steps: list[_Step] = []
    untagged = (field for field in present if field.tag not in tagged)
    for are_numbers, run in groupby(untagged, lambda field: field.type_str in _NUMBERS):
        if are_numbers:
            steps.append(_numbers_step(list(run)))
        else:
            steps += (_field_step(f.name, _field_reader(f, version, flexible)) for f in run)

    def read(cursor: _Cursor) -> Message:
        # The constructor is slow. A field that is not set reads as its default.
        message = object.__new__(kind)
        message._version = version
        for step in steps:
            step(cursor, message)
        if flexible:
            cursor.tags(tagged, message)
        return message

    return read


def _numbers_step(fields: list[Any]) -> _Step:
    names = [field.name for field in fields]
    layout = struct.Struct(">" + "".join(_NUMBERS[field.type_str] for field in fields))

    def step(cursor: _Cursor, message: Message) -> None:
        for name, number in zip(names, layout.unpack_from(cursor.data, cursor.at)):  # noqa: B905
            setattr(message, name, number)
        cursor.at += layout.size

    return step


def _field_step(name: str, read: _Read) -> _Step:
    return lambda cursor, message: setattr(message, name, read(cursor))


def _field_reader(field: Any, version: int, flexible: bool, in_list: bool = False) -> _Read:
    if field.type_str in _NUMBERS:
        layout = struct.Struct(">" + _NUMBERS[field.type_str])
        return lambda cursor: cursor.number(layout)
    if field.type_str == "uuid":
        return _Cursor.uuid
    nullable = field.nullable_for_version_q(version) and not in_list
    if field.is_struct():
        whole = _struct_reader(field.data_class, version, flexible)
        return lambda cursor: None if nullable and cursor.number(_INT8) < 0 else whole(cursor)
    read_body = _body_reader(field, version, flexible)
    prefix = _INT16 if field.type_str == "string" else _INT32

    def read(cursor: _Cursor) -> Any:
        size = cursor.varint() - 1 if flexible else cursor.number(prefix)
        return None if size == -1 and nullable else read_body(cursor, size)

    return read


def _body_reader(field: Any, version: int, flexible: bool) -> Callable[[_Cursor, int], Any]:
    if field.is_struct_array():
        read_item = _struct_reader(field.data_class, version, flexible)
    elif field.is_array():
        read_item = _field_reader(field.array_of, version, flexible, in_list=True)
    else:
        return _BODIES[field.type_str]
    return lambda cursor, count: [read_item(cursor) for _ in cursor.items(count)]


_BODIES: dict[str, Callable[[_Cursor, int], Any]] = {
    "string": _Cursor.text,
    "bytes": lambda cursor, size: bytes(cursor.take(size)),
    "records": lambda cursor, size: bytes(cursor.take(size)),
}
