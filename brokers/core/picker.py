"""Which of a subscription's messages are pushed to one consumer next."""

import itertools

from pyroaring import BitMap64

from brokers.core.outlet import Offer
from brokers.subscriptions.entry_pages import EntryPages, lone_entries
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.shard import Shard
from cursor.subscriptions.offset_sets import between
from tierlog.records.pulsar.page import EntryPage


class Picker:
    def __init__(self, shard: Shard, feed: Feed, pages: EntryPages, consumer: str) -> None:
        self._shard = shard
        self._feed = feed
        self._dispatcher = feed.dispatcher
        self._pages = pages
        self._consumer = consumer

    def prepare(self, count: int) -> int | None:
        """Read on, unless so many wait already. Returns the first that the consumer may have."""
        order = self._dispatcher.order
        self._feed.read_redriven()
        first = order.choose(self._consumer, 1)
        if len(order.ready) < count or not first:
            self._admit()
            first = order.choose(self._consumer, 1)
        return first[0] if first else None

    def is_loaded(self, offset: int) -> bool:
        """If not, there will be news when it is."""
        if offset in self._dispatcher.cursor.redriven.offsets:
            return bool(self._feed.fetch_redriven([offset], 1))
        return self._pages.get(offset) is not None

    def pick(self, limit: int, bytes_max: int) -> Offer | None:
        dispatcher, cursor = self._dispatcher, self._dispatcher.cursor
        if not (chosen := dispatcher.order.choose_set(self._consumer, limit)):
            return None
        if chosen.min() in cursor.redriven.offsets:
            return self._pick_redriven(chosen, bytes_max)
        if (page := self._pages.get(chosen.min())) is None:
            return None
        wanted = self._whole_entries(page, between(chosen, 0, page.end_offset))
        wanted -= cursor.redriven.offsets
        if gone := wanted - page.offsets:  # To compaction or erasure, since they were first read.
            dispatcher.ack(gone)
            self._feed.wake()
        if not (wanted := wanted - gone):
            return None
        failures = cursor.failures.of(wanted.min())
        for times, some in cursor.failures.split(wanted) if cursor.failures.by_times else ():
            if times != failures:
                end = max(page.entry_of(some.min()).first, page.entry_of(wanted.min()).end)
                wanted = between(wanted, 0, end)
        first, end = page.entry_of(wanted.min()).first, page.entry_of(wanted.max()).end
        unsettled = between(dispatcher.pending, first, end) - wanted
        if cursor.split:
            unsettled |= between(cursor.split, first, end)
        if dispatcher.read_offset < end:  # A mirror may have copied only the start of a batch.
            unsettled.add(dispatcher.read_offset)
        return Offer(page, wanted, unsettled, failures)

    def _pick_redriven(self, chosen: BitMap64, bytes_max: int) -> Offer | None:
        failures = self._dispatcher.cursor.failures.of
        times = failures(chosen.min())
        alike = itertools.takewhile(lambda offset: failures(offset) == times, chosen)
        if not (records := self._feed.fetch_redriven(alike, bytes_max)):
            return None
        page = lone_entries(records)
        return Offer(page, page.offsets.copy(), BitMap64(), times)

    def _admit(self) -> None:
        """One step. Only a key, a filter or a delay needs a look at each record."""
        feed, dispatcher, settings = self._feed, self._dispatcher, self._dispatcher.settings
        if settings.type == "key_shared" or settings.routing_keys or settings.headers:
            feed.read_ahead(self._shard.now, sends_batches=True)
            return
        # In a fixed order, what is pending costs nothing, and a consumer need never acknowledge.
        in_order = settings.type != "shared"
        has_unread = dispatcher.read_offset < feed.partition.offsets.stable
        if not (has_unread and (in_order or dispatcher.room > 0)):
            return
        if (page := self._pages.get(dispatcher.read_offset)) is None:
            return
        if page.may_delay and not in_order:
            feed.read_ahead(self._shard.now, sends_batches=True)
            return
        unread = between(page.offsets, dispatcher.read_offset, page.end_offset)
        dispatcher.admit_all(unread, page.end_offset)
        self._pages.load_next(page)
        self._shard.schedule(feed)
        if len(dispatcher.consumers) > 1 or not dispatcher.order.ready:
            feed.wake()

    def _whole_entries(self, page: EntryPage, wanted: BitMap64) -> BitMap64:
        last, dispatcher = page.entry_of(wanted.max()), self._dispatcher
        if (rest := last.end - wanted.max() - 1) == 0:
            return wanted
        if (read_offset := dispatcher.read_offset) < (end := min(last.end, page.end_offset)):
            self._admit()
            if dispatcher.read_offset > read_offset:
                self._feed.wake()
            return between(wanted, 0, last.first)
        return between(dispatcher.order.choose_set(self._consumer, len(wanted) + rest), 0, end)
