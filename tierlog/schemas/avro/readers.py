"""Turn an Avro type into its shape, a function that reads one value, and the layout of many."""

import math
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from tierlog.records.kernel import values as kernel
from tierlog.schemas import layouts, shapes
from tierlog.schemas.avro.binary import Cursor
from tierlog.schemas.avro.defaults import DefaultEncoder
from tierlog.schemas.avro.types import RecordField, Type
from tierlog.schemas.errors import BadField, Misfit
from tierlog.schemas.layouts import Layout, cast_to
from tierlog.schemas.limits import CELL_BYTES, JSON_DEPTH_MAX, Steps, checked_name, symbol_cells
from tierlog.schemas.parsed import (
    INT32,
    INT64,
    NO_DEFAULT,
    Member,
    exact_decimal,
    member_path,
    unscaled_decimal,
)
from tierlog.schemas.shapes import Shape
from tierlog.schemas.times import (
    DAYS_MAX,
    MICROS_MAX,
    Instant,
    checked_days,
    checked_micros,
    named_time,
)

Read = Callable[[Cursor], Any]
_ALWAYS_FIT = ("json", "boolean", "int", "long", "float", "double", "binary")
_TEXT_SCALE_MAX = 2000
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Reader(NamedTuple):
    shape: Shape
    read: Read
    layout: Layout = layouts.DECLINED


_BOOLEAN = Layout(kernel.FIXED, cast_to(pa.bool_()), range(2), size=1)
_INT = Layout(kernel.ZIGZAG, cast_to(pa.int32()), INT32)
_DATE = Layout(
    kernel.ZIGZAG, lambda days: days.cast(pa.int32()).view(pa.date32()), range(-DAYS_MAX, DAYS_MAX)
)
_PRIMITIVES = {
    "null": Reader(shapes.JSON, Cursor.read_null, Layout(kernel.NOTHING)),
    "boolean": Reader(shapes.BOOLEAN, Cursor.read_boolean, _BOOLEAN),
    "int": Reader(shapes.INT, Cursor.read_int, _INT),
    "long": Reader(shapes.LONG, Cursor.read_long, Layout(kernel.ZIGZAG)),
    "float": Reader(shapes.FLOAT, Cursor.read_float, layouts.FLOAT),
    "double": Reader(shapes.DOUBLE, Cursor.read_double, layouts.DOUBLE),
    "bytes": Reader(shapes.BINARY, Cursor.read_bytes, layouts.BYTES),
    "string": Reader(shapes.STRING, Cursor.read_string, layouts.TEXT),
}


def _timestamp(shape: Shape, unit: str) -> Reader:
    multiplier, divisor = {"millis": (1000, 1), "micros": (1, 1), "nanos": (1, 1000)}[unit]
    limit = min(MICROS_MAX * divisor // multiplier, INT64.stop)

    def read(cursor: Cursor) -> int:
        return checked_micros(cursor.read_long() * multiplier // divisor)

    def finish(numbers: pa.Array) -> pa.Array:
        return layouts.scaled(numbers, multiplier, divisor).view(shapes.arrow_type(shape))

    layout = Layout(kernel.ZIGZAG, finish, range(-limit, limit))
    return Reader(Instant(shape.kind, unit=unit), read, layout)


_LOGICAL = {
    ("int", "date"): Reader(
        Instant("date", unit="days"), lambda cursor: checked_days(cursor.read_int()), _DATE
    ),
    **{
        ("long", f"{prefix}timestamp-{unit}"): _timestamp(shape, unit)
        for prefix, shape in (("", shapes.TIMESTAMP), ("local-", shapes.LOCAL_TIMESTAMP))
        for unit in ("millis", "micros", "nanos")
    },
}


class Readers:
    def __init__(self) -> None:
        self.symbol_cells_max = 0
        self.has_empty_items = False
        """An array's items take no bytes, so a value's length does not bound their number."""
        self._steps = Steps()
        self._defaults = DefaultEncoder()
        self._enclosing: dict[str, list[Read]] = {}
        """The records being built. Each list gets its record's function once that exists."""

    def build(self, avro: Type, path: str = "", depth: int = 0) -> Reader:
        """`path` names the field in errors."""
        self._steps.take(depth)
        if avro.kind == "record":
            if avro.name in self._enclosing:
                return _recursion(self._enclosing[avro.name])
            return self._record(avro, path, depth + 1)
        if avro.kind == "union":
            return self._union(avro.children, path, depth)
        if avro.kind == "array":
            element, read, layout = self.build(avro.children[0], path, depth + 1)
            self.has_empty_items |= _takes_no_bytes(avro.children[0], set(self._enclosing))
            layout = Layout(kernel.BLOCKS, children=(layout,))
            return Reader(shapes.list_of(element), lambda c: [read(c) for _ in c.items()], layout)
        if avro.kind == "map":
            value, read, layout = self.build(avro.children[0], path, depth + 1)
            entry = layouts.members(kernel.RECORD, {"key": layouts.TEXT, "value": layout})
            layout = Layout(kernel.BLOCKS, layouts.as_map, children=(entry,))
            return Reader(shapes.map_of(shapes.STRING, value), _map(read, path), layout)
        if avro.kind == "enum":
            return self._enum(avro.attributes["symbols"])
        shape, read, layout = _scalar(avro)
        return Reader(shape, read if shape.kind in _ALWAYS_FIT else _lenient(read, path), layout)

    def _enum(self, names: list[str]) -> Reader:
        symbols = [(checked_name(name), symbol_cells(name)) for name in names]
        self.symbol_cells_max = max([self.symbol_cells_max, *(cells for _, cells in symbols)])

        def read_symbol(cursor: Cursor) -> str:
            symbol, cells = symbols[cursor.read_index(len(symbols))]
            if cells:
                cursor.cells.take(cells)
            return symbol

        def finish(indexes: pa.Array) -> pa.Array:
            return pa.array(names, pa.string()).take(indexes)

        return Reader(shapes.STRING, read_symbol, Layout(kernel.ZIGZAG, finish, range(len(names))))

    def _record(self, avro: Type, path: str, depth: int) -> Reader:
        finished = self._enclosing[avro.name] = []
        members = [(f, self.build(f.type, member_path(path, f.name), depth)) for f in avro.fields]
        del self._enclosing[avro.name]
        reads = [(field.name, member.read) for field, member in members]

        def read_record(cursor: Cursor) -> dict[str, Any]:
            cursor.cells.take(len(reads))
            record = {}
            for name, read in reads:
                try:
                    record[name] = read(cursor)
                except Misfit as misfit:
                    raise misfit.inside(name) from None
            return record

        finished.append(read_record)
        fields = [
            Member(
                field.name,
                member.shape,
                aliases=field.aliases,
                default=self._default(avro.name, field, member),
            )
            for field, member in members
        ]
        layout = _distinct(kernel.RECORD, [(field.name, member) for field, member in members])
        return Reader(Shape("struct", tuple(fields)), read_record, layout)

    def _default(self, record: str, field: RecordField, member: Reader) -> Any:
        if (encoded := self._defaults.of_field(field, [*self._enclosing, record])) is None:
            return NO_DEFAULT
        # Like a symbol, a default fills many rows without taking any of their bytes.
        cells = len(encoded) // CELL_BYTES * (1 + shapes.count_fields(member.shape))
        self.symbol_cells_max = max(self.symbol_cells_max, cells)
        try:
            return member.read(Cursor(encoded))
        except Misfit:
            return NO_DEFAULT

    def _union(self, branches: list[Type], path: str, depth: int) -> Reader:
        readers = [self.build(branch, path, depth) for branch in branches]
        reads, names = [reader.read for reader in readers], branch_names(branches)
        members = [(n, r.shape) for n, r in zip(names, readers, strict=True) if n is not None]
        layout = _distinct(
            kernel.UNION, [(n or "", r) for n, r in zip(names, readers, strict=True)]
        )
        if len(members) <= 1:
            only, shape = members[0] if members else ("", shapes.JSON)
            layout = layout._replace(finish=lambda union: union.field(only))
            return Reader(shape, lambda c: reads[c.read_index(len(reads))](c), layout)

        def read_union(cursor: Cursor) -> dict[str, Any] | None:
            index = cursor.read_index(len(reads))
            name = names[index]
            return None if name is None else {name: reads[index](cursor)}

        fields = [
            Member(name, reader.shape, aliases=tuple(a.rpartition(".")[2] for a in branch.aliases))
            for name, reader, branch in zip(names, readers, branches, strict=True)
            if name is not None
        ]
        return Reader(Shape("union", tuple(fields)), read_union, layout)


def _takes_no_bytes(avro: Type, enclosing: set[str]) -> bool:
    if avro.kind == "record" and avro.name not in enclosing:
        return all(_takes_no_bytes(f.type, enclosing | {avro.name}) for f in avro.fields)
    return avro.kind == "null" or (avro.kind == "fixed" and avro.attributes["size"] == 0)


def _distinct(op: int, members: list[tuple[str, Reader]]) -> Layout:
    named = {name: member.layout for name, member in members}
    return layouts.members(op, named) if len(named) == len(members) else layouts.DECLINED


def branch_names(branches: list[Type]) -> list[str | None]:
    uses = Counter(branch.short_name for branch in branches)
    return [
        None
        if branch.kind == "null"
        else (branch.name if uses[branch.short_name] > 1 else "") or branch.short_name
        for branch in branches
    ]


def _lenient(read: Read, path: str) -> Read:
    """The field's bytes have been read when it proves bad, so the next field is still found."""

    def read_or_note(cursor: Cursor) -> Any:
        try:
            return read(cursor)
        except BadField as problem:
            cursor.cells.problems.setdefault(path, problem)
            return None

    return read_or_note


def _map(read: Read, path: str) -> Read:
    read_key = _lenient(Cursor.read_string, path)

    def read_map(cursor: Cursor) -> dict[str, Any] | None:
        entries = {read_key(cursor): read(cursor) for _ in cursor.items()}
        return None if None in entries else entries

    return read_map


def _recursion(finished: list[Read]) -> Reader:
    """No column can hold a type that holds itself, so from there on the value is JSON text."""

    def read_again(cursor: Cursor) -> Any:
        cursor.recursion += 1
        if cursor.recursion > JSON_DEPTH_MAX:
            raise Misfit(f"the value nests more than {JSON_DEPTH_MAX} deep")
        value = finished[0](cursor)
        cursor.recursion -= 1
        return value if cursor.recursion else msgspec.json.encode(_as_json(value)).decode()

    return Reader(shapes.JSON, read_again)


def _as_json(value: Any) -> Any:
    """The encoder would write null for NaN, and a small decimal with an exponent."""
    match value:
        case dict():
            return {name: _as_json(item) for name, item in value.items()}
        case list():
            return [_as_json(item) for item in value]
        case float() if not math.isfinite(value):
            return _NOT_FINITE[str(value)]
        case Decimal():
            return format(value, "f")
    return value


def _scalar(avro: Type) -> Reader:
    attributes = avro.attributes
    logical = str(attributes.get("logicalType"))
    if avro.kind == "fixed":
        size = attributes["size"]
        layout = Layout(kernel.BYTES, size=size) if 0 <= size < INT32.stop else layouts.DECLINED
        plain = Reader(shapes.BINARY, lambda cursor: cursor.read_fixed(size), layout)
    else:
        plain = _PRIMITIVES[avro.kind]
    if logical == "decimal" and plain.shape == shapes.BINARY:
        return _decimal(plain, attributes.get("precision"), attributes.get("scale") or 0)
    if (avro.kind, logical) in _LOGICAL:
        return _LOGICAL[avro.kind, logical]
    name = logical if "logicalType" in attributes else attributes.get("connect.name")
    return plain._replace(shape=named_time(name, plain.shape))


def _decimal(plain: Reader, precision: object, scale: object) -> Reader:
    # Avro says to ignore a logical type that is not valid.
    if type(precision) is not int or type(scale) is not int:
        return plain
    if not 0 <= scale <= precision < 2**31 or precision == 0:
        return plain
    read = plain.read
    if precision > shapes.DECIMAL_DIGITS_MAX:
        return Reader(shapes.STRING, lambda cursor: _plain_digits(read(cursor), scale))
    shape = shapes.decimal_of(precision, scale)
    limit = min(10**precision, INT64.stop)

    def finish(unscaled: pa.Array) -> pa.Array:
        return unscaled.cast(pa.decimal128(38)).view(shapes.arrow_type(shape))

    layout = Layout(kernel.DECIMAL, finish, range(1 - limit, limit), plain.layout.size)
    return Reader(
        shape,
        lambda cursor: exact_decimal(unscaled_decimal(read(cursor), scale), shape),
        layouts.DECLINED if plain.layout is layouts.DECLINED else layout,
    )


def _plain_digits(unscaled: bytes, scale: int) -> str:
    if scale > _TEXT_SCALE_MAX:
        raise BadField(f"a decimal has more than {_TEXT_SCALE_MAX} digits after its point")
    return format(unscaled_decimal(unscaled, scale), "f")
