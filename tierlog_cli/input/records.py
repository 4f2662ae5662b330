"""What the readers yield, and how a row becomes a record."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from tierlog_cli.input.text import BadLine

_NAMES_SHOWN_MAX = 20

Note = Callable[[str], None]
"""Tells the user of something that was left out or assumed."""
Fields = dict[str, Any]

to_json = msgspec.json.Encoder(decimal_format="number").encode


class InputRecord(NamedTuple):
    line: int
    key: bytes | None
    value: bytes


class Row(NamedTuple):
    line: int
    fields: Fields


class BadValue(Exception):
    """Whoever knows the line makes it a BadLine."""


class RowEncoder:
    """For a topic without a schema: a JSON object of the row as it is."""

    field_names: Collection[str] = ()

    def convert(self, row: Row) -> Fields:
        """The same names, with the values that `encode` takes."""
        return row.fields

    def encode(self, fields: Fields) -> bytes:
        return to_json(fields)


def row_records(
    rows: Iterable[Row], key_field: str | None, encoder: RowEncoder
) -> Iterator[InputRecord]:
    for row in rows:
        try:
            fields, key = encoder.convert(row), None
            if key_field is not None:
                key_field = find_field(row.fields, key_field, row.line)
                key = (
                    None if fields[key_field] is None else as_key(row.fields[key_field], key_field)
                )
            record = InputRecord(row.line, key, encoder.encode(fields))
        except BadValue as error:
            raise BadLine(row.line, str(error)) from None
        yield record


def as_key(value: object, name: str) -> bytes | None:
    """A blank value is no key, or compaction would let unrelated rows replace one another."""
    if isinstance(value, dict | list):
        raise BadValue(f"the field {name!r} holds no text or number to use as the key")
    if isinstance(value, str):
        return value.encode() if value.strip() else None
    if isinstance(value, bytes):
        return value or None
    return None if value is None else to_json(value)


def find_field(names: Collection[str], wanted: str, line: int) -> str:
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) > 1:
        raise BadLine(line, f"the key field {wanted!r} could be {alike[0]!r} or {alike[1]!r}")
    if not alike:
        raise BadLine(line, f"there is no key field {wanted!r} among: {listed(names)}")
    return alike[0]


def folded(name: str) -> str:
    """The same for `Unit Price`, `unit_price` and `unitPrice`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN_MAX]) + ", ..." * (len(shown) > _NAMES_SHOWN_MAX)
