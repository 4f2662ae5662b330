"""What `fit` does to one value, for an array. Where any value would get an error, it raises."""

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.schemas.errors import BadField
from tierlog.schemas.fit import caster, fitter, scaling
from tierlog.schemas.layouts import NotInBulk, scaled
from tierlog.schemas.limits import Cells
from tierlog.schemas.plans import ITSELF, Cast, Move, Plan
from tierlog.schemas.shapes import Shape, arrow_type, count_fields
from tierlog.schemas.times import Time

_WIDENINGS = ((pa.int32(), pa.int64()), (pa.float32(), pa.float64()))


def fit_array(own: pa.Array, plan: Plan, column: Shape) -> pa.Array:
    wanted = arrow_type(column)
    if own.null_count == len(own):
        return pa.nulls(len(own), wanted)
    nulls = own.is_null() if own.null_count else None
    if column.kind == "list":
        items = fit_array(own.values, plan, column.fields[0].shape)
        return pa.ListArray.from_arrays(own.offsets, items, wanted, mask=nulls)
    if column.kind == "map":
        keys = _widened(own.keys, wanted.key_type)
        items = fit_array(own.items, plan, column.fields[1].shape)
        return pa.MapArray.from_arrays(own.offsets, keys, items, wanted, mask=nulls)
    if isinstance(plan, list):
        members = _members(own, plan, column)
        return pa.StructArray.from_arrays(members, fields=list(wanted), mask=nulls)
    try:
        return _widened(own, wanted) if plan is None else _cast(own, plan, wanted)
    except (pa.ArrowInvalid, BadField) as error:
        raise NotInBulk(f"a value does not fit its column: {error}") from None


def default_cells(plan: Plan, column: Shape) -> int:
    """At least as many as the plan's defaults can add to a value, or to one item of it."""
    shapes = {field.name: field.shape for field in column.innermost.fields}
    return sum(
        len(str(move.default)) * (1 + count_fields(shape)) + default_cells(move.plan, shape)
        for move in (plan if isinstance(plan, list) else ())
        if (shape := shapes.get(move.column or ""))
    )


def _members(own: pa.Array, moves: list[Move], column: Shape) -> list[pa.Array]:
    shapes, filled = {field.name: field.shape for field in column.fields}, {}
    for source, name, plan, default in moves:
        if name and source is None:
            first_row = pc.if_else(own.is_valid(), 0, None)
            filled[name] = _default(default, plan, shapes[name]).take(first_row)
        elif name:
            member = own if source == ITSELF else own.field(source)
            filled[name] = fit_array(member, plan, shapes[name])
        elif name is None and own.field(source).null_count < len(own):
            raise NotInBulk("the topic has no column for a field")
    return [
        filled[name] if name in filled else pa.nulls(len(own), arrow_type(shape))
        for name, shape in shapes.items()
    ]


def _default(value: object, plan: Plan, column: Shape) -> pa.Array:
    fit, cells = fitter(plan, column), Cells()
    fitted = pa.array([fit(value, cells) if fit else value], arrow_type(column))
    if cells.problems:
        raise NotInBulk("a default does not fit its column")
    return fitted


def _widened(own: pa.Array, wanted: pa.DataType) -> pa.Array:
    if own.type == wanted:
        return own
    if (own.type, wanted) in _WIDENINGS or all(map(pa.types.is_decimal, (own.type, wanted))):
        return own.cast(wanted)
    raise NotInBulk(f"a column of {wanted} is given {own.type}")


def _cast(own: pa.Array, cast: Cast, wanted: pa.DataType) -> pa.Array:
    if cast.kind in ("string", "binary"):
        return own.cast(wanted)
    convert, cells = caster(cast), Cells()
    if isinstance(cast.own, Time) and not cast.own.unit:
        # Arrow reads fewer spellings of a time.
        texts = own.to_pylist()
        return pa.array([None if text is None else convert(text, cells) for text in texts], wanted)
    # The order stays, so all fit their column if the least and the greatest do.
    for number in pc.min_max(own).as_py().values():
        convert(number, cells)
    numbers = scaled(own.cast(pa.int64()), *scaling(cast))
    if pa.types.is_floating(wanted):
        return numbers.cast(pa.float64(), safe=False).cast(wanted)
    return numbers.cast(pa.int32() if wanted.bit_width == 32 else pa.int64()).view(wanted)
