"""Give a batch of rows its typed columns. A value that does not convert gets a reason instead."""

import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.schemas.bulk import BulkDecoder
from tierlog.schemas.conform import conform
from tierlog.schemas.errors import Misfit, excerpt
from tierlog.schemas.json_schema.bulk import BulkParser, bulk_parser
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.limits import CELLS_MAX
from tierlog.schemas.naming import Naming
from tierlog.schemas.records import HEADER_BYTES, RecordConverter
from tierlog.schemas.shapes import Shape, count_fields
from tierlog.schemas.topic import TopicSchema

PIECE_CELLS_MAX = 4 * CELLS_MAX
_NAME_CELLS = 16
"""Charged to each row for its `data_type`, so that a piece's names fit one Arrow array."""
_STEP_ROWS = 512
"""One odd value sends this many down the slow path with it."""
log = logging.getLogger(__name__)

_Typed = list[pa.Array]
"""The three typed columns."""


class Converter:
    """It only computes, and several threads may use it at once."""

    def __init__(self, schema: TopicSchema, columns_of: TopicSchema | None = None) -> None:
        """`columns_of` is another version of the schema, whose columns the rows are to have."""
        self.schema = schema
        self.version = schema.version
        self.is_current = schema.is_current
        self._columns_of = columns_of
        self.fields = (columns_of or schema).fields()
        self._own_fields = schema.fields()
        self._records = RecordConverter(schema)
        self._naming = Naming(schema, self._records)
        data = schema.columns.data
        self._parsers: dict[int, BulkParser | None] = {}
        self._binary = BulkDecoder(schema, self._records)
        self._row_cells = count_fields(data) + _NAME_CELLS
        self._byte_cells = _widest_item(data)

    @property
    def unknown_ids(self) -> frozenset[int]:
        return self._records.unknown_ids

    def add_columns(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Append the typed columns, computed from the column `value`."""
        values, errors = self._naming.named(rows)
        typed = self._typed(values)
        if errors is not None:
            typed[-1] = pc.coalesce(errors, typed[-1])
        for field, column in zip(self._own_fields, typed, strict=True):
            rows = rows.append_column(field, column)
        return rows if self._columns_of is None else conform(rows, self._columns_of)

    def typed_pieces(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The same in pieces of bounded size: in wide columns, small values take much memory."""
        value_bytes = pc.sum(pc.binary_length(rows.column("value"))).as_py() or 0
        cells = rows.num_rows * self._row_cells + value_bytes * self._byte_cells
        cells *= 1 + self._records.symbol_cells_max
        if cells <= PIECE_CELLS_MAX and self._records.has_empty_items:
            cells += self._empty_item_cells(self._naming.named(rows).values)
        if cells <= PIECE_CELLS_MAX or rows.num_rows == 1:
            yield self.add_columns(rows)
        else:
            half = rows.num_rows // 2
            yield from self.typed_pieces(rows.slice(0, half))
            yield from self.typed_pieces(rows.slice(half))

    def _empty_item_cells(self, values: pa.Array) -> int:
        """Unless the kernel has counted a value's items, they may take all that a record may."""
        left, items_max = values.to_pylist(), pc.max(pc.binary_length(values)).as_py() or 0
        self._binary.strike(left, items_max)
        item_cells = self._byte_cells * (1 + self._records.symbol_cells_max)
        counted = left.count(None)
        return int(counted * items_max * item_cells + (len(left) - counted) * CELLS_MAX)

    def _typed(self, values: pa.Array, in_kernel: bool = True) -> _Typed:
        if typed := self._as_json(values) or (self._in_kernel(values) if in_kernel else None):
            return typed
        if len(values) <= _STEP_ROWS:
            return self._one_by_one(values.to_pylist())
        steps = (values.slice(at, _STEP_ROWS) for at in range(0, len(values), _STEP_ROWS))
        return _concatenate([self._typed(step, in_kernel) for step in steps])

    def _in_kernel(self, values: pa.Array) -> _Typed | None:
        """For Avro and Protobuf. What the kernel declines goes the other ways."""
        try:
            groups = list(self._binary.groups(values))
        except MemoryError:
            raise
        except Exception:
            log.debug("values failed to convert in bulk", exc_info=True)
            return None
        if not groups:
            return None
        text = pa.string()
        parts = [
            [data, pa.repeat(pa.scalar(name, text), len(data)), pa.nulls(len(data), text)]
            for _, data, name in groups
        ]
        if len(groups[0].rows) == len(values):
            return parts[0]
        taken = pa.concat_arrays([group.rows for group in groups])
        rows = pc.indices_nonzero(values.is_valid()).cast(pa.int32())
        if len(taken) < len(rows):
            rest = rows.filter(pc.invert(pc.is_in(rows, taken)))
            parts.append(self._typed(values.take(rest), in_kernel=False))
            taken = pa.concat_arrays([taken, rest])
        order = pc.sort_indices(taken)
        return _spread([column.take(order) for column in _concatenate(parts)], values)

    def _as_json(self, values: pa.Array) -> _Typed | None:
        """For JSON objects that all name the same schema, or all name none."""
        present = values.drop_null()
        if not len(present):
            return None
        if pc.max(pc.binary_length(present)).as_py() * self._byte_cells > CELLS_MAX:
            return None
        first = present[0].as_py()
        try:
            schema_id, start = self._records.identify(first)
            schema = self._records.schema(schema_id)
        except Misfit:
            return None
        if not isinstance(schema, JsonSchema) or schema.wraps:
            return None
        if schema_id not in self._parsers:
            self._parsers[schema_id] = bulk_parser(self.schema.columns.data, schema.events[0].shape)
        if (parser := self._parsers[schema_id]) is None:
            return None
        if start:
            headers = pc.binary_slice(present, 0, HEADER_BYTES)
            if not pc.all(pc.equal(headers, pa.scalar(first[:HEADER_BYTES]))).as_py():
                return None
            present = pc.binary_replace_slice(present, 0, HEADER_BYTES, b"")
        data = parser.parse(present)
        if data is None:
            return None
        typed = [data, pa.repeat(pa.scalar(schema.title, pa.string()), len(data))]
        return [*_spread(typed, values), pa.nulls(len(values), pa.string())]

    def _one_by_one(self, values: list[bytes | None]) -> _Typed:
        try:
            return self._arrays([self._row(value) for value in values])
        except MemoryError:
            raise
        except Exception as error:
            # Whatever a library makes of a strange value, it must not hold up the topic's offload.
            if len(values) > 1:
                return _concatenate([self._one_by_one([value]) for value in values])
            log.debug("a value failed to convert", exc_info=True)
            return self._arrays([(None, None, excerpt(ascii(error)))])

    def _row(self, value: bytes | None) -> tuple[object, ...]:
        if value is None:
            return None, None, None
        try:
            return self._records.convert(value)
        except Misfit as misfit:
            return None, None, str(misfit)

    def _arrays(self, rows: list[tuple[object, ...]]) -> _Typed:
        return [
            pa.array([row[index] for row in rows], field.type)
            for index, field in enumerate(self._own_fields)
        ]


def _spread(typed: _Typed, values: pa.Array) -> _Typed:
    """From a row for each value that is not null, to a row for each value."""
    if not values.null_count:
        return typed
    valid = values.is_valid()
    positions = pc.subtract(pc.cumulative_sum(valid.cast(pa.int64())), 1)
    return [column.take(pc.if_else(valid, positions, None)) for column in typed]


def _concatenate(parts: list[_Typed]) -> _Typed:
    return [pa.concat_arrays(columns) for columns in zip(*parts, strict=True)]


def _widest_item(shape: Shape) -> int:
    """The cells that one byte of a value can take, as an empty item of a list or a map."""
    if shape.repeats:
        return count_fields(shape)
    return max((_widest_item(field.shape) for field in shape.fields), default=0)
