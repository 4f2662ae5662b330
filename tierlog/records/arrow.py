"""The cold row, and the way from entries to Arrow and from Arrow back to batches."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tierlog.errors import Corrupt
from tierlog.records.batch import (
    HEADER_BYTES,
    LOG_APPEND_TIME,
    NO_TIMESTAMP,
    SPAN_MAX,
    BatchHeader,
    empty_batch,
    split,
    write_header,
)
from tierlog.records.compression import inflate
from tierlog.records.entry import Aborted, Entry, Kind
from tierlog.records.kernel.decode import Records, RowsOut, StringsOut, Totals
from tierlog.records.kernel.encode import Rows, Strings
from tierlog.records.row import HEADER, HEADERS, SCHEMA, TIME
from tierlog.runtime.network import Buffer

__all__ = ["SCHEMA", "arrow_to_batches", "batch_to_arrow", "batches_to_arrow", "entries_to_arrow"]

CHUNK_BYTES = 16 << 20
"""An Arrow batch ends with the Kafka batch, or the part of a large one, that takes it past this."""
_PART_BYTES = 4 << 20
_ROW_BYTES = 44
"""What a row costs in Arrow beside its strings."""
_NO_TIMESTAMP_US = NO_TIMESTAMP * 1000


def entries_to_arrow(
    entries: Iterable[Entry], partition: int, aborted: Iterable[Aborted] = ()
) -> Iterator[pa.RecordBatch]:
    """The entries' rows, without markers and aborted records.

    They come in chunks, since a few compressed entries can inflate past any memory.
    """
    aborts: dict[int, list[Aborted]] = {}
    for abort in sorted(aborted):
        aborts.setdefault(abort.producer_id, []).append(abort)
    chunk: list[tuple[BatchHeader, memoryview, int]] = []
    chunk_bytes = 0
    for entry in entries:
        for header, batch in split(entry.batches):
            if header.control or not header.record_count or _is_aborted(header, aborts):
                continue
            for part, records in _in_parts(header, inflate(header, batch)):
                chunk.append((part, records, entry.arrival_ms))
                chunk_bytes += HEADER_BYTES + len(records) + part.record_count * _ROW_BYTES
                if chunk_bytes >= CHUNK_BYTES:
                    yield _to_arrow(chunk, partition)
                    chunk, chunk_bytes = [], 0
    if chunk:
        yield _to_arrow(chunk, partition)


def batches_to_arrow(batches: Iterable[memoryview]) -> Iterator[pa.RecordBatch]:
    """The same for batches of no log, whose `partition` and `arrival` are 0."""
    return entries_to_arrow((Entry(Kind.DATA, 0, 0, 0, 0, 0, 0, data) for data in batches), 0)


def batch_to_arrow(header: BatchHeader, inflated: memoryview) -> Iterator[pa.RecordBatch]:
    """The rows of a batch that is in no log yet, and so has no partition or time of arrival."""
    for part, records in _in_parts(header, inflated):
        yield _to_arrow([(part, records, 0)], 0)


def _in_parts(header: BatchHeader, records: memoryview) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Tiny records take several times their size as rows."""
    if len(records) <= _PART_BYTES:
        yield header, records
        return
    cursor, start = Records(header, records), 0
    while True:
        count, end = cursor.cut(_PART_BYTES, _ROW_BYTES)
        if not count:
            return
        yield replace(header, record_count=count), records[start:end]
        start = end


def _is_aborted(header: BatchHeader, aborts: dict[int, list[Aborted]]) -> bool:
    if not header.transactional or not (own := aborts.get(header.producer_id)):
        return False
    after = bisect_right(own, header.base_offset, key=lambda abort: abort.first_offset)
    return after > 0 and header.base_offset < own[after - 1].marker_offset


def _to_arrow(chunk: list[tuple[BatchHeader, memoryview, int]], partition: int) -> pa.RecordBatch:
    totals = Totals()
    for header, records, _ in chunk:
        totals.add(Records(header, records))
    rows, headers = totals.rows, totals.headers
    offsets, times, arrivals = (pa.allocate_buffer(8 * rows) for _ in range(3))
    types, header_ends = pa.allocate_buffer(4 * rows), _new_ends(rows)
    strings = (
        _new_strings(rows, totals.key_bytes),
        _new_strings(rows, totals.value_bytes),
        _new_strings(headers, totals.header_key_bytes),
        _new_strings(headers, totals.header_value_bytes),
    )
    out = RowsOut(
        tuple(map(_view, (offsets, times, types, arrivals, header_ends), "qqiqi")),  # type: ignore[arg-type]
        tuple(StringsOut(_view(p, "B"), _view(e, "i"), _view(d, "B")) for p, e, d in strings),
    )
    for header, records, arrival_ms in chunk:
        out.add(Records(header, records), arrival_ms)

    array = pa.Array.from_buffers
    keys, values, header_keys, header_values = strings
    has_time = pc.not_equal(array(pa.int64(), rows, [None, times]), _NO_TIMESTAMP_US)
    pairs = [
        array(pa.string(), headers, [None, *header_keys[1:]]),
        array(pa.binary(), headers, header_values),
    ]
    header = array(HEADER, headers, [None], children=pairs)
    columns = [
        pa.repeat(pa.scalar(partition, pa.int32()), rows),
        array(pa.int64(), rows, [None, offsets]),
        array(TIME, rows, [has_time.buffers()[1], times]),
        array(pa.int32(), rows, [None, types]),
        array(TIME, rows, [None, arrivals]),
        array(pa.binary(), rows, keys),
        array(pa.binary(), rows, values),
        array(HEADERS, rows, [None, header_ends], children=[header]),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def _new_ends(count: int) -> pa.Buffer:
    ends = pa.allocate_buffer(4 * (count + 1))
    _view(ends, "i")[0] = 0
    return ends


def _new_strings(count: int, data_bytes: int) -> list[pa.Buffer]:
    present = pa.py_buffer(bytearray((count + 7) // 8))
    return [present, _new_ends(count), pa.allocate_buffer(data_bytes)]


def _view(buffer: pa.Buffer | None, item: Literal["B", "i", "q"]) -> memoryview:
    if not buffer:
        return memoryview(bytearray()).cast(item)
    # Arrow may pad a buffer to a length that is no whole number of items.
    return memoryview(buffer)[: len(buffer) - len(buffer) % {"B": 1, "i": 4, "q": 8}[item]].cast(
        item
    )


def arrow_to_batches(
    rows: pa.RecordBatch | pa.Table, first_offset: int, end_offset: int, batch_bytes: int
) -> list[Buffer]:
    """Kafka batches that hold `rows` and cover [first_offset, end_offset) with no hole.

    A batch ends with its last record, so the one that covers an offset has a record from there on,
    or is empty. It passes `batch_bytes` only if its one record does.
    """
    parts = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
    parts = [part for part in parts if part.num_rows]
    if not parts:
        return [empty_batch(first_offset, end_offset)] if first_offset < end_offset else []
    starts = [first_offset, *(part["offset"][-1].as_py() + 1 for part in parts[:-1]), end_offset]
    return [
        batch
        for part, first, end in zip(parts, starts, starts[1:], strict=False)
        for batch in _to_batches(part, first, end, batch_bytes)
    ]


def _to_batches(
    rows: pa.RecordBatch, base_offset: int, end_offset: int, batch_bytes: int
) -> Iterator[Buffer]:
    column = rows["offset"]
    offsets = _numbers(column, "q")
    rising = pc.all(pc.less(column[:-1], column[1:]), min_count=0).as_py()
    if not rising or offsets[0] < base_offset or offsets[-1] >= end_offset:
        raise Corrupt(f"rows are out of order, or outside offsets {base_offset} to {end_offset}")
    micros = rows["timestamp"].cast(TIME).cast(pa.int64()).fill_null(_NO_TIMESTAMP_US)
    times = _numbers(pc.divide(micros, 1000), "q")
    types = _numbers(rows["timestamp_type"].cast(pa.int32()), "i")
    headers = rows["headers"]
    strings = (rows["key"], rows["value"], headers.values.field(0), headers.values.field(1))
    source = Rows(
        (offsets, times, types, _numbers(headers.offsets, "i")), tuple(map(_strings, strings))
    )
    while source.end_row < len(offsets):
        if (next_offset := offsets[source.end_row]) - base_offset >= SPAN_MAX:
            yield empty_batch(base_offset, next_offset)
            base_offset = next_offset
        source.plan(base_offset, base_offset + SPAN_MAX, batch_bytes - HEADER_BYTES)
        data = _view(pa.allocate_buffer(HEADER_BYTES + source.size), "B")  # It is not zeroed first.
        source.write(data[HEADER_BYTES:])
        first, end = source.first_row, source.end_row
        span = offsets[end - 1] + 1 - base_offset
        attributes = LOG_APPEND_TIME if types[first] else 0
        header = BatchHeader(
            base_offset,
            len(data),
            attributes,
            span - 1,
            times[first],
            source.max_timestamp,
            record_count=end - first,
        )
        write_header(data, header)
        yield data
        base_offset += span
    if base_offset < end_offset:
        yield empty_batch(base_offset, end_offset)


def _numbers(column: pa.Array, item: Literal["i", "q"]) -> memoryview:
    return _view(column.buffers()[1], item)[column.offset : column.offset + len(column)]


def _strings(column: pa.Array) -> Strings:
    if column.type not in (pa.binary(), pa.string()):
        column = column.cast(pa.binary())
    present, ends, data = column.buffers()
    return Strings(_view(present, "B"), _view(ends, "i"), _view(data, "B"), column.offset)
