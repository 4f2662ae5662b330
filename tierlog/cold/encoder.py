"""Rows in, the bytes of a Parquet file out, a piece at a time. Every call blocks."""

import functools
import io
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tierlog import formats
from tierlog.cold.bounds import BoundsBuilder, ColumnBounds
from tierlog.cold.key_index import ROW_GROUP_BYTES_MAX, KeyIndexBuilder
from tierlog.cold.manifest import ColdFile
from tierlog.cold.parquet import INDEX_KEY, FileIndex, RowGroup
from tierlog.errors import BrokenInvariant, require
from tierlog.records.entry import checksum
from tierlog.records.row import SCHEMA
from tierlog.runtime.network import Buffer

ROW_GROUP_BYTES = 4 << 20
"""In memory. Replay decodes a row group at a time."""
_PAGE_BYTES = 256 << 10
"""Stays in the processor's cache, which saves more time than the smaller window costs bytes."""
_HEADER_KEY, _HEADER_VALUE = "headers.list.element.key", "headers.list.element.value"
_RARELY_REPEATED = ("offset", "timestamp", "arrival", "value", _HEADER_VALUE)
"""Where these do repeat, zstd makes them as small as a dictionary would."""
_NEVER_PRUNED_BY = ("value", _HEADER_KEY, _HEADER_VALUE)


class TypedColumns(Protocol):
    """Columns that are derived from the raw ones, and stored after them."""

    @property
    def version(self) -> int: ...

    @property
    def fields(self) -> Sequence[pa.Field]: ...

    def typed_pieces(self, rows: pa.RecordBatch, /) -> Iterable[pa.RecordBatch]:
        """The rows with the columns added, in pieces of a bounded size."""


class FileEncoder:
    def __init__(
        self,
        row_group_bytes: int = ROW_GROUP_BYTES,
        typed: TypedColumns | None = None,
        indexes_keys: bool = False,
        bounded_text: Collection[str] = (),
    ) -> None:
        self.bounds: tuple[ColumnBounds, ...] = ()
        """Once the file is finished."""
        self._bounds = BoundsBuilder(typed.fields if typed else (), bounded_text)
        self.first_offset: int | None = None
        self._keys = KeyIndexBuilder() if indexes_keys else None
        if indexes_keys:
            row_group_bytes = min(row_group_bytes, ROW_GROUP_BYTES_MAX)
        self._row_group_bytes = row_group_bytes
        self._typed = typed
        self.schema_version = typed.version if typed else 0
        self._schema = pa.schema([*SCHEMA, *(typed.fields if typed else ())])
        self._sink = _Sink()
        self._writer = _open_writer(self._sink, self._schema)
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._groups: list[RowGroup] = []
        self._min_timestamps_ms: list[int] = []
        self._min_arrivals_ms: list[int] = []
        self._rows = self._tombstones = 0

    @property
    def ready_bytes(self) -> int:
        return self._sink.ready_bytes

    @property
    def size_bytes(self) -> int:
        return self._sink.tell()

    def take(self) -> list[bytes]:
        """The bytes made since the last call."""
        return self._sink.take()

    def add(self, rows: pa.RecordBatch) -> None:
        """`rows` has the raw columns, and follows the earlier rows."""
        if not rows.num_rows:
            return
        if self.first_offset is None:
            self.first_offset = rows["offset"][0].as_py()
        for piece in self._typed.typed_pieces(rows) if self._typed else [rows]:
            self._add_piece(piece)

    def finish(self, name: str) -> ColdFile:
        """End a file that has rows. `take` then gives the rest of it."""
        if self._waiting:
            self._write_group()
        groups = self._groups
        self.bounds = self._bounds.finish()
        index = formats.encode(FileIndex(groups=tuple(groups), bounds=self.bounds or msgspec.UNSET))
        self._writer.add_key_value_metadata({INDEX_KEY: index})
        # Parquet's footer points only backwards, so the writer need not know of these bytes.
        key_index = self._keys.write(self._sink.write) if self._keys else None
        footer_position = self._sink.start_span()
        self._writer.close()
        # The spans are right only if the writer held back nothing of a row group.
        require(self._sink.tell() - footer_position == self._sink.footer_bytes(), "spans are whole")
        timestamps_ms = [g.max_timestamp_ms for g in groups if g.max_timestamp_ms is not None]
        return ColdFile(
            name=name,
            first_offset=groups[0].first_offset,
            end_offset=groups[-1].end_offset,
            rows=self._rows,
            min_timestamp_ms=min(self._min_timestamps_ms, default=None),
            max_timestamp_ms=max(timestamps_ms, default=None),
            min_arrival_ms=min(self._min_arrivals_ms),
            max_arrival_ms=max(group.max_arrival_ms for group in groups),
            size_bytes=self._sink.tell(),
            crc32c=self._sink.crc32c,
            footer_bytes=self._sink.tell() - footer_position,
            footer_crc32c=self._sink.span_crc32c,
            tombstones=self._tombstones,
            schema_version=self.schema_version,
            key_index=key_index,
        )

    def _add_piece(self, rows: pa.RecordBatch) -> None:
        row_bytes = -(-rows.nbytes // rows.num_rows)
        while rows.num_rows:
            room = self._row_group_bytes - self._waiting_bytes
            part = rows.slice(0, -(-room // row_bytes))
            rows = rows.slice(part.num_rows)
            self._waiting.append(part)
            self._waiting_bytes += part.num_rows * row_bytes
            if self._waiting_bytes >= self._row_group_bytes:
                self._write_group()

    def _write_group(self) -> None:
        parts, self._waiting, self._waiting_bytes = self._waiting, [], 0
        rows = pa.Table.from_batches(parts, self._schema)
        row_bytes = rows.select(SCHEMA.names).nbytes
        first, end = rows["offset"][0].as_py(), rows["offset"][-1].as_py() + 1
        require(not self._groups or self._groups[-1].end_offset <= first, "rows are in order")
        position = self._sink.start_span()
        self._writer.write_table(rows, row_group_size=rows.num_rows)
        earliest_ms, latest_ms = _range_ms(rows["timestamp"])
        first_arrival_ms, last_arrival_ms = _range_ms(rows["arrival"])
        if first_arrival_ms is None or last_arrival_ms is None:
            raise BrokenInvariant("every row has an arrival time")
        span = (position, self._sink.tell() - position, self._sink.span_crc32c)
        self._groups.append(RowGroup(first, end, latest_ms, last_arrival_ms, row_bytes, *span))
        self._min_timestamps_ms += [] if earliest_ms is None else [earliest_ms]
        self._min_arrivals_ms.append(first_arrival_ms)
        self._rows += rows.num_rows
        self._bounds.add(rows)
        if self._keys:
            self._keys.add_group(rows["key"])
        if rows["value"].null_count:
            self._tombstones += pc.sum(is_tombstone(rows)).as_py()


def is_tombstone(rows: pa.Table) -> pa.ChunkedArray:
    return pc.and_(pc.is_valid(rows["key"]), pc.is_null(rows["value"]))


def _range_ms(times: pa.ChunkedArray) -> tuple[int | None, int | None]:
    found = pc.min_max(times.cast(pa.int64())).as_py()
    return (None, None) if found["min"] is None else (found["min"] // 1000, found["max"] // 1000)


def _open_writer(sink: "_Sink", schema: pa.Schema) -> pq.ParquetWriter:
    # Version 1 pages with plain or dictionary encoding are what every reader takes, Iceberg's
    # vectorized one included.
    leaves = _prunable_paths(schema)
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1,
        data_page_version="1.0",
        data_page_size=_PAGE_BYTES,
        use_dictionary=[path for path in leaves if path not in _RARELY_REPEATED],
        write_statistics=[path for path in leaves if path not in _NEVER_PRUNED_BY],
        write_page_checksum=True,
        store_decimal_as_integer=True,
        store_schema=False,
    )


@functools.lru_cache(maxsize=64)
def _prunable_paths(schema: pa.Schema) -> list[str]:
    """The columns that may have statistics and a dictionary, by which readers skip row groups.

    A floating column has neither. Its minimum and maximum leave NaN out, and to Java's dictionary
    filter -0.0 is not 0.0, so a filter would lose rows that match.
    """
    empty = io.BytesIO()
    pq.write_metadata(schema, empty)
    columns = pq.read_metadata(empty).schema
    return [column.path for column in columns if column.physical_type not in ("FLOAT", "DOUBLE")]


class _Sink(io.RawIOBase):
    """Keeps what the writer gives it, with checksums of the whole and of the current span."""

    def __init__(self) -> None:
        self.ready_bytes = self.crc32c = self.span_crc32c = 0
        self._size_bytes = 0
        self._ready: list[bytes] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size_bytes

    def write(self, data: Buffer) -> int:  # type: ignore[override]
        self._ready.append(data := bytes(data))
        self.ready_bytes += len(data)
        self._size_bytes += len(data)
        self.crc32c = checksum(data, self.crc32c)
        self.span_crc32c = checksum(data, self.span_crc32c)
        return len(data)

    def start_span(self) -> int:
        self.span_crc32c = 0
        return self._size_bytes

    def footer_bytes(self) -> int:
        """As the file's last eight bytes state it."""
        return int.from_bytes(b"".join(self._ready[-3:])[-8:-4], "little") + 8

    def take(self) -> list[bytes]:
        ready, self._ready, self.ready_bytes = self._ready, [], 0
        return ready
