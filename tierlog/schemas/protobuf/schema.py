"""A Protobuf schema: one file, whose messages are told apart by an index before each value."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from tierlog.schemas.avro.binary import Cursor
from tierlog.schemas.errors import InvalidSchema, Misfit
from tierlog.schemas.layouts import Layout
from tierlog.schemas.limits import SCHEMA_DEPTH_MAX, Cells, checked_name
from tierlog.schemas.parsed import Event
from tierlog.schemas.protobuf.compatibility import all_messages, problems
from tierlog.schemas.protobuf.files import link
from tierlog.schemas.protobuf.readers import Read, Readers
from tierlog.schemas.source import Imports, Source

_Path = tuple[int, ...]
"""The position of a message in the file, and then of each that is declared inside it."""


class ProtobufSchema:
    def __init__(self, source: Source, imports: Imports) -> None:
        self.canonical = source.descriptor
        self._file = link(source.descriptor, imports)
        self.events: list[Event] = []
        self.layouts: list[Layout] = []
        self.messages: list[tuple[_Path, Any]] = []
        """Of each event: its place in the file, and its descriptor."""
        self._reads: list[tuple[Any, Read]] = []
        self._by_path: dict[_Path, int] = {}
        used = {
            field.message_type.full_name
            for message in all_messages(self._file)
            for field in message.fields
            if field.message_type not in (None, message)
        }
        readers, part_readers, parts = Readers(), Readers(), []
        for path, message in _with_paths(self._file.message_types_by_name.values(), ()):
            if path == (0,) or (len(path) == 1 and message.full_name not in used):
                self._add(path, message, readers, is_part=False)
            else:
                parts.append((path, message))
        # Written out, the parts of a large file can be too many. That is no reason to refuse it.
        with contextlib.suppress(InvalidSchema):
            for path, message in parts:
                self._add(path, message, part_readers, is_part=True)
        self.symbol_cells_max = max(readers.symbol_cells_max, part_readers.symbol_cells_max)

    def decode(self, payload: bytes, cells: Cells | None = None) -> tuple[int, dict[str, Any]]:
        index, start = self.locate(payload)
        message_class, read = self._reads[index]
        try:
            message = message_class.FromString(payload[start:])
            return index, read(message, cells or Cells())
        except DecodeError as error:
            raise Misfit(str(error)) from None

    def locate(self, payload: bytes) -> tuple[int, int]:
        """The value's event, and where its message starts."""
        # The path to the message is in Avro's numbers: a count, and no count stands for [0].
        cursor = Cursor(payload)
        count = min(cursor.read_long(), SCHEMA_DEPTH_MAX + 1)
        path = tuple(cursor.read_long() for _ in range(count)) if count else (0,)
        if path not in self._by_path:
            raise Misfit("the value's message is not one of the schema's event types")
        return self._by_path[path], len(payload) - cursor.unread_bytes

    def cannot_read(self, writer: Self) -> list[str]:
        return list(problems(self._file, writer._file))

    def _add(self, path: _Path, message: Any, readers: Readers, is_part: bool) -> None:
        shape, read, layout = readers.message(message)
        event = Event(checked_name(message.full_name), shape, is_part=is_part)
        self._by_path[path] = len(self.events)
        self._reads.append((message_factory.GetMessageClass(message), read))
        self.layouts.append(layout)
        self.messages.append((path, message))
        self.events.append(event)


def _with_paths(messages: Iterable[Any], parent: _Path) -> Iterator[tuple[_Path, Any]]:
    for position, message in enumerate(messages):
        if not message.GetOptions().map_entry:
            yield (*parent, position), message
            yield from _with_paths(message.nested_types, (*parent, position))
