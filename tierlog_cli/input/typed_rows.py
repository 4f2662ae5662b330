"""Writes rows as the topic's schema has them: as JSON, or in Confluent's Avro or Protobuf form."""

import io
from typing import Any

import msgspec

from tierlog.errors import Invalid
from tierlog.schemas.errors import excerpt
from tierlog.schemas.parsing import parse
from tierlog.schemas.shapes import Field
from tierlog.schemas.source import Source, find_imports
from tierlog.schemas.topic import TopicSchema
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_rows import UNNAMED
from tierlog_cli.input.fields import BadValue, Fields, Note, folded, listed, to_json
from tierlog_cli.input.records import Row, RowEncoder
from tierlog_cli.input.typed_values import TypedValues


def typed_encoder(document: bytes, spelling: Spelling, note: Note) -> RowEncoder:
    """Given the reply of the topic's `schema` route."""
    schema = TopicSchema.decode(document, "the topic's schema")
    sources, columns = {source.id: source for source in schema.sources}, schema.columns
    ids = [columns.plain_id] if columns.plain_id else columns.schema_ids
    events = [parse(sources[each], sources).events for each in ids]
    if len({event.name for each in events for event in each if not event.is_part}) != 1:
        raise Invalid("the topic has several event types, and a row does not say which one it is")
    source = sources[ids[-1]]
    kind = {"JSON": _JsonRows, "AVRO": _AvroRows, "PROTOBUF": _ProtobufRows}[source.type]
    encoder = kind(events[-1][0].shape.fields, TypedValues(spelling, kind is _AvroRows), note)
    encoder.prepare(source, sources)
    if kind is _JsonRows and not columns.plain_id:
        encoder.prefix = _prefix(source)
    return encoder


class _TypedRows(RowEncoder):
    keeps_other_columns = False

    def __init__(self, fields: tuple[Field, ...], values: TypedValues, note: Note) -> None:
        self.prefix = b""
        self._fields = {field.source: field for field in fields}
        self.field_names = self._fields.keys()
        self._values = values
        self._note = note
        self._by_column: dict[str, Field | None] = {}
        self._noted: set[str] = set()

    def prepare(self, source: Source, sources: dict[int, Source]) -> None:
        raise NotImplementedError

    def convert(self, row: Row) -> Fields:
        if not row.fields.keys() <= self._by_column.keys():
            self._match(row.fields)
        converted = dict(row.fields)
        for column, value in row.fields.items():
            if field := self._by_column[column]:
                try:
                    converted[column] = self._values.convert(value, field.shape)
                except BadValue as error:
                    raise BadValue(f"{str(value)[:40]!r} in column {column!r} {error}") from None
                if converted[column] is None and value and column not in self._noted:
                    self._noted.add(column)
                    self._note(f"In column {column!r}, {value!r} is taken for a missing value.")
        return converted

    def encode(self, fields: Fields) -> bytes:
        named = {}
        for column, value in fields.items():
            if field := self._by_column[column]:
                named[field.source] = value
            elif self.keeps_other_columns:
                named[column] = value
        return self.prefix + self._write(named)

    def _write(self, fields: Fields) -> bytes:
        raise NotImplementedError

    def _match(self, columns: Fields) -> None:
        """A column is the field of its name, or else the only one that is spelt alike."""
        for column in [each for each in columns if each not in self._by_column]:
            alike = [
                field for name, field in self._fields.items() if folded(name) == folded(column)
            ]
            unique = len(alike) == sum(folded(each) == folded(column) for each in columns) == 1
            field = self._by_column[column] = alike[0] if unique else self._fields.get(column)
            if field or self.keeps_other_columns:
                continue
            if not UNNAMED.fullmatch(column):
                raise BadValue(f"the topic's schema has no field for the column {column!r}")
            self._note(f"The topic's schema has no field for {column}, so it is left out.")


class _JsonRows(_TypedRows):
    keeps_other_columns = True

    def prepare(self, source: Source, sources: dict[int, Source]) -> None:
        document = msgspec.json.decode(source.text)
        self._document: dict[str, Any] = document if isinstance(document, dict) else {}

    def _match(self, columns: Fields) -> None:
        super()._match(columns)
        found = [field for field in self._by_column.values() if field]
        if "properties" in self._document and not found:
            raise BadValue(
                f"none of the columns {listed(columns)} is among the fields of the topic's "
                f"schema: {listed(self._fields)}"
            )
        others = [name for name, field in self._by_column.items() if not field]
        unfilled = [name for name, field in self._fields.items() if field not in found]
        if (others := [name for name in others if not UNNAMED.fullmatch(name)]) and unfilled:
            self._note(
                f"The schema has no field for {listed(others)}, "
                f"and the file no column for {listed(unfilled)}."
            )

    def _write(self, fields: Fields) -> bytes:
        return to_json(
            {name: each for name, each in fields.items() if each is not None or self._null(name)}
        )

    def _null(self, name: str) -> bool:
        """Whether a missing value is written as null. A property may be optional and forbid it."""
        described = self._document.get("properties", {}).get(name)
        if name not in self._fields or name in self._document.get("required", ()):
            return True
        return isinstance(described, dict) and "null" in described.get("type", ())


class _AvroRows(_TypedRows):
    def prepare(self, source: Source, sources: dict[int, Source]) -> None:
        import fastavro
        from fastavro.schema import SchemaParseException

        self.prefix, self._avro = _prefix(source), fastavro
        named: dict[str, Any] = {}
        used = {each.id: each for _, each in find_imports(source, sources)}
        try:
            for each in (*used.values(), source):
                self._schema: Any = fastavro.parse_schema(msgspec.json.decode(each.text), named)
        except (SchemaParseException, ValueError, msgspec.DecodeError) as error:
            raise Invalid(f"rows cannot be written in the topic's schema: {error}") from None
        record: Any = next(
            (each for each in _branches(self._schema) if _type_of(each) == "record"), {"fields": []}
        )
        self._types = {
            field["name"]: {*map(_type_of, _branches(field["type"]))} for field in record["fields"]
        }

    def _write(self, fields: Fields) -> bytes:
        record = {}
        for name, value in fields.items():
            types = self._types.get(name, set())
            value = None if value == "" and "string" not in types else value
            if value is not None or "null" in types:  # Else the field's default holds.
                record[name] = value
        written = io.BytesIO()
        try:
            self._avro.validate(record, self._schema)
            self._avro.schemaless_writer(written, self._schema, record)
        except (
            self._avro.validation.ValidationError,
            ValueError,
            TypeError,
            OverflowError,
        ) as error:
            raise _unfit(error) from None
        return written.getvalue()


class _ProtobufRows(_TypedRows):
    def prepare(self, source: Source, sources: dict[int, Source]) -> None:
        from google.protobuf import message_factory

        from tierlog.schemas.protobuf.files import link

        file = link(source.descriptor, find_imports(source, sources))
        first = next(iter(file.message_types_by_name.values()))
        self.prefix = _prefix(source) + b"\0"  # The index of the file's first message.
        self._message = message_factory.GetMessageClass(first)
        self._enums = {field.name for field in first.fields if field.enum_type}

    def _write(self, fields: Fields) -> bytes:
        from google.protobuf import json_format
        from google.protobuf.message import Error

        given = {name: each for name, each in fields.items() if each or name not in self._enums}
        try:
            return json_format.Parse(to_json(given), self._message()).SerializeToString()
        except (json_format.Error, Error) as error:
            raise _unfit(error) from None


def _prefix(source: Source) -> bytes:
    return b"\0" + source.id.to_bytes(4)


def _branches(avro_type: Any) -> list[Any]:
    return avro_type if isinstance(avro_type, list) else [avro_type]


def _type_of(branch: Any) -> Any:
    return branch["type"] if isinstance(branch, dict) else branch


def _unfit(error: Exception) -> BadValue:
    return BadValue(f"it does not fit the topic's schema: {excerpt(' '.join(str(error).split()))}")
