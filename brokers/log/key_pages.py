"""The hot tier's index: the offsets whose key may have a given hash.

It lives in the owner's memory, in pages of consecutive offsets. A page is made as its records are
written. One that was dropped, or is from an earlier owner's time, is made anew from the entries.
"""

import asyncio
from bisect import bisect_right, insort
from dataclasses import dataclass

from brokers.log.context import LogContext
from brokers.log.key_memory import Shelf
from brokers.log.reading import Reading
from brokers.memory.decoding import inspect
from tierlog.records.batch import is_empty, split
from tierlog.records.entry import Entry
from tierlog.records.kernel.keys import HashTable
from tierlog.records.keys import hash_batch, hash_offsets

PAGE_ROWS_MIN, PAGE_ROWS_MAX = 256, 32_768
_ROW_BYTES, _PAGE_BYTES = 8, 1500
_READ_BYTES = 1 << 20
_MARKER = memoryview(bytes(8)).cast("Q")


@dataclass(slots=True)
class KeyPage:
    first_offset: int
    end_offset: int
    table: HashTable

    def find(self, hashed: int, first_offset: int, end_offset: int) -> list[int]:
        """The newest first."""
        base = self.first_offset
        rows = self.table.find(hashed, first_offset - base, end_offset - base)
        return [base + row for row in rows] if rows else rows


class KeyPages:
    def __init__(self, context: LogContext, reading: Reading) -> None:
        self.end_offset = reading.offsets.end
        """Counting the entries that are pending."""
        self.shelf = Shelf[int, KeyPage](context.key_memory.pages)
        self._blocking = context.runtime.blocking
        self._budget = context.budget
        self._reading = reading
        self._firsts: list[int] = []
        """Where the shelf's pages start, and some that it has dropped."""
        self._loading = asyncio.Lock()

    def add(self, hashes: memoryview | None) -> None:
        """For every entry, in order. A marker has no hashes."""
        rest = _MARKER if hashes is None else hashes
        while rest:
            page = self._kept(self.end_offset - 1)
            if page is None or page.table.rows == page.table.capacity:
                rows = max(len(rest), 2 * page.table.rows if page else 0)
                self._keep(page := _new_page(self.end_offset, rows))
            count = page.table.add(rest)
            page.end_offset = self.end_offset = self.end_offset + count
            rest = rest[count:]

    def skip(self, span: int) -> None:
        """In place of `add`. The pages are made if somebody asks for them."""
        self.end_offset += span

    def absent_from(self, hashed: int, first_offset: int, end_offset: int) -> int:
        """How far back from `end_offset` the pages in memory rule the hash out."""
        while end_offset > first_offset and (page := self._kept(end_offset - 1)):
            if found := page.find(hashed, first_offset, end_offset):
                return found[0] + 1
            end_offset = page.first_offset
        return max(first_offset, end_offset)

    def is_absent(self, hashed: int, first_offset: int, end_offset: int) -> bool:
        return self.absent_from(hashed, first_offset, end_offset) == first_offset

    async def page_at(self, offset: int) -> KeyPage:
        """`offset` is acknowledged. Raises Unavailable if it has left the hot tier."""
        if page := self._kept(offset):
            return page
        async with self._loading:
            return self._kept(offset) or await self._load(offset)

    async def _load(self, offset: int) -> KeyPage:
        segment = self._reading.hot_segment(offset)
        if not segment.replicas:
            return KeyPage(segment.first_offset, segment.sealed_end, HashTable(1))
        entry, *_ = await self._reading.hot_entries(offset, 0)
        if is_empty(entry.batches):
            return KeyPage(entry.first_offset, entry.end_offset, HashTable(1))
        aligned = offset - offset % PAGE_ROWS_MAX
        pages = self.shelf.items.values()
        earlier = (page.end_offset for page in pages if page.end_offset <= offset)
        later = (page.first_offset for page in pages if page.first_offset > offset)
        first_offset = max(aligned, segment.first_offset, *earlier)
        end_offset = min(aligned + PAGE_ROWS_MAX, segment.sealed_end, *later)
        page = _new_page(first_offset, end_offset - first_offset)
        while page.end_offset < end_offset:
            entries = await self._reading.hot_entries(page.end_offset, _READ_BYTES)
            with self._budget.for_read(self._reading.cold.namespace) as memory:
                await inspect(self._blocking, memory, _fill, page, entries, end_offset)
        self._keep(page)
        return page

    def _kept(self, offset: int) -> KeyPage | None:
        at = bisect_right(self._firsts, offset)
        page = self.shelf.items.get(self._firsts[at - 1]) if at else None
        return page if page and offset < page.end_offset else None

    def _keep(self, page: KeyPage) -> None:
        # A dropped page's start would hide a part of the new one.
        self._firsts = sorted(self.shelf.items)
        insort(self._firsts, page.first_offset)
        self.shelf.keep(page.first_offset, page, page.table.capacity * _ROW_BYTES + _PAGE_BYTES)


def _new_page(first_offset: int, rows: int) -> KeyPage:
    capacity = 1 << (min(max(rows, PAGE_ROWS_MIN), PAGE_ROWS_MAX) - 1).bit_length()
    return KeyPage(first_offset, first_offset, HashTable(capacity))


def _fill(page: KeyPage, entries: list[Entry], end_offset: int) -> None:
    for entry in entries:
        for header, batch in split(entry.batches):
            if (base := header.base_offset) >= end_offset:
                return
            if header.record_count == header.span:
                hashes = hash_batch(header, batch)[page.end_offset - base : end_offset - base]
            else:
                wanted = range(page.end_offset, min(end_offset, base + header.span))
                hashes = hash_offsets(batch, wanted)
            page.end_offset += page.table.add(hashes)
