"""One fetch of a share group's member, over those of this broker's partitions that it names."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from brokers.subscriptions.acquiring import Acquired, Acquiring, Room
from brokers.subscriptions.calls import POLL_SECONDS_MAX
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.shard import Shard
from cursor.subscriptions.share_sessions import ShareSession
from tierlog.errors import NotOwner, TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Signal, Tasks


class Opened(NamedTuple):
    shard: Shard
    feed: Feed


class Taken(NamedTuple):
    shard: Shard
    feed: Feed
    acquired: Acquired

    def give_back(self, member: str) -> None:
        """For records that will not be sent. No failure is counted."""
        if not self.feed.retired:
            self.feed.dispatcher.give_back(member, self.acquired.offsets)
            self.shard.notify()


class SharePoll:
    """A partition that is being taken over, or read from the bucket, holds up no other.

    `find` gives a partition's feed if it is at hand, and raises if the member may not have it.
    """

    def __init__(
        self,
        tasks: Tasks,
        session: ShareSession,
        find: Callable[[PartitionId], Opened | None],
        load: Callable[[PartitionId], Awaitable[object]],
        room: Room,
    ) -> None:
        self.taken: dict[PartitionId, Taken] = {}
        self.errors: dict[PartitionId, TierlogError] = {}
        self._tasks = tasks
        self._session = session
        self._find = find
        self._load = load
        self._room = room
        self._news = Signal()
        self._due = dict(session.fetched)
        self._unfinished: set[PartitionId] = set()
        self._loading: dict[PartitionId, asyncio.Future[object]] = {}
        self._watches: dict[Shard, Callable[[], None]] = {}

    async def run(self, wait_seconds: float, abandoned: Callable[[], bool]) -> None:
        """Only a move ends it early: after any other error, a client would ask again at once."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            while not (self._session.closed or abandoned()):
                due, self._due = self._due, {}
                for partition in due:
                    if self._room and partition not in self.errors:
                        self._visit(partition)
                if self.taken or any(isinstance(each, NotOwner) for each in self.errors.values()):
                    break
                seconds = max(wait_seconds, POLL_SECONDS_MAX) if self._unfinished else wait_seconds
                if (left := began + seconds - loop.time()) <= 0:
                    break
                await self._news.wait(max(0.001, min(left, POLL_SECONDS_MAX)))
        finally:
            for shard, watch in self._watches.items():
                del shard.watchers[watch]
                shard.partition.unwatch(watch)
            self._watches.clear()

    def _visit(self, partition: PartitionId) -> None:
        self._unfinished.discard(partition)
        try:
            if opened := self._find(partition):
                self._take(partition, *opened)
            else:
                self._start_loading(partition)
        except TierlogError as error:
            self.errors[partition] = error.with_traceback(None)

    def _start_loading(self, partition: PartitionId) -> None:
        loading = self._loading.get(partition)
        if loading and loading.done():
            loading.result()
        if loading is None or loading.done():
            loading = self._loading[partition] = self._tasks.attempt(self._load(partition))
            loading.add_done_callback(lambda _: self._look_again(partition))
        self._unfinished.add(partition)

    def _take(self, partition: PartitionId, shard: Shard, feed: Feed) -> None:
        session, now = self._session, shard.now
        feed.dispatcher.attach_session(session.key.member, now)
        session.attached[partition] = feed.dispatcher.cursor.id
        if shard not in self._watches:
            watch = self._watches[shard] = lambda: self._look_again(partition)
            shard.watchers[watch] = None
            shard.partition.watch(watch)
        acquiring = Acquiring(feed, shard.batch_pages, now)
        if acquired := acquiring.take(session.key.member, self._room):
            self.taken[partition] = Taken(shard, feed, acquired)
            session.served(partition)
        elif acquiring.unfinished:
            self._unfinished.add(partition)
        shard.schedule(feed)

    def _look_again(self, partition: PartitionId) -> None:
        self._due[partition] = None
        self._news.set()
