"""Taking a feed's messages as batches, for a member of a share group."""

from typing import NamedTuple

from pyroaring import BitMap64

from brokers.subscriptions.batch_pages import BatchPage, page_of
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.pages import Pages
from cursor.groups.members import Now
from cursor.subscriptions.offset_sets import between, lowest, runs
from tierlog.errors import TierlogError
from tierlog.runtime.network import Buffer


class Room:
    """What one reply can still take."""

    def __init__(self, records: int, size_bytes: int) -> None:
        self.records = records
        self.size_bytes = size_bytes
        self.used = False

    def __bool__(self) -> bool:
        return self.records > 0 and self.size_bytes > 0


class Acquired(NamedTuple):
    batches: list[Buffer]
    """In order. They may hold other records too, which the member skips."""
    offsets: BitMap64
    counts: list[tuple[range, int]]
    """Runs of those offsets in order, each with the number of this delivery."""


class Acquiring:
    """Nothing here waits. The feed's watchers are called when it is worth asking again."""

    def __init__(self, feed: Feed, pages: Pages[BatchPage], now: Now) -> None:
        self.unfinished = False
        """More may turn up without any news."""
        self._feed = feed
        self._dispatcher = feed.dispatcher
        self._pages = pages
        self._now = now

    def take(self, member: str, room: Room) -> Acquired | None:
        """From one page, so that no batch is in a reply twice."""
        dispatcher, ready = self._dispatcher, self._dispatcher.order.ready
        self._feed.skip_deleted()
        self.unfinished |= self._feed.read_redriven()
        if len(ready) < room.records:
            try:
                self._read_ahead()
            except TierlogError:
                if not ready:
                    raise
        if not ready:
            return None
        if (page := self._next_page(room)) is None:
            self.unfinished = True
            return None
        wanted = between(ready, page.first_offset, page.end_offset)
        if gone := wanted - page.offsets:  # To compaction or erasure, since they were first read.
            dispatcher.ack(gone)
            self._feed.wake()
            self.unfinished = True
        wanted = self._apart_from_last_tries(lowest(wanted - gone, room.records), room)
        if not wanted:
            return None
        batches, offsets = page.carrying(wanted, max(1, room.size_bytes))
        counted = dispatcher.cursor.failures.split(offsets)
        counts = [(run, times + 1) for times, some in counted for run in runs(some)]
        dispatcher.deliver(member, offsets, self._now)
        if page.offsets.max() in offsets:
            self._pages.passed(page)
        room.records -= len(offsets)
        room.size_bytes -= sum(map(len, batches))
        room.used = True
        return Acquired(batches, offsets, sorted(counts, key=lambda each: each[0].start))

    def _next_page(self, room: Room) -> BatchPage | None:
        """It begins with the first ready message, and has only redriven ones, or none of them."""
        ready, redriven = self._dispatcher.order.ready, self._dispatcher.cursor.redriven.offsets
        if ready.min() in redriven:
            records = self._feed.fetch_redriven(lowest(ready, room.records), room.size_bytes)
            return page_of(records) if records else None
        page = self._pages.get(ready.min())
        if page and (later := ready & redriven):
            return page._replace(end_offset=min(page.end_offset, later.min()))
        return page

    def _apart_from_last_tries(self, wanted: BitMap64, room: Room) -> BitMap64:
        """A last try goes alone, or a record that kills its workers would take others with it."""
        limit, failures = self._dispatcher.settings.max_deliveries, self._dispatcher.cursor.failures
        lasts = [some.min() for times, some in failures.split(wanted) if 0 < limit - 1 <= times]
        if not lasts:
            return wanted
        if min(lasts) > wanted.min() or room.used:
            return between(wanted, 0, min(lasts))
        room.records = 1
        return lowest(wanted, 1)

    def _read_ahead(self) -> None:
        """One step. Only a filter or a delay needs a look at each record."""
        feed, dispatcher = self._feed, self._dispatcher
        if not feed.has_unread():
            return
        self.unfinished = True
        filters = dispatcher.settings.routing_keys or dispatcher.settings.headers
        page = None if filters else self._pages.get(dispatcher.read_offset)
        if filters or (page and page.may_delay):
            feed.read_ahead(self._now, sends_batches=True)
        elif page:
            unread = between(page.offsets, dispatcher.read_offset, page.end_offset)
            room = dispatcher.room
            end_offset = unread[room] if len(unread) > room else page.end_offset
            dispatcher.admit_all(between(unread, 0, end_offset), end_offset)
            feed.wake()
