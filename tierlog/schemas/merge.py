"""Merge a schema's shape into a topic's columns. Columns are added and widened, never removed."""

import itertools
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tierlog.schemas.parsed import Member
from tierlog.schemas.shapes import (
    BOOLEAN,
    DECIMAL_DIGITS_MAX,
    DOUBLE,
    FLOATING,
    LONG,
    WHOLE,
    Field,
    Shape,
    decimal_of,
)
from tierlog.schemas.times import UNIT_NANOS, time_in, with_items

Path = tuple[str, ...]
"""The names that lead to a column."""

_PLACEHOLDER = Field("_empty", BOOLEAN)
"""Parquet cannot store a struct without fields."""
UNSAFE_IN_NAMES = re.compile(r"[.`\x00-\x1f]")


class Merger:
    """Makes one new version of a topic's columns, from all the topic's schemas in their order.

    With `keeps_plain`, it also makes the columns without which the first release cannot convert a
    record: a number for each named time, and `value` for a record that may be null.
    """

    def __init__(self, version: int, next_field_id: int, keeps_plain: bool = False) -> None:
        self._version = version
        self._keeps_plain = keeps_plain
        self.next_field_id = next_field_id
        self.omitted_plain = False
        self.units: dict[Path, str] = {}
        """A column of numbers keeps the unit of the first time that it held."""

    def merge(self, column: Shape, new: Shape, widens: bool = True, path: Path = ()) -> Shape:
        """`new` must be able to share the column. Unless `widens`, no column changes its type."""
        if column.has_members:
            return replace(column, fields=self._merge_members(column.fields, new, widens, path))
        if column.repeats:
            merged = (
                replace(old, shape=self.merge(old.shape, part.shape, widens, path))
                for old, part in zip(column.fields, new.fields, strict=True)
            )
            return replace(column, fields=tuple(merged))
        before = replace(column, earlier=())
        wide = _widest(before, new)
        if wide is None or wide == before:
            return column
        return replace(wide, earlier=(*column.earlier, (self._version, before)))

    def _merge_members(
        self, old: tuple[Field, ...], new: Shape, widens: bool, path: Path
    ) -> tuple[Field, ...]:
        fields, groups = list(old), by_source(old)
        places = {field.name.lower(): index for index, field in enumerate(old)}
        for member in new.fields if old or new.fields else (_PLACEHOLDER,):
            for wanted in self._wanted(member, groups.get(member.source, []), widens, path):
                column = find_column(groups.get(wanted.source, []), wanted.shape, widens)
                if column is None:
                    name = _free_name(wanted, places)
                    places[name.lower()] = len(fields)
                    fields.append(self._add(wanted, name, (*path, name)))
                else:
                    name = column.name
                    merged = self._merge_field(column, wanted.shape, widens, (*path, name))
                    fields[places[name.lower()]] = merged
                if (time := time_in(wanted.shape)) and time.unit:
                    self.units.setdefault((*path, name), time.unit)
        return tuple(fields)

    def _wanted(
        self, member: Field, columns: Sequence[Field], widens: bool, path: Path
    ) -> Iterator[Field]:
        """The columns that a member needs: as a rule one, of its own type."""
        time, column = time_in(member.shape), find_column(columns, member.shape, widens)
        is_copy = isinstance(member, Member) and member.is_copy
        if is_copy and column and not shares_fields(column.shape, member.shape):
            column = None
        if column or self._keeps_plain or not (is_copy or (time and time.real)):
            yield member
        else:
            self.omitted_plain = True
        if time and time.real:
            yield Field(member.source, with_items(member.shape, Shape(time.real)))
        elif time and column:
            unit = self.units.get((*path, column.name), time.unit)
            if UNIT_NANOS[time.unit] < UNIT_NANOS[unit]:
                yield Field(finer_source(member.source, time.unit), with_items(member.shape, LONG))

    def _merge_field(self, column: Field, new: Shape, widens: bool, path: Path) -> Field:
        merged = replace(column, shape=self.merge(column.shape, new, widens, path))
        return merged if _promotes(column.shape, merged.shape) else self._renumber(merged)

    def _add(self, field: Field, name: str, path: Path) -> Field:
        field_id, shape = self._take_id(), field.shape
        if shape.has_members:
            children = self._merge_members((), shape, True, path)
        else:
            children = tuple(self._add(child, child.source, path) for child in shape.fields)
        stored = Shape(shape.kind, children, shape.precision, shape.scale)
        return Field(field.source, stored, field_id, "" if name == field.source else name)

    def _renumber(self, field: Field) -> Field:
        field_id = self._take_id()
        children = tuple(map(self._renumber, field.shape.fields))
        return replace(field, id=field_id, shape=replace(field.shape, fields=children))

    def _take_id(self) -> int:
        self.next_field_id += 1
        return self.next_field_id - 1


def by_source(columns: Sequence[Field]) -> dict[str, list[Field]]:
    """A field whose type has changed has a column for each type."""
    groups: dict[str, list[Field]] = {}
    for column in columns:
        groups.setdefault(column.source, []).append(column)
    return groups


def finer_source(source: str, unit: str) -> str:
    """Of the column that a time of day gets when its own has too coarse a unit."""
    return f"{source}.{unit}"


def find_column(columns: Sequence[Field], shape: Shape, widens: bool = False) -> Field | None:
    """The first that can hold the shape: as it is, or with `widens` once it is widened."""
    return next((column for column in columns if _can_share(column.shape, shape, widens)), None)


def shares_fields(column: Shape, record: Shape) -> bool:
    """Shapes have no names, so this tells whether a struct was made for this record."""
    return not by_source(column.fields).keys().isdisjoint(by_source(record.fields))


def _can_share(column: Shape, new: Shape, widens: bool) -> bool:
    if column.has_members:
        return column.kind == new.kind
    if column.repeats:
        return column.kind == new.kind and all(
            _can_share(old.shape, part.shape, widens)
            for old, part in zip(column.fields, new.fields, strict=True)
        )
    wide = _widest(column, new)
    return wide is not None and (widens or _type_of(wide) == _type_of(column))


def _type_of(shape: Shape) -> tuple[str, int, int]:
    return shape.kind, shape.precision, shape.scale


def _widest(a: Shape, b: Shape) -> Shape | None:
    if a.kind == b.kind == "decimal":
        scale = max(a.scale, b.scale)
        precision = scale + max(a.precision - a.scale, b.precision - b.scale)
        return decimal_of(precision, scale) if precision <= DECIMAL_DIGITS_MAX else None
    if a.kind == b.kind:
        return a
    if a.kind in WHOLE and b.kind in WHOLE:
        return LONG
    return DOUBLE if a.kind in WHOLE + FLOATING and b.kind in WHOLE + FLOATING else None


def _promotes(old: Shape, new: Shape) -> bool:
    """Whether Iceberg lets a field change like this and keep its id."""
    if old.has_members:
        return True
    if old.repeats:
        return _promotes(old.fields[-1].shape, new.fields[-1].shape)
    return old.scale == new.scale and (old.kind in WHOLE) == (new.kind in WHOLE)


def _free_name(member: Field, taken: dict[str, int]) -> str:
    """Spark ignores the case of names, and both it and Iceberg read a dot as a path."""
    plain = UNSAFE_IN_NAMES.sub("_", member.source) or "_"
    by_kind = f"{plain}_{member.shape.kind}"
    numbered = (f"{by_kind}_{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain((plain, by_kind), numbered) if n.lower() not in taken)
