"""Columns as Avro."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from spark_tiered_reader.encoding import fitting, pieces
from spark_tiered_reader.encoding.fitting import expect, inside, refuse_nulls
from spark_tiered_reader.encoding.pieces import Encode
from tierlog.schemas.avro.binary import long_bytes
from tierlog.schemas.avro.defaults import DefaultEncoder
from tierlog.schemas.avro.readers import Readers, branch_names
from tierlog.schemas.avro.schema import AvroSchema
from tierlog.schemas.avro.types import RecordField, Type
from tierlog.schemas.errors import Misfit
from tierlog.schemas.shapes import WRAPPED, arrow_type

_WHOLE = {"int": pa.int32(), "long": pa.int64()}
_FLOATING = {"float": pa.float32(), "double": pa.float64()}


def encoders(schema: AvroSchema) -> list[Encode]:
    """One for each of its events."""
    root = schema.root
    if root.kind == "record":
        return [partial(_encode, root)]
    if schema.events[0].name is None:
        return [partial(_wrapped, root)]
    return [
        partial(_branch, index, branch)
        for index, branch in enumerate(root.children)
        if branch.kind == "record"
    ]


def _wrapped(root: Type, rows: pa.Array) -> pa.Array:
    given = fitting.known_members(rows, [WRAPPED], "a schema that is no record")
    if root.kind == "bytes" and "logicalType" not in root.attributes and given:
        with inside(WRAPPED):  # Confluent's serializers leave out the length.
            return refuse_nulls(fitting.binary(given[WRAPPED]), rows.null_count)
    return pieces.joined(rows, [_member(rows, RecordField(WRAPPED, root, (), {}), given)])


def _encode(avro: Type, column: pa.Array) -> pa.Array:
    if pa.types.is_null(column.type):
        return column.cast(pa.binary())
    match avro.kind:
        case "record":
            given = fitting.known_members(column, [each.name for each in avro.fields], avro.name)
            return pieces.joined(column, [_member(column, each, given) for each in avro.fields])
        case "union":
            return _union(avro.children, column)
        case "array":
            counts, items = pieces.items_of(expect(column, fitting.is_list, "an array"))
            return _block(counts, _present(avro.children[0], items))
        case "map":
            counts, entries = pieces.items_of(expect(column, pa.types.is_map, "a map"))
            keys, values = entries.flatten()
            parts = [_sized(fitting.text(keys)), _present(avro.children[0], values)]
            return _block(counts, pieces.joined(entries, parts))
        case "enum":
            return pieces.zigzag(fitting.symbol_indexes(column, avro.attributes["symbols"]))
        case "null":
            if column.null_count < len(column):
                raise Misfit("the schema allows only null here")
            return pa.nulls(len(column), pa.binary())
    return _scalar(avro, column)


def _member(rows: pa.Array, field: RecordField, given: dict[str, pa.Array]) -> pa.Array | bytes:
    with inside(field.name):
        if field.name in given:
            return _present(field.type, given[field.name], rows.null_count)
        default = DefaultEncoder().of_field(field, ())
        if (absent := _null(field.type) if default is None else default) is None:
            raise Misfit("the struct lacks this field, and it has no default")
        return absent


def _present(avro: Type, column: pa.Array, enclosing_nulls: int = 0) -> pa.Array:
    """With its nulls written out."""
    encoded, null = _encode(avro, column), _null(avro)
    return refuse_nulls(encoded, enclosing_nulls) if null is None else encoded.fill_null(null)


def _null(avro: Type) -> bytes | None:
    kinds = [branch.kind for branch in avro.children] if avro.kind == "union" else []
    if "null" in kinds:
        return long_bytes(kinds.index("null"))
    return b"" if avro.kind == "null" else None


def _union(branches: list[Type], column: pa.Array) -> pa.Array:
    """A struct with a field for each branch, as in the typed columns, or else one branch's type."""
    names = branch_names(branches)
    choices = {name: (index, branches[index]) for index, name in enumerate(names) if name}
    if len(choices) == 1:
        return _branch(*choices.popitem()[1], column)
    given = fitting.members(column, list(choices)) if pa.types.is_struct(column.type) else {}
    if given and set(given) <= set(choices):
        return fitting.one_of([_branch(*choices[n], each) for n, each in given.items()], "a union")
    fit = [each for each in choices.values() if _takes(each[1], column)]
    if not fit:
        raise Misfit(f"the column fits no type of the union of {', '.join(choices)}")
    return _branch(*min(fit, key=lambda each: _distance(each[1], column.type)), column)


def _takes(avro: Type, column: pa.Array) -> bool:
    try:
        _encode(avro, column[:0])
    except Misfit:
        return False
    return True


def _distance(branch: Type, kind: pa.DataType) -> int:
    """The column's own type comes first, and a type that would round it comes last."""
    if branch.kind == "enum":
        return 1
    is_simple = branch.kind not in ("record", "array", "map")
    if is_simple and arrow_type(Readers().build(branch).shape) == kind:
        return 0
    return {"double": 2, "float": 3}.get(branch.kind, 1)


def _branch(index: int, avro: Type, column: pa.Array) -> pa.Array:
    return pieces.prefixed(long_bytes(index), _encode(avro, column))


def _block(counts: pa.Array, items: pa.Array) -> pa.Array:
    end = pc.if_else(pc.greater(counts, 0), b"\0", b"")
    return pieces.joined(counts, [pieces.zigzag(counts), pieces.regrouped(counts, items), end])


def _scalar(avro: Type, column: pa.Array) -> pa.Array:
    shape = Readers().build(avro).shape
    if avro.kind in _WHOLE:
        return pieces.zigzag(fitting.whole(column, _WHOLE[avro.kind], shape))
    if avro.kind in _FLOATING:
        return pieces.little_endian(fitting.floating(column, _FLOATING[avro.kind]))
    if avro.kind == "boolean":
        return pieces.little_endian(fitting.boolean(column))
    if avro.kind == "string":
        return _sized(fitting.text(column, shape))
    size = avro.attributes["size"] if avro.kind == "fixed" else None
    data = fitting.binary(column) if shape.kind == "binary" else _decimal(avro, column, size)
    if size is None:
        return _sized(data)
    if pc.not_equal(pc.binary_length(data), size).true_count:
        raise Misfit(f"the schema has exactly {size} bytes here")
    return data


def _decimal(avro: Type, column: pa.Array, size: int | None) -> pa.Array:
    precision, scale = avro.attributes["precision"], avro.attributes.get("scale") or 0
    decimals = fitting.decimal(column, precision, scale)
    shortest = pieces.unscaled(decimals)
    if size is None or pc.greater(pc.binary_length(shortest), size).true_count:
        return shortest
    return pieces.unscaled(decimals, size)


def _sized(data: pa.Array) -> pa.Array:
    return pieces.sized(data, pieces.zigzag)
