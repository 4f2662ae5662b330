"""Typed columns in the offloader. It gets a converter only once the bucket has its schema.

It also follows the registry, so that a new schema reaches the files of a topic that is idle.
"""

import contextlib
from collections.abc import Awaitable, Callable

from metadata.cluster.identity import ClusterFormat
from metadata.store import Store, scan
from metadata.store.watch_cache import WatchCache
from metadata.topics.columns import CACHED_TOPICS_MAX, ColumnHistory, TopicSchemas
from metadata.topics.schemas import HEADS, Registry
from metadata.topics.topic import Topic, decode_topic, topic_key
from offloader.files.typed_copies import copy_registry, copy_topic_schema, rank
from offloader.hooks import Converted
from tierlog.cold.objects import ObjectStore
from tierlog.errors import TierlogError
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal, Tasks, gather
from tierlog.schemas.convert import Converter
from tierlog.schemas.topic import schema_key

_RETRY_SECONDS = 5


class Converters:
    """`check_claim` raises unless the bucket is this cluster's to write."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        objects: ObjectStore,
        check_claim: Callable[[], Awaitable[None]],
    ) -> None:
        self._runtime = runtime
        self.store = store
        self._objects = objects
        self._check_claim = check_claim
        self._schemas = TopicSchemas(store, runtime.blocking)
        self._converters: dict[str, Converter] = {}
        self._copied: dict[str, int] = {}
        """The revision of each namespace's registry that the bucket is known to have."""
        self._followed: dict[str, tuple[int, Registry]] = {}
        """The cluster's format and the registry that each namespace's topics have reached."""
        self._to_copy, self._to_follow = Signal(), Signal()
        self._heads = WatchCache(store, HEADS, lambda item: item.revision, self._changed)
        self._format = ClusterFormat(store)
        self._format.cache.listeners.append(self._changed)

    async def start(self, tasks: Tasks) -> None:
        await self._heads.start(tasks)
        await self._format.start(tasks)
        tasks.every(_RETRY_SECONDS, self._copy_registries, self._to_copy)
        tasks.every(_RETRY_SECONDS, self._follow_registries, self._to_follow)

    async def converter(self, topic: Topic) -> Converter | None:
        registry, schema, _ = await self._schemas.resolve(topic)
        # Also for a topic without columns: its keys and values may name any of these ids.
        await self._copy(registry)
        if schema is None:
            return None
        converter = self._converters.pop(topic.id, None)
        if converter is None or rank(converter.schema) < rank(schema):
            await self._check_claim()
            await copy_topic_schema(self._objects, schema_key(topic.namespace, topic.id), schema)
            converter = await self._runtime.blocking(Converter, schema)
        self._converters[topic.id] = converter
        if len(self._converters) > CACHED_TOPICS_MAX:
            del self._converters[next(iter(self._converters))]
        return converter

    async def format(self) -> int:
        """The cluster's."""
        if not self._format.cache.revision:
            await self._format.cache.load()
        return self._format.current

    async def history(self, topic: Topic) -> ColumnHistory:
        """It covers every converter that was returned before the call."""
        return (await self._schemas.resolve(topic)).history

    async def note_written(self, topic: Topic, conversion: Converted) -> None:
        if conversion.unknown_ids:
            await self._schemas.note_named(topic, conversion.unknown_ids, conversion.version)

    async def forget(self, topic: Topic) -> None:
        self._converters.pop(topic.id, None)
        await self._schemas.forget(topic)

    def _changed(self, *_: object) -> None:
        self._to_copy.set()
        self._to_follow.set()

    async def _follow_registries(self) -> None:
        """A topic that fails is tried again, and holds up no other."""
        failures: list[TierlogError] = []
        for namespace in self._followed.keys() - self._heads.values.keys():
            del self._followed[namespace]
        for namespace, revision in list(self._heads.values.items()):
            cluster_format = self._format.current
            known_format, known = self._followed.get(namespace, (0, None))
            if known_format != cluster_format:
                known = None
            if known and known.revision >= revision:
                continue
            registry, failed = await self._schemas.registries.load(namespace), len(failures)
            for topic in await self._topics_of(registry, known):
                try:
                    # An offloader of the first release may have written files until this one began.
                    if await self.converter(topic) and not known and cluster_format == 1:
                        await self._schemas.wake_upkeep(topic)
                except TierlogError as error:
                    failures.append(error)
            if len(failures) == failed:
                self._followed[namespace] = cluster_format, registry
        if failures:
            raise failures[0]

    async def _topics_of(self, registry: Registry, known: Registry | None) -> list[Topic]:
        """Those whose subjects differ from the known ones. Without any, all of the namespace."""
        changed = [
            subject
            for name, subject in registry.subjects.items()
            if known is None or subject != known.subject(name)
        ]
        names = {version.topic for subject in changed for version in subject.versions}
        subjects = {subject.name for subject in changed}
        topics = []
        async for page in scan(self.store, topic_key(registry.namespace, "")):
            for item in page.items:
                with contextlib.suppress(TierlogError):  # The planner reports it.
                    topic = decode_topic(item)
                    listed = subjects.intersection(topic.settings.value_subjects)
                    if known is None or listed or topic.name in names:
                        topics.append(topic)
        return topics

    async def _copy_registries(self) -> None:
        async def copy(namespace: str) -> None:
            await self._copy(await self._schemas.registries.load(namespace))

        heads = self._heads.values.items()
        await gather(
            [copy(name) for name, revision in heads if revision > self._copied.get(name, 0)]
        )

    async def _copy(self, registry: Registry) -> None:
        if registry.revision > self._copied.get(registry.namespace, 0):
            await self._check_claim()
            await copy_registry(self._objects, self._schemas.registries, registry)
            self._copied[registry.namespace] = registry.revision
