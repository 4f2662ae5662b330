"""The pages from which a partition's records are pushed to consumers. They hold whole entries."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from brokers.log.committed import committed_batches
from brokers.log.context import LogContext
from brokers.log.partition import Partition, Read
from brokers.memory.pool import Reservation
from brokers.subscriptions.batch_pages import page_of
from brokers.subscriptions.pages import KEPT_SECONDS, Pages
from tierlog.errors import TierlogError
from tierlog.records.headers import PackedHeaders
from tierlog.records.plain import Record
from tierlog.records.pulsar.page import Entry, EntryPage, index_entries
from tierlog.records.pulsar_headers import MARK, salt_of

PAGE_BYTES = 1 << 20


class EntryPages(Pages[EntryPage]):
    """A batch from the cold tier may begin or end inside an entry."""

    _partition: Partition

    def __init__(self, context: LogContext, partition: Partition) -> None:
        topic, number = partition.topic, partition.id.number
        salts = [salt_of(topic_id, number) for topic_id in (topic.id, *topic.origins)]
        reading = (partition, context.runtime, context.tasks, context.budget, self._call_watchers)
        super().__init__(*reading, partial(_index, salts), PAGE_BYTES)
        self.watchers: dict[Callable[[], None], None] = {}
        """Called when a read has ended, the end has moved, or the partition has closed."""
        self._expiring: asyncio.Task[None] = context.tasks.every(KEPT_SECONDS, self._expire)
        partition.watch(self._call_watchers)

    def close(self) -> None:
        super().close()
        self._expiring.cancel()
        self._partition.unwatch(self._call_watchers)

    def load_next(self, page: EntryPage) -> None:
        """It loads while this one is sent."""
        if page.end_offset < self._partition.offsets.stable:
            with contextlib.suppress(TierlogError):  # It is raised again when that page is needed.
                self.get(page.end_offset)

    def passed(self, page: EntryPage) -> None:
        if len(self.watchers) == 1:
            self._discard(page)
        else:
            super().passed(page)

    async def last_record(self) -> tuple[int, Entry] | None:
        """The offset and the entry of the last one that can be delivered."""
        start, end, _ = await self._partition.confirmed_offsets()
        step = 1
        while start < end:
            found, offset = None, max(start, end - step)
            reached = offset
            while reached < end:
                page = await self.wait_for(reached)
                reached = page.end_offset
                if count := page.offsets.rank(min(end, reached) - 1):
                    last = page.offsets[count - 1]
                    found = (last, page.entry_of(last)) if last >= start else found
            if found:
                return found
            end, step = offset, 8 * step
        return None

    async def _read_page(self, memory: Reservation, offset: int) -> EntryPage:
        page = await super()._read_page(memory, offset)
        start, stable, _ = self._partition.offsets
        entry = page.entry_of(offset)
        if (coming := page.entry_from(offset)) and coming.first < page.end_offset:
            entry = entry._replace(end=coming.end)
        first, end = min(offset, max(entry.first, start)), min(entry.end, stable)
        if first < page.first_offset or end > page.end_offset:
            del page
            memory.release()
            page = await self._index_read(memory, await self._read_span(memory, first, end), first)
        page.first_offset = first
        if page.offsets and page.end_offset < stable:
            last = page.entry_of(page.offsets.max())
            if last.end > page.end_offset and last.first > offset:
                page.end_offset = last.first
        return page

    async def _read_span(self, memory: Reservation, first: int, end: int) -> Read:
        batches, aborted = [], []
        while True:
            read = await self._read(memory, first)
            batches += read.batches
            aborted += read.aborted
            if (first := read.end_offset) >= end:
                return read._replace(batches=batches, aborted=aborted)

    async def _expire(self) -> None:
        self.expire()

    def _call_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()


def lone_entries(records: list[Record]) -> EntryPage:
    """For redriven messages, which come without the batches that they were in."""
    unmarked = [
        each._replace(headers=[pair for pair in each.headers if pair[0] != MARK])
        if not isinstance(each.headers, PackedHeaders)
        else each
        for each in records
    ]
    return index_entries(page_of(unmarked).batches, records[0].offset, [])


def _index(salts: list[int], read: Read, offset: int) -> EntryPage:
    return index_entries(committed_batches(read), offset, salts)
