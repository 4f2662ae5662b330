"""One key's records in the cold tier, from only the files and row groups that the indexes name."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.cold.key_index import find_groups, read_checked
from tierlog.cold.key_runs import find_words, read_blocks, slot_ranges, unindexed
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile, KeyRun, Listed, Manifest
from tierlog.cold.pages import overlaps
from tierlog.cold.ranges import joined, touches
from tierlog.cold.reader import BATCH_BYTES, ColdReader
from tierlog.records.arrow import arrow_to_batches
from tierlog.records.keys import hash_key
from tierlog.records.plain import Record, decode_batches, record_bytes
from tierlog.runtime.tasks import gather

T = TypeVar("T")
FILES_AT_ONCE = 16
GROUPS_AT_ONCE = 8
_BLOCK_BYTES = 32 << 10


class KeySearch(NamedTuple):
    """For records from `first_offset` to before `end_offset`, and `limit` of them at most."""

    key: bytes
    first_offset: int
    end_offset: int
    limit: int
    backwards: bool = False


class ColdKeys:
    def __init__(self, reader: ColdReader, partition: ColdPartition) -> None:
        self._reader = reader
        self._partition = partition

    async def find(self, search: KeySearch, bytes_max: int) -> list[Record]:
        """In the search's order. It also stops once the records have `bytes_max`."""
        if search.first_offset >= search.end_offset:
            return []
        find = partial(self._find, search, bytes_max)
        return await self._reader.with_manifest(self._partition, search.end_offset, find)

    async def _find(self, search: KeySearch, bytes_max: int, manifest: Manifest) -> list[Record]:
        records: list[Record] = []
        select = partial(_select, search)
        first_offset, end_offset = search.first_offset, search.end_offset
        ranges = await self._ranges(search, manifest)

        def is_next(listed: Listed) -> bool:
            return overlaps(listed, first_offset, end_offset) and touches(ranges, listed)

        while some := await self._reader.find_files(
            self._partition, manifest, is_next, FILES_AT_ONCE, search.backwards
        ):
            if search.backwards:
                end_offset = some[-1].first_offset
            else:
                first_offset = some[-1].end_offset
            named = itertools.chain(*await gather(self._groups(search, file) for file in some))
            for groups in _in_steps(named, min(search.limit, GROUPS_AT_ONCE)):
                reads = (self._reader.from_group(self._partition, *each, select) for each in groups)
                for record in itertools.chain(*await gather(reads)):
                    records.append(record)
                    bytes_max -= record_bytes(record)
                    if len(records) >= search.limit or bytes_max <= 0:
                        return records
        return records

    async def _ranges(self, search: KeySearch, manifest: Manifest) -> list[range]:
        """The offsets that may have the key."""
        first_offset, end_offset = search.first_offset, search.end_offset
        runs = manifest.key_runs
        near = (r for r in runs if r.first_offset < end_offset and first_offset < r.end_offset)
        named = await gather(self._slots(run, hash_key(search.key)) for run in near)
        return joined(itertools.chain(unindexed(runs, first_offset, end_offset), *named))

    async def _slots(self, run: KeyRun, hashed: int) -> list[range]:
        reader, partition = self._reader, self._partition

        async def read(first: int, end: int) -> bytes:
            load = partial(read_blocks, reader.objects, partition, run, first, end)
            key = partition.file_key(run.name), first, end
            return await reader.cached(key, (end - first) * _BLOCK_BYTES, load)

        return await slot_ranges(read, run, await find_words(read, run, hashed))

    async def _groups(self, search: KeySearch, file: ColdFile) -> list[tuple[ColdFile, int]]:
        reader, partition = self._reader, self._partition

        async def read(position: int, size_bytes: int, crc32c: int) -> bytes:
            span = (position, size_bytes, crc32c)
            load = partial(read_checked, reader.objects, partition, file, *span)
            return await reader.cached((partition.file_key(file.name), span), size_bytes, load)

        numbers = await find_groups(read, file, search.key)
        if numbers == []:
            return []
        groups = (await reader.open(partition, file)).footer.groups
        return [
            (file, number)
            for number in sorted(numbers or range(len(groups)), reverse=search.backwards)
            if groups[number].first_offset < search.end_offset
            and groups[number].end_offset > search.first_offset
        ]


def _in_steps(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while step := list(itertools.islice(rest, size)):
        yield step


def _select(search: KeySearch, rows: pa.Table) -> list[Record]:
    offsets = rows["offset"]
    inside = pc.and_(
        pc.greater_equal(offsets, search.first_offset), pc.less(offsets, search.end_offset)
    )
    rows = rows.filter(pc.and_(inside, pc.equal(rows["key"], pa.scalar(search.key, pa.binary()))))
    rows = rows[-search.limit :] if search.backwards else rows[: search.limit]
    if not rows:
        return []
    first_offset, last_offset = rows["offset"][0].as_py(), rows["offset"][-1].as_py()
    batches = arrow_to_batches(rows, first_offset, last_offset + 1, BATCH_BYTES)
    records = [record for batch in batches for record in decode_batches(batch)]
    return records[::-1] if search.backwards else records
