"""Reading and changing a topic's Pulsar schemas, which lie in the registry."""

import hashlib
import itertools
from collections.abc import Container, Mapping
from typing import NamedTuple

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from brokers.schemas import imports, subjects
from brokers.schemas.candidates import examine
from brokers.schemas.errors import Code, Refusal
from brokers.schemas.messages import Link, Proposal
from brokers.schemas.pulsar_history import (
    Entry,
    Envelope,
    History,
    IncompatibleSchema,
    check_compatible,
    foreign_entries,
    level_of,
    own_entry,
    value_subject,
)
from brokers.schemas.registrar import Registrar
from metadata.topics.columns import CACHED_TOPICS_MAX, TopicSchemas
from metadata.topics.pulsar_subjects import PULSAR_PREFIX, pulsar_subject
from metadata.topics.schemas import HIGH_IDS, Change, Level, Registry, Subject
from metadata.topics.topic import Mirrored, Topic
from tierlog.runtime import Runtime
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.limits import SCHEMA_BYTES_MAX
from tierlog.schemas.pulsar.compatibility import identity
from tierlog.schemas.pulsar.info import Kind, SchemaInfo
from tierlog.schemas.pulsar.translation import Document, Translation, to_registry
from tierlog.schemas.records import HEADER_BYTES
from tierlog.schemas.source import Source
from tierlog.schemas.topic import TopicSchema

PULSAR_SCHEMA_BYTES_MAX = SCHEMA_BYTES_MAX // 2
"""With its name and properties."""
_NO_FRAMINGS: Mapping[int, bytes] = {}


class _Known(NamedTuple):
    seen: object
    history: History


class PulsarVersions:
    def __init__(self, runtime: Runtime, topics: TopicSchemas, registrar: Registrar) -> None:
        self._runtime = runtime
        self._topics = topics
        self._registries = topics.registries
        self._registrar = registrar
        self._known: dict[str, _Known] = {}
        self._framings: dict[str, Mapping[int, bytes]] = {}
        """By topic id. Producers count on it, so it goes only with its topic."""

    def framings(self, topic: Topic) -> Mapping[int, bytes]:
        return self._framings.get(topic.id, _NO_FRAMINGS)

    def keep_only(self, topic_ids: Container[str], count: int) -> None:
        """Of `count` topics. It does its work only now and then."""
        if len(self._framings) > 2 * count + CACHED_TOPICS_MAX:
            self._framings = {i: each for i, each in self._framings.items() if i in topic_ids}

    async def history(self, topic: Topic) -> History:
        return (await self._read(topic))[1]

    async def check(self, topic: Topic, info: SchemaInfo) -> None:
        """Raise IncompatibleSchema unless the topic has this schema, or could take it."""
        registry, history = await self._read(topic)
        if not history.matching(await self.identity(info)):
            await self._check(registry, history, topic, info)

    async def identity(self, info: SchemaInfo) -> str:
        if len(msgspec.json.encode([info.name, info.properties])) + len(info.schema_data) > (
            PULSAR_SCHEMA_BYTES_MAX
        ):
            raise InvalidSchema(f"a Pulsar schema may have {PULSAR_SCHEMA_BYTES_MAX} bytes")
        if info.type in (Kind.AUTO_CONSUME, Kind.EXTERNAL):
            raise InvalidSchema(f"a topic cannot have a schema of type {info.type.name}")
        return await self._runtime.blocking(identity, info)

    async def register(self, topic: Topic, info: SchemaInfo) -> int:
        """The schema's version. One that the topic has already changes nothing."""
        wanted = await self.identity(info)
        if known := (await self.history(topic)).matching(wanted):
            return known.version
        if topic.mirror:
            raise Mirrored.of(topic)
        await imports.check_format(self._registries, "a Pulsar schema")
        await self.check(topic, info)
        translation = await self._runtime.blocking(to_registry, info)
        proposal = await self._proposal(topic.namespace, translation) if translation else None
        indexes = translation.indexes if translation else b""

        async def attempt() -> int | None:
            registry, history = await self._read(topic)
            if known := history.matching(wanted):
                return known.version
            await self._check(registry, history, topic, info)
            subjects.check_mode(registry, value_subject(topic), "a new schema", "READWRITE")
            change = Change(registry.head)
            framing = await self._runtime.blocking(history.borrowed_framing, info)
            if proposal:
                schema_id, change = await self._for_values(registry, history, topic, proposal)
                framing = schema_id.to_bytes(HEADER_BYTES) + indexes
            envelope = Envelope(pulsar=info, identity=wanted, framing=framing)
            subject, sources = await self._with_envelope(registry, topic, envelope)
            change = Change(change.head, (*change.subjects, subject), (*change.sources, *sources))
            done = await self._registries.apply(registry, change)
            return subject.versions[-1].number - 1 if done else None

        version = await self._registrar.in_turn(attempt)
        await self._read(topic)
        return version

    async def delete(self, topic: Topic) -> None:
        """New schemas then start afresh. Stored records can still be read by their versions."""

        async def attempt() -> bool | None:
            registry, history = await self._read(topic)
            own = [version.id for version in registry.subject(pulsar_subject(topic)).live]
            change = self._deletion(registry, value_subject(topic), _value_ids(history))
            change += self._deletion(registry, pulsar_subject(topic), own)
            if not change:
                return True
            return await self._registries.apply(registry, Change(registry.head, change)) or None

        if topic.mirror:
            raise Mirrored.of(topic)
        await self._registrar.in_turn(attempt)

    async def release_name(self, deleted: Topic, history: History) -> None:
        """A new topic of this name is not held to the schemas that Pulsar's clients gave this."""

        async def attempt() -> bool | None:
            registry = await self._registries.load(deleted.namespace)
            if change := self._deletion(registry, value_subject(deleted), _value_ids(history)):
                return await self._registries.apply(registry, Change(registry.head, change)) or None
            return True

        await self._registrar.in_turn(attempt)

    async def set_level(self, namespace: str, level: Level | None) -> None:
        """For Pulsar's clients, in each topic whose subject has no level of its own."""

        async def attempt() -> bool | None:
            registry = await self._registries.load(namespace)
            subjects.check_mode(registry, None, "a change of settings", "READWRITE", "IMPORT")
            head = replace(registry.head, pulsar_compatibility=level or UNSET)
            return await self._registries.apply(registry, Change(head)) or None

        await imports.check_format(self._registries, "a level for Pulsar's clients")
        await self._registrar.in_turn(attempt)

    def _deletion(self, registry: Registry, name: str, ids: Container[int]) -> tuple[Subject, ...]:
        if not (doomed := [each for each in registry.subject(name).live if each.id in ids]):
            return ()
        subjects.check_mode(registry, name, "deleting", "READWRITE", "IMPORT")
        return (subjects.without(registry, name, doomed, False, self._runtime.clock.now_ms()),)

    async def _check(
        self, registry: Registry, history: History, topic: Topic, info: SchemaInfo
    ) -> None:
        level = level_of(registry, topic)
        await self._runtime.blocking(check_compatible, history, level, info, topic.name)

    async def _read(self, topic: Topic) -> tuple[Registry, History]:
        registry, schema, _ = await self._topics.resolve(topic)
        subject = registry.subject(pulsar_subject(topic))
        names = (value_subject(topic), *topic.settings.value_subjects)
        live = {version.id for name in names for version in registry.subject(name).live}
        seen = subject, schema and schema.version, live
        known = self._known.get(topic.id)
        if known is None or known.seen != seen:
            sources = await self._registries.sources(
                topic.namespace, [version.id for version in subject.versions]
            )
            history = await self._runtime.blocking(_history, subject, sources, schema, live)
            known = _Known(seen, history)
            # Merged, because a slower reading of an older registry may finish last.
            old = self.framings(topic)
            if (framings := {**old, **history.framings()}) != old:
                self._framings[topic.id] = framings
        self._known.pop(topic.id, None)
        self._known[topic.id] = known
        if len(self._known) > CACHED_TOPICS_MAX:
            del self._known[next(iter(self._known))]
        return registry, known.history

    async def _proposal(self, namespace: str, translation: Translation) -> Proposal:
        """It registers the files that the schema imports, each under a name of its content."""
        links: dict[str, Link] = {}

        def proposal(document: Document) -> Proposal:
            return Proposal(document.text, translation.type, [links[n] for n in document.uses])

        for document in translation.imports:
            used = proposal(document)
            name = f"{PULSAR_PREFIX}{hashlib.sha256(msgspec.json.encode(used)).hexdigest()}.proto"
            number = await self._registrar.register_import(namespace, name, used)
            links[document.name] = Link(document.name, name, number)
        return proposal(translation.main)

    async def _for_values(
        self, registry: Registry, history: History, topic: Topic, proposal: Proposal
    ) -> tuple[int, Change]:
        """The registry's own rules judge it against the versions that came through the registry.

        Against the others they would refuse what Pulsar allows, such as a new property of JSON.
        """
        judged = {each.schema_id for each in history.own}
        try:
            return await self._registrar.addition(registry, value_subject(topic), proposal, judged)
        except Refusal as refusal:
            if refusal.number is Code.INCOMPATIBLE:
                raise IncompatibleSchema(str(refusal)) from None
            raise

    async def _with_envelope(
        self, registry: Registry, topic: Topic, envelope: Envelope
    ) -> tuple[Subject, tuple[Source, ...]]:
        """Its id comes from its content, so it clashes with none where a mirror copies it to."""
        text, name = msgspec.json.encode(envelope).decode(), pulsar_subject(topic)
        blocking, namespace = self._runtime.blocking, registry.namespace
        candidate = await examine(
            blocking, self._registries, registry, Proposal(text, "JSON"), deleted=False
        )
        for step in itertools.count():
            schema_id = HIGH_IDS[(int(candidate.fingerprint, 16) + step) % len(HIGH_IDS)]
            is_taken = await self._registries.is_taken(namespace, schema_id)
            if not is_taken:
                break
            if (await self._registries.sources(namespace, [schema_id]))[schema_id].text == text:
                break
        version = candidate.version(name, subjects.next_number(registry.subject(name)), schema_id)
        sources = () if is_taken else (replace(candidate.source, id=schema_id),)
        return subjects.with_version(registry, name, version), sources


def _value_ids(history: History) -> set[int]:
    return {each.schema_id for each in history.own}


def _history(
    subject: Subject, sources: Mapping[int, Source], schema: TopicSchema | None, live: set[int]
) -> History:
    own: list[Entry] = []
    for version in subject.versions:
        if entry := own_entry(version.number, sources[version.id]):
            own.append(entry._replace(is_live=version.deleted_ms is None))
    if schema is None:
        return History(own, [])
    used, named = {source.id: source for source in schema.sources}, schema.columns.known_ids
    foreign = [
        entry._replace(is_live=schema_id in live)
        for schema_id in schema.columns.schema_ids
        if schema_id in named
        for entry in foreign_entries(schema_id, used)
    ]
    return History(own, foreign)
