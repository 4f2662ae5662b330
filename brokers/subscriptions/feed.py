"""A dispatcher, joined to its partition's records."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyroaring import BitMap64

from brokers.log.partition import Partition
from brokers.subscriptions.calls import Delivery
from brokers.subscriptions.letters import LetterPages, message_of
from brokers.subscriptions.pages import PAGE_BYTES, DecodedPage, Pages
from cursor.groups.members import Now
from cursor.subscriptions.dispatch import Dispatcher
from tierlog.errors import TierlogError
from tierlog.records.plain import Record, record_bytes

RECORDS_PER_STEP_MAX = 2000
"""What is read ahead between two turns of the event loop."""


class Offer(NamedTuple):
    offsets: list[int]
    unfinished: bool
    """More may turn up without any news. The feed's watchers will be called."""


class Feed:
    """Nothing here waits. `wake` is called when it is worth asking again."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        partition: Partition,
        pages: Pages[DecodedPage],
        letters: LetterPages,
        wake: Callable[[], None],
    ) -> None:
        self.dispatcher = dispatcher
        self.partition = partition
        self.wake = wake
        self.retired = False
        """After a seek, a deletion or a handover its dispatcher must change nothing more."""
        self.undeliverable: tuple[int, str] | None = None
        """The last message that a consumer's protocol could not carry, and why."""
        self._problem = ""
        self._pages = pages
        self._letters = letters

    @property
    def problem(self) -> str:
        if self.undeliverable and not self._problem:
            offset, cause = self.undeliverable
            cursor = self.dispatcher.cursor
            return cause if offset not in cursor.acks or offset in cursor.redriven.offsets else ""
        return self._problem

    def offer(self, consumer: str, limit: int, now: Now) -> Offer:
        dispatcher, order = self.dispatcher, self.dispatcher.order
        self.skip_deleted()
        redriving = self.read_redriven()
        offsets = order.choose(consumer, limit)
        if len(offsets) == limit or not order.may_get_later_ones(consumer):
            return Offer(offsets, redriving)
        before = dispatcher.read_offset
        unfinished = self.read_ahead(now)
        if dispatcher.read_offset > before:
            offsets = order.choose(consumer, limit)
        return Offer(offsets, unfinished or redriving)

    def deliver(
        self, consumer: str, offsets: Sequence[int], bytes_max: int, now: Now
    ) -> tuple[list[Delivery], int]:
        """As many of the offered messages as are in memory and fit, and their size."""
        records, size_bytes = self.fetch(offsets, bytes_max)
        if not records:
            return [], 0
        cursor, number = self.dispatcher.cursor, self.partition.id.number
        failures, redriven = cursor.failures, cursor.redriven.offsets
        any_failed = bool(failures.by_times)
        sent = BitMap64([each.offset for each in records])
        unsure = self.dispatcher.maybe_missed(consumer) - sent
        deliveries = [
            Delivery(
                number,
                cursor.generation,
                failures.of(record.offset) + 1 if any_failed else 1,
                *record,
                _end_of_those_below(unsure, record.offset) if unsure else 0,
                failures.reason(record.offset) if any_failed else "",
                record.offset in redriven,
            )
            for record in records
        ]
        self.dispatcher.deliver(consumer, sent, now)
        return deliveries, size_bytes

    def fetch(self, offsets: Sequence[int], bytes_max: int) -> tuple[list[Record], int]:
        """A message that compaction or erasure has removed meanwhile counts as acknowledged."""
        if offsets and self.dispatcher.cursor.redriven.offsets.intersect(BitMap64(offsets)):
            return self._fetch_singly(offsets, bytes_max)
        records: list[Record] = []
        page, size_bytes, gone = None, 0, BitMap64()
        for offset in offsets:
            if page is None or offset >= page.end_offset:
                page = self._pages.get(offset)
            if page is None or size_bytes >= bytes_max:
                break
            if record := page.find(offset):
                records.append(record)
                size_bytes += record_bytes(record)
                if record is page.records[-1]:
                    self._pages.passed(page)
            else:
                gone.add(offset)
        self._drop(gone)
        return records, size_bytes

    def fetch_redriven(self, offsets: Iterable[int], bytes_max: int) -> list[Record]:
        """For consumers that take batches: of the redriven messages with which these begin."""
        redriven = self.dispatcher.cursor.redriven.offsets
        leading = itertools.takewhile(redriven.__contains__, offsets)
        some = [*itertools.islice(leading, RECORDS_PER_STEP_MAX)]
        return self.fetch(some, min(max(1, bytes_max), PAGE_BYTES))[0]

    def read_redriven(self) -> bool:
        """One step. Returns whether there is more to read. A failure holds up no other message."""
        unread, self._problem = self.dispatcher.unread_redriven, ""
        if not unread:
            return False
        try:
            records = self.fetch_redriven(unread, PAGE_BYTES)
        except TierlogError as error:
            self._problem = f"cannot read a redriven message: {error}"
            return False
        if records:
            self.dispatcher.admit_redriven(records)
            self.wake()
        return bool(self.dispatcher.unread_redriven)

    def read_ahead(self, now: Now, sends_batches: bool = False) -> bool:
        """One step. Returns whether there is more to read. Batches are sent from other pages."""
        if not self.has_unread():
            return False
        dispatcher = self.dispatcher
        if page := self._pages.get(dispatcher.read_offset):
            first = page.place(dispatcher.read_offset)
            end = first + min(dispatcher.room, RECORDS_PER_STEP_MAX)
            end_offset = page.records[end].offset if end < len(page.records) else page.end_offset
            dispatcher.admit(page.records[first:end], end_offset, now)
            if sends_batches and end_offset == page.end_offset:
                self._pages.passed(page)
            self.wake()
        return self.has_unread()

    def skip_deleted(self) -> None:
        """Retention does not wait for subscriptions."""
        if self.dispatcher.cursor.acks.floor < (start := self.partition.offsets.start):
            self.dispatcher.ack(BitMap64(), start)

    def has_unread(self) -> bool:
        dispatcher = self.dispatcher
        return dispatcher.room > 0 and dispatcher.read_offset < self.partition.offsets.stable

    def _fetch_singly(self, offsets: Sequence[int], bytes_max: int) -> tuple[list[Record], int]:
        """A redriven message is read from its letter, and from its own place if that has gone."""
        records: list[Record] = []
        redriven, size_bytes, gone = self.dispatcher.cursor.redriven, 0, BitMap64()
        for offset in offsets:
            record = None
            if letter := redriven.letter(offset):
                if (page := self._letters.get(letter)) is None:
                    break
                if found := page.find(letter.offset):
                    record = message_of(found, offset)
                else:
                    redriven.lose_letter(offset)
            if record is None and offset >= self.partition.offsets.start:
                if (page := self._pages.get(offset)) is None:
                    break
                record = page.find(offset)
            if record is None:
                gone.add(offset)
                continue
            records.append(record)
            if (size_bytes := size_bytes + record_bytes(record)) >= bytes_max:
                break
        self._drop(gone)
        return records, size_bytes

    def _drop(self, gone: BitMap64) -> None:
        if gone:
            self.dispatcher.ack(gone)
            self.wake()


def _end_of_those_below(offsets: BitMap64, offset: int) -> int:
    count = offsets.rank(offset)
    return offsets[count - 1] + 1 if count else 0
