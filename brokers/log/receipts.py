"""Remembering every write for a stated time, however many others follow it.

A partition's snapshot has room for its latest request ids and producers only. The rest moves out:

1. Put it in a page in the metadata store, if the partition still has this owner's epoch.
2. Only then drop it from the snapshot. So each later owner finds it in one of the two.
3. Delete the page once owners have had it for REMEMBERED_SECONDS. No wall clock counts.
"""

import asyncio
import logging
import struct
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from brokers.log.context import LogContext
from brokers.log.owned_record import OwnedRecord
from brokers.log.producers import Overflow, Producers, Standing
from brokers.log.receipt_index import ReceiptIndex, pack_receipt
from metadata.store import Put, Unchanged
from metadata.topics.partitions import load_partition, partition_key
from metadata.topics.receipts import (
    ReceiptPage,
    delete_pages,
    page_key,
    page_number,
    receipts_prefix,
)
from tierlog import formats
from tierlog.errors import Fenced, TierlogError, Unavailable
from tierlog.records.batch import BatchHeader

REMEMBERED_SECONDS = 600
SAVED_MAX = 4_000_000
_PAGES_PER_READ = 16
_BATCH = struct.Struct(">cqhiI")
_PRODUCER = struct.Struct(">cq")
log = logging.getLogger(__name__)


class _Page(NamedTuple):
    key: str
    owned_ms: int
    forgotten_through: int
    places: "array[int]"


class Receipts:
    """The saved ones of one partition. Each `Producers` that it gets is of that partition."""

    def __init__(self, context: LogContext, owned_record: OwnedRecord) -> None:
        self._context = context
        self._owned_record = owned_record
        self._index = ReceiptIndex()
        self._pages: deque[_Page] = deque()
        self._clock = context.runtime.clock
        self._zero_seconds = self._clock.monotonic()
        self._written = 0
        self._unresolved: tuple[Overflow, ReceiptPage] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._tending = False
        self._problem = ""

    def __bool__(self) -> bool:
        return bool(self._pages)

    @classmethod
    async def load(
        cls, context: LogContext, owned_record: OwnedRecord, producers: Producers
    ) -> "Receipts":
        receipts, prefix = cls(context, owned_record), receipts_prefix(owned_record.partition)
        after, more = "", producers.has_overflowed
        while more:
            items, _, more = await context.store.range(prefix, after=after, limit=_PAGES_PER_READ)
            for item in items:
                receipts._add(after := item.key, formats.decode(item.value, ReceiptPage, item.key))
        if receipts._pages:
            newest = receipts._pages[-1]
            receipts._zero_seconds = receipts._clock.monotonic() - newest.owned_ms / 1000
            # The takeover may have written pages in this epoch already.
            receipts._written = page_number(newest.key) + 1
        return receipts

    def first_try(self, accepted: Producers, header: BatchHeader, request_id: bytes) -> int | None:
        """The offset that the same write already has."""
        offset = None
        if request_id and (offset := accepted.receipts.get(request_id)) is None:
            offset = self._index.get(_request_name(request_id))
        who = header.producer_id
        is_possible = who >= 0 and header.span > 0  # A refused batch is looked up too.
        if offset is None and is_possible and (offset := accepted.offset_of(header)) is None:
            name = _batch_name(who, header.producer_epoch, header.base_sequence, header.span)
            offset = self._index.get(name)
        return offset

    def standing(self, producer_id: int) -> Standing | None:
        """Of a producer that has left the snapshot."""
        packed = self._index.get(_PRODUCER.pack(b"p", producer_id))
        return None if packed is None else Standing(*divmod(packed, 2**32))

    def forgotten_through(self, accepted: Producers) -> int:
        """Every producer with a higher id that ever wrote here is still remembered."""
        return self._pages[0].forgotten_through if self._pages else accepted.forgotten_through

    def check_room(self, accepted: Producers, header: BatchHeader, request_id: bytes) -> None:
        """A write that could not be remembered is not taken."""
        if not request_id and (header.producer_id < 0 or header.producer_id in accepted):
            return
        if accepted.is_full:
            raise Unavailable(
                "the partition cannot remember more writes for their retries until it reaches "
                "the metadata store"
            )
        if self._index.count >= SAVED_MAX:
            raise Unavailable(
                f"a partition remembers {SAVED_MAX} writes of the last {REMEMBERED_SECONDS} s for "
                "their retries at most: write in larger batches"
            )

    def review(self, settled: Producers, accepted: Producers) -> None:
        """Save and expire in the background, if there is a reason."""
        if not self._tending and (settled.overflows or self._expired()):
            self._tending = True
            self._context.tasks.spawn(self._tend(settled, accepted))

    async def make_room(self, settled: Producers, *others: Producers) -> None:
        """Once this returns, the snapshot of `settled` fits in the partition's record."""
        while settled.is_oversize:
            await self._save(settled, others)

    async def _tend(self, settled: Producers, accepted: Producers) -> None:
        try:
            while settled.overflows or self._expired():
                await self._expire()
                await self._save(settled, [accepted])
            self._problem = ""
        except Fenced:
            return
        except TierlogError as error:
            if not self._problem:
                log.warning(
                    "partition %s cannot save receipts: %s", self._owned_record.partition, error
                )
            self._problem = str(error)
            await asyncio.sleep(1)
        self._tending = False

    async def _save(self, settled: Producers, others: Sequence[Producers]) -> None:
        """A page whose outcome is unknown is put again as it was, since that put may yet arrive."""
        store, partition, epoch = (
            self._context.store,
            self._owned_record.partition,
            self._owned_record.epoch,
        )
        async with self._one_at_a_time:
            if self._unresolved is None and not settled.overflows:
                return
            overflow, page = self._unresolved = self._unresolved or self._next_page(settled)
            key = page_key(partition, epoch, self._written)
            record, revision = await load_partition(store, partition)
            if record.epoch != epoch:
                raise Fenced(f"partition {partition} has a later owner")
            unchanged = Unchanged(partition_key(partition), revision)
            if await store.transact([unchanged], [Put(key, formats.encode(page))]):
                self._unresolved, self._written = None, self._written + 1
                self._add(key, page)
                for producers in (settled, *others):
                    producers.drop(overflow)

    def _next_page(self, settled: Producers) -> tuple[Overflow, ReceiptPage]:
        overflow = settled.overflow()
        packed = [pack_receipt(_request_name(name), offset) for name, offset in overflow.receipts]
        for each in overflow.producers:
            packed += (
                pack_receipt(_batch_name(each.id, each.epoch, b.sequence, b.span), b.offset)
                for b in each.batches
            )
            if standing := each.standing:
                value = standing.epoch * 2**32 + standing.sequence
                packed.append(pack_receipt(_PRODUCER.pack(b"p", each.id), value))
        return overflow, ReceiptPage(
            owned_ms=self._owned_ms(),
            forgotten_through=settled.forgotten_through,
            receipts=b"".join(packed),
        )

    async def _expire(self) -> None:
        if self._expired():
            oldest_ms = self._owned_ms() - REMEMBERED_SECONDS * 1000
            keys = [page.key for page in takewhile(lambda p: p.owned_ms <= oldest_ms, self._pages)]
            await delete_pages(self._context.store, keys)
            for _ in keys:
                self._index.remove(self._pages.popleft().places)
                await asyncio.sleep(0)

    def _expired(self) -> bool:
        pages = self._pages
        return bool(pages) and self._owned_ms() - pages[0].owned_ms > REMEMBERED_SECONDS * 1000

    def _add(self, key: str, page: ReceiptPage) -> None:
        places = self._index.add(page.receipts)
        self._pages.append(_Page(key, page.owned_ms, page.forgotten_through, places))

    def _owned_ms(self) -> int:
        return round((self._clock.monotonic() - self._zero_seconds) * 1000)


def _request_name(request_id: bytes) -> bytes:
    return b"r" + request_id


def _batch_name(producer_id: int, epoch: int, sequence: int, span: int) -> bytes:
    return _BATCH.pack(b"b", producer_id, epoch, sequence, span)
