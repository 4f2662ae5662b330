"""All the subscriptions in one partition: their feeds, their timer and their log."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Self

from pyroaring import BitMap64

from brokers.groups.shard import read_clock
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.state.seeds import adopt_seed
from brokers.state.state_log import StateLog
from brokers.subscriptions.batch_pages import index_batches
from brokers.subscriptions.calls import Letters, Place, Standing
from brokers.subscriptions.dead_letters import DeadLetterMover
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.letters import LetterPages, LetterReader
from brokers.subscriptions.pages import Pages, decode_page
from brokers.subscriptions.seeds import CURSOR_FRAMES
from cursor.groups.members import Now
from cursor.subscriptions.acks import Cursor, apply
from cursor.subscriptions.changes import Change, Dropped
from cursor.subscriptions.dispatch import Dispatcher
from cursor.subscriptions.errors import UnknownSubscription
from cursor.subscriptions.redriven import Taken
from metadata.topics.settings import UNLIMITED
from metadata.topics.subscriptions import seed_prefix
from metadata.topics.topic import load_topic
from tierlog.errors import NotOwner, TierlogError, Unavailable
from tierlog.names import PartitionId

TICK_MS = 1000
TRIM_SECONDS = 10.0
"""Each trim may end a segment."""
LOOK_UP_SECONDS_MAX = 2.0
"""For the failed messages after an erasure. Those that it does not reach lose their reasons."""

NewMover = Callable[[Feed], DeadLetterMover]


class Shard:
    def __init__(
        self,
        context: LogContext,
        definitions: Definitions,
        new_mover: NewMover,
        letters: LetterReader,
        partition: Partition,
        log: StateLog[Change],
    ) -> None:
        self.partition = partition
        self.log = log
        self.feeds: dict[str, Feed] = {}
        """By the subscription's id."""
        self.watchers: dict[Callable[[], None], None] = {}
        """Called when a consumer may have something to get, or the shard has closed."""
        self._context = context
        self._new_mover = new_mover
        self._definitions = definitions
        reading = (partition, context.runtime, context.tasks, context.budget, self.notify)
        self._pages = Pages(*reading, decode_page)
        self.batch_pages = Pages(*reading, index_batches)
        self._letters = LetterPages(letters, partition.topic, self.notify)
        self._movers: dict[str, DeadLetterMover] = {}
        self._syncing = asyncio.Lock()
        self._checking = asyncio.Lock()
        self._next_check: asyncio.Future[None] | None = None
        self._tidying = asyncio.Lock()
        self._reshaped = False
        """The bucket's copy of the log lacks a subscription, a seek or a deletion."""
        self._due_ms = 0
        self._notifying = False
        self._eager = False
        """Whether the timer too has work when there is news."""
        self._trim_at = 0.0
        self._trimmed_offset = 0
        """Earlier records are deleted, or about to be."""

    @classmethod
    async def load(
        cls,
        context: LogContext,
        definitions: Definitions,
        new_mover: NewMover,
        letters: LetterReader,
        partition: Partition,
        log: StateLog[Change],
    ) -> Self:
        cursors: dict[str, Cursor] = {}
        await log.replay(CURSOR_FRAMES, lambda change: apply(cursors, change))
        seed = seed_prefix(partition.id)
        await adopt_seed(context.store, seed, CURSOR_FRAMES, log, lambda c: apply(cursors, c))
        shard = cls(context, definitions, new_mover, letters, partition, log)
        for cursor in cursors.values():
            shard._feed(cursor)
        await shard.sync()
        return shard

    @property
    def closed(self) -> bool:
        return self.log.closed or self.partition.closed

    @property
    def now(self) -> Now:
        return read_clock(self._context.runtime.clock)

    def loaded_feed(self, place: Place) -> Feed | None:
        feed = None if self.closed else self.feeds.get(place.id)
        return feed if feed and feed.dispatcher.cursor.definition.version >= place.version else None

    async def feed(self, place: Place) -> Feed:
        """Good until the next `await`: a seek replaces it."""
        if self.loaded_feed(place) is None:
            await self.sync()
        self._check_open()
        if feed := self.loaded_feed(place):
            return feed
        raise UnknownSubscription.named(place.name)

    @contextlib.asynccontextmanager
    async def changing(self, place: Place) -> AsyncIterator[Feed]:
        """The block must not wait. When it is left, what it changed is durable."""
        async with self.log.answering():
            feed = await self.feed(place)
            yield feed
            self.schedule(feed)
            self.notify()

    async def confirm(self) -> None:
        """Returns only if nobody had taken the log over at the call. Callers share the check."""
        if self._next_check is None:
            self._next_check = self._context.tasks.attempt(self._check_in_turn())
        await asyncio.shield(self._next_check)

    async def sync(self) -> None:
        """Only the store itself, and no view of it, can say that a subscription is gone."""
        async with self._syncing:
            current = await self._definitions.current(self.partition.id.topic_id)
            self._check_open()
            gone = dict.fromkeys(self.feeds)
            for definition in current:
                gone.pop(definition.id, None)
                if definition.id not in self.feeds:
                    start = definition.start_offset(self.partition.id.number)
                    self._record(self._feed(Cursor(definition, definition.id[:8], start)))
                cursor = self.feeds[definition.id].dispatcher.cursor
                if cursor.definition.version < definition.version:
                    changes_type = cursor.definition.settings.type != definition.settings.type
                    cursor.definition = definition
                    self._record(self._feed(cursor) if changes_type else cursor)
            for subscription in gone:
                self.feeds.pop(subscription).retired = True
                del self._movers[subscription]
                self.log.add(Dropped(subscription))
                self._reshaped = True
        self.notify()

    def seek(self, feed: Feed, offset: int, generation: str = "") -> int:
        start, stable, _ = self.partition.offsets
        old, generation = feed.dispatcher.cursor, generation or self._context.runtime.new_id()[:8]
        cursor = old.after_seek(generation, min(max(offset, start, self._trimmed_offset), stable))
        cursor.consumers = old.consumers
        self._record(self._feed(cursor))
        self.notify()
        return cursor.acks.floor

    def redrive(self, feed: Feed, asked: Letters) -> Taken:
        moving = self._movers[feed.dispatcher.cursor.id].moving
        if any(offset in moving for offset, _ in asked.letters):
            # The move ends with an acknowledgement, which would hit the redriven message.
            raise Unavailable("a dead letter is only just being stored")
        feed.skip_deleted()
        return feed.dispatcher.redrive(asked.log, asked.letters, asked.end)

    def forget_letters(self, holder: PartitionId) -> None:
        """Its pages go, and with the shard's state so do the holds on them and their reasons."""
        if self._letters.has_read(holder):
            self._letters.close()
            self.log.close("an erasure has removed dead letters that it may hold")

    def forget_joint_reasons(self, erased_topic_id: str) -> None:
        if erased_topic_id == self.partition.topic.id:
            for feed in self.feeds.values():
                feed.dispatcher.cursor.failures.forget_joint_reasons()

    async def forget_reasons(self) -> int:
        """Those of messages that are gone. Returns the offset before which the log had any."""
        async with self._tidying:
            cursors = [feed.dispatcher.cursor for feed in self.feeds.values()]
            explained = BitMap64().union(
                *(cursor.failures.explained - cursor.redriven.offsets for cursor in cursors)
            )
            gone = explained - await self._still_there(explained)
            for cursor in cursors:
                cursor.failures.forget_reasons(gone)
            return await self.log.rewrite(self._snapshot)

    def standing(self, feed: Feed) -> Standing:
        feed.skip_deleted()
        dispatcher, end_offset = feed.dispatcher, self.partition.offsets.stable
        return Standing(
            dispatcher.cursor.acks.floor,
            end_offset,
            dispatcher.backlog(end_offset),
            {name: len(consumer.held) for name, consumer in dispatcher.consumers.items()},
            len(dispatcher.order.waiting),
            self._movers[dispatcher.cursor.id].problem or feed.problem,
        )

    def backlog(self, end_offset: int) -> int:
        return max((f.dispatcher.backlog(end_offset) for f in self.feeds.values()), default=0)

    def notify(self) -> None:
        """Many calls in one turn of the event loop count as one."""
        if not self._notifying:
            self._notifying = True
            asyncio.get_running_loop().call_soon(self._call_watchers)

    def schedule(self, feed: Feed) -> None:
        """Call it when the feed may have an earlier deadline, or dead letters."""
        due_ms = feed.dispatcher.due_ms
        if feed.dispatcher.doomed or (due_ms is not None and due_ms < self._due_ms):
            self.log.wake.set()

    async def run(self) -> None:
        chores = self._context.tasks.every(TICK_MS / 1000, self._tidy)
        self.partition.on_close(self.log.wake.set)
        while not self.closed:
            await self._tick()
            now = self.now
            times_ms = (feed.dispatcher.due_ms for feed in self.feeds.values())
            self._due_ms = min(
                (now.steady_ms + TICK_MS, *(ms for ms in times_ms if ms is not None))
            )
            await self.log.wake.wait(max(1, self._due_ms - now.steady_ms) / 1000)
        for feed in self.feeds.values():
            feed.retired = True
        self._pages.close()
        self.batch_pages.close()
        self._letters.close()
        self.partition.unwatch(self.notify)
        self.notify()
        async with self._tidying:
            chores.cancel()

    async def _still_there(self, offsets: BitMap64) -> BitMap64:
        """As many as can be looked up in a moment."""
        found, page = BitMap64(), None
        with contextlib.suppress(TimeoutError, TierlogError):
            async with asyncio.timeout(LOOK_UP_SECONDS_MAX):
                for offset in offsets.iter_equal_or_larger(self.partition.offsets.start):
                    if page is None or offset >= page.end_offset:
                        page = await self._pages.wait_for(offset)
                    if page.find(offset):
                        found.add(offset)
        return found

    async def _check_in_turn(self) -> None:
        async with self._checking:
            self._next_check = None
            await self.log.partition.confirmed_offsets()

    async def _tick(self) -> None:
        settings = self.partition.topic.settings
        limited = settings.limits_backlog
        for feed in list(self.feeds.values()):
            if limited:
                await asyncio.sleep(0)  # Each feed may read a whole step.
            if feed.retired or self.closed:
                continue
            feed.skip_deleted()
            if feed.dispatcher.tick(now := self.now):
                self.notify()
            if limited:
                # Only reading tells messages from gaps, and from what the filter leaves out.
                with contextlib.suppress(TierlogError):
                    feed.read_ahead(now)
                if settings.drops_oldest and (limit := self.partition.backlog_limit) != UNLIMITED:
                    feed.dispatcher.shed(limit, self.partition.offsets.stable)
            self._movers[feed.dispatcher.cursor.id].attend()
        self._eager = limited or any(feed.dispatcher.doomed for feed in self.feeds.values())
        # A watched partition is not let go as idle, which would end every hold on a message.
        if any(feed.dispatcher.consumers or feed.dispatcher.doomed for feed in self.feeds.values()):
            self.partition.watch(self.notify)
        else:
            self.partition.unwatch(self.notify)

    def _call_watchers(self) -> None:
        self._notifying = False
        for watcher in list(self.watchers):
            watcher()
        if self._eager:
            self.log.wake.set()

    async def _tidy(self) -> None:
        async with self._tidying:
            if self.closed:
                return
            self._pages.expire()
            self.batch_pages.expire()
            self._letters.expire()
            with contextlib.suppress(NotOwner):
                await self._keep_log()
                await self._delete_acknowledged()

    async def _keep_log(self) -> None:
        known = self._definitions.known(self.partition.id.topic_id).values()
        here = (feed.dispatcher.cursor.definition for feed in self.feeds.values())
        if {(each.id, each.version) for each in known} != {(d.id, d.version) for d in here}:
            await self.sync()
        for feed in self.feeds.values():
            feed.dispatcher.save()
        if self._reshaped:
            self._reshaped = False
            await self.log.compact(self._snapshot)
        else:
            await self.log.compact_if_due(self._snapshot)

    async def _delete_acknowledged(self) -> None:
        topic, now = self.partition.topic, self._context.runtime.clock.monotonic()
        if not topic.settings.deletes_acknowledged or now < self._trim_at:
            return
        if self._floor() <= self.partition.offsets.start:
            return
        self._trim_at = now + TRIM_SECONDS
        # Records are destroyed on what follows, so it all comes from the store and the bookies.
        current = (await load_topic(self._context.store, topic.namespace, topic.name)).topic
        await self.sync()
        floor = self._floor()
        for feed in self.feeds.values():
            feed.dispatcher.save()
        await self.log.flush()
        if current.id == topic.id and current.settings.deletes_acknowledged:
            floor = min(floor, self._floor())
            self._trimmed_offset = max(self._trimmed_offset, floor)
            await self.partition.trim(floor)

    def _floor(self) -> int:
        return min((feed.dispatcher.cursor.acks.floor for feed in self.feeds.values()), default=0)

    def _snapshot(self) -> list[Change]:
        return [each for feed in self.feeds.values() for each in feed.dispatcher.cursor.snapshot()]

    def _feed(self, cursor: Cursor) -> Cursor:
        dispatcher = Dispatcher(
            cursor, self.log.add, self.now, lambda: self._context.format.current >= 2
        )
        if old := self.feeds.get(cursor.id):
            old.retired = True
        feed = self.feeds[cursor.id] = Feed(
            dispatcher, self.partition, self._pages, self._letters, self.notify
        )
        self._movers[cursor.id] = self._new_mover(feed)
        return cursor

    def _record(self, cursor: Cursor) -> None:
        for change in cursor.snapshot():
            self.log.add(change)
        self._reshaped = True

    def _check_open(self) -> None:
        if self.closed:
            raise NotOwner(f"partition {self.partition.id.number} has left this broker")
