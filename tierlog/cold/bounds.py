"""The bounds and null counts of a file's typed columns, by which Iceberg's readers skip files.

They lie in the file's footer. No manifest has them, since an erasure must reach every copy.
"""

import decimal
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tierlog.records.row import FIELD_ID

BOUNDED_COLUMNS_MAX = 100
"""The first so many have bounds, and the chosen text fields."""
TEXT_CHARS_MAX = 64
_SURROGATES = range(0xD800, 0xE000)


class ColumnBounds(msgspec.Struct, frozen=True, array_like=True, gc=False):
    field_id: int
    nulls: int
    nans: int | None
    """None unless the column is of floating numbers."""
    lower: bytes | None
    upper: bytes | None
    """Both are in Iceberg's binary form. Engines differ on where NaN belongs, so a column that has
    one has neither."""


class BoundsBuilder:
    """`text_fields` are paths such as `data.city`."""

    def __init__(self, fields: Iterable[pa.Field], text_fields: Collection[str]) -> None:
        leaves = list(_leaves(fields, ()))
        plain = [leaf for leaf in leaves if not pa.types.is_string(leaf.kind)]
        chosen = [leaf for leaf in leaves if leaf.name in text_fields and leaf not in plain]
        self._columns = plain[:BOUNDED_COLUMNS_MAX] + chosen

    def add(self, rows: pa.Table) -> None:
        for column in self._columns:
            column.add(rows)

    def finish(self) -> tuple[ColumnBounds, ...]:
        return tuple(column.finish() for column in self._columns)


class _Column:
    def __init__(self, path: tuple[str, ...], field: pa.Field) -> None:
        self.name = ".".join(path)
        self.kind = field.type
        self._path = path
        self._id = int(field.metadata[FIELD_ID])
        self._nulls = 0
        self._nans = 0 if pa.types.is_floating(self.kind) else None
        self._extremes: list[Any] = []

    def add(self, rows: pa.Table) -> None:
        values = rows[self._path[0]]
        for name in self._path[1:]:
            values = pc.struct_field(values, [name])
        self._nulls += values.null_count
        if values.null_count == len(values):
            return
        if self._nans is not None:
            self._nans += pc.sum(pc.is_nan(values)).as_py()
        found = pc.min_max(values).values()
        seen = [each.value if pa.types.is_temporal(self.kind) else each.as_py() for each in found]
        self._extremes = [min(seen + self._extremes), max(seen + self._extremes)]

    def finish(self) -> ColumnBounds:
        lower = upper = None
        if self._extremes and pa.types.is_string(self.kind):
            lower, upper = _text_bounds(*self._extremes)
        elif self._extremes and not self._nans:
            least, greatest = self._extremes
            if self._nans is not None:
                least, greatest = least or -0.0, greatest or 0.0
            lower, upper = _encode(self.kind, least), _encode(self.kind, greatest)
        return ColumnBounds(self._id, self._nulls, self._nans, lower, upper)


def _leaves(fields: Iterable[pa.Field], path: tuple[str, ...]) -> Iterator[_Column]:
    """No filter can use the bounds of what is in a list or a map."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*path, field.name))
        elif not pa.types.is_nested(field.type) and not pa.types.is_binary(field.type):
            yield _Column((*path, field.name), field)


def _encode(kind: pa.DataType, value: Any) -> bytes:
    if pa.types.is_decimal(kind):
        unscaled = int(value.scaleb(kind.scale, decimal.Context(prec=kind.precision)))
        bits = (~unscaled if unscaled < 0 else unscaled).bit_length()
        return unscaled.to_bytes(bits // 8 + 1, signed=True)
    if pa.types.is_floating(kind):
        return struct.pack("<f" if kind.bit_width == 32 else "<d", value)
    return int(value).to_bytes(-(-kind.bit_width // 8), "little", signed=True)


def _text_bounds(least: str, greatest: str) -> tuple[bytes | None, bytes | None]:
    """A shortened upper bound ends with the next character, so that it is still above."""
    if len(greatest) > TEXT_CHARS_MAX:
        start = greatest[:TEXT_CHARS_MAX].rstrip(chr(sys.maxunicode))
        if not start:
            return None, None
        point = ord(start[-1]) + 1
        greatest = start[:-1] + chr(_SURROGATES.stop if point in _SURROGATES else point)
    return least[:TEXT_CHARS_MAX].encode(), greatest.encode()
