"""A partition's committed records, decoded once for all its subscriptions and kept briefly."""

import asyncio
import bisect
from collections.abc import Awaitable, Callable
from functools import partial
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar

from brokers.log.committed import committed_batches, read_bytes
from brokers.log.partition import Offsets, Read
from brokers.memory.budget import MemoryBudget
from brokers.memory.decoding import decode
from brokers.memory.pool import Reservation
from metadata.topics.topic import Topic
from tierlog.errors import OffsetOutOfRange, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.records.plain import Record, iterate_records, record_bytes
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

PAGE_BYTES = 256 << 10
DECODED_BYTES_MAX = 4 << 20
"""Here a page ends even inside a batch, which the next one must inflate again."""
PAGES_MAX = 16
READS_AT_ONCE_MAX = 4
KEPT_SECONDS = 1.0
_INLINE_BYTES_MAX = 256 << 10
_INLINE_RECORDS_MAX = 256
_RECORD_OVERHEAD_BYTES = 200
_offset = attrgetter("offset")


class DecodedPage(NamedTuple):
    """An offset in its range that has no record will never have one."""

    first_offset: int
    end_offset: int
    records: list[Record]
    size_bytes: int

    def place(self, offset: int) -> int:
        return bisect.bisect_left(self.records, offset, key=_offset)

    def find(self, offset: int) -> Record | None:
        found = self.records[(at := self.place(offset)) : at + 1]
        return found[0] if found and found[0].offset == offset else None


class Page(Protocol):
    @property
    def first_offset(self) -> int: ...
    @property
    def end_offset(self) -> int: ...
    @property
    def size_bytes(self) -> int: ...


class Readable(Protocol):
    """As much of a partition as pages need."""

    @property
    def id(self) -> PartitionId: ...
    @property
    def topic(self) -> Topic: ...
    @property
    def offsets(self) -> Offsets: ...
    def read(self, offset: int, bytes_max: int, committed_only: bool) -> Awaitable[Read]: ...


P = TypeVar("P", bound=Page)


class Pages(Generic[P]):
    """`loaded` is called when a read has ended. No caller waits for one, so a partition whose
    bucket is slow holds up no other."""

    def __init__(
        self,
        partition: Readable,
        runtime: Runtime,
        tasks: Tasks,
        budget: MemoryBudget,
        loaded: Callable[[], None],
        make: Callable[[Read, int], P],
        page_bytes: int = PAGE_BYTES,
    ) -> None:
        self._partition = partition
        self._runtime = runtime
        self._tasks = tasks
        self._budget = budget
        self._loaded = loaded
        self._make = make
        self._page_bytes = page_bytes
        self._pages: list[tuple[float, P, Reservation]] = []
        self._reading: dict[int, asyncio.Future[None]] = {}
        self._failures: dict[int, TierlogError] = {}
        self._closed = False

    def get(self, offset: int) -> P | None:
        """None while it is being read. The offset lies below the stable end."""
        for _, page, _ in reversed(self._pages):
            if page.first_offset <= offset < page.end_offset:
                return page
        if failure := self._failures.get(offset):
            raise failure.with_traceback(None)
        if offset not in self._reading and len(self._reading) < READS_AT_ONCE_MAX:
            self._reading[offset] = self._tasks.attempt(self._load(offset))
        return None

    async def wait_for(self, offset: int) -> P:
        while (page := self.get(offset)) is None:
            await asyncio.wait(list(self._reading.values()), return_when=asyncio.FIRST_COMPLETED)
            if self._closed or offset < self._partition.offsets.start:
                raise Unavailable(f"offset {offset} has left this broker")
        return page

    def passed(self, page: P) -> None:
        """A consumer has had all of it. It stays for others, unless the next would lack room."""
        if not self._budget.has_room_to_keep(self._partition.topic.namespace):
            self._discard(page)

    def expire(self) -> None:
        """Failed reads are tried again after this."""
        oldest = self._runtime.clock.monotonic() - KEPT_SECONDS
        self._drop(sum(loaded_at < oldest for loaded_at, _, _ in self._pages))
        self._failures.clear()

    def close(self) -> None:
        self._closed = True
        self._drop(len(self._pages))

    async def _load(self, offset: int) -> None:
        memory, kept = (self._budget.for_read(self._partition.topic.namespace) for _ in range(2))
        try:
            await memory.room()
            page = await self._read_page(memory, offset)
            if not self._closed:
                kept.absorb(memory)
                kept.resize(page.size_bytes)
                self._pages.append((self._runtime.clock.monotonic(), page, kept))
                self._drop(max(0, len(self._pages) - PAGES_MAX))
        except OffsetOutOfRange as error:
            if offset >= self._partition.offsets.start:
                self._failures[offset] = Unavailable(str(error))
        except TierlogError as error:
            self._failures[offset] = error
        finally:
            memory.release()
            del self._reading[offset]
        self._loaded()

    async def _read_page(self, memory: Reservation, offset: int) -> P:
        return await self._index_read(memory, await self._read(memory, offset), offset)

    async def _read(self, memory: Reservation, offset: int) -> Read:
        reading = partial(self._partition.read, offset, self._page_bytes, True)
        if not (read := await memory.load(reading, read_bytes)).batches:
            raise Unavailable(f"partition {self._partition.id.number} ends before {offset}")
        return read

    async def _index_read(self, memory: Reservation, read: Read, offset: int) -> P:
        if _is_small(read):
            return self._make(read, offset)
        return await decode(self._runtime.blocking, memory, self._make, read, offset)

    def _discard(self, page: P) -> None:
        for kept in [each for each in self._pages if each[1] is page]:
            kept[2].release()
            self._pages = [each for each in self._pages if each is not kept]

    def _drop(self, count: int) -> None:
        for _, _, memory in self._pages[:count]:
            memory.release()
        del self._pages[:count]


def _is_small(read: Read) -> bool:
    """A thread would take longer to get its turn than the work takes."""
    if read_bytes(read) > _INLINE_BYTES_MAX:
        return False
    records = 0
    for header, _ in committed_batches(read):
        if header.codec or (records := records + header.record_count) > _INLINE_RECORDS_MAX:
            return False
    return True


def decode_page(read: Read, offset: int) -> DecodedPage:
    """Compressed batches can inflate a long way, so the page may end before the read does."""
    records: list[Record] = []
    end_offset, size_bytes = offset, 0
    for header, batch in committed_batches(read):
        for record in iterate_records(batch, offset):
            if size_bytes >= DECODED_BYTES_MAX:
                return DecodedPage(offset, record.offset, records, size_bytes)
            records.append(record)
            size_bytes += record_bytes(record) + _RECORD_OVERHEAD_BYTES
        end_offset = header.base_offset + header.span
        if size_bytes >= 4 * PAGE_BYTES:
            break
    return DecodedPage(offset, end_offset, records, size_bytes)
