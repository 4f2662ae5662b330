"""Convert or check many Avro or Protobuf values at once, in the kernel.

What the kernel declines is left to `RecordConverter`, which alone says what is wrong with a value.

The libraries that decode into Arrow are kept up, but none is fit for what producers may send:

- pyruhvro 0.4 trusts an array's count, so 16 bytes take it many seconds. It also returns strings
  that are not UTF-8.
- polars-avro 0.13 trusts counts too, and reads only container files.
- ptars 0.0.25 panics on a length that overflows.
- protarrow 0.16 runs Python for each message.

The first three also fail a whole set of values for one bad one, without saying which.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

from tierlog.records.kernel.values import Walker
from tierlog.schemas.fit_arrays import default_cells, fit_array
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.layouts import Program
from tierlog.schemas.limits import CELLS_MAX
from tierlog.schemas.plans import Plan
from tierlog.schemas.records import RecordConverter
from tierlog.schemas.shapes import count_fields
from tierlog.schemas.topic import TopicSchema

_WALKS_MAX = 128
"""Over one set of values. Each takes those of one event type of one schema."""
_WALK_CELLS_MAX = 8 * CELLS_MAX
_HEAD_BYTES = 512
"""More than it takes to name a schema and an event type."""


class _EventType(NamedTuple):
    name: str | None
    program: Program
    plan: Plan
    items_max: int
    """With no more in its lists and maps, a value is surely within the limit on cells."""


class Group(NamedTuple):
    rows: pa.Array
    data: pa.Array
    name: str | None


class BulkDecoder:
    def __init__(self, schema: TopicSchema, records: RecordConverter) -> None:
        self._data = schema.columns.data
        self._records = records
        self._is_needed = any(source.type != "JSON" for source in schema.sources)
        self._types: dict[tuple[int, int], _EventType] = {}

    def strike(self, values: list[bytes | None], items_max: int = CELLS_MAX) -> None:
        """Put None in place of those that surely fit their schema, and have no more items."""
        waiting = bytearray(value is not None for value in values)
        for _, walker in self._walkers(waiting, lambda row: values[row] or b"", items_max):
            walker.strike(values, memoryview(waiting))

    def groups(self, values: pa.Array) -> Iterator[Group]:
        """The column `data` for most of the values, by event type. It may raise NotInBulk."""
        _, offsets, content = values.buffers()
        if not content:
            return
        ends = memoryview(offsets)[4 * values.offset :][: 4 * len(values) + 4].cast("i")
        data = memoryview(content).cast("B")
        waiting = bytearray(values.is_valid().cast(pa.uint8()).buffers()[1][: len(values)])

        def head(row: int) -> bytes:
            return bytes(data[ends[row] : ends[row + 1]][:_HEAD_BYTES])

        for kind, walker in self._walkers(waiting, head):
            buffer = pa.allocate_buffer(4 * len(values))
            rows = memoryview(buffer).cast("i")
            if count := walker.measure(ends, data, memoryview(waiting), rows):
                own = kind.program.decode(walker, ends, rows[:count])
                taken = pa.Array.from_buffers(pa.int32(), count, [None, buffer])
                yield Group(taken, fit_array(own, kind.plan, self._data), kind.name)

    def _walkers(
        self, waiting: bytearray, head: Callable[[int], bytes], items_max: int = CELLS_MAX
    ) -> Iterator[tuple[_EventType, Walker]]:
        """Each is for the first row that is still waiting, and for all that begin as it does."""
        row = -1
        for _ in range(_WALKS_MAX if self._is_needed else 0):
            if (row := waiting.find(1, row + 1)) < 0:
                return
            try:
                kind, prefix = self._event_type(head(row)[:_HEAD_BYTES])
            except Exception:
                continue  # Converted alone, the value fails again, and is given the reason.
            if kind:
                items = min(kind.items_max, items_max)
                yield kind, Walker(kind.program.nodes, memoryview(prefix), items, _WALK_CELLS_MAX)

    def _event_type(self, head: bytes) -> tuple[_EventType | None, bytes]:
        schema_id, start = self._records.identify(head)
        schema = self._records.schema(schema_id)
        if isinstance(schema, JsonSchema) or not (found := schema.locate(head[start:])):
            return None, b""
        index, length = found
        if (schema_id, index) not in self._types:
            event, program = schema.events[index], Program(schema.layouts[index])
            plan = self._records.planner.plan(schema_id, event)
            item_cells = len(program.layouts) * (2 + schema.symbol_cells_max)
            item_cells += count_fields(self._data) + default_cells(plan, self._data)
            items_max = CELLS_MAX // item_cells - 1
            self._types[schema_id, index] = _EventType(event.name, program, plan, items_max)
        kind = self._types[schema_id, index]
        return kind if kind.items_max >= 0 else None, head[: start + length]
