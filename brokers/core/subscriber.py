"""A subscription's consumer in one partition, to which messages are pushed.

It holds them without a time-out, until it acknowledges them, gives them back or leaves.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable, Sequence

from pyroaring import BitMap64

from brokers.access.needs import Needs
from brokers.core.company import Company
from brokers.core.holdings import Holdings, Meant
from brokers.core.outlet import Offer, Outlet, Seat, Undeliverable
from brokers.core.picker import Picker
from brokers.core.sent_batches import Acknowledged
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.shard import Shard
from cursor.subscriptions.errors import SubscriptionBusy
from tierlog.errors import NotOwner, TierlogError
from tierlog.records.pulsar.page import Written

OFFERED_MAX = 8192
SET_ASIDE_MS = 10_000


class Subscriber(Outlet):
    def __init__(
        self,
        seat: Seat,
        shard: Shard,
        feed: Feed,
        company: "Company[Subscriber]",
        name: str,
        rank: tuple[int, str],
    ) -> None:
        """`rank` is its priority, of which the lowest wins, and what its client calls it."""
        super().__init__(seat)
        self.name = name
        """What its subscription calls it."""
        self.rank = rank
        self.company = company
        self.hungry = False
        self.definition = feed.dispatcher.cursor.definition
        self._shard = shard
        self._feed = feed
        self._dispatcher = feed.dispatcher
        self._in_order = self.definition.settings.type in ("exclusive", "failover")
        self._picker = Picker(shard, feed, seat.pages, name)
        self._acking = asyncio.Lock()
        self._dispatcher.attach_session(name, shard.now, timed=False)
        self._holdings = Holdings(feed, seat.pages, name)
        company.members.append(self)
        shard.watchers[self.news.set] = None
        for partition in (shard.partition, shard.log.partition):
            partition.before_handover[self.flush] = None
        company.elect(feed)

    @property
    def position(self) -> int:
        return self._dispatcher.cursor.acks.floor

    @property
    def backlog(self) -> int:
        return self._dispatcher.backlog(self._partition.offsets.stable)

    @property
    def unacknowledged(self) -> int:
        return len(self._holdings.offsets)

    @property
    def is_active(self) -> bool:
        return not self._in_order or next(iter(self._dispatcher.consumers), "") == self.name

    def set_hungry(self, hungry: bool) -> None:
        """Whether it could take messages now. If not, the others get its share."""
        was_hungry, self.hungry = self.hungry, hungry
        if was_hungry and not hungry and len(self.company.members) > 1:
            self._shard.notify()

    def stand_by(self) -> None:
        self._holdings.batches.clear()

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

    def may_offer(self) -> bool:
        first = self._prepare(1)
        if first is None or not self.company.share(self._feed, self, 1):
            return False
        return self._picker.is_loaded(first)

    def offer(self, limit: int) -> Offer | None:
        if self._prepare(limit := min(limit, OFFERED_MAX)) is None:
            return None
        return self._picker.pick(self.company.share(self._feed, self, limit), self.bytes_max)

    async def clear(self) -> None:
        """A deposed owner would hand out what has been acknowledged elsewhere."""
        await super().clear()
        await self._shard.confirm()

    def sent(self, offer: Offer, written: Written) -> float:
        self._dispatcher.deliver(self.name, written.offsets, self._shard.now)
        self._holdings.batches.add(written)
        self._dispatcher.split(self._splits(written))
        if len(self.company.members) > 1:  # The others now hear of the next message first.
            for watchers in (self._shard.watchers, self._pages.watchers):
                watchers[self.news.set] = watchers.pop(self.news.set)
        return super().sent(offer, written)

    def storing(self, written: Written) -> Awaitable[None] | None:
        """Whoever owns the partition next must know what an id of a split batch means."""
        return self._shard.log.flush() if self._splits(written) else None

    def set_aside(self, problem: Undeliverable) -> bool:
        """It waits like a delayed message, and a consumer of another protocol may take it."""
        offsets, now = BitMap64([problem.offset]), self._shard.now
        self._dispatcher.deliver(self.name, offsets, now)
        self._dispatcher.release(self.name, offsets, now, SET_ASIDE_MS)
        self._feed.undeliverable = problem.offset, str(problem)
        self._shard.schedule(self._feed)
        return True

    def take_apart(self, written: Written) -> None:
        self.check()
        self._dispatcher.split(BitMap64(written.firsts))
        self._dispatcher.give_back(self.name, self._holdings.let_go(written.firsts))
        self._shard.notify()

    def ack_held(self, acks: Iterable[Acknowledged], cumulative: bool) -> list[Acknowledged]:
        """Returns those that it does not hold, which are for `ack_others`."""
        self.check()
        found, others = self._holdings.find_held(acks)
        self._ack(found, cumulative)
        return others

    async def ack_others(self, acks: Sequence[Acknowledged], cumulative: bool) -> None:
        async with self._acking:
            found = await self._holdings.find_others(acks)
            self.check()
            self._ack(found, cumulative)

    async def flush(self) -> None:
        """Wait until its acknowledgements are durable."""
        self.company.save(self._shard, self._feed)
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
        offsets = self._holdings.let_go(None if self._in_order else entries)
        if self._in_order:
            self._dispatcher.give_back(self.name, offsets)
        else:
            self._dispatcher.nack(self.name, offsets, self._shard.now, 0)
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
        self.company.save(self._shard, self._feed)  # Its partition may be about to leave.
        self.company.members.remove(self)
        del self._shard.watchers[self.news.set]
        for partition in (self._shard.partition, self._shard.log.partition):
            del partition.before_handover[self.flush]
        if not (self._feed.retired or self._shard.closed):
            self._dispatcher.remove(self.name, self._shard.now, failed=False)
            self.company.elect(self._feed)

    def _prepare(self, count: int) -> int | None:
        self._feed.skip_deleted()
        return self._picker.prepare(count) if self.is_active else None

    def _splits(self, written: Written) -> BitMap64:
        """A redriven message comes without its batch, and may have been the first of one."""
        return BitMap64(written.splits) | (
            written.offsets & self._dispatcher.cursor.redriven.offsets
        )

    def _ack(self, acks: Sequence[Meant], cumulative: bool) -> None:
        done, dispatcher = self._holdings.covered(acks), self._dispatcher
        covers_earlier = cumulative and self._in_order
        floor = max((entry.first for entry, _ in acks), default=0) if covers_earlier else 0
        if not (done or floor):
            return
        unblocks = dispatcher.room <= 0 or dispatcher.settings.type == "key_shared"
        unblocks = unblocks or (self._in_order and bool(dispatcher.order.waiting))
        dispatcher.ack(done, floor, saves=False)
        self.company.save_soon(self._shard, self._feed)
        self._holdings.forget_ended(acks)
        if unblocks or self.has_ended:
            self._shard.notify()
