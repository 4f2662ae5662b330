"""Each typed topic's columns, brought up to date with the registry by whoever needs them first."""

import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from metadata.schemas import Registries, Registry, head_key
from metadata.store import Delete, Put, Store, Unchanged
from metadata.topics import Topic, topic_key
from tierlog import formats
from tierlog.errors import NotFound, OutcomeUnknown, Unavailable
from tierlog.runtime import Blocking
from tierlog.schemas.evolve import evolve, missing_ids, topic_schema
from tierlog.schemas.topic import Columns, TopicSchema

COLUMNS = "columns/"
CACHED_TOPICS_MAX = 256
_ATTEMPTS_MAX = 8


class NoSchema(NotFound):
    code = "no_schema"

    @classmethod
    def of(cls, topic: Topic) -> "NoSchema":
        return cls(f"topic {topic.name!r} has no schema: register one as {topic.name}-value")


class Resolved(NamedTuple):
    registry: Registry
    schema: TopicSchema | None
    revision: int
    """Of the columns."""


def columns_key(topic_id: str) -> str:
    return COLUMNS + topic_id


def wanted_ids(registry: Registry, topic: Topic) -> list[int]:
    """A version that was deleted in the topic's lifetime counts: records may still name it."""
    listed = topic.settings.value_subjects
    return [
        version.id
        for subject, version in registry.all_versions()
        if version.topic == topic.name or subject in listed
        if version.deleted_ms is None or version.deleted_ms > topic.created_ms
    ]


def plain_id(registry: Registry, topic: Topic) -> int:
    live = registry.subject(f"{topic.name}-value").live
    return next((version.id for version in reversed(live) if version.type == "JSON"), 0)


class TopicSchemas:
    def __init__(self, store: Store, blocking: Blocking) -> None:
        self.registries = Registries(store)
        self._store = store
        self._blocking = blocking
        self._known: dict[str, tuple[object, TopicSchema | None]] = {}

    async def resolve(self, topic: Topic) -> Resolved:
        """Covers every schema that was registered before the call. One read if nothing changed."""
        key = columns_key(topic.id)
        for _ in range(_ATTEMPTS_MAX):
            head, item = await self._store.get_many([head_key(topic.namespace), key])
            registry = await self.registries.as_of(topic.namespace, head)
            revision = item.revision if item else 0
            state = registry.revision, revision, topic.settings.value_subjects
            known = self._known.get(topic.id)
            if known and known[0] == state:
                return Resolved(registry, known[1], revision)
            old = formats.decode(item.value, Columns, key) if item else Columns()
            new = await self._evolved(old, registry, topic)
            if new is old:
                schema = await self._with_sources(topic, old) if item else None
                self._remember(topic, state, schema)
                return Resolved(registry, schema, revision)
            await self._swap(topic, revision, old, new)
        raise Unavailable(f"the schemas of topic {topic.name!r} keep changing; try again")

    async def apply_to_history(self, topic: Topic) -> None:
        """Have the offloader rewrite every file that was written under earlier columns."""
        for _ in range(_ATTEMPTS_MAX):
            _, schema, revision = await self.resolve(topic)
            if schema is None:
                raise NoSchema.of(topic)
            if schema.columns.history_version == schema.version:
                return
            applied = replace(schema.columns, history_version=schema.version)
            await self._swap(topic, revision, schema.columns, applied)
        raise Unavailable(f"the schemas of topic {topic.name!r} keep changing; try again")

    async def forget(self, topic: Topic) -> None:
        self._known.pop(topic.id, None)
        await self._store.transact([], [Delete(columns_key(topic.id))])

    async def _evolved(self, old: Columns, registry: Registry, topic: Topic) -> Columns:
        ids, plain = missing_ids(old, wanted_ids(registry, topic)), plain_id(registry, topic)
        if not ids and plain in (0, old.plain_id):
            return old
        sources = await self.registries.sources(topic.namespace, [*old.schema_ids, *ids])
        return await self._blocking(evolve, old, ids, plain, sources)

    async def _with_sources(self, topic: Topic, columns: Columns) -> TopicSchema:
        return topic_schema(
            columns, await self.registries.sources(topic.namespace, columns.schema_ids)
        )

    async def _swap(self, topic: Topic, revision: int, old: Columns, new: Columns) -> None:
        """The caller reads again to learn what came of it."""
        key = columns_key(topic.id)
        conditions, writes = [Unchanged(key, revision)], [Put(key, formats.encode(new))]
        if new.history_version > old.history_version:
            # The offloader looks over a topic's files when the topic's record changes.
            record = await self._store.get(topic_key(topic.namespace, topic.name))
            if record:
                conditions.append(Unchanged(record.key, record.revision))
                writes.append(Put(record.key, record.value))
        with contextlib.suppress(OutcomeUnknown):
            await self._store.transact(conditions, writes)

    def _remember(self, topic: Topic, state: object, schema: TopicSchema | None) -> None:
        self._known.pop(topic.id, None)
        self._known[topic.id] = state, schema
        if len(self._known) > CACHED_TOPICS_MAX:
            del self._known[next(iter(self._known))]
