"""Reading a partition from wherever an offset lies: memory, bookies or the bucket."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from bookies.client.reader import find_entry, read_entries
from brokers.log.aborts import Aborts
from brokers.log.appender import Appender
from brokers.log.context import LogContext
from brokers.log.latest_time import find_latest
from brokers.log.owned_record import OwnedRecord
from brokers.log.parts import is_part, screen
from brokers.log.tail import Tail
from brokers.memory.decoding import inspect
from metadata.topics.partitions import PartitionRecord, Segment
from tierlog.cold.layout import ColdPartition
from tierlog.errors import Corrupt, OffsetOutOfRange, Unavailable
from tierlog.records.batch import BatchHeader, empty_batch, from_offset, split
from tierlog.records.entry import Aborted, Entry, Kind
from tierlog.records.seek import first_at_or_after
from tierlog.runtime.network import Buffer

T = TypeVar("T")
_ATTEMPTS_MAX = 4
_BOOKIE_READS_MAX = 4
"""At once, for one partition."""


class Offsets(NamedTuple):
    start: int
    stable: int
    """No transaction before it is still open."""
    end: int


class Read(NamedTuple):
    batches: list[Buffer]
    offsets: Offsets
    aborted: list[Aborted]
    """Only for a read of committed records."""
    entries: list[Entry]
    """The same batches with their arrival times, if they come from the hot tier."""

    @property
    def end_offset(self) -> int:
        """Of a read that has batches."""
        *_, (last, _) = split(self.batches[-1])
        return last.base_offset + last.span


class Reading:
    def __init__(
        self, context: LogContext, owned_record: OwnedRecord, appender: Appender, namespace: str
    ) -> None:
        self._context = context
        self._owned_record = owned_record
        self._appender = appender
        self.cold = ColdPartition(namespace, *owned_record.partition)
        self._tail = Tail(context.tails)
        self._aborts = Aborts(context.pool, owned_record)
        self._bookie_reads = asyncio.Semaphore(_BOOKIE_READS_MAX)
        self._entry_bytes = 0
        """Of the last one that a bookie sent."""
        context.cold.forget(self.cold)

    @property
    def offsets(self) -> Offsets:
        start, end = self._owned_record.record.start_offset, self._appender.end_offset
        return Offsets(start, max(start, self._appender.settled.stable_offset(end)), end)

    @property
    def record(self) -> PartitionRecord:
        return self._owned_record.record

    def add(self, entry: Entry) -> None:
        self._tail.add(entry)
        if entry.kind == Kind.ABORT:
            self._aborts.add(Aborted.from_note(entry.note))

    def record_changed(self, old: PartitionRecord) -> None:
        """What is evicted may be rewritten in the bucket, so no copy of it stays in memory."""
        new = self._owned_record.record
        if (new.hot_offset, new.start_offset) != (old.hot_offset, old.start_offset):
            self._tail.drop_before(new.hot_offset)
            self._aborts.drop_before(new.hot_offset)
            self._context.cold.forget(self.cold)

    def close(self) -> None:
        self._tail.drop_before(self._appender.end_offset)
        self._context.cold.forget(self.cold)

    def from_memory(self, offset: int, bytes_max: int, committed_only: bool) -> Read | None:
        offsets = self.offsets
        if not offsets.start <= offset <= offsets.end:
            return None
        limit = offsets.stable if committed_only else offsets.end
        if offset >= limit:
            self._tail.follow()
            return Read([], offsets, [], [])
        if offset < self._owned_record.record.hot_offset:
            batches = self._context.cold.peek(self.cold, offset, bytes_max)
            return Read(batches, offsets, [], []) if batches else None
        entries = self._tail.read(offset, limit, bytes_max)
        return self._hot_read(entries, offset, committed_only) if entries else None

    async def read(self, offset: int, bytes_max: int, committed_only: bool) -> Read:
        return await self.despite_eviction(lambda: self._read(offset, bytes_max, committed_only))

    async def read_screened(self, offset: int, bytes_max: int) -> Read:
        """For a consumer of uncommitted records."""

        async def attempt() -> Read:
            read = await self._read(offset, bytes_max, False)
            if any(map(is_part, read.entries)):
                await self._aborts.learn_from(offset)
                self._check_hot(offset)
            return self.screened(read)

        return await self.despite_eviction(attempt)

    def screened(self, read: Read) -> Read:
        """With only the committed parts of atomic appends. The aborts among them must be known."""
        if not any(map(is_part, read.entries)):
            return read
        open_around = self._appender.settled.open_around
        entries = screen(read.entries, lambda header: bool(open_around(header)), self._has_abort)
        batches = [
            data if entry is old else entry.batches
            for entry, old, data in zip(entries, read.entries, read.batches, strict=False)
        ]
        return Read(batches, self.offsets, [], entries)

    async def find_time(self, timestamp_ms: int) -> tuple[int, int] | None:
        return await self.despite_eviction(lambda: self._find_time(timestamp_ms))

    async def find_latest(self, end_offset: int) -> tuple[int, int] | None:
        async def first_from(timestamp_ms: int) -> tuple[int, int] | None:
            found = await self.find_time(timestamp_ms)
            return found if found and found[0] < end_offset else None

        guesses_ms = await self.despite_eviction(lambda: self._likely_latest_ms(end_offset))
        return await find_latest(first_from, guesses_ms)

    def hot_segment(self, offset: int) -> Segment:
        """`offset` is acknowledged."""
        self._check_hot(offset)
        return next(segment for segment in self._segments() if offset < segment.sealed_end)

    async def hot_entries(self, offset: int, bytes_max: int) -> list[Entry]:
        """From the one that holds `offset`, whatever became of their transactions."""
        if entries := self._tail.read(offset, self._appender.end_offset, bytes_max):
            return entries
        return await self._from_bookies(self.hot_segment(offset), offset, bytes_max)

    async def is_aborted(self, header: BatchHeader) -> bool:
        """Of a hot batch of a transaction that has ended."""
        offset = header.base_offset
        await self._aborts.learn_from(offset)
        self._check_hot(offset)
        return self._has_abort(header)

    async def despite_eviction(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A segment may be dropped or moved during a read. Then the record says where to look."""
        for _ in range(_ATTEMPTS_MAX - 1):
            record = self._owned_record.record
            try:
                return await attempt()
            except (Corrupt, Unavailable):
                await self._owned_record.refresh()
                if self._owned_record.record.segments == record.segments:
                    raise
        return await attempt()

    async def _read(self, offset: int, bytes_max: int, committed_only: bool) -> Read:
        if read := self.from_memory(offset, bytes_max, committed_only):
            return read
        offsets = self.offsets
        if not offsets.start <= offset <= offsets.end:
            raise OffsetOutOfRange(
                f"offset {offset} is outside the log, which has {offsets.start} to {offsets.end}"
            )
        segment = next((s for s in self._segments() if offset < s.sealed_end), None)
        if segment is None or offset < segment.first_offset:
            batches = await self._context.cold.read(self.cold, offset, bytes_max)
            return Read(batches, self.offsets, [], [])
        if not segment.replicas:
            return Read([empty_batch(offset, segment.sealed_end)], offsets, [], [])
        if committed_only:
            await self._aborts.learn_from(offset)
        limit = offsets.stable if committed_only else offsets.end
        entries = await self._from_bookies(segment, offset, bytes_max)
        self._check_hot(offset)
        entries = [entry for entry in entries if entry.first_offset < limit]
        return self._hot_read(entries, offset, committed_only)

    async def _from_bookies(self, segment: Segment, offset: int, bytes_max: int) -> list[Entry]:
        """A reply has a whole entry, however large, and writes queue behind it on its link."""
        pool, partition = self._context.pool, self._owned_record.partition
        async with self._bookie_reads:
            with self._context.budget.for_bookie_read(self.cold.namespace) as memory:
                await memory.grow(max(bytes_max, self._entry_bytes))
                entries = await read_entries(pool, partition, segment, offset, bytes_max)
        self._entry_bytes = len(entries[0].encoded)
        return entries

    def _has_abort(self, header: BatchHeader) -> bool:
        around = self._aborts.overlapping(header.base_offset, header.base_offset + 1)
        return any(aborted.producer_id == header.producer_id for aborted in around)

    def _check_hot(self, offset: int) -> None:
        if offset < self._owned_record.record.hot_offset:
            raise Unavailable("the segment was evicted during the read, and its aborts with it")

    def _hot_read(self, entries: list[Entry], offset: int, committed_only: bool) -> Read:
        span = (entries[0].first_offset, entries[-1].end_offset)
        aborted = self._aborts.overlapping(*span) if committed_only else []
        batches: list[Buffer] = [entry.batches for entry in entries]
        if span[0] < offset:
            batches[0] = from_offset(batches[0], offset)
        return Read(batches, self.offsets, aborted, entries)

    async def _find_time(self, timestamp_ms: int) -> tuple[int, int] | None:
        context, partition, record = (
            self._context,
            self._owned_record.partition,
            self._owned_record.record,
        )
        start, segments = record.start_offset, self._segments()
        if start < record.hot_offset:
            found = await context.cold.find_time(self.cold, timestamp_ms, start, record.hot_offset)
            if found:
                return found
        for segment in segments:
            offset = max(start, segment.first_offset)
            while segment.replicas and offset < segment.sealed_end:
                offset = await find_entry(context.pool, partition, segment, offset, timestamp_ms)
                if offset < segment.sealed_end:
                    entry, *_ = await read_entries(context.pool, partition, segment, offset, 0)
                    search = (entry.batches, timestamp_ms, start)
                    with context.budget.for_read(self.cold.namespace) as memory:
                        found = await inspect(
                            context.runtime.blocking, memory, first_at_or_after, *search
                        )
                    if found:
                        return found
                    offset = entry.end_offset
        return None

    async def _likely_latest_ms(self, end_offset: int) -> list[int]:
        """The largest time in the bucket, and that of the last batch."""
        start, hot_offset, times_ms = self.record.start_offset, self.record.hot_offset, []
        if start < hot_offset and (manifest := await self._context.cold.manifest(self.cold)):
            times_ms.append(max((each.max_timestamp_ms or 0 for each in manifest.files), default=0))
        if end_offset > max(start, hot_offset) and self.hot_segment(end_offset - 1).replicas:
            entry, *_ = await self.hot_entries(end_offset - 1, 0)
            headers = (header for header, _ in split(entry.batches))
            times_ms.append(max((header.max_timestamp for header in headers), default=0))
        return times_ms

    def _segments(self) -> list[Segment]:
        """The open one ends at what is acknowledged: no reader sees more."""
        end = self._appender.end_offset
        return [
            replace(segment, end_offset=end) if segment.end_offset is None else segment
            for segment in self._owned_record.segments
        ]
