"""Merge a schema's shape into a topic's columns. Columns are added and widened, never removed."""

import itertools
import re

from msgspec.structs import replace

from tierlog.schemas.shapes import (
    BOOLEAN,
    DECIMAL_DIGITS_MAX,
    DOUBLE,
    LONG,
    Field,
    Shape,
    decimal_of,
)

_WHOLE, _FLOATING = ("int", "long"), ("float", "double")
_PLACEHOLDER = Field("_empty", BOOLEAN)
"""Parquet cannot store a struct without fields."""
_UNSAFE_IN_NAMES = re.compile(r"[.`\x00-\x1f]")


class Merger:
    """Makes one new version of a topic's columns."""

    def __init__(self, version: int, next_field_id: int) -> None:
        self._version = version
        self.next_field_id = next_field_id
        self.renumbered = False
        """A column took a new id, so that Iceberg readers no longer find it in older files."""

    def merge(self, column: Shape, new: Shape) -> Shape:
        """`new` must be able to share the column."""
        if column.has_members:
            return replace(column, fields=self._merge_members(column.fields, new.fields))
        if column.repeats:
            pairs = zip(column.fields, new.fields, strict=True)
            merged = (replace(old, shape=self.merge(old.shape, part.shape)) for old, part in pairs)
            return replace(column, fields=tuple(merged))
        before = replace(column, earlier=())
        wide = _widest(before, new)
        if wide is None or wide == before:
            return column
        return replace(wide, earlier=(*column.earlier, (self._version, before)))

    def _merge_members(self, old: tuple[Field, ...], new: tuple[Field, ...]) -> tuple[Field, ...]:
        fields = list(old)
        names = {field.name.lower() for field in old}
        for member in new if old or new else (_PLACEHOLDER,):
            index = find_column(old, member)
            if index is None:
                name = _free_name(member, names)
                names.add(name.lower())
                renamed = "" if name == member.source else name
                fields.append(self._add(replace(member, renamed=renamed)))
                continue
            column = fields[index]
            fields[index] = replace(column, shape=self.merge(column.shape, member.shape))
            if not _promotes(column.shape, fields[index].shape):
                fields[index] = self._renumber(fields[index])
                self.renumbered = True
        return tuple(fields)

    def _add(self, field: Field) -> Field:
        field_id, shape = self._take_id(), field.shape
        if shape.has_members:
            children = self._merge_members((), shape.fields)
        else:
            children = tuple(map(self._add, shape.fields))
        return replace(field, id=field_id, shape=replace(shape, fields=children))

    def _renumber(self, field: Field) -> Field:
        field_id = self._take_id()
        children = tuple(map(self._renumber, field.shape.fields))
        return replace(field, id=field_id, shape=replace(field.shape, fields=children))

    def _take_id(self) -> int:
        self.next_field_id += 1
        return self.next_field_id - 1


def find_column(columns: tuple[Field, ...], member: Field) -> int | None:
    """The first column that the member can share. Later merges never change the answer."""
    for index, column in enumerate(columns):
        if column.source == member.source and _can_share(column.shape, member.shape):
            return index
    return None


def _can_share(column: Shape, new: Shape) -> bool:
    if column.has_members:
        return column.kind == new.kind
    if column.repeats:
        return column.kind == new.kind and all(
            _can_share(old.shape, part.shape)
            for old, part in zip(column.fields, new.fields, strict=True)
        )
    return _widest(column, new) is not None


def _widest(a: Shape, b: Shape) -> Shape | None:
    if a.kind == b.kind == "decimal":
        scale = max(a.scale, b.scale)
        precision = scale + max(a.precision - a.scale, b.precision - b.scale)
        return decimal_of(precision, scale) if precision <= DECIMAL_DIGITS_MAX else None
    if a.kind == b.kind:
        return a
    if a.kind in _WHOLE and b.kind in _WHOLE:
        return LONG
    return DOUBLE if a.kind in _WHOLE + _FLOATING and b.kind in _WHOLE + _FLOATING else None


def _promotes(old: Shape, new: Shape) -> bool:
    """Whether Iceberg lets a field change like this and keep its id."""
    if old.has_members:
        return True
    if old.repeats:
        return _promotes(old.fields[-1].shape, new.fields[-1].shape)
    return old.scale == new.scale and (old.kind in _WHOLE) == (new.kind in _WHOLE)


def _free_name(member: Field, taken: set[str]) -> str:
    """Spark ignores the case of names, and both it and Iceberg read a dot as a path."""
    plain = _UNSAFE_IN_NAMES.sub("_", member.source) or "_"
    by_kind = f"{plain}_{member.shape.kind}"
    numbered = (f"{by_kind}_{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain((plain, by_kind), numbered) if n.lower() not in taken)
