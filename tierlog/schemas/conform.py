"""Bring rows that were typed under one version of a topic's columns to another version."""

from collections.abc import Callable

import pyarrow as pa

from tierlog.errors import Invalid
from tierlog.schemas.shapes import Field, Shape, arrow_field, arrow_type
from tierlog.schemas.topic import TopicSchema

CastLeaf = Callable[[pa.Array, Shape], pa.Array]


def conform(rows: pa.RecordBatch, schema: TopicSchema) -> pa.RecordBatch:
    """Give the rows exactly the typed columns of `schema`, after their other columns."""
    for field in schema.columns.top_fields:
        if field.name in rows.schema.names:
            column = reshape(rows.column(field.name), field.shape, _cast)
            rows = rows.drop_columns([field.name])
        else:
            column = pa.nulls(rows.num_rows, arrow_type(field.shape))
        rows = rows.append_column(arrow_field(field), column)
    return rows


def reshape(array: pa.Array, shape: Shape, cast: CastLeaf) -> pa.Array:
    """Match fields by name. Those that the array lacks are null."""
    if not shape.fields:
        return cast(array, shape)
    wanted = arrow_type(shape)
    if array.type == wanted:
        return array
    nulls = array.is_null()
    if shape.has_members:
        members = [_member(array, field, cast) for field in shape.fields]
        return pa.StructArray.from_arrays(members, fields=list(wanted), mask=nulls)
    # Arrow takes a mask only with offsets that are not a slice.
    offsets = pa.concat_arrays([array.offsets])
    last = shape.fields[-1].shape
    if shape.kind == "list":
        elements = reshape(array.values, last, cast)
        return pa.ListArray.from_arrays(offsets, elements, wanted, mask=nulls)
    keys, values = array.values.flatten()
    return pa.MapArray.from_arrays(offsets, keys, reshape(values, last, cast), wanted, mask=nulls)


def _member(struct: pa.StructArray, field: Field, cast: CastLeaf) -> pa.Array:
    index = struct.type.get_field_index(field.name)
    if index < 0:
        return pa.nulls(len(struct), arrow_type(field.shape))
    return reshape(struct.field(index), field.shape, cast)


def _cast(array: pa.Array, shape: Shape) -> pa.Array:
    try:
        # A long that became a double is rounded, as it is on conversion.
        return array.cast(arrow_type(shape), safe=shape.kind != "double")
    except pa.ArrowInvalid as error:
        raise Invalid(
            f"a field was widened after this read began, and a value needs the new type ({error}): "
            "start the read again"
        ) from None
