"""Each typed topic's columns, brought up to date with the registry by whoever needs them first."""

import contextlib
import itertools
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.store import OPERATIONS_MAX, Delete, Item, Put, Store, Unchanged
from metadata.topics.pulsar_subjects import forget_pulsar_versions
from metadata.topics.schemas import Registries, Registry, Subject, head_key
from metadata.topics.topic import Topic, decode_topic, topic_key
from tierlog import formats
from tierlog.errors import NotFound, OutcomeUnknown, Unavailable
from tierlog.runtime import Blocking
from tierlog.schemas.evolve import Evolved, evolve, missing_ids, topic_schema, with_names
from tierlog.schemas.limits import TOPIC_SCHEMAS_MAX, UNKNOWN_IDS_MAX
from tierlog.schemas.topic import TOP_FIELD_IDS, Columns, Provenance, TopicSchema

COLUMNS = "columns/"
HISTORIES = "column-histories/"
CACHED_TOPICS_MAX = 256
_ATTEMPTS_MAX = 8


class NoSchema(NotFound):
    code = "no_schema"

    @classmethod
    def of(cls, topic: Topic) -> "NoSchema":
        return cls(f"topic {topic.name!r} has no schema: register one as {topic.name}-value")


class ColumnHistory(formats.Stored, frozen=True, kw_only=True):
    """What a topic's older files have wrong. It is written together with the columns, though not
    by the first release. So where the two disagree, that release has changed the columns."""

    version: int = 0
    history_version: int = 0
    cluster_format: int = 0
    right_since: dict[int, int] = msgspec.field(default_factory=dict)
    """By field id: the first version whose files have that field right, with all that is in it."""
    named_ids: tuple[int, ...] = ()
    """The schemas that stored records name, and that the topic lacks."""

    def wrong_fields(self, version: int) -> frozenset[int]:
        """Their ids, in a file of this `trusted_version`. None is wrong in a current file."""
        if not version:
            return TOP_FIELD_IDS
        return frozenset(i for i, since in self.right_since.items() if version < since)

    def with_wrong(self, field_ids: Collection[int], version: int) -> "ColumnHistory":
        right_since = self.right_since | dict.fromkeys(sorted(field_ids), version)
        return replace(self, history_version=version, right_since=right_since)


class Resolved(NamedTuple):
    registry: Registry
    schema: TopicSchema | None
    history: ColumnHistory


class _State(NamedTuple):
    """A topic's two records, as they were read together."""

    columns: Columns
    history: ColumnHistory
    unchanged: list[Unchanged]


def columns_key(topic_id: str) -> str:
    return COLUMNS + topic_id


def _subjects_for(registry: Registry, topic: Topic) -> list[Subject]:
    """All that may describe its values."""
    prefix, listed = f"{topic.name}-", topic.settings.value_subjects
    return [s for name, s in registry.subjects.items() if name.startswith(prefix) or name in listed]


def wanted_ids(registry: Registry, topic: Topic) -> list[int]:
    """Oldest first. A version that was deleted in the topic's lifetime counts: records may still
    name it. A mirrored topic's records are older than the topic."""
    listed = topic.settings.value_subjects
    ranked: list[tuple[int, int]] = []
    for subject in _subjects_for(registry, topic):
        ids = [
            version.id
            for version in subject.versions
            if version.topic == topic.name or subject.name in listed
            if version.deleted_ms is None or topic.mirror or version.deleted_ms > topic.created_ms
        ]
        # A later version has a lower id if another subject had the same schema before.
        ranked += zip(itertools.accumulate(ids, max), ids, strict=True)
    return [schema_id for _, schema_id in sorted(ranked, key=lambda each: each[0])]


def plain_id(registry: Registry, topic: Topic) -> int:
    live = registry.subject(f"{topic.name}-value").live
    return next((version.id for version in reversed(live) if version.type == "JSON"), 0)


class TopicSchemas:
    def __init__(self, store: Store, blocking: Blocking) -> None:
        self.registries = Registries(store)
        self._store = store
        self._blocking = blocking
        self._known: dict[str, tuple[object, TopicSchema | None, ColumnHistory]] = {}

    async def resolve(self, topic: Topic) -> Resolved:
        """Covers every schema that was registered before the call. One read if nothing changed."""
        for _ in range(_ATTEMPTS_MAX):
            keys = [head_key(topic.namespace), CLUSTER_KEY, *_keys(topic)]
            head, cluster, *items = await self._store.get_many(keys)
            registry = await self.registries.as_of(topic.namespace, head)
            revisions = [item.revision if item else 0 for item in (cluster, *items)]
            mirroring = topic.mirror, topic.promoted_ms
            seen = registry.revision, revisions, topic.settings.value_subjects, mirroring
            known = self._known.get(topic.id)
            if known and known[0] == seen:
                return Resolved(registry, *known[1:])
            state = _decode(topic, items)
            columns, history = await self._updated(state, registry, topic, _format_of(cluster))
            if (columns, history) == (state.columns, state.history):
                schema = await self._with_sources(topic, columns) if columns.version else None
                self._remember(topic, seen, schema, history)
                return Resolved(registry, schema, history)
            await self._swap(topic, state, columns, history)
        raise _restless(topic)

    async def vouch(self, topic: Topic, ids: Collection[int]) -> None:
        """Let mirrored records name these schemas, which are the same here as at their source."""
        for _ in range(_ATTEMPTS_MAX):
            state = await self._read(topic)
            if (known := state.columns.provenance) and set(ids).issubset(known.schema_ids):
                return
            registry = await self.registries.load(topic.namespace)
            columns, history = await self._updated(state, registry, topic, formats.FORMAT, ids)
            if columns == state.columns:
                return
            await self._swap(topic, state, columns, history)
        raise _restless(topic)

    async def existing(self, namespace: str, names: Collection[str]) -> list[Topic]:
        keys = [topic_key(namespace, name) for name in names]
        items: list[Item | None] = []
        for at in range(0, len(keys), OPERATIONS_MAX):
            items += await self._store.get_many(keys[at : at + OPERATIONS_MAX])
        return [decode_topic(item) for item in items if item]

    async def apply_to_history(self, topic: Topic) -> None:
        """Have the offloader rewrite every file that was written under earlier columns."""
        for _ in range(_ATTEMPTS_MAX):
            if (await self.resolve(topic)).schema is None:
                raise NoSchema.of(topic)
            state = await self._read(topic)
            version = state.columns.version
            if state.columns.history_version == version:
                return
            applied = replace(state.columns, history_version=version)
            await self._swap(topic, state, applied, state.history.with_wrong((), version))
        raise _restless(topic)

    async def note_named(self, topic: Topic, ids: Collection[int], version: int) -> None:
        """Before a file of that version is committed whose records name schemas that it lacked.

        If the topic gets one of them, its files are stale.
        """
        for _ in range(_ATTEMPTS_MAX):
            columns, history, _ = state = await self._read(topic)
            named = sorted({*history.named_ids, *ids}.difference(columns.known_ids))
            history = replace(history, named_ids=tuple(named[:UNKNOWN_IDS_MAX]))
            has_arrived = not set(ids).isdisjoint(columns.known_ids)
            if has_arrived and any(history.right_since.get(i, 0) <= version for i in TOP_FIELD_IDS):
                columns = replace(columns, history_version=columns.version)
                history = history.with_wrong(TOP_FIELD_IDS, columns.version)
            if not columns.version or (columns, history) == (state.columns, state.history):
                return
            await self._swap(topic, state, columns, history)
        raise _restless(topic)

    async def wake_upkeep(self, topic: Topic) -> None:
        """Have the offloader look over the topic's files."""
        if record := await self._store.get(topic_key(topic.namespace, topic.name)):
            same = Unchanged(record.key, record.revision)
            await self._store.transact([same], [Put(record.key, record.value)])

    async def forget(self, topic: Topic) -> None:
        self._known.pop(topic.id, None)
        await forget_pulsar_versions(self._store, self.registries, topic)
        await self._store.transact([], [Delete(key) for key in _keys(topic)])

    async def _read(self, topic: Topic) -> _State:
        return _decode(topic, await self._store.get_many(_keys(topic)))

    async def _updated(
        self,
        state: _State,
        registry: Registry,
        topic: Topic,
        cluster_format: int,
        vouched: Collection[int] = (),
    ) -> tuple[Columns, ColumnHistory]:
        old, history, _ = state
        wanted, plain = wanted_ids(registry, topic), plain_id(registry, topic)
        ids = missing_ids(old, wanted)
        if not ids and not old.version:
            return old, history
        is_foreign = history.version != old.version
        if is_foreign and history.version:
            # The first release does not look whether a schema changes earlier rows.
            old = replace(old, history_version=old.version)
        if history.history_version != old.history_version:
            history = history.with_wrong(TOP_FIELD_IDS, old.history_version)
        evolved = Evolved(old, ())
        if is_foreign or ids or plain not in (0, old.plain_id):
            # The first release left out schemas that it could not parse.
            ids += [i for i in wanted if i in old.left_out and is_foreign]
            sources = await self.registries.sources(topic.namespace, [*old.schema_ids, *ids])
            evolved = await self._blocking(
                evolve, old, ids, plain, sources, cluster_format < 2, history.named_ids
            )
        provenance = _provenance(evolved.columns, topic, vouched)
        guids = _guids(evolved.columns, _subjects_for(registry, topic))
        new, wrong = with_names(old, evolved, provenance, guids, history.named_ids)
        history = history.with_wrong(wrong, new.history_version)
        return new, replace(history, version=new.version, cluster_format=cluster_format)

    async def _with_sources(self, topic: Topic, columns: Columns) -> TopicSchema:
        return topic_schema(
            columns, await self.registries.sources(topic.namespace, columns.schema_ids)
        )

    async def _swap(
        self, topic: Topic, old: _State, columns: Columns, history: ColumnHistory
    ) -> None:
        """The caller reads again to learn what came of it."""
        conditions = list(old.unchanged)
        records = zip(_keys(topic), (columns, history), strict=True)
        writes = [Put(key, formats.encode(record)) for key, record in records]
        # The offloader looks over a topic's files when the topic's record changes. An upgrade is
        # the moment from which no older offloader writes any.
        if columns != old.columns or history.cluster_format != old.history.cluster_format:
            record = await self._store.get(topic_key(topic.namespace, topic.name))
            if record:
                conditions.append(Unchanged(record.key, record.revision))
                writes.append(Put(record.key, record.value))
        with contextlib.suppress(OutcomeUnknown):
            await self._store.transact(conditions, writes)

    def _remember(
        self, topic: Topic, seen: object, schema: TopicSchema | None, history: ColumnHistory
    ) -> None:
        self._known.pop(topic.id, None)
        self._known[topic.id] = seen, schema, history
        if len(self._known) > CACHED_TOPICS_MAX:
            del self._known[next(iter(self._known))]


def _provenance(columns: Columns, topic: Topic, vouched: Collection[int]) -> Provenance | UnsetType:
    """It only grows, so a caller's older record of the topic undoes nothing."""
    if not (columns.provenance or topic.mirror or topic.promoted_ms):
        return UNSET
    old = columns.provenance or Provenance()
    ids = set(vouched).intersection([*columns.schema_ids, *columns.left_out])
    return Provenance(
        schema_ids=tuple(sorted(ids.union(old.schema_ids))),
        promoted_ms=old.promoted_ms or topic.promoted_ms,
    )


def _guids(columns: Columns, subjects: list[Subject]) -> dict[str, int]:
    ids, guids = set(columns.schema_ids), dict(columns.guids)
    for version in (version for subject in subjects for version in subject.versions):
        if version.guid and version.id in ids and len(guids) < 2 * TOPIC_SCHEMAS_MAX:
            guids.setdefault(version.guid, version.id)
    return guids


def _keys(topic: Topic) -> list[str]:
    return [columns_key(topic.id), HISTORIES + topic.id]


def _decode(topic: Topic, items: list[Item | None]) -> _State:
    columns, history = items
    return _State(
        formats.decode(columns.value, Columns, columns.key) if columns else Columns(),
        formats.decode(history.value, ColumnHistory, history.key) if history else ColumnHistory(),
        [Unchanged(k, i.revision if i else 0) for k, i in zip(_keys(topic), items, strict=True)],
    )


def _format_of(cluster: Item | None) -> int:
    return formats.decode(cluster.value, Cluster, cluster.key).format if cluster else formats.FORMAT


def _restless(topic: Topic) -> Unavailable:
    return Unavailable(f"the schemas of topic {topic.name!r} keep changing; try again")
