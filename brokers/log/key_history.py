"""One key's committed records, from both tiers."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator
from typing import NamedTuple

from brokers.log.appender import Appender
from brokers.log.context import LogContext
from brokers.log.errors import KeyUndecided
from brokers.log.key_pages import KeyPages
from brokers.log.parts import is_part
from brokers.log.producers import OpenTransaction
from brokers.log.reading import Reading
from brokers.memory.decoding import inspect
from tierlog.cold.key_reader import ColdKeys, KeySearch
from tierlog.records.batch import BatchHeader, split
from tierlog.records.entry import Entry
from tierlog.records.keys import hash_key, records_at
from tierlog.records.plain import Record, record_bytes

PAGE_BYTES = 1 << 20
_MARKER_SECONDS_MAX = 2
_READ_AHEAD_BYTES = 32 << 10
_INLINE_BYTES_MAX = 16 << 10
_RECORDS_AT_ONCE = 256


class Found(NamedTuple):
    record: Record
    entry: Entry | None = None
    """None in the cold tier."""


class KeyHistory:
    """Any call raises Unavailable if a segment that it needs is evicted meanwhile."""

    def __init__(
        self, context: LogContext, reading: Reading, appender: Appender, pages: KeyPages
    ) -> None:
        self._blocking = context.runtime.blocking
        self._budget = context.budget
        self._reading = reading
        self._appender = appender
        self._pages = pages
        self._cold = ColdKeys(context.cold, reading.cold)

    async def undecided_offset(self, key: bytes, end_offset: int) -> int:
        """Of the key's first record in a transaction that is still open, or else `end_offset`.

        It waits for an atomic append, whose other keys the caller may have seen changed already.
        """
        search = KeySearch(key, self._reading.offsets.stable, end_offset, _RECORDS_AT_ONCE)
        if search.first_offset < end_offset:
            async with contextlib.aclosing(self._hot(search)) as records:
                async for header, found in records:
                    if begun := self._appender.settled.open_around(header):
                        if not (found.entry and is_part(found.entry)):
                            return found.record.offset
                        await self._await_marker(begun)
        return end_offset

    async def find(self, search: KeySearch) -> list[Found]:
        """Up to the limit, or PAGE_BYTES. The key has no undecided record in the range."""
        first_offset = max(search.first_offset, self._reading.offsets.start)
        border = min(max(first_offset, self._reading.record.hot_offset), search.end_offset)
        # Pages outlive the eviction of their records, and may spare the requests to the bucket.
        cold_end = self._pages.absent_from(hash_key(search.key), first_offset, border)
        cold = search._replace(first_offset=first_offset, end_offset=cold_end)
        tiers = [(self._find_cold, cold), (self._find_hot, search._replace(first_offset=border))]
        found: list[Found] = []
        for find, part in tiers[::-1] if search.backwards else tiers:
            room, room_bytes = search.limit - len(found), PAGE_BYTES - bytes_of(found)
            if room > 0 and room_bytes > 0 and part.first_offset < part.end_offset:
                found += await find(part._replace(limit=room), room_bytes)
        return found

    async def _await_marker(self, begun: OpenTransaction) -> None:
        try:
            async with asyncio.timeout(_MARKER_SECONDS_MAX):
                await self._appender.ended(begun)
        except TimeoutError:
            raise KeyUndecided("an atomic append to the key is still undecided") from None

    async def _find_cold(self, search: KeySearch, bytes_max: int) -> list[Found]:
        return [Found(record) for record in await self._cold.find(search, bytes_max)]

    async def _find_hot(self, search: KeySearch, bytes_max: int) -> list[Found]:
        committed = []
        async with contextlib.aclosing(self._hot(search)) as records:
            async for header, found in records:
                if not (header.transactional and await self._reading.is_aborted(header)):
                    committed.append(found)
                    bytes_max -= record_bytes(found.record)
                    if len(committed) >= search.limit or bytes_max <= 0:
                        break
        return committed

    async def _hot(self, search: KeySearch) -> AsyncGenerator[tuple[BatchHeader, Found], None]:
        hashed, low, high = hash_key(search.key), search.first_offset, search.end_offset
        ahead_bytes = _READ_AHEAD_BYTES if search.limit > 1 else 0
        entries: list[Entry] = []
        while low < high:
            page = await self._pages.page_at(high - 1 if search.backwards else low)
            offsets = page.find(hashed, low, high)
            if search.backwards:
                high = page.first_offset
                offsets.reverse()
            else:
                low = page.end_offset
            while offsets:
                entries = [entry for entry in entries if entry.end_offset > offsets[-1]]
                if not entries or entries[0].first_offset > offsets[-1]:
                    entries = await self._reading.hot_entries(offsets[-1], ahead_bytes)
                header, records = await self._take(search, entries[0], offsets)
                for record in records:
                    yield header, Found(record, entries[0])

    async def _take(
        self, search: KeySearch, entry: Entry, offsets: list[int]
    ) -> tuple[BatchHeader, list[Record]]:
        """Pop the next offsets that lie in one batch, and give those records that have the key."""
        header, batch = next(each for each in split(entry.batches) if _holds(each[0], offsets[-1]))
        inside = itertools.takewhile(lambda offset: _holds(header, offset), reversed(offsets))
        wanted = sorted(itertools.islice(inside, min(search.limit, _RECORDS_AT_ONCE)))
        del offsets[-len(wanted) :]
        if header.control:
            return header, []
        if header.codec or header.size > _INLINE_BYTES_MAX:
            with self._budget.for_read(self._reading.cold.namespace) as memory:
                records = await inspect(self._blocking, memory, records_at, header, batch, wanted)
        else:
            records = records_at(header, batch, wanted)
        own = [record for record in records if record.key == search.key]
        return header, own[::-1] if search.backwards else own


def bytes_of(found: list[Found]) -> int:
    return sum(record_bytes(each.record) for each in found)


def _holds(header: BatchHeader, offset: int) -> bool:
    return 0 <= offset - header.base_offset < header.span
