"""Convert many JSON objects at once with Arrow's parser.

It gives exactly what `values` would give, or nothing, and then the caller goes value by value.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from msgspec.structs import replace

from tierlog.schemas.conform import reshape
from tierlog.schemas.errors import Misfit
from tierlog.schemas.shapes import Shape, arrow_type
from tierlog.schemas.spelling import INTEGER, MISSING, NUMBER, TRUTH
from tierlog.schemas.text_cells import TextCell, cell_parser
from tierlog.schemas.times import has_times, parse_date, parse_timestamp

_PARSED_AS = {
    "boolean": pa.bool_(),
    "long": pa.int64(),
    "double": pa.float64(),
    "string": pa.string(),
    "timestamp": pa.string(),
    "date": pa.string(),
}
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"T[0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{1,6})?(Z|[+-][0-9]{2}:[0-9]{2})"
_TIMES = {
    "timestamp": (f"^{_DAY}{_CLOCK}$", parse_timestamp),
    "date": (f"^{_DAY}$", parse_date),
}
_CELL_CLOCK = r"[T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?"
_CELLS = {
    "boolean": TRUTH,
    "long": INTEGER,
    "double": NUMBER,
    "date": _DAY,
    "timestamp": f"{_DAY}{_CELL_CLOCK}(Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)",
    "local_timestamp": f"{_DAY}({_CELL_CLOCK})?",
}
_TEXT_BYTES_MAX = 1 << 30


class _Cells(Shape, frozen=True):
    """A column whose values are written as text cells."""


class BulkParser:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._options = pyarrow.json.ParseOptions(
            explicit_schema=pa.schema(list(_parsed_as(shape))), unexpected_field_behavior="ignore"
        )

    def parse(self, values: pa.Array) -> pa.Array | None:
        """`values` is binary, without nulls."""
        try:
            text = _lines(values)
            if text is None:
                return None
            options = pyarrow.json.ReadOptions(use_threads=False, block_size=text.size + 1)
            table = pyarrow.json.read_json(pa.BufferReader(text), options, self._options)
            if table.num_rows != len(values):
                return None
            columns = [column.combine_chunks() for column in table.columns]
            rows = pa.StructArray.from_arrays(columns, table.column_names)
            return reshape(rows, self._shape, _finish)
        except (pa.ArrowException, Misfit):
            return None


def bulk_parser(columns: Shape, own: Shape) -> BulkParser | None:
    """For the values of a schema with the shape `own`. None if they must go one by one."""
    shape = _as_written(columns, own)
    return BulkParser(shape) if shape else None


def _as_written(column: Shape, own: Shape | None) -> Shape | None:
    if isinstance(own, TextCell) and own.fills(column):
        return _Cells(column.kind)
    if column.kind not in ("struct", "list"):
        return column if column.kind in _PARSED_AS and not (own and has_times(own)) else None
    members, fields = {field.source: field.shape for field in own.fields} if own else {}, []
    for field in column.fields:
        if field.renamed or not (shape := _as_written(field.shape, members.get(field.source))):
            return None
        fields.append(replace(field, shape=shape))
    return replace(column, fields=tuple(fields))


def _parsed_as(shape: Shape) -> pa.DataType:
    if shape.kind == "struct":
        return pa.struct([(field.name, _parsed_as(field.shape)) for field in shape.fields])
    if shape.kind == "list":
        return pa.list_(_parsed_as(shape.fields[0].shape))
    return pa.string() if isinstance(shape, _Cells) else _PARSED_AS[shape.kind]


def _lines(values: pa.Array) -> pa.Buffer | None:
    """The values as one text, if each is sure to hold whole documents.

    No JSON document contains `}`, a line break and `{` in a row. So if every value starts with `{`
    and ends with `}`, none spills into the next, and as many rows as values means one row each.
    """
    texts = pc.ascii_rtrim(values.cast(pa.string()), " \t\r\n")
    if not pc.all(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))).as_py():
        return None
    whole = pa.ListArray.from_arrays([0, len(texts)], texts)
    text = pc.binary_join(whole, "\n")[0].as_buffer()
    return text if text.size < _TEXT_BYTES_MAX else None


def _from_cells(texts: pa.Array, shape: Shape) -> pa.Array:
    texts = pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(MISSING)), None, texts)
    usual = pc.match_substring_regex(texts, f"^{_CELLS[shape.kind]}$")
    if pc.all(pc.and_not(usual, pc.starts_with(texts, "0000")), min_count=0).as_py():
        column = texts.cast(arrow_type(shape))
        if shape.kind != "double" or not pc.any(pc.is_inf(column)).as_py():
            return column
    read = cell_parser(shape.kind)
    values = [None if text is None else read(text) for text in texts.to_pylist()]
    return pa.array(values, arrow_type(shape))


def _finish(parsed: pa.Array, shape: Shape) -> pa.Array:
    if isinstance(shape, _Cells):
        return _from_cells(parsed, shape)
    if shape.kind not in _TIMES:
        return parsed
    pattern, read = _TIMES[shape.kind]
    # Arrow also takes other spellings and the year 0, and refuses nanoseconds.
    usual = pc.and_not(pc.match_substring_regex(parsed, pattern), pc.starts_with(parsed, "0000"))
    if pc.all(usual, min_count=0).as_py():
        return parsed.cast(arrow_type(shape))
    numbers = [None if text is None else read(text) for text in parsed.to_pylist()]
    return pa.array(numbers, arrow_type(shape))
