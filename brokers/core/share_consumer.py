"""The fetches and acknowledgements of share groups' members, with their grants and their quota.

A member finds each partition's owner itself, and has a session with each. There it is a consumer
of the group's subscription, until it closes the session or its connection ends.
"""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.log.context import LogContext
from brokers.memory.pool import NoRoom, Reservation
from brokers.ownership.catalog import Catalog
from brokers.subscriptions.acquiring import Acquired, Room
from brokers.subscriptions.calls import Place
from brokers.subscriptions.host import Host
from brokers.subscriptions.shard import Shard
from brokers.subscriptions.share_groups import check_shareable
from brokers.subscriptions.share_poll import Opened, SharePoll, Taken
from brokers.tenants.service import Tenants
from cursor.subscriptions.share_acks import Judged, acknowledge
from cursor.subscriptions.share_sessions import SessionKey, ShareSession, ShareSessions
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import each_of, outcomes

__all__ = ["Acquired", "Fetched", "Room", "ShareConsumers", "ShareLink"]


class Fetched(NamedTuple):
    partitions: dict[PartitionId, Acquired | TierlogError]
    pause_seconds: float = 0


class ShareLink(NamedTuple):
    """A connection."""

    number: int
    reply: Reservation
    has_ended: Callable[[], bool]


class ShareConsumers:
    def __init__(self, context: LogContext, topics: Catalog, tenants: Tenants, host: Host) -> None:
        self._context = context
        self._topics = topics
        self._tenants = tenants
        self._host = host
        self._sessions = ShareSessions()
        self._numbers = itertools.count()

    def link(self, reply: Reservation, has_ended: Callable[[], bool]) -> ShareLink:
        return ShareLink(next(self._numbers), reply, has_ended)

    def unlink(self, link: ShareLink) -> None:
        for session in self._sessions.of_connection(link.number):
            self.close(session, failed=True)

    def open(self, caller: Caller, link: ShareLink, group: str, member: str) -> ShareSession:
        return self._sessions.open(_key(caller, group, member), link.number)

    def resume(self, caller: Caller, group: str, member: str, epoch: int) -> ShareSession:
        return self._sessions.resume(_key(caller, group, member), epoch)

    def close(self, session: ShareSession, failed: bool = False) -> None:
        """What the member holds is free at once. It counts as a failure only if it has `failed`."""
        self._sessions.close(session)
        for partition, subscription in session.attached.items():
            shard = self._host.shards.loaded(partition)
            if shard and (feed := shard.feeds.get(subscription)):
                feed.dispatcher.remove(session.key.member, shard.now, failed)
                shard.schedule(feed)
                shard.notify()
        session.attached = {}

    def lock_ms(
        self, session: ShareSession, partitions: Mapping[PartitionId, object]
    ) -> int | None:
        """The shortest, should the subscriptions of these partitions differ."""
        topic_ids = {partition.topic_id for partition in partitions or session.fetched}
        found = (self._host.definitions.known(each).get(session.key.group) for each in topic_ids)
        return min((each.settings.ack_timeout_ms for each in found if each), default=None)

    async def acknowledge(
        self, caller: Caller, session: ShareSession, acks: Mapping[PartitionId, Judged]
    ) -> dict[PartitionId, TierlogError | None]:
        """Those without an error are durable."""

        async def apply(partition: PartitionId) -> None:
            shard, place = await self._load(caller, session, partition)
            async with shard.changing(place) as feed:
                acknowledge(feed.dispatcher, session.key.member, acks[partition], shard.now)

        return dict(zip(acks, await each_of(list(acks), apply, outcomes), strict=True))

    async def fetch(
        self, caller: Caller, link: ShareLink, session: ShareSession, room: Room, seconds: float
    ) -> Fetched:
        """The records count in the reply's memory. Raises Throttled or NoRoom, and takes none."""
        namespace, tenants, reply = session.key.namespace, self._tenants, link.reply
        await tenants.admit_read(namespace)
        await reply.room()
        room_bytes = self._context.budget.room_bytes(reply.account) // 4
        room.size_bytes = max(
            1, min(tenants.read_bytes_max(namespace, room.size_bytes), room_bytes)
        )
        find, load = partial(self._find, caller, session), partial(self._load, caller, session)
        poll = SharePoll(self._context.tasks, session, find, load, room)
        await poll.run(seconds, link.has_ended)
        taken, member = poll.taken, session.key.member
        try:
            await reply.grow(sum(map(_size_bytes, taken.values())))
        except NoRoom:
            for each in taken.values():
                each.give_back(member)
            raise

        async def confirm(partition: PartitionId) -> Acquired:
            """A deposed owner would hand out what has been acknowledged elsewhere."""
            try:
                await taken[partition].shard.confirm()
                self._topic(caller, session, partition)
            except TierlogError:
                taken.pop(partition).give_back(member)
                raise
            return taken[partition].acquired

        partitions = list(taken)
        found = dict(zip(partitions, await each_of(partitions, confirm, outcomes), strict=True))
        for each in taken.values() if link.has_ended() else ():
            each.give_back(member)
        pause_seconds = tenants.consumed(namespace, sum(map(_size_bytes, taken.values())))
        return Fetched({**poll.errors, **found}, pause_seconds)

    def _topic(self, caller: Caller, session: ShareSession, partition: PartitionId) -> Topic:
        namespace, group, _ = session.key
        topic = self._topics.by_id.get(partition.topic_id)
        if topic is None or topic.namespace != namespace:
            raise UnknownTopic(f"there is no topic with the id {partition.topic_id}")
        caller.require(Needs.CONSUME, namespace, topic.name)
        caller.require(Needs.CONSUME, namespace, group, "groups")
        topic.partition(partition.number)
        return topic

    def _find(self, caller: Caller, session: ShareSession, partition: PartitionId) -> Opened | None:
        self._topic(caller, session, partition)
        shard = self._host.shards.loaded(partition)
        for feed in shard.feeds.values() if shard else ():
            definition = feed.dispatcher.cursor.definition
            if shard and definition.name == session.key.group:
                check_shareable(shard.partition.topic, definition)
                return Opened(shard, feed)
        return None

    async def _load(
        self, caller: Caller, session: ShareSession, partition: PartitionId
    ) -> tuple[Shard, Place]:
        topic = self._topic(caller, session, partition)
        definition = await self._host.definitions.find(topic, session.key.group)
        check_shareable(topic, definition)
        shard = await self._host.shards.get(topic, partition.number)
        await shard.feed(place := Place.of(topic, partition.number, definition))
        return shard, place


def _key(caller: Caller, group: str, member: str) -> SessionKey:
    caller.require(Needs.CONSUME, caller.namespace, group, "groups")
    return SessionKey(caller.namespace, group, member)


def _size_bytes(taken: Taken) -> int:
    return sum(map(len, taken.acquired.batches))
