"""Convert one JSON value to a topic's columns.

JSON describes itself, so a property that its own schema does not name still goes into the columns
of that name which it fits. Only one that its schema names can be an error.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from tierlog.schemas.errors import BadField, Misfit
from tierlog.schemas.fit import caster
from tierlog.schemas.json_schema.shape import OpenMap, type_name
from tierlog.schemas.json_schema.validator import pattern_matcher
from tierlog.schemas.limits import Cells
from tierlog.schemas.merge import Path, by_source
from tierlog.schemas.parsed import INT32, INT64, lenient, member_path
from tierlog.schemas.plans import Planner, Target, cast_for
from tierlog.schemas.shapes import Field, Shape, count_fields
from tierlog.schemas.times import Time, parse_date, parse_timestamp

Read = Callable[[Any, Cells], Any]
"""Takes a value that is not null."""
_Fill = Callable[[Any, Cells, dict[str, Any]], None]
"""Puts a property's value into a row."""

_FLOATS = msgspec.json.Decoder()
_DIGITS = msgspec.json.Decoder(float_hook=msgspec.Raw)


def parse_json(text: bytes, keep_digits: bool = True) -> Any:
    """With `keep_digits`, a number with a point or an exponent stays as it was written."""
    try:
        return (_DIGITS if keep_digits else _FLOATS).decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Misfit(f"the value is not JSON: {error}") from None


class Readers:
    def __init__(self, planner: Planner, is_plain: bool) -> None:
        """A plain value names no schema, so it may have been written for any of the versions."""
        self._planner = planner
        self._is_plain = is_plain

    def build(self, column: Shape, own: Shape | None, path: Path = (), unit: str = "") -> Read:
        """`own` is what the value's schema says of it. The function raises BadField."""
        match column.kind:
            case "struct":
                return self._struct(column, own, path)
            case "union":
                return _union(self._struct(column, own, path), own)
            case "list":
                return _list(self._item(column, own, path, unit), count_fields(column))
            case "map" if column.fields[0].shape.kind == "string":
                return self._map(column, own, path, unit)
        if isinstance(own, Time) and (cast := cast_for(own, column, unit)):
            read, convert = _SCALARS[own.kind], caster(cast)
            return lambda value, cells: convert(read(value, cells), cells)
        return _SCALARS.get(column.kind) or _never(column)

    def _item(self, column: Shape, own: Shape | None, path: Path, unit: str) -> Read:
        read = self.build(column.fields[-1].shape, own and own.fields[-1].shape, path, unit)
        return lenient(read, member_path(*path)) if own else read

    def _map(self, column: Shape, own: Shape | None, path: Path, unit: str) -> Read:
        read, width = self._item(column, own, path, unit), count_fields(column)
        is_named = pattern_matcher(own.patterns) if isinstance(own, OpenMap) else None
        read_free = self._item(column, None, path, unit) if is_named else read

        def read_map(value: Any, cells: Cells) -> list[tuple[str, Any]]:
            if type(value) is not dict:
                raise _wrong("object", value)
            cells.take(len(value) * width)
            if is_named is None:
                return [(k, None if v is None else read(v, cells)) for k, v in value.items()]
            entries = []
            for key, item in value.items():
                try:
                    read_item = read if is_named(key) else read_free
                    entries.append((key, None if item is None else read_item(item, cells)))
                except BadField:
                    continue
            return entries

        return read_map

    def _struct(self, column: Shape, own: Shape | None, path: Path) -> Read:
        columns = by_source(column.fields)
        declared = {field.source: field.shape for field in own.fields} if own else {}
        fills = {
            source: self._fill(declared.get(source), source, columns, path) for source in columns
        }

        def read_struct(value: Any, cells: Cells) -> dict[str, Any]:
            if type(value) is not dict:
                raise _wrong("object", value)
            row: dict[str, Any] = {}
            for source, item in value.items():
                if item is not None and source in fills:
                    fills[source](item, cells, row)
            return row

        return read_struct

    def _fill(
        self, own: Shape | None, source: str, columns: dict[str, list[Field]], path: Path
    ) -> _Fill:
        def reads(targets: Sequence[Target], shape: Shape | None) -> list[tuple[str, Read]]:
            return [(c.name, self.build(c.shape, shape, (*path, c.name), u)) for c, u in targets]

        targets = list(self._planner.targets(own, source, columns, path)) if own else []
        others = [Target(c) for c in columns[source] if all(c is not t.column for t in targets)]
        named = [(n, lenient(read, member_path(*path, source))) for n, read in reads(targets, own)]
        free = reads(others, None) if self._is_plain or not own else []

        def fill_named(item: Any, cells: Cells, row: dict[str, Any]) -> None:
            for name, read in named:
                row[name] = read(item, cells)

        def fill_all(item: Any, cells: Cells, row: dict[str, Any]) -> None:
            problems, fitted = len(cells.problems), False
            fill_named(item, cells, row)
            for name, read in free:
                try:
                    row[name], fitted = read(item, cells), True
                except BadField:
                    continue
            while fitted and len(cells.problems) > problems:
                cells.problems.popitem()

        return fill_all if free else fill_named


def _union(read_branches: Read, own: Shape | None) -> Read:
    declared = {field.source for field in own.fields} if own else set()

    def read_union(value: Any, cells: Cells) -> Any:
        branch = type_name(value).replace("integer", "number")
        row = read_branches({branch: value}, cells)
        if any(item is not None for item in row.values()):
            return row
        if branch in declared:
            return None
        raise BadField(f"this {type_name(value)} fits none of the field's types")

    return read_union


def _list(read: Read, width: int) -> Read:
    def read_list(value: Any, cells: Cells) -> list[Any]:
        if type(value) is not list:
            raise _wrong("array", value)
        cells.take(len(value) * width)
        return [None if item is None else read(item, cells) for item in value]

    return read_list


def _wrong(expected: str, value: object) -> BadField:
    return BadField(f"expected {expected}, found {type_name(value)}")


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
        # To JSON Schema, 1.0 is an integer.
        number = _decimal(value) if type(value) is msgspec.Raw else value
        if type(number) not in (int, Decimal):
            raise _wrong("integer", value)
        if not allowed.start <= number < allowed.stop:
            raise BadField("the integer is out of range")
        if number != int(number):
            raise _wrong("integer", value)
        return int(number)

    return read


def _decimal(digits: msgspec.Raw) -> Decimal:
    try:
        return Decimal(bytes(digits).decode())
    except InvalidOperation:
        raise BadField("the number is out of range") from None


def _number(value: Any, _: Cells) -> float:
    if type(value) not in (int, msgspec.Raw):
        raise _wrong("number", value)
    number = float(str(value) if type(value) is int else value)
    if math.isinf(number):
        raise BadField("the number is out of range")
    return number


_SCALARS: dict[str, Read] = {
    "boolean": _exactly(bool, "boolean"),
    "string": _exactly(str, "string"),
    "int": _whole(INT32),
    "long": _whole(INT64),
    "float": _number,
    "double": _number,
    "timestamp": lambda value, _: parse_timestamp(value),
    "date": lambda value, _: parse_date(value),
    "json": lambda value, _: msgspec.json.encode(value).decode(),
}
