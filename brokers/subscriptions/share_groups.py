"""The coordinator's work for share groups: it keeps a subscription in each topic of a group."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from functools import partial
from types import NoneType
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from brokers.groups.service import GroupCoordinator, group_log
from brokers.groups.shard import GroupShard
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.router import Router
from brokers.subscriptions.service import Subscriptions
from cursor.groups import share_settings as names
from cursor.groups.assignors import Shape
from cursor.groups.changes import GroupKey, Sharer
from cursor.groups.consumers import JOINS
from cursor.groups.errors import UnknownMember
from cursor.groups.settings import value_of
from cursor.groups.shares import ShareAnswer, ShareBeat, ShareGroup, check_beat
from cursor.subscriptions.definition import Definition, Settings
from cursor.subscriptions.errors import UnknownSubscription
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, NotOwner, OutcomeUnknown, Unavailable
from tierlog.runtime.rpc import Method

FROM_FORMAT = 2
ADOPTING_MS = 2000
"""After this, one heartbeat begins no further subscription."""
_FOR_SUBSCRIPTIONS = (names.LOCK_MS, names.DELIVERIES_MAX, names.DEAD_LETTER_TOPIC)


class Configuring(NamedTuple):
    group: GroupKey
    changes: dict[str, str | None]
    dry_run: bool


class Dissolve(NamedTuple):
    group: GroupKey
    keep_settings: bool


class ShareView(NamedTuple):
    state: str
    epoch: int
    members: list[Sharer]
    topics: list[Topic]


CONFIGURE = Method("share.configure", Configuring, NoneType)
DELETE = Method("share.delete", Dissolve, bool)


class ShareCoordinator:
    """Settings and deletion work on any broker, and the rest on the group's coordinator.

    Whatever touches both a group and its subscriptions takes the group's turn. A topic is listed
    before its subscription is made, and until that is deleted, so a crash leaves none behind.
    """

    def __init__(
        self,
        context: LogContext,
        router: Router,
        topics: Catalog,
        groups: GroupCoordinator,
        subscriptions: Subscriptions,
    ) -> None:
        self._context = context
        self._router = router
        self._topics = topics
        self._groups = groups
        self._subscriptions = subscriptions
        self._turns = WeakValueDictionary[GroupKey, asyncio.Lock]()
        router.serve(CONFIGURE, self._configure)
        router.serve(DELETE, self._delete)

    @property
    def offered(self) -> bool:
        return self._context.format.current >= FROM_FORMAT

    async def heartbeat(
        self, key: GroupKey, beat: ShareBeat, may_read: Callable[[str], bool]
    ) -> ShareAnswer:
        """A topic whose subscription cannot be made just now is assigned at a later heartbeat."""
        check_beat(beat)
        if beat.epoch != JOINS:
            shard = await self._groups.of(key)
            await shard.log.confirm()
            try:
                topics = self._topics_of(group := _of_member(shard, key), beat, may_read)
            except Invalid:
                await shard.log.flush()
                raise
            ready = self._ready(group, topics)
            # It must not seem dead while it waits for the turn.
            if len(ready) == len(topics) or self._turn_of(key).locked():
                if not (answer := shard.share_heartbeat(key, beat, ready)).routine:
                    await shard.log.flush()
                return answer
        async with self._turn(key) as shard:
            joins = beat.epoch == JOINS
            group = shard.groups.ensure_share(key, shard.now) if joins else _of_member(shard, key)
            topics = self._topics_of(group, beat, may_read)
            deadline_ms = shard.now.steady_ms + ADOPTING_MS
            for topic in topics:
                if not self._ready(group, [topic]) and shard.now.steady_ms < deadline_ms:
                    with contextlib.suppress(Unavailable, OutcomeUnknown, NotOwner):
                        await self._adopt(shard, group, topic)
            return shard.share_heartbeat(key, beat, self._ready(group, topics))

    async def describe(self, key: GroupKey) -> ShareView:
        shard = await self._groups.of(key)
        async with shard.log.answering():
            group = shard.groups.find_share(key)
            state, epoch, members = group.state, group.epoch, list(group.members.values())
        return ShareView(state, epoch, members, await self._live_topics(group))

    @contextlib.asynccontextmanager
    async def while_idle(self, key: GroupKey, create: bool = False) -> AsyncIterator["IdleGroup"]:
        """The group has no members, and none joins until the block ends."""
        async with self._turn(key) as shard:
            groups = shard.groups
            group = groups.ensure_share(key, shard.now) if create else groups.find_share(key)
            await _confirm_idle(shard, key)
            yield IdleGroup(partial(self._adopt, shard, group), partial(self._drop, shard, group))

    async def configure(self, key: GroupKey, changes: dict[str, str | None], dry_run: bool) -> None:
        """Any group's settings. A share group passes them on to its subscriptions."""
        await self._router.ask_owner(group_log(key), CONFIGURE, Configuring(key, changes, dry_run))

    async def delete(self, key: GroupKey, keep_settings: bool = False) -> bool:
        """With its subscriptions. False if there is no such share group."""
        ask = partial(self._router.ask_owner, group_log(key), repeatable=False)
        return self.offered and await ask(DELETE, Dissolve(key, keep_settings))

    def _turn_of(self, key: GroupKey) -> asyncio.Lock:
        return self._turns.setdefault(key, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def _turn(self, key: GroupKey) -> AsyncIterator[GroupShard]:
        async with self._turn_of(key):
            shard = await self._groups.of(key)
            async with shard.log.answering():
                yield shard

    async def _configure(self, asked: Configuring) -> None:
        key, changes, dry_run = asked
        async with self._turn(key) as shard:
            await shard.configure(*asked)
            if dry_run or not changes.keys() & _FOR_SUBSCRIPTIONS or not _is_share(shard, key):
                return
            for topic in await self._live_topics(shard.groups.find_share(key)):
                definition = await self._subscriptions.definitions.load(topic, key.name)
                if definition and _is_shareable(definition):
                    await self._define(shard, key, topic, changes)

    async def _delete(self, asked: Dissolve) -> bool:
        key = asked.group
        async with self._turn(key) as shard:
            if not _is_share(shard, key):
                return False
            group, settings = shard.groups.find_share(key), shard.groups.settings(key)
            await _confirm_idle(shard, key)
            for topic in await self._live_topics(group):
                await self._drop(shard, group, topic)
            shard.groups.delete(key)
            shard.groups.configure(key, settings if asked.keep_settings else {}, False, shard.now)
            return True

    def _topics_of(
        self, group: ShareGroup, beat: ShareBeat, may_read: Callable[[str], bool]
    ) -> list[Topic]:
        wanted = filter(may_read, group.topics_of(beat))
        return [topic for name in wanted if (topic := self._topics.get(group.key.namespace, name))]

    def _ready(self, group: ShareGroup, topics: list[Topic]) -> list[Shape]:
        shapes = []
        for topic in topics:
            if definition := self._subscriptions.definitions.known(topic.id).get(group.key.name):
                check_shareable(topic, definition)
            if definition and topic.id in group.topics:
                shapes.append(Shape(topic.name, topic.id, topic.partitions))
        return shapes

    async def _live_topics(self, group: ShareGroup) -> list[Topic]:
        live = partial(self._topics.live, group.key.namespace)
        return [topic for id, name in group.topics.items() if (topic := await live(name, id))]

    async def _adopt(self, shard: GroupShard, group: ShareGroup, topic: Topic) -> Definition:
        """A subscription that exists keeps its own settings, but for those that the group has."""
        key, own = group.key, shard.groups.settings(group.key)
        if await self._subscriptions.definitions.load(topic, key.name):
            definition = await self._define(
                shard, key, topic, () if topic.id in group.topics else own
            )
            await self._list(shard, group, topic)
            return definition
        await self._list(shard, group, topic)
        return await self._define(shard, key, topic, own)

    async def _list(self, shard: GroupShard, group: ShareGroup, topic: Topic) -> None:
        if topic.id not in group.topics:
            topics = {each.id: each.name for each in (*await self._live_topics(group), topic)}
            group.set_topics(topics, shard.now)
        await shard.log.flush()

    async def _define(
        self, shard: GroupShard, key: GroupKey, topic: Topic, named: Collection[str]
    ) -> Definition:
        def change(old: Definition | None) -> Settings:
            if old is None:
                return _with_settings(Settings(backoff_ms=0), own, topic, _FOR_SUBSCRIPTIONS)
            check_shareable(topic, old)
            return _with_settings(old.settings, own, topic, named)

        own = shard.groups.settings(key)
        back_ms = names.look_back_ms(start := value_of(own, names.START))
        since = start if back_ms is None else max(0, shard.now.wall_ms - back_ms)
        return await self._subscriptions.define(topic, key.name, change, since)

    async def _drop(self, shard: GroupShard, group: ShareGroup, topic: Topic) -> None:
        if topic.id not in group.topics:
            raise UnknownSubscription(f"the group has no offsets in topic {topic.name!r}")
        definition = await self._subscriptions.definitions.load(topic, group.key.name)
        if definition and _is_shareable(definition):
            with contextlib.suppress(UnknownSubscription):
                await self._subscriptions.delete(topic, definition)
        rest = {id: name for id, name in group.topics.items() if id != topic.id}
        group.set_topics(rest, shard.now)


class IdleGroup(NamedTuple):
    adopt: Callable[[Topic], Awaitable[Definition]]
    """Gives the group's subscription in a topic, which is made if it is missing."""
    drop: Callable[[Topic], Awaitable[None]]


def check_shareable(topic: Topic, definition: Definition) -> None:
    if not _is_shareable(definition):
        raise Invalid(
            f"a share group needs a shared subscription without ack_on_delivery, and "
            f"{definition.name!r} of topic {topic.name!r} is another kind: use another group id"
        )


def _is_share(shard: GroupShard, key: GroupKey) -> bool:
    return key in shard.groups.by_key and shard.groups.by_key[key].share is not None


def _of_member(shard: GroupShard, key: GroupKey) -> ShareGroup:
    if not _is_share(shard, key):
        raise UnknownMember("the group has no such member")
    return shard.groups.find_share(key)


async def _confirm_idle(shard: GroupShard, key: GroupKey) -> None:
    """A deposed coordinator may not know of the members."""
    shard.groups.find(key).check_idle()
    await shard.log.flush()


def _is_shareable(definition: Definition) -> bool:
    return definition.settings.type == "shared" and not definition.settings.ack_on_delivery


def _with_settings(
    settings: Settings, own: Mapping[str, str], topic: Topic, named: Collection[str]
) -> Settings:
    if names.LOCK_MS in named:
        settings = replace(settings, ack_timeout_ms=int(value_of(own, names.LOCK_MS)))
    if names.DELIVERIES_MAX in named:
        settings = replace(settings, max_deliveries=int(value_of(own, names.DELIVERIES_MAX)))
    if names.DEAD_LETTER_TOPIC in named:
        name = value_of(own, names.DEAD_LETTER_TOPIC)
        # A group that reads its own dead letters would move them round for ever.
        settings = replace(settings, dead_letter_topic="" if name == topic.name else name)
    return settings
