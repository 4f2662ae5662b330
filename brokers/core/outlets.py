"""Attaching consumers to this broker's partitions, for a protocol that pushes messages."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.company import Company
from brokers.core.outlet import Follower, Outlet, Seat
from brokers.core.reader_seeks import ReaderSeeks
from brokers.core.subscriber import Subscriber
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.ownership.owners import Owners
from brokers.subscriptions.calls import Place, all_done
from brokers.subscriptions.entry_pages import EntryPages
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.host import Host
from brokers.subscriptions.service import Subscriptions
from brokers.tenants.service import Tenants
from cursor.subscriptions.definition import Definition, Kind, Settings
from cursor.subscriptions.errors import SubscriptionBusy, UnknownSubscription
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, TierlogError
from tierlog.runtime.tasks import Signal

__all__ = ["Follower", "Joining", "Outlet", "Outlets", "Subscriber"]


class Joining(NamedTuple):
    subscription: str
    kind: Kind
    start: str
    """For a new subscription: "earliest" or "latest"."""
    priority: int = 0
    label: str = ""
    hash_ranges: Sequence[tuple[int, int]] = ()
    """The keys that a key-shared consumer claims, each from its first slot to its last."""


class Outlets:
    def __init__(
        self,
        context: LogContext,
        owners: Owners,
        tenants: Tenants,
        host: Host,
        subscriptions: Subscriptions,
    ) -> None:
        self.seeks = ReaderSeeks(context)
        self._context = context
        self._owners = owners
        self._tenants = tenants
        self._host = host
        self._subscriptions = subscriptions
        self._pages: dict[Partition, EntryPages] = {}
        self._companies: WeakKeyDictionary[Feed, Company[Subscriber]] = WeakKeyDictionary()
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._numbers = itertools.count(1)

    async def follow(
        self, caller: Caller, topic: Topic, number: int, offset: int | None, splits_first: bool
    ) -> Follower:
        """With no offset, or one past the end, from the end."""
        caller.require(Needs.CONSUME, topic.namespace, topic.name)
        partition = await self._owners.take(topic, number)
        _, stable, end = await partition.confirmed_offsets()
        offset = stable if offset is None or offset > end else offset
        return Follower(self._seat(caller, partition), offset, splits_first)

    async def subscribe(
        self, caller: Caller, topic: Topic, number: int, joining: Joining
    ) -> Subscriber:
        caller.require(Needs.CONSUME, topic.namespace, topic.name)
        caller.require(Needs.CONSUME, topic.namespace, joining.subscription, "groups")
        # First, or a new one would start behind what is sent while the cursors load.
        definition = await self._definition(topic, joining)
        shard = await self._host.shards.get(topic, number)
        await shard.log.confirm()
        feed = await shard.feed(Place.of(topic, number, definition))
        if (kind := feed.dispatcher.settings.type) != joining.kind:
            raise SubscriptionBusy(f"subscription {definition.name!r} has become {kind}")
        name, seat = f"{joining.label}#{next(self._numbers)}", self._seat(caller, shard.partition)
        company = self._companies.setdefault(feed, Company())
        try:
            feed.dispatcher.order.claim(name, joining.hash_ranges)
            return Subscriber(seat, shard, feed, company, name, (joining.priority, joining.label))
        except TierlogError:
            feed.dispatcher.order.release(name)
            seat.leave()
            raise

    async def ensure(self, caller: Caller, topic: Topic, joining: Joining) -> None:
        """Make the subscription if it is missing."""
        caller.require(Needs.CONSUME, topic.namespace, topic.name)
        caller.require(Needs.CONSUME, topic.namespace, joining.subscription, "groups")
        if await self._subscriptions.definitions.load(topic, joining.subscription) is None:
            await self._definition(topic, joining)

    async def is_unused(self, topic: Topic, definition: Definition) -> bool:
        """It is still there, and has no consumer in any partition."""
        async with self._turn(topic, definition.name):
            with contextlib.suppress(UnknownSubscription):
                found = await self._subscriptions.definitions.load(topic, definition.name)
                is_there = found is not None and found.id == definition.id
                return is_there and not await self._has_consumers(topic, definition)
            return False

    async def delete(self, topic: Topic, definition: Definition) -> None:
        """The consumer of another partition may have done it already."""
        with contextlib.suppress(UnknownSubscription):
            await self._subscriptions.delete(topic, definition)

    def _seat(self, caller: Caller, partition: Partition) -> Seat:
        if partition not in self._pages:
            self._pages[partition] = EntryPages(self._context, partition)
        pages, news = self._pages[partition], Signal()
        pages.watchers[news.set] = None

        def leave() -> None:
            del pages.watchers[news.set]
            if not pages.watchers:
                self._pages.pop(partition).close()

        return Seat(caller, partition, pages, self._tenants, news, leave)

    async def _definition(self, topic: Topic, joining: Joining) -> Definition:
        """Its type is fixed only while it has consumers, or settings that others rely on."""
        name, definitions = joining.subscription, self._subscriptions.definitions

        def settings(old: Definition | None) -> Settings:
            return replace(old.settings if old else Settings(), type=joining.kind)

        async with self._turn(topic, name):
            found = await definitions.load(topic, name)
            if found and found.settings.ack_on_delivery:
                raise Invalid("with ack_on_delivery, a prefetched message would be lost on closing")
            if found and found.settings.type == joining.kind:
                return found
            if found and settings(found) != settings(None):
                raise SubscriptionBusy(
                    f"subscription {name!r} is {found.settings.type}, and has settings of its own"
                )
            if found and await self._has_consumers(topic, found):
                found = await definitions.load(topic, name)
                if found and found.settings.type != joining.kind:
                    raise SubscriptionBusy(
                        f"subscription {name!r} has consumers of the type {found.settings.type}"
                    )
            return await self._subscriptions.define(topic, name, settings, joining.start)

    async def _has_consumers(self, topic: Topic, definition: Definition) -> bool:
        for shard in filter(None, map(self._host.shards.loaded, topic.partition_ids())):
            if (feed := shard.feeds.get(definition.id)) and feed.dispatcher.consumers:
                return True
        standings = await self._subscriptions.describe(topic, definition)
        return any(each.held for each in all_done(standings, changes=False))

    def _turn(self, topic: Topic, name: str) -> asyncio.Lock:
        """The consumers of all partitions come at once, and one of them is enough for the work."""
        return self._turns.setdefault((topic.id, name), asyncio.Lock())
