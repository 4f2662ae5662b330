"""The topics, as a broker knows and changes them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from metadata.cluster.identity import load_cluster, next_producer_id
from metadata.store import Put, Store, Unchanged
from metadata.store.watch_cache import WatchCache
from metadata.tenancy.admission import admit_topic, load_defaults
from metadata.tenancy.tenants import Scope, tenant_of
from metadata.tenancy.undeleting import undelete_topic
from metadata.topics import topic as topics
from metadata.topics.key_indexing import with_indexing_begun
from metadata.topics.settings import InvalidSetting, check_storable, parse_settings
from metadata.topics.topic import TOPICS, Growth, LoadedTopic, Topic, UnknownTopic, decode_topic
from tierlog import formats
from tierlog.errors import AlreadyExists, Unavailable
from tierlog.runtime import Runtime

_ATTEMPTS_MAX = 32
_PAUSE_SECONDS = 0.02
_GROWTHS_KEPT = 8


class Catalog:
    """Each change returns once this broker's own view shows it.

    With `founds`, a topic's tenant and namespace are created with it if they are missing.
    """

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        copies: int,
        founds: bool = True,
        fence_deleted: Callable[[Topic], Awaitable[None]] | None = None,
    ) -> None:
        self.cache = WatchCache(store, TOPICS, decode_topic, self._changed)
        self.by_id: dict[str, Topic] = {}
        self._runtime = runtime
        self._store = store
        self._copies = copies
        self.founds = founds
        self._fence_deleted = fence_deleted
        self._retrying = asyncio.Lock()

    def get(self, namespace: str, name: str) -> Topic | None:
        return self.cache.values.get(f"{namespace}/{name}")

    def all(self, namespace: str) -> list[Topic]:
        return [topic for topic in self.cache.values.values() if topic.namespace == namespace]

    async def find(self, namespace: str, name: str) -> Topic:
        """Also finds a topic that another broker has only just created."""
        if topic := self.get(namespace, name):
            return topic
        await self.cache.reach((await topics.load_topic(self._store, namespace, name)).revision)
        if topic := self.get(namespace, name):
            return topic
        raise UnknownTopic.named(name)

    async def catch_up(self, topic: Topic) -> None:
        """Until this broker's view has every change that was made to the topic before the call."""
        loaded = await topics.load_topic(self._store, topic.namespace, topic.name)
        await self.cache.reach(loaded.revision)

    async def live(self, namespace: str, name: str, topic_id: str) -> Topic | None:
        """None only if the topic is surely deleted: this broker's own view may lag."""
        topic = self.get(namespace, name)
        if topic is None or topic.id != topic_id:
            try:
                topic = (await topics.load_topic(self._store, namespace, name)).topic
            except UnknownTopic:
                return None
        return topic if topic.id == topic_id else None

    async def create(
        self,
        namespace: str,
        name: str,
        partitions: int,
        config: Mapping[str, str],
        validate_only: bool = False,
        inherit: bool = True,
        replication_factor: int | UnsetType = UNSET,
        partitioned: bool = False,
        topic_id: str = "",
    ) -> Topic:
        """With `inherit`, the defaults of the tenant and the namespace fill in `config`."""
        topic = Topic(
            id=topic_id or self._runtime.new_id(),
            namespace=namespace,
            name=name,
            partitions=partitions,
            config=dict(config),
            created_ms=self._runtime.clock.now_ms(),
            replication_factor=replication_factor,
            partitioned=partitioned,
        )
        return await self.add(topic, validate_only, inherit)

    async def add(self, topic: Topic, validate_only: bool = False, inherit: bool = True) -> Topic:
        namespace, name = topic.namespace, topic.name
        topics.check_topic(topic)
        await self.check_settings(topic.config)
        if (await self._store.range(topics.deleted_prefix(namespace, name), limit=1)).items:
            topic = replace(topic, producer_floor=await next_producer_id(self._store))
        for attempt in range(_ATTEMPTS_MAX):
            # Under a quota of topics, creations conflict with one another. The losers take turns.
            async with self._retrying if attempt else contextlib.nullcontext():
                admitted = await self._try_to_create(topic, validate_only, inherit)
            if admitted:
                await self.cache.reach(admitted.revision)
                return admitted.topic
            await asyncio.sleep(self._runtime.random.random() * attempt * _PAUSE_SECONDS)
        raise Unavailable(f"namespace {namespace} keeps changing; try again")

    async def undelete(self, namespace: str, name: str, new_name: str | None = None) -> Topic:
        topic, revision = await undelete_topic(self._store, namespace, name, new_name)
        await self.cache.reach(revision)
        return topic

    async def update(
        self,
        namespace: str,
        name: str,
        change: Callable[[Topic], Topic],
        validate_only: bool = False,
    ) -> Topic:
        cluster_format = await self._cluster_format()

        def checked(old: Topic) -> Topic:
            new = change(old)
            self._check_copies(new.config)
            check_storable(new.config, cluster_format)
            if new.settings.indexes_keys != old.settings.indexes_keys:
                new = with_indexing_begun(old, new, self._runtime.new_id(), cluster_format)
            if cluster_format >= 2 and new.partitions > old.partitions:
                grown = Growth(old.partitions, self._runtime.clock.now_ms())
                return replace(new, growth=(*old.growth, grown)[-_GROWTHS_KEPT:])
            return new

        if validate_only:
            old, _ = await topics.load_topic(self._store, namespace, name)
            topics.check_change(old, new := checked(old))
            return new
        topic, revision = await topics.update_topic(self._store, namespace, name, checked)
        await self.cache.reach(revision)
        return topic

    async def delete(self, namespace: str, name: str, topic_id: str = "") -> Topic:
        now_ms = self._runtime.clock.now_ms()
        topic, revision = await topics.delete_topic(self._store, namespace, name, now_ms, topic_id)
        await self.cache.reach(revision)
        if self._fence_deleted:
            await self._fence_deleted(topic)
        return topic

    async def defaults(self, namespace: str) -> dict[str, str]:
        return await load_defaults(self._store, namespace)

    async def check_settings(self, config: Mapping[str, str]) -> None:
        self._check_copies(config)
        if config:
            check_storable(config, await self._cluster_format())

    async def _cluster_format(self) -> int:
        cluster = await load_cluster(self._store)
        return cluster.format if cluster else 1

    def _check_copies(self, config: Mapping[str, str]) -> None:
        if (wanted := parse_settings(config).min_insync_replicas) > self._copies:
            raise InvalidSetting(
                f"min.insync.replicas is {wanted}, and this cluster keeps {self._copies} copies"
            )

    async def _try_to_create(
        self, topic: Topic, validate_only: bool, inherit: bool
    ) -> LoadedTopic | None:
        namespace, key = topic.namespace, topics.topic_key(topic.namespace, topic.name)
        if await self._store.get(key):
            raise AlreadyExists(f"topic {topic.name!r} already exists")
        founded = [
            Scope(name=name, id=self._runtime.new_id(), created_ms=topic.created_ms)
            for name in ((tenant_of(namespace), namespace) if self.founds else ())
        ]
        admission = await admit_topic(self._store, namespace, founded)
        if inherit:
            lacking = [name for name in admission.defaults if name not in topic.config]
            topic = topics.with_config(topic, dict.fromkeys(lacking), admission.defaults)
            self._check_copies(topic.config)
        if validate_only:
            return LoadedTopic(topic, 0)
        revision = await self._store.transact(
            [Unchanged(key, 0), *admission.conditions],
            [Put(key, formats.encode(topic)), *admission.operations],
        )
        return LoadedTopic(topic, revision) if revision else None

    def _changed(self, name: str, old: Topic | None, new: Topic | None) -> None:
        if old:
            self.by_id.pop(old.id, None)
        if new:
            self.by_id[new.id] = new
