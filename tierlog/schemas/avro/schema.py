"""An Avro schema."""

from functools import partial
from typing import Any, Self

import msgspec
import pyarrow as pa

from tierlog.records.kernel.values import RECORD
from tierlog.schemas.avro.binary import Cursor, long_bytes
from tierlog.schemas.avro.compatibility import Resolution
from tierlog.schemas.avro.parser import Parser
from tierlog.schemas.avro.readers import Read, Readers, branch_names
from tierlog.schemas.avro.types import Type, normal_form
from tierlog.schemas.errors import InvalidSchema, Misfit
from tierlog.schemas.layouts import Layout, members
from tierlog.schemas.limits import Cells, load_schema_json
from tierlog.schemas.parsed import Event, Member
from tierlog.schemas.shapes import WRAPPED, Shape, struct_of, union_of
from tierlog.schemas.source import Imports, Source


class AvroSchema:
    def __init__(self, source: Source, imports: Imports) -> None:
        parser = Parser()
        for used in {used.id: used for _, used in imports}.values():
            parser.parse(used.text)
        imported = set(parser.named)
        self.root = parser.parse(source.text)
        if self.root.kind == "union" and not self.root.children:
            raise InvalidSchema("an empty union allows no value")
        self.flaws = parser.flaws
        document = normal_form(self.root, imported)
        self.meaning = msgspec.json.encode(document, order="sorted")
        """The same for all spellings of the schema."""
        self.text = source.text if parser.is_portable else msgspec.json.encode(document).decode()
        """A spelling that every consumer's library reads."""
        self.canonical = msgspec.json.encode(load_schema_json(self.text), order="sorted")

        self.events: list[Event] = []
        self.layouts: list[Layout] = []
        self._choices: list[tuple[int, Read]] = []
        readers = Readers()
        # A union of records at the top is how one subject holds several event types.
        kinds = {branch.kind for branch in self.root.children}
        self._chooses = self.root.kind == "union" and kinds - {"null"} == {"record"}
        if self._chooses and "null" in kinds:
            self._add_nullable(readers)
        else:
            for choice in self.root.children if self._chooses else [self.root]:
                self._add(choice, readers)
        self.symbol_cells_max = readers.symbol_cells_max
        self.has_empty_items = readers.has_empty_items

    def decode(
        self, payload: bytes, cells: Cells | None = None
    ) -> tuple[int, dict[str, Any] | None]:
        if self.root.kind == "bytes":
            # Confluent's serializers write these without Avro's length.
            payload = long_bytes(len(payload)) + payload
        cursor = Cursor(payload, cells)
        index, read = self._choices[cursor.read_index(len(self._choices)) if self._chooses else 0]
        value = read(cursor)
        if cursor.unread_bytes:
            raise Misfit(f"{cursor.unread_bytes} bytes are left after the value")
        return index, value

    def locate(self, payload: bytes) -> tuple[int, int] | None:
        """The value's event and where its layout starts, if it has both."""
        cursor = Cursor(payload)
        index, read = self._choices[cursor.read_index(len(self._choices)) if self._chooses else 0]
        if self.root.kind == "bytes" or read is Cursor.read_null:
            return None
        return index, len(payload) - cursor.unread_bytes

    def cannot_read(self, writer: Self) -> list[str]:
        return Resolution().problems(self.root, writer.root)

    def _add(self, avro: Type, readers: Readers) -> None:
        if avro.kind == "record":
            shape, read, layout = readers.build(avro)
            self._add_event(Event(avro.name, shape, avro.aliases), read, layout)
        else:
            shape, read, layout = readers.build(avro, WRAPPED)
            layout = members(RECORD, {WRAPPED: layout})
            self._add_event(Event(None, struct_of([(WRAPPED, shape)])), _wrapping(read), layout)

    def _add_nullable(self, readers: Readers) -> None:
        """The first release put such records into `data.value`. Where that exists, it is kept."""
        branches = self.root.children
        for avro, name in zip(branches, branch_names(branches), strict=True):
            if name is None:
                self._choices.append((0, Cursor.read_null))
                continue
            shape, read, layout = readers.build(avro)
            if all(member.source != WRAPPED for member in shape.fields):
                branch = name if len(branches) > 2 else None
                whole = union_of([(name, shape)]) if branch else shape
                shape = Shape("struct", (*shape.fields, Member(WRAPPED, whole, is_copy=True)))
                read = _copying(read, branch)
                layout = layout._replace(finish=partial(_with_copies, branch))
            self._add_event(Event(avro.name, shape, avro.aliases), read, layout)

    def _add_event(self, event: Event, read: Read, layout: Layout) -> None:
        self.layouts.append(layout)
        self._choices.append((len(self.events), read))
        self.events.append(event)


def _wrapping(read: Read) -> Read:
    return lambda cursor: {WRAPPED: read(cursor)}


def _copying(read: Read, branch: str | None) -> Read:
    def read_with_copy(cursor: Cursor) -> Any:
        record = read(cursor)
        return record | {WRAPPED: {branch: record} if branch else record}

    return read_with_copy


def _with_copies(branch: str | None, records: pa.Array) -> pa.Array:
    copies = pa.StructArray.from_arrays([records], [branch]) if branch else records
    names = [*(field.name for field in records.type), WRAPPED]
    return pa.StructArray.from_arrays([*records.flatten(), copies], names)
