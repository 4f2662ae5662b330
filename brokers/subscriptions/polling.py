"""One poll of a consumer, over those of its topic's partitions that this broker owns."""

import asyncio
import contextlib

from msgspec.structs import replace

from brokers.state.shards import Shards
from brokers.subscriptions.calls import POLL_SECONDS_MAX, Delivery, Poll, Polled
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.shard import Shard
from cursor.subscriptions.errors import SubscriptionBusy
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks, gather

REPLY_BYTES = 1 << 20
"""A reply ends once its messages have this much. It always has room for one."""


class Polling:
    """A partition that is being taken over, or read from the bucket, holds up no other."""

    def __init__(
        self, runtime: Runtime, tasks: Tasks, shards: Shards[Shard], poll: Poll, prefetches: bool
    ) -> None:
        self._runtime = runtime
        self._tasks = tasks
        self._shards = shards
        self._poll = poll
        self._prefetches = prefetches
        self._news = asyncio.Event()
        self._opening: dict[int, asyncio.Future[None]] = {}
        self._watched: dict[Shard, None] = {}
        self._deliveries: list[Delivery] = []
        self._givers: list[tuple[Shard, Feed]] = []
        self._size_bytes = 0
        self._ready = False
        self._unfinished = False
        self._problem: TierlogError | None = None

    async def run(self) -> Polled:
        poll, clock = self._poll, self._runtime.clock
        began, first = clock.monotonic(), self._runtime.random.randrange(len(poll.numbers))
        try:
            while True:
                self._news.clear()
                self._unfinished, self._problem = False, None
                for number in poll.numbers[first:] + poll.numbers[:first]:
                    self._visit(number)
                if self._ready or self._problem_is_final():
                    break
                seconds = POLL_SECONDS_MAX if self._unfinished else poll.wait_seconds
                if (left := began + min(seconds, POLL_SECONDS_MAX) - clock.monotonic()) <= 0:
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(left, 0.001)):
                        await self._news.wait()
        finally:
            for shard in self._watched:
                del shard.watchers[self._news.set]
                shard.partition.unwatch(self._news.set)
        if self._problem and not self._ready:
            raise self._problem
        await self._confirm()
        return Polled(self._deliveries, self._ready)

    def _problem_is_final(self) -> bool:
        """Waiting helps only while some partition works."""
        return self._problem is not None and (
            isinstance(self._problem, Invalid) or len(self._poll.numbers) == 1
        )

    def _visit(self, number: int) -> None:
        place = self._poll.place
        shard = self._shards.loaded(place.topic.partition(number))
        feed = shard.loaded_feed(place) if shard else None
        try:
            if shard and feed:
                self._take(shard, feed)
            else:
                self._open(number)
        except SubscriptionBusy as error:
            # Partition 0 decides. The others see the last consumer go a moment earlier or later.
            if number == 0:
                self._problem = error
        except TierlogError as error:
            if not isinstance(self._problem, Invalid):
                self._problem = error

    def _open(self, number: int) -> None:
        async def open_feed() -> None:
            place = replace(self._poll.place, number=number)
            await (await self._shards.get(place.topic, number)).feed(place)

        opening = self._opening.get(number)
        if opening and opening.done():
            opening.result()
        if opening is None or opening.done():
            opening = self._opening[number] = self._tasks.attempt(open_feed())
            opening.add_done_callback(lambda _: self._news.set())
        self._unfinished = True

    def _take(self, shard: Shard, feed: Feed) -> None:
        poll, dispatcher, now = self._poll, feed.dispatcher, shard.now
        if dispatcher.attach(poll.consumer, now):
            shard.notify()
        if poll.epoch is None:
            return
        if dispatcher.enter_epoch(poll.consumer, poll.epoch, self._prefetches):
            shard.notify()
        if shard not in self._watched:
            self._watched[shard] = shard.watchers[self._news.set] = None
            shard.partition.watch(self._news.set)
        limit = poll.limit - len(self._deliveries)
        if self._ready and (not limit or self._size_bytes >= REPLY_BYTES):
            return
        offsets, unfinished = feed.offer(poll.consumer, max(limit, 1), now)
        self._unfinished |= unfinished or bool(offsets)
        if limit:
            room_bytes = REPLY_BYTES - self._size_bytes
            deliveries, size_bytes = feed.deliver(poll.consumer, offsets, room_bytes, now)
            if deliveries:
                self._deliveries += deliveries
                self._size_bytes += size_bytes
                self._givers.append((shard, feed))
                self._ready = True
        else:
            self._ready = bool(offsets)
        shard.schedule(feed)

    async def _confirm(self) -> None:
        """A deposed owner would hand out what has been acknowledged elsewhere, and no lease
        rules that out. At-most-once also needs its acknowledgement stored."""
        checks = [
            shard.log.flush() if feed.dispatcher.settings.ack_on_delivery else shard.confirm()
            for shard, feed in self._givers
        ]
        try:
            await (checks[0] if len(checks) == 1 else gather(checks))
        except TierlogError as error:
            raise OutcomeUnknown(f"messages were taken and cannot be sent: {error}") from error
