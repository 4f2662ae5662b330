"""The Parquet file: plain for any reader, with an index of its row groups in the footer.

The manifest holds the footer's checksum and the footer holds each row group's, so a ranged read is
checked without the rest of the file.
"""

import bisect
import io
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tierlog import formats
from tierlog.cold.bounds import ColumnBounds
from tierlog.cold.manifest import ColdFile
from tierlog.errors import Corrupt, Unavailable
from tierlog.records.entry import checksum
from tierlog.records.row import HEADER, HEADERS, SCHEMA

INDEX_KEY = b"tierlog"
RAW_COLUMNS = tuple(SCHEMA.names)
_AT_ONCE_BYTES_MAX = 128 << 20


class RowGroup(msgspec.Struct, frozen=True, array_like=True, gc=False):
    first_offset: int
    end_offset: int
    max_timestamp_ms: int | None
    max_arrival_ms: int
    row_bytes: int
    """About what its raw columns take in memory."""
    position: int
    size_bytes: int
    crc32c: int


class FileIndex(formats.Stored, frozen=True, kw_only=True):
    """Its format version is that of the file."""

    groups: tuple[RowGroup, ...]
    bounds: tuple[ColumnBounds, ...] | msgspec.UnsetType = msgspec.UNSET
    """It needs no new format, since no release rewrites a footer."""


@dataclass(frozen=True, slots=True)
class Footer:
    url: str
    metadata: pq.FileMetaData
    groups: tuple[RowGroup, ...]
    bounds: tuple[ColumnBounds, ...]

    def seek(self, offset: int) -> int:
        """The number of the first row group with a row at or after `offset`."""
        return bisect.bisect_right(self.groups, offset, key=lambda group: group.end_offset)


def parse_footer(data: bytes, file: ColdFile, url: str) -> Footer:
    """`data` is the file's last `footer_bytes`."""
    if len(data) != file.footer_bytes or checksum(data) != file.footer_crc32c:
        raise Corrupt(f"{url} is damaged: its footer fails its checksum")
    metadata = pq.read_metadata(pa.BufferReader(data))
    index = formats.decode(metadata.metadata[INDEX_KEY], FileIndex, url)
    return Footer(url, metadata, index.groups, index.bounds or ())


def parse_group(
    data: bytes, footer: Footer, number: int, columns: Sequence[str] = RAW_COLUMNS
) -> pa.Table:
    """`data` is the bytes of that row group alone."""
    group = footer.groups[number]
    if len(data) != group.size_bytes or checksum(data) != group.crc32c:
        raise Corrupt(f"{footer.url} is damaged: row group {number} fails its checksum")

    def read(names: Sequence[str]) -> pa.Table:
        source = _Window(data, group.position)
        try:
            with pq.ParquetFile(source, metadata=footer.metadata, pre_buffer=False) as reader:
                return reader.read_row_group(number, list(names), use_threads=False)
        except MemoryError:
            raise Unavailable(f"there is no memory left to decode {footer.url}") from None

    if group.row_bytes <= _AT_ONCE_BYTES_MAX or "headers" not in columns:
        return read(columns)
    # Arrow takes three times a list's size to read it, which matters with millions of headers.
    keys, values = (
        read([f"headers.list.element.{name}"])["headers"].chunk(0) for name in ("key", "value")
    )
    pairs = pa.StructArray.from_arrays([keys.values.field(0), values.values.field(0)], type=HEADER)
    headers = pa.ListArray.from_arrays(keys.offsets, pairs, HEADERS)
    others = read([name for name in columns if name != "headers"])
    return others.append_column(SCHEMA.field("headers"), headers).select(list(columns))


class _Window(io.BytesIO):
    """Some bytes of a file, at the place that they have in it."""

    def __init__(self, data: bytes, position: int) -> None:
        super().__init__(data)
        self._data = memoryview(data)
        self._position = position

    def read_buffer(self, size: int) -> memoryview:
        """Arrow prefers this to `read`, which copies."""
        start = super().tell()
        return self._data[start : super().seek(min(start + size, len(self._data)))]

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_SET:
            position = max(position - self._position, 0)
        return super().seek(position, whence) + self._position

    def tell(self) -> int:
        return super().tell() + self._position
