"""One partition as Pulsar's entries, read through any broker."""

from collections.abc import AsyncIterator

import msgspec
from pyroaring import BitMap64

from brokers.core.reader import Read, committed_batches
from brokers.protocols.pulsar.producer import LEDGER
from brokers.protocols.pulsar_admin.call import AdminCall
from cursor.subscriptions.offset_sets import between
from metadata.topics.topic import Topic
from tierlog.records.pulsar.page import Entry, EntryPage, index_entries
from tierlog.records.pulsar_headers import salt_of

_READ_BYTES = 256 << 10


class MessageId(msgspec.Struct, rename="camel"):
    ledger_id: int
    entry_id: int
    partition_index: int = -1
    batch_index: int = -1


class Entries:
    def __init__(self, call: AdminCall, topic: Topic, number: int) -> None:
        self.topic = topic
        self._call = call
        self._number = number
        self._salts = [salt_of(topic_id, number) for topic_id in (topic.id, *topic.origins)]

    def id_of(self, entry: int, batch_index: int = -1) -> MessageId:
        return MessageId(
            LEDGER, entry, self._number if self.topic.is_partitioned else -1, batch_index
        )

    async def bounds(self) -> range:
        """The offsets that can be read."""
        start, stable, _ = await self._call.core.reader.offsets(
            self._call.caller, self.topic, self._number
        )
        return range(start, stable)

    async def last_id(self) -> MessageId:
        if (found := await self.last_before((await self.bounds()).stop)) is None:
            return self.id_of(-1)
        offset, entry = found
        return self.id_of(entry.first, offset - entry.first if entry.is_batch else -1)

    async def last_before(self, end: int) -> tuple[int, Entry] | None:
        """The last record's offset and entry. Markers and erased records leave gaps."""
        start, step = (await self.bounds()).start, 1
        while start < end:
            found, first = None, max(start, end - step)
            async for page, offsets in self._pages(first, end):
                found = offsets.max(), page.entry_of(offsets.max())
            if found:
                return found
            end, step = first, 8 * step
        return None

    async def nth(self, start: int, count: int, skipped: BitMap64) -> Entry | None:
        """From `start` on, counting from 1 those with a record that is not `skipped`."""
        bounds = await self.bounds()
        reached = max(start, bounds.start)
        async for page, offsets in self._pages(reached, bounds.stop):
            offsets -= skipped
            while offsets and offsets.max() >= reached:
                entry = page.entry_of(offsets.next_set_bit(reached))
                reached, count = entry.end, count - 1
                if not count:
                    return entry
        return None

    async def whole(self, entry: Entry) -> tuple[EntryPage, BitMap64]:
        """A page with all of it, since a read from the cold tier may end inside one."""
        bounds = await self.bounds()
        first, end = max(entry.first, bounds.start), min(entry.end, bounds.stop)
        read = await self._read(first)
        while read.batches and read.end_offset < end:
            if not (more := await self._read(read.end_offset)).batches:
                break
            read = read._replace(
                batches=read.batches + more.batches, aborted=read.aborted + more.aborted
            )
        page = await self._index(read, first)
        return page, between(page.offsets, first, end)

    async def _pages(self, offset: int, end: int) -> AsyncIterator[tuple[EntryPage, BitMap64]]:
        """Each with its records in that range, if it has any."""
        while offset < end and (read := await self._read(offset)).batches:
            page = await self._index(read, offset)
            if offsets := between(page.offsets, offset, end):
                yield page, offsets
            offset = page.end_offset
            self._call.reading.release()

    async def _read(self, offset: int) -> Read:
        call = self._call
        return await call.core.reader.read(
            call.caller, call.reading, self.topic, self._number, offset, _READ_BYTES
        )

    async def _index(self, read: Read, offset: int) -> EntryPage:
        batches = committed_batches(read)
        page = await self._call.core.runtime.blocking(index_entries, batches, offset, self._salts)
        self._call.reading.add(page.size_bytes)
        return page
