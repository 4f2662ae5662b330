"""Typed columns in the offloader. It gets a converter only once the bucket has its schema."""

from collections.abc import Awaitable, Callable

from metadata.columns import CACHED_TOPICS_MAX, TopicSchemas
from metadata.mirror import Mirror
from metadata.schemas import HEADS, Registry
from metadata.store import Store
from metadata.topics import Topic
from offloader.typed_copies import copy_registry, copy_topic_schema, rank
from tierlog.cold.objects import ObjectStore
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
        self._objects = objects
        self._check_claim = check_claim
        self._schemas = TopicSchemas(store, runtime.blocking)
        self._converters: dict[str, Converter] = {}
        self._copied: dict[str, int] = {}
        """The revision of each namespace's registry that the bucket is known to have."""
        self._changed = Signal()
        self._heads = Mirror(
            store, HEADS, lambda item: item.revision, lambda *_: self._changed.set()
        )

    async def start(self, tasks: Tasks) -> None:
        await self._heads.start(tasks)
        tasks.every(_RETRY_SECONDS, self._copy_registries, self._changed)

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

    async def forget(self, topic: Topic) -> None:
        self._converters.pop(topic.id, None)
        await self._schemas.forget(topic)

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
