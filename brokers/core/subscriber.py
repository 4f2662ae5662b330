"""A subscription's consumer in one partition, to which messages are pushed.

It holds them without a time-out, until it acknowledges them, gives them back or leaves. It names a
message by its entry, so it remembers which entries it got as batches.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pyroaring import BitMap64

from brokers.access.needs import Needs
from brokers.core.outlet import Offer, Outlet, Seat
from brokers.core.sent_batches import Acknowledged, SentBatches
from brokers.subscriptions.entry_pages import lone_entries
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.shard import Shard
from cursor.subscriptions.errors import SubscriptionBusy
from cursor.subscriptions.offset_sets import between, without_bits
from tierlog.errors import NotOwner, TierlogError
from tierlog.records.pulsar.page import Entry, EntryPage, Written
from tierlog.records.pulsar_headers import BATCH_MESSAGES_MAX

OFFERED_MAX = 8192
SAVE_SECONDS = 0.2
"""Acknowledgements that nobody waits for gather for so long, and share one write."""


@dataclass(slots=True)
class Company:
    """The subscribers of one feed, in the order in which they came."""

    members: list["Subscriber"] = field(default_factory=list)
    acks_by_index: bool = False
    """Its clients acknowledge a batch's messages one by one, so a masked batch is no trap."""
    split: BitMap64 = field(default_factory=BitMap64)
    """Batches whose first message has left alone, under their id. They stay split."""
    will_save: bool = False


class Subscriber(Outlet):
    def __init__(
        self,
        seat: Seat,
        shard: Shard,
        feed: Feed,
        company: Company,
        name: str,
        rank: tuple[int, str],
    ) -> None:
        """`rank` is its priority, of which the lowest wins, and what its client calls it."""
        super().__init__(seat)
        self.rank = rank
        self.company = company
        self.hungry = False
        self.definition = feed.dispatcher.cursor.definition
        self._shard = shard
        self._feed = feed
        self._dispatcher = feed.dispatcher
        self._name = name
        self._in_order = self.definition.settings.type in ("exclusive", "failover")
        self._batches = SentBatches()
        self._acking = asyncio.Lock()
        self._dispatcher.attach_session(name, shard.now, timed=False)
        self._held = self._dispatcher.consumers[name].held
        company.members.append(self)
        shard.watchers[self.news.set] = None
        for partition in (shard.partition, shard.log.partition):
            partition.before_handover[self.flush] = None
        self._elect()

    @property
    def name(self) -> str:
        """What its subscription calls it."""
        return self._name

    @property
    def position(self) -> int:
        return self._dispatcher.cursor.acks.floor

    @property
    def backlog(self) -> int:
        return self._dispatcher.backlog(self._partition.offsets.stable)

    @property
    def unacknowledged(self) -> int:
        return len(self._held)

    @property
    def is_active(self) -> bool:
        return not self._in_order or next(iter(self._dispatcher.consumers), "") == self._name

    def set_hungry(self, hungry: bool) -> None:
        """Whether it could take messages now. If not, the others get its share."""
        was_hungry, self.hungry = self.hungry, hungry
        if was_hungry and not hungry and len(self.company.members) > 1:
            self._shard.notify()

    def check_may_leave(self, force: bool) -> None:
        """For the subscription to be deleted."""
        self.check()
        if len(self._dispatcher.consumers) > 1 and not force:
            raise SubscriptionBusy(f"subscription {self.definition.name!r} has other consumers")

    def check(self) -> None:
        super().check()
        self._seat.caller.require(
            Needs.CONSUME, self.topic.namespace, self.definition.name, "groups"
        )
        if self._feed.retired or self._shard.closed:
            raise NotOwner(f"subscription {self.definition.name!r} has changed or moved")

    def offer(self, limit: int) -> Offer | None:
        dispatcher, order = self._dispatcher, self._dispatcher.order
        self._feed.skip_deleted()
        if not self.is_active:
            return None
        self._feed.read_redriven()
        if len(order.ready) < min(limit, OFFERED_MAX) or not order.choose(self._name, 1):
            self._admit()
        chosen = order.choose(self._name, min(limit, OFFERED_MAX, self._share()))
        redriven = dispatcher.cursor.redriven.offsets
        if chosen and chosen[0] in redriven:
            return self._offer_redriven(chosen)
        if not chosen or (page := self._pages.get(chosen[0])) is None:
            return None
        wanted = self._whole_entries(page, between(BitMap64(chosen), 0, page.end_offset))
        wanted -= redriven
        if gone := wanted - page.offsets:  # To compaction or erasure, since they were first read.
            dispatcher.ack(gone)
            self.news.set()
        if not (wanted := wanted - gone):
            return None
        counted = dispatcher.cursor.failures
        failures = counted.of(wanted.min())
        for times, some in counted.split(wanted) if counted.by_times else ():
            if times != failures:
                end = max(page.entry_of(some.min()).first, page.entry_of(wanted.min()).end)
                wanted = between(wanted, 0, end)
        first, end = page.entry_of(wanted.min()).first, page.entry_of(wanted.max()).end
        unsettled = between(dispatcher.pending, first, end) - wanted
        if self.company.split:
            unsettled |= between(self.company.split, first, end)
        if dispatcher.read_offset < end:  # A mirror may have copied only the start of a batch.
            unsettled.add(dispatcher.read_offset)
        return Offer(page, wanted, unsettled, failures)

    async def clear(self) -> None:
        """A deposed owner would hand out what has been acknowledged elsewhere."""
        await super().clear()
        await self._shard.confirm()

    def sent(self, offer: Offer, written: Written) -> float:
        self._dispatcher.deliver(self._name, written.offsets, self._shard.now)
        self._batches.add(written)
        if written.splits:
            self.company.split.remove_range(0, max(0, self.position - BATCH_MESSAGES_MAX))
            self.company.split.update(written.splits)
        if len(self.company.members) > 1:  # The others now hear of the next message first.
            for watchers in (self._shard.watchers, self._pages.watchers):
                watchers[self.news.set] = watchers.pop(self.news.set)
        return super().sent(offer, written)

    def ack_held(self, acks: Iterable[Acknowledged], cumulative: bool) -> list[Acknowledged]:
        """Returns those that it does not hold, which are for `ack_others`."""
        self.check()
        found, others = [], []
        for ack in acks:
            if entry := self._held_entry(ack[0]):
                found.append((entry, ack[1]))
            else:
                others.append(ack)
        self._ack(found, cumulative)
        return others

    async def ack_others(
        self, acks: Sequence[Acknowledged], cumulative: bool, takes_masks: bool
    ) -> None:
        """They were delivered over another connection, or have been taken back since.

        A lone message from the start of a split batch has the id of the whole. So where the
        batch may have been split, only that message counts, and the others come again.
        """
        async with self._acking:
            self._ack(await self._find_entries(acks, takes_masks), cumulative)

    async def _find_entries(
        self, acks: Sequence[Acknowledged], takes_masks: bool
    ) -> list[tuple[Entry, int | None]]:
        by_key, found = self.definition.settings.type == "key_shared", []
        split = self.company.split
        for offset, mask in sorted(acks, key=lambda ack: ack[0]):
            start, stable, _ = self._partition.offsets
            if not 0 <= offset < stable:
                continue
            page = await self._pages.wait_for(max(offset, start))
            entry = page.entry_from(max(offset, start))
            if entry is None or entry.first != offset or (mask is None and offset in split):
                entry, mask = Entry(offset, offset + 1, False), None
            elif mask is None and entry.is_batch:
                left = self._dispatcher.cursor.acks.missing_between(entry.first, entry.end)
                present = page.offsets.range_cardinality(entry.first, entry.end)
                is_whole = left == present == entry.end - entry.first or (
                    takes_masks and (present == entry.end - entry.first or not by_key)
                )
                if not is_whole or (by_key and not page.has_one_key(entry)):
                    entry = Entry(offset, offset + 1, False)
            found.append((entry._replace(end=min(entry.end, stable)), mask))
        self.check()
        return found

    async def flush(self) -> None:
        """Wait until its acknowledgements are durable."""
        self._save()
        await self._shard.log.flush()

    async def finish(self) -> None:
        """Close it, after all that it has acknowledged. If that is lost, it only comes again."""
        async with self._acking:
            self.close()
        with contextlib.suppress(TierlogError):
            await self.flush()

    def redeliver(self, entries: Iterable[int] | None) -> None:
        """Those entries come again, or all that it holds. In a fixed order, nothing is counted."""
        self.check()
        offsets = BitMap64()
        if entries is None or self._in_order:
            offsets |= self._held
            self._batches.clear()
        else:
            for entry in filter(None, map(self._held_entry, entries)):
                offsets.add_range(entry.first, entry.end)
                self._batches.forget(entry)
        if self._in_order:
            self._dispatcher.give_back(self._name, offsets)
        else:
            self._dispatcher.nack(self._name, offsets, self._shard.now, 0)
        self._shard.schedule(self._feed)
        self._shard.notify()

    async def seek(self, offset: int) -> None:
        """Every consumer of this partition must then attach again."""
        async with self._shard.log.answering():
            self.check()
            self._shard.seek(self._feed, offset)

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        self._save()  # Its partition may be about to leave.
        self.company.members.remove(self)
        del self._shard.watchers[self.news.set]
        for partition in (self._shard.partition, self._shard.log.partition):
            del partition.before_handover[self.flush]
        if not (self._feed.retired or self._shard.closed):
            self._dispatcher.remove(self._name, self._shard.now, failed=False)
            self._elect()

    def _offer_redriven(self, chosen: list[int]) -> Offer | None:
        failures = self._dispatcher.cursor.failures.of
        times = failures(chosen[0])
        alike = itertools.takewhile(lambda offset: failures(offset) == times, chosen)
        if not (records := self._feed.fetch_redriven(alike, self.bytes_max)):
            return None
        page = lone_entries(records)
        return Offer(page, page.offsets.copy(), BitMap64(), times)

    def _admit(self) -> None:
        """One step. Only a key, a filter or a delay needs a look at each record."""
        feed, dispatcher, settings = self._feed, self._dispatcher, self._dispatcher.settings
        if settings.type == "key_shared" or settings.routing_keys or settings.headers:
            feed.read_ahead(self._shard.now)
            return
        # In a fixed order, what is pending costs nothing, and a consumer need never acknowledge.
        has_unread = dispatcher.read_offset < self._partition.offsets.stable
        if not (has_unread and (self._in_order or dispatcher.room > 0)):
            return
        if (page := self._pages.get(dispatcher.read_offset)) is None:
            return
        if page.may_delay and not self._in_order:
            feed.read_ahead(self._shard.now)
            return
        unread = between(page.offsets, dispatcher.read_offset, page.end_offset)
        dispatcher.admit_all(unread, page.end_offset)
        self._read_ahead_of(page)
        self._shard.schedule(feed)
        if not unread or len(self.company.members) > 1:
            feed.wake()

    def _share(self) -> int:
        """Of what waits. Consumers of a lower priority get only what the others cannot take."""
        members = self.company.members
        if len(members) == 1 or self.definition.settings.type != "shared":
            return OFFERED_MAX
        priorities = [each.rank[0] for each in members if each.hungry or each is self]
        if min(priorities) < self.rank[0]:
            return 0
        count = len(self._dispatcher.order.ready) + self.end_offset - self._dispatcher.read_offset
        return max(1, -(-count // priorities.count(self.rank[0])))

    def _whole_entries(self, page: EntryPage, wanted: BitMap64) -> BitMap64:
        last, dispatcher = page.entry_of(wanted.max()), self._dispatcher
        if (rest := last.end - wanted.max() - 1) == 0:
            return wanted
        if dispatcher.read_offset < (end := min(last.end, page.end_offset)):
            self._admit()
            return between(wanted, 0, last.first)
        return between(BitMap64(dispatcher.order.choose(self._name, len(wanted) + rest)), 0, end)

    def _held_entry(self, offset: int) -> Entry | None:
        if offset < 0:
            return None
        if batch := self._batches.find(offset):
            return batch
        return Entry(offset, offset + 1, False) if offset in self._held else None

    def _ack(self, acks: Sequence[tuple[Entry, int | None]], cumulative: bool) -> None:
        done, floor = BitMap64(), 0
        for entry, mask in acks:
            if mask is None:
                done.add_range(entry.first, entry.end)
            else:
                done |= without_bits(entry.first, entry.end, mask)
            floor = max(floor, entry.first) if cumulative and self._in_order else 0
        # One that was in this batch is another delivery now.
        done -= (done & self._dispatcher.cursor.redriven.offsets) - self._held
        if not (done or floor):
            return
        dispatcher = self._dispatcher
        unblocks = dispatcher.room <= 0 or dispatcher.settings.type == "key_shared"
        unblocks = unblocks or (self._in_order and bool(dispatcher.order.waiting))
        dispatcher.ack(done, floor, saves=False)
        if not self.company.will_save:
            self.company.will_save = True
            asyncio.get_running_loop().call_later(SAVE_SECONDS, self._save)
        for entry, mask in acks:
            if mask is None or not self._held.range_cardinality(entry.first, entry.end):
                self._batches.forget(entry)
        self._batches.forget_below(self.position)
        if unblocks or self.has_ended:
            self._shard.notify()

    def _save(self) -> None:
        self.company.will_save = False
        if not (self._feed.retired or self._shard.closed):
            self._dispatcher.save()

    def _elect(self) -> None:
        """A failover subscription spreads the partitions over its best consumers, by name."""
        members, dispatcher = self.company.members, self._dispatcher
        spreads = self.definition.settings.type == "failover" and self.topic.is_partitioned
        if spreads and members and len(members) == len(dispatcher.consumers):
            ranked = sorted(members, key=lambda each: each.rank)
            best = [each for each in ranked if each.rank[0] == ranked[0].rank[0]]
            dispatcher.put_first(best[self.number % len(best)]._name)
            for each in members:
                if not each.is_active:
                    each._batches.clear()
        self._shard.notify()
