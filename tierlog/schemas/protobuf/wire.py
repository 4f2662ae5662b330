"""The layouts of Protobuf's types."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor as Proto

from tierlog.records.kernel import values as kernel
from tierlog.schemas import layouts, shapes
from tierlog.schemas.layouts import Layout, cast_to
from tierlog.schemas.parsed import INT32
from tierlog.schemas.times import MICROS_MAX

_SECONDS_MAX = MICROS_MAX // 10**6


def _unsigned(bits: pa.Array) -> pa.Array:
    return bits.view(pa.uint64()).cast(pa.decimal128(20))


def _signed(bits: pa.Array) -> pa.Array:
    return bits.cast(pa.uint32()).view(pa.int32())


SCALARS = {
    Proto.TYPE_BOOL: Layout(kernel.VARINT, cast_to(pa.bool_()), range(2)),
    Proto.TYPE_INT32: Layout(kernel.VARINT, cast_to(pa.int32()), INT32),
    Proto.TYPE_SINT32: Layout(kernel.ZIGZAG, cast_to(pa.int32()), INT32),
    Proto.TYPE_UINT32: Layout(kernel.VARINT, allowed=range(2**32)),
    Proto.TYPE_INT64: Layout(kernel.VARINT),
    Proto.TYPE_SINT64: Layout(kernel.ZIGZAG),
    Proto.TYPE_UINT64: Layout(kernel.VARINT, _unsigned),
    Proto.TYPE_FIXED32: Layout(kernel.FIXED, size=4),
    Proto.TYPE_SFIXED32: Layout(kernel.FIXED, _signed, size=4),
    Proto.TYPE_FIXED64: Layout(kernel.FIXED, _unsigned, size=8),
    Proto.TYPE_SFIXED64: Layout(kernel.FIXED, size=8),
    Proto.TYPE_FLOAT: layouts.FLOAT,
    Proto.TYPE_DOUBLE: layouts.DOUBLE,
    Proto.TYPE_STRING: layouts.TEXT,
    Proto.TYPE_BYTES: layouts.BYTES,
}


def message(descriptor: Any, fields: Mapping[str, Layout]) -> Layout:
    if descriptor.extension_ranges:
        return layouts.DECLINED
    placed = {field.name: _placed(field, fields[field.name]) for field in descriptor.fields}
    return layouts.members(kernel.MESSAGE, placed)


def _placed(field: Any, layout: Layout) -> Layout:
    if_absent = kernel.IS_NULL if field.has_presence else kernel.IS_ZERO
    if field.is_required or (layout.op == kernel.DECLINED and not field.has_presence):
        if_absent = kernel.IS_DECLINED
    one_of = field.containing_oneof.name if field.containing_oneof else ""
    return layout._replace(number=field.number, if_absent=if_absent, one_of=one_of)


def list_of(item: Layout) -> Layout:
    return Layout(kernel.REPEATED, children=(item,))


def map_of(key: Layout, value: Layout) -> Layout:
    """Writers send both parts of an entry, even those that are zero."""
    parts = {
        name: part._replace(number=number, if_absent=kernel.IS_DECLINED)
        for number, name, part in ((1, "key", key), (2, "value", value))
    }
    entries = list_of(layouts.members(kernel.ENTRY, parts))
    return entries._replace(finish=partial(layouts.as_map, sort=True))


def enum(symbols: Mapping[int, str], is_closed: bool) -> Layout:
    """A closed one hides a number that it lacks. An open one shows it as text."""
    first = end = min(symbols)
    while end in symbols:
        end += 1

    def finish(numbers: pa.Array) -> pa.Array:
        indexes = pc.index_in(numbers, pa.array(list(symbols), pa.int64()))
        names = pa.array(list(symbols.values()), pa.string()).take(indexes)
        is_whole = names.null_count == numbers.null_count
        return names if is_whole else pc.coalesce(names, numbers.cast(pa.string()))

    return Layout(kernel.VARINT, finish, range(first, end) if is_closed else INT32)


def wrapper(value: Layout) -> Layout:
    only = {"value": value._replace(number=1, if_absent=kernel.IS_ZERO)}
    return layouts.members(kernel.MESSAGE, only, lambda wrappers: wrappers.field(0))


def _micros(times: pa.Array) -> pa.Array:
    seconds, nanos = times.flatten()
    micros = pc.add(pc.multiply(seconds, 10**6), pc.divide(nanos, 1000))
    return micros.view(shapes.arrow_type(shapes.TIMESTAMP))


_PART = Layout(kernel.VARINT, if_absent=kernel.IS_ZERO)
_PARTS = {
    "seconds": _PART._replace(number=1, allowed=range(-_SECONDS_MAX, _SECONDS_MAX)),
    "nanos": _PART._replace(number=2, allowed=range(10**9)),
}
TIMESTAMP = layouts.members(kernel.MESSAGE, _PARTS, _micros)
