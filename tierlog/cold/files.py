"""Checked reads of a cold file's parts."""

from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile
from tierlog.cold.objects import ObjectStore
from tierlog.cold.parquet import RAW_COLUMNS, Footer, RowGroup, parse_footer, parse_group
from tierlog.runtime import Blocking

WHOLE_FILE_BYTES_MAX = 256 << 10
"""A file this small comes in one request."""
SCAN_BYTES = 8 << 20
"""A scan takes this much in one request, or one row group."""


class OpenFile(NamedTuple):
    key: str
    footer: Footer
    whole: bytes
    """Empty unless the file is small."""


async def open_file(
    objects: ObjectStore, blocking: Blocking, partition: ColdPartition, file: ColdFile
) -> OpenFile:
    key = partition.file_key(file.name)
    footer_position = file.size_bytes - file.footer_bytes
    if file.size_bytes <= WHOLE_FILE_BYTES_MAX:
        whole = await objects.get_range(key, 0, file.size_bytes)
        data = whole[footer_position:]
    else:
        whole, data = b"", await objects.get_range(key, footer_position, file.footer_bytes)
    return OpenFile(key, await blocking(parse_footer, data, file, objects.url_of(key)), whole)


async def read_span(objects: ObjectStore, file: OpenFile, position: int, size_bytes: int) -> bytes:
    if file.whole:
        return file.whole[position : position + size_bytes]
    return await objects.get_range(file.key, position, size_bytes)


async def read_groups(
    objects: ObjectStore, file: OpenFile, groups: Sequence[RowGroup]
) -> list[bytes]:
    """Neighbours, in one request. Each gets a copy of its bytes, so that it can be freed alone."""
    start = groups[0].position
    data = await read_span(
        objects, file, start, groups[-1].position + groups[-1].size_bytes - start
    )
    return [data[g.position - start : g.position - start + g.size_bytes] for g in groups]


async def scan_file(
    objects: ObjectStore,
    blocking: Blocking,
    partition: ColdPartition,
    file: ColdFile,
    columns: Sequence[str] = RAW_COLUMNS,
    from_offset: int = 0,
) -> AsyncGenerator[pa.Table, None]:
    """Each row group in turn, from the one that holds `from_offset`."""
    opened = await open_file(objects, blocking, partition, file)
    groups = opened.footer.groups
    data, position = b"", 0
    for number in range(opened.footer.seek(from_offset), len(groups)):
        group = groups[number]
        if group.position + group.size_bytes > position + len(data):
            position = group.position
            rest_bytes = file.size_bytes - file.footer_bytes - position
            size_bytes = max(group.size_bytes, min(SCAN_BYTES, rest_bytes))
            data = await read_span(objects, opened, position, size_bytes)
        start = group.position - position
        part = data[start : start + group.size_bytes]
        yield await blocking(parse_group, part, opened.footer, number, columns)
