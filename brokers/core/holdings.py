"""Which messages a subscriber means by an id.

An id without a mask stands for a whole batch, or for its first message if that was sent alone. So
the cursor stores that a batch is split before any part of it leaves. From then on, under any owner,
the batch is never sent whole, and its id means only the first message.
"""

from collections.abc import Iterable, Sequence

from pyroaring import BitMap64

from brokers.core.sent_batches import Acknowledged, SentBatches
from brokers.subscriptions.entry_pages import EntryPages
from brokers.subscriptions.feed import Feed
from cursor.subscriptions.offset_sets import without_bits
from tierlog.records.pulsar.page import Entry

Meant = tuple[Entry, int | None]
"""With the mask, as in `Acknowledged`."""


class Holdings:
    def __init__(self, feed: Feed, pages: EntryPages, consumer: str) -> None:
        self.offsets = feed.dispatcher.consumers[consumer].held
        self.batches = SentBatches()
        self._consumer = consumer
        self._feed = feed
        self._cursor = feed.dispatcher.cursor
        self._pages = pages

    def find_held(self, acks: Iterable[Acknowledged]) -> tuple[list[Meant], list[Acknowledged]]:
        """Those that it holds, and the others."""
        found, others, redriven = [], [], self._cursor.redriven.offsets
        for offset, mask in acks:
            if (entry := self._held_entry(offset)) is None:
                others.append((offset, mask))
            elif redriven and entry.is_batch and offset in redriven and offset in self.offsets:
                # It holds the rest of a batch and its redriven first message, under one id.
                self._feed.dispatcher.give_back(self._consumer, self.let_go([offset]))
                self._feed.wake()
            else:
                found.append((entry, mask))
        return found, others

    async def find_others(self, acks: Sequence[Acknowledged]) -> list[Meant]:
        """They were delivered over another connection, or have been taken back since."""
        by_key, found = self._cursor.definition.settings.type == "key_shared", list[Meant]()
        for offset, mask in sorted(acks, key=lambda ack: ack[0]):
            start, stable, _ = self._feed.partition.offsets
            if not 0 <= offset < stable:
                continue
            page = await self._pages.wait_for(max(offset, start))
            entry = page.entry_from(max(offset, start))
            if entry is None or entry.first != offset:
                entry, mask = _alone(offset), None
            elif mask is None and (
                offset in self._cursor.split or (by_key and not page.has_one_key(entry))
            ):
                entry = _alone(offset)
            found.append((entry._replace(end=min(entry.end, stable)), mask))
        return found

    def covered(self, acks: Iterable[Meant]) -> BitMap64:
        """A redriven message is another delivery, which only its holder ends, by its own id."""
        done, alone = BitMap64(), BitMap64()
        for entry, mask in acks:
            if not entry.is_batch and mask is None:
                alone.add(entry.first)
            elif mask is None:
                done.add_range(entry.first, entry.end)
            else:
                done |= without_bits(entry.first, entry.end, mask)
        redriven = self._cursor.redriven.offsets
        return (done - redriven) | (alone - redriven) | (alone & self.offsets)

    def forget_ended(self, acks: Iterable[Meant]) -> None:
        for entry, mask in acks:
            if mask is None or not self.offsets.range_cardinality(entry.first, entry.end):
                self.batches.forget(entry)
        self.batches.forget_below(self._cursor.acks.floor)

    def let_go(self, entries: Iterable[int] | None) -> BitMap64:
        """The offsets of those entries, or of all, which are about to be taken back."""
        if entries is None:
            self.batches.clear()
            return self.offsets.copy()
        offsets = BitMap64()
        for entry in filter(None, map(self._held_entry, entries)):
            offsets.add_range(entry.first, entry.end)
            self.batches.forget(entry)
        return offsets

    def _held_entry(self, offset: int) -> Entry | None:
        if offset < 0:
            return None
        return self.batches.find(offset) or (_alone(offset) if offset in self.offsets else None)


def _alone(offset: int) -> Entry:
    return Entry(offset, offset + 1, False)
