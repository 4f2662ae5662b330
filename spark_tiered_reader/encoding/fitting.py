"""Which columns may stand for which of a schema's types. No number is changed to make it fit."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.schemas.errors import Misfit
from tierlog.schemas.merge import UNSAFE_IN_NAMES
from tierlog.schemas.shapes import Shape
from tierlog.schemas.times import UNIT_NANOS, Instant, Time

_DIGITS_MAX = 76
_Test = Callable[[pa.DataType], bool]


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_bytes(kind: pa.DataType) -> bool:
    return is_text(kind) or kind in (pa.binary(), pa.large_binary())


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def is_number(kind: pa.DataType) -> bool:
    return _is_exact(kind) or pa.types.is_floating(kind)


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def expect(column: pa.Array, fits: _Test, expected: str) -> pa.Array:
    if not fits(column.type):
        found = str(column.type).partition("<")[0]
        raise Misfit(f"the schema has {expected}, and the column is of type {found}")
    return column


@contextlib.contextmanager
def inside(name: str) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise misfit.inside(name) from None


def refuse_nulls(column: pa.Array, allowed: int = 0) -> pa.Array:
    """`allowed` counts the rows in which the enclosing struct is null."""
    if column.null_count > allowed:
        raise Misfit("the schema allows no null here")
    return column


def members(rows: pa.Array, names: Sequence[str]) -> dict[str, pa.Array]:
    """A struct's fields, under the schema's names. As in Spark, their case does not matter."""
    loose = {_loosely(name): name for name in names}
    found: dict[str, pa.Array] = {}
    for field, column in zip(rows.type, rows.flatten(), strict=True):
        name = field.name if field.name in names else loose.get(_loosely(field.name), field.name)
        if name in found:
            raise Misfit("the struct has this field twice").inside(name)
        found[name] = column
    return found


def known_members(rows: pa.Array, names: Sequence[str], owner: str) -> dict[str, pa.Array]:
    found = members(expect(rows, pa.types.is_struct, f"the record {owner}"), names)
    for name in found:
        if name not in names:
            raise Misfit(f"{owner} has no such field").inside(name)
    return found


def one_of(columns: Sequence[pa.Array], what: str) -> pa.Array:
    """In each row, the only one that is not null."""
    chosen = pc.coalesce(*columns)
    if sum(len(each) - each.null_count for each in columns) > len(chosen) - chosen.null_count:
        raise Misfit(f"a row sets more than one field of {what}")
    return chosen


def whole(column: pa.Array, kind: pa.DataType, shape: Shape | None = None) -> pa.Array:
    """If `shape` is that of a time, it also takes times, and rounds them down to its unit."""
    if is_time(column.type) and isinstance(shape, Time | Instant) and shape.unit:
        column = _counted(column, shape.unit)
    return _cast(expect(column, _is_exact, "a whole number"), kind)


def floating(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(expect(column, is_number, "a number").type):
        column = column.cast(pa.string())  # Arrow's own cast makes 19.99 into 19.990000000000002.
    numbers = column.cast(pa.float64(), safe=False)
    rounded = numbers.cast(kind)
    if pc.is_inf(rounded).true_count > pc.is_inf(numbers).true_count:
        raise Misfit("a number is too large for a float")
    return rounded


def decimal(column: pa.Array, precision: int, scale: int) -> pa.Array:
    expect(column, lambda kind: _is_exact(kind) or is_text(kind), "a decimal")
    if pa.types.is_integer(column.type):
        column = column.cast(pa.decimal256(20))
    return _cast(column, pa.decimal256(min(precision, _DIGITS_MAX), scale))


def text(column: pa.Array, shape: Shape | None = None) -> pa.Array:
    """If `shape` is that of a time, it also takes times."""
    if is_time(column.type) and isinstance(shape, Time):
        column = iso_time(column)
    return expect(column, is_text, "a string").cast(pa.binary())


def binary(column: pa.Array) -> pa.Array:
    return expect(column, is_bytes, "bytes").cast(pa.binary())


def boolean(column: pa.Array) -> pa.Array:
    return expect(column, pa.types.is_boolean, "a boolean").cast(pa.uint8())


def symbol_indexes(column: pa.Array, symbols: Sequence[str]) -> pa.Array:
    names = expect(column, is_text, "an enum").cast(pa.string())
    indexes = pc.index_in(names, pa.array(symbols, pa.string()))
    if unknown := names.filter(indexes.is_null()).drop_null():
        raise Misfit(f"the enum has no symbol {unknown[0].as_py()!r}")
    return indexes


def micros(times: pa.Array) -> pa.Array:
    """Since 1970. A time without a zone is in UTC."""
    return _cast(times, pa.timestamp("us")).view(pa.int64())


def iso_time(times: pa.Array) -> pa.Array:
    if pa.types.is_date(times.type):
        return times.cast(pa.string())
    spaced = micros(times).view(pa.timestamp("us")).cast(pa.string())
    return pc.binary_join_element_wise(pc.replace_substring(spaced, " ", "T"), "Z", "")


def floor_divide(numbers: pa.Array, divisor: int) -> pa.Array:
    quotients = pc.divide(numbers, divisor)
    rounded_up = pc.greater(pc.multiply(quotients, divisor), numbers)
    return pc.subtract(quotients, rounded_up.cast(pa.int64()))


def _counted(times: pa.Array, unit: str) -> pa.Array:
    if unit == "days":
        expect(times, pa.types.is_date, "a date")
    if unit == "nanos":
        return _cast(micros(times).view(pa.timestamp("us")), pa.timestamp("ns")).view(pa.int64())
    return floor_divide(micros(times), UNIT_NANOS[unit] // 1000)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return column.cast(kind)
    except pa.ArrowInvalid as error:
        raise Misfit(f"a value does not fit {kind}: {error}") from None


def _loosely(name: str) -> str:
    return UNSAFE_IN_NAMES.sub("_", name).lower()
