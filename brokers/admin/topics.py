"""Finding, creating, changing and deleting topics, by the same rules in every protocol."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from brokers.access.admin import Deed, administering
from brokers.access.audit import Audit
from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.ownership.catalog import Catalog
from metadata.store import Store
from metadata.topics import deleted
from metadata.topics.settings import InvalidSetting, indexes_keys
from metadata.topics.topic import (
    DeletedTopic,
    Mirrored,
    Topic,
    decode_topic,
    load_topic,
    topic_key,
    with_config,
)
from tierlog.errors import AlreadyExists, Invalid, OutcomeUnknown
from tierlog.runtime import Clock

TOPICS_PER_PAGE_MAX = 1000
_LOOK_AGAIN_SECONDS = 0.2

Changes = Mapping[str, str | None]
"""None resets a setting."""


class TopicDefaults(NamedTuple):
    copies: int
    partitions: int
    create_on_first_use: bool


class Topics:
    def __init__(
        self, clock: Clock, store: Store, catalog: Catalog, audit: Audit, defaults: TopicDefaults
    ) -> None:
        self.defaults = defaults
        self.get, self.all, self.find = catalog.get, catalog.all, catalog.find
        self.by_id: Mapping[str, Topic] = catalog.by_id
        self.delete, self.undelete = catalog.delete, catalog.undelete
        self._clock = clock
        self._store = store
        self._catalog = catalog
        self._audit = audit

    async def current(self, namespace: str, name: str) -> Topic:
        """From the store, since this broker's copy may lag behind a change made through another."""
        return (await load_topic(self._store, namespace, name)).topic

    async def page(
        self, namespace: str, after: str, shows: Callable[[str], bool]
    ) -> tuple[list[Topic], bool]:
        """The next topics by name, and whether more follow. If so, it gives at least one."""
        prefix = topic_key(namespace, "")
        page = await self._store.range(prefix, after=prefix + after, limit=TOPICS_PER_PAGE_MAX)
        while True:
            shown = [topic for topic in map(decode_topic, page.items) if shows(topic.name)]
            if shown or not page.more:
                return shown, page.more
            page = await self._store.range(prefix, after=page.items[-1].key)

    async def create(
        self,
        namespace: str,
        name: str,
        partitions: int | None,
        config: Mapping[str, str],
        dry_run: bool = False,
        factor: int | UnsetType = UNSET,
        topic_id: str = "",
    ) -> Topic:
        count = self.defaults.partitions if partitions is None else partitions
        return await self._catalog.create(
            namespace, name, count, config, dry_run, replication_factor=factor, topic_id=topic_id
        )

    async def create_on_first_use(
        self,
        caller: Caller,
        name: str,
        namespace: str = "",
        config: Mapping[str, str] | None = None,
        topic_id: str = "",
    ) -> None:
        """The namespace's defaults come before `config`."""
        namespace = namespace or caller.namespace
        caller.require(Needs.CREATE, namespace, name)
        await deleted.check_not_deleted(self._store, namespace, name)
        try:
            await self.create(namespace, name, None, {}, dry_run=True)
        except Invalid as refusal:
            # A producer asks again and again, so this goes the way that limits its rate.
            if not isinstance(refusal, AlreadyExists):
                await self._audit.record(caller.name, "create_topic", name, refusal.code, namespace)
            raise
        deed = Deed(caller, Needs.CREATE, "create_topic", namespace, name)
        own = await self._not_inherited(namespace, config) if config else {}
        async with administering(self._audit, deed):
            await self.create(namespace, name, None, own, topic_id=topic_id)

    async def create_for_pulsar(
        self, namespace: str, name: str, partitions: int | None, config: Mapping[str, str]
    ) -> Topic:
        """Without `partitions`, a plain topic. The namespace's defaults come before `config`."""
        own, count = (
            await self._not_inherited(namespace, config),
            1 if partitions is None else partitions,
        )
        return await self._catalog.create(namespace, name, count, own, partitioned=partitions == 1)

    async def update(
        self, namespace: str, name: str, change: Callable[[Topic], Topic], dry_run: bool = False
    ) -> Topic:
        def checked(old: Topic) -> Topic:
            if (new := change(old)).partitions != old.partitions and old.mirror:
                raise Mirrored.of(old)
            is_own_index = new.settings.indexes_keys and not indexes_keys(old.source_config)
            if old.mirror and is_own_index and not old.settings.indexes_keys:
                raise InvalidSetting(
                    f"topic {name!r} is a mirror, and its source may put keys in any partition: "
                    "turn key.index on there, or promote the mirror first"
                )
            return new

        return await self._catalog.update(namespace, name, checked, dry_run)

    async def alter(
        self,
        namespace: str,
        name: str,
        changes: Callable[[Topic], Changes],
        partitions: int | None = None,
        dry_run: bool = False,
    ) -> Topic:
        """A setting that is reset takes the default of the namespace."""
        inherited = await self._catalog.defaults(namespace)

        def changed(topic: Topic) -> Topic:
            count = topic.partitions if partitions is None else partitions
            return replace(with_config(topic, changes(topic), inherited), partitions=count)

        return await self.update(namespace, name, changed, dry_run)

    async def list_deleted(self, namespace: str) -> list[DeletedTopic]:
        return await deleted.list_deleted(self._store, namespace)

    async def purge(self, namespace: str, name: str, seconds: float) -> None:
        deadline = self._clock.monotonic() + seconds
        await deleted.begin_purge(self._store, namespace, name)
        while await deleted.is_purging(self._store, namespace, name):
            if self._clock.monotonic() > deadline:
                raise OutcomeUnknown(
                    f"the purge goes on, and has not ended in {seconds:g} s: see `tierlog status`"
                )
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def _not_inherited(self, namespace: str, config: Mapping[str, str]) -> dict[str, str]:
        inherited = await self._catalog.defaults(namespace)
        return {key: value for key, value in config.items() if key not in inherited}
