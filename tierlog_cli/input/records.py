"""What the readers yield, and how a row or a JSON value becomes a record."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from tierlog_cli.input.fields import BadValue, Fields, find_field, json_object, listed, to_json
from tierlog_cli.input.text import BadLine
from tierlog_cli.input.timestamps import Timestamps

_any_json = msgspec.json.Decoder(msgspec.Raw).decode


class InputRecord(NamedTuple):
    line: int
    key: bytes | None
    value: bytes
    timestamp_ms: int | None = None
    origin: bytes = b""
    """What the file says. Unlike the value, it does not depend on the topic's schema."""


class Row(NamedTuple):
    line: int
    fields: Fields


class RowEncoder:
    """For a topic without a schema: a JSON object of the row as it is."""

    field_names: Collection[str] = ()

    def convert(self, row: Row) -> Fields:
        """The same names, with the values that `encode` takes."""
        return row.fields

    def encode(self, fields: Fields) -> bytes:
        return to_json(fields)


class RecordMaker:
    def __init__(
        self, key_field: str | None, timestamps: Timestamps | None, folder_fields: Fields
    ) -> None:
        """Every record gets those `folder_fields` that it lacks."""
        self._key_field = key_field
        self._timestamps = timestamps
        self._folder_fields = folder_fields

    def from_rows(self, rows: Iterable[Row], encoder: RowEncoder) -> Iterator[InputRecord]:
        for row in rows:
            origin = to_json([*row.fields.values()])
            for column, value in self._folder_fields.items():
                row.fields.setdefault(column, value)
            try:
                fields, key = encoder.convert(row), None
                if (name := self._key_name(fields)) is not None and fields[name] is not None:
                    key = _as_key(row.fields[name], name)
                time_ms = self._timestamps.of(row.fields, is_row=True) if self._timestamps else None
                record = InputRecord(row.line, key, encoder.encode(fields), time_ms, origin)
            except BadValue as error:
                raise BadLine(row.line, str(error)) from None
            yield record

    def from_json(self, line: int, value: bytes) -> InputRecord:
        """Raises DecodeError if it is not JSON."""
        _any_json(value)
        origin = msgspec.json.format(value, indent=-1)
        if self._key_field is None and not (self._timestamps or self._folder_fields):
            return InputRecord(line, None, value, None, origin)
        if not value.startswith(b"{"):
            raise BadLine(line, "it is not a JSON object, so it has no fields")
        fields, key = json_object(value), None
        if more := {name: each for name, each in self._folder_fields.items() if name not in fields}:
            value = value[:-1] + b"," * bool(fields) + to_json(more)[1:]
            fields = json_object(value)
        try:
            if (name := self._key_name(fields)) is not None:
                text = bytes(fields[name])
                key = _as_key(msgspec.json.decode(text) if text[:1] in b'"[{n' else text, name)
            time_ms = self._timestamps.of(fields) if self._timestamps else None
        except BadValue as error:
            raise BadLine(line, str(error)) from None
        return InputRecord(line, key, value, time_ms, origin)

    def _key_name(self, names: Collection[str]) -> str | None:
        if self._key_field is None:
            return None
        if (name := find_field(names, self._key_field, "key")) is None:
            raise BadValue(f"there is no key field {self._key_field!r} among: {listed(names)}")
        return name


def _as_key(value: object, name: str) -> bytes | None:
    """A blank value is no key, or compaction would let unrelated rows replace one another."""
    if isinstance(value, dict | list):
        raise BadValue(f"the field {name!r} holds no text or number to use as the key")
    if isinstance(value, str):
        return value.encode() if value.strip() else None
    if isinstance(value, bytes):
        return value or None
    return None if value is None else to_json(value)
