"""Finding out which files of a partition are intact, and which rows to take from each."""

import contextlib
import struct
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from offloader.context import Context
from offloader.files.replaced import ReplacedList
from tierlog.cold.files import SCAN_BYTES, scan_file
from tierlog.cold.layout import REPLACED_SUFFIX, ColdPartition
from tierlog.cold.manifest import ColdFile, Listed, Manifest, Page
from tierlog.cold.pages import fetch_named, fetch_page, find_files
from tierlog.cold.parquet import parse_footer
from tierlog.errors import Corrupt
from tierlog.records.entry import checksum

_TRAILER = struct.Struct("<I4s")


class Piece(NamedTuple):
    """The rows of a file that lie in a range of offsets."""

    file: ColdFile
    offsets: range

    @property
    def is_whole(self) -> bool:
        file = self.file
        return self.offsets.start <= file.first_offset and file.end_offset <= self.offsets.stop

    def select(self, rows: pa.Table) -> pa.Table:
        offset = pc.field("offset")
        return rows.filter((offset >= self.offsets.start) & (offset < self.offsets.stop))


async def unfold(context: Context, partition: ColdPartition, manifest: Manifest) -> list[ColdFile]:
    """Its files. A page that cannot be read stands there as one file, which is not intact."""

    async def open_page(page: Page) -> Sequence[Listed]:
        with contextlib.suppress(Corrupt):
            return await fetch_page(context.objects, partition, page)
        return [_unread(page.name, page.first_offset, page.end_offset, page.rows)]

    return await find_files(manifest.files, open_page)


async def replaced_names(
    context: Context, partition: ColdPartition, manifest: Manifest
) -> list[str]:
    """A list that is gone was swept, with all that it named."""
    names = [each.name for each in manifest.replaced]
    for name in names:
        with contextlib.suppress(Corrupt):
            if name.endswith(REPLACED_SUFFIX):
                listing = await fetch_named(context.objects, partition, name, ReplacedList)
                names += (each.name for each in listing.replaced)
    return names


def _unread(name: str, first_offset: int, end_offset: int, rows: int) -> ColdFile:
    return ColdFile(
        name=name,
        first_offset=first_offset,
        end_offset=end_offset,
        rows=rows,
        min_timestamp_ms=None,
        max_timestamp_ms=None,
        min_arrival_ms=0,
        max_arrival_ms=0,
        size_bytes=-1,
        crc32c=0,
        footer_bytes=0,
        footer_crc32c=0,
    )


async def is_intact(context: Context, partition: ColdPartition, file: ColdFile) -> bool:
    try:
        size_bytes, crc32c, _ = await _read_through(context, partition.file_key(file.name))
    except Corrupt:
        return False
    return (size_bytes, crc32c) == (file.size_bytes, file.crc32c)


async def describe(context: Context, partition: ColdPartition, name: str) -> ColdFile | None:
    """Enough to read a file that no manifest lists, and no more. None if it is damaged."""
    key, blocking = partition.file_key(name), context.runtime.blocking
    try:
        size_bytes, crc32c, ending = await _read_through(context, key)
        data = ending[-_TRAILER.unpack(ending[-_TRAILER.size :])[0] - _TRAILER.size :]

        def file(first_offset: int = 0, end_offset: int = 0, rows: int = 0) -> ColdFile:
            return replace(
                _unread(name, first_offset, end_offset, rows),
                size_bytes=size_bytes,
                crc32c=crc32c,
                footer_bytes=len(data),
                footer_crc32c=checksum(data),
            )

        footer = await blocking(parse_footer, data, file(), context.objects.url_of(key))
        groups = footer.groups
        found = file(groups[0].first_offset, groups[-1].end_offset, footer.metadata.num_rows)
        whole = Piece(found, range(found.first_offset, found.end_offset))
        return found if await count_rows(context, partition, whole) == found.rows else None
    except (Corrupt, pa.ArrowException, OSError, struct.error, KeyError, TypeError):
        # The last two are for a Parquet file that tierlog did not write.
        return None


async def count_rows(context: Context, partition: ColdPartition, piece: Piece) -> int:
    """It checks every row group's checksum on the way."""
    groups = scan_file(context.objects, context.runtime.blocking, partition, piece.file, ["offset"])
    return sum([piece.select(rows).num_rows async for rows in groups])


def cover(wanted: range, files: Sequence[ColdFile]) -> tuple[list[Piece], list[range]]:
    """Pieces without overlap, and the ranges that are in no file.

    Where files overlap, the fullest is taken. Compaction and erasure can be done again, but a mix
    of earlier and later files could hold a value without the record that deleted it.
    """
    pieces, holes, offset = [], [], wanted.start
    while offset < wanted.stop:
        around = [file for file in files if file.first_offset <= offset < file.end_offset]
        if around:
            best = max(around, key=lambda f: (f.rows / (f.end_offset - f.first_offset), f.rows))
            end_offset = min(best.end_offset, wanted.stop)
            pieces.append(Piece(best, range(offset, end_offset)))
        else:
            later = (file.first_offset for file in files if file.first_offset > offset)
            end_offset = min([*later, wanted.stop])
            holes.append(range(offset, end_offset))
        offset = end_offset
    return pieces, holes


async def _read_through(context: Context, key: str) -> tuple[int, int, bytes]:
    """The object's size and checksum, and enough of its end to hold a footer."""
    size_bytes, crc32c, last = 0, 0, b""
    while True:
        data = await context.objects.get_range(key, size_bytes, SCAN_BYTES)
        size_bytes, crc32c = size_bytes + len(data), checksum(data, crc32c)
        if len(data) < SCAN_BYTES:
            return size_bytes, crc32c, last + data
        last = data
