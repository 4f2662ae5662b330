"""Every change to the registry, and the checks of a schema that a client proposes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.schemas import subjects
from brokers.schemas.errors import Code, Refusal
from brokers.schemas.messages import Proposal
from metadata.topics.schemas import DEFAULT_LEVEL, Level, Registries, Registry, Subject, Version
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.limits import REFERENCES_MAX
from tierlog.schemas.parsing import (
    Schema,
    check_flawless,
    fingerprint,
    meaning,
    parse,
    prepare,
    why_unreadable,
)
from tierlog.schemas.source import Reference, Source

SUBJECTS_MAX = 10_000
VERSIONS_MAX = 1000
WAITING_MAX = 256
_ATTEMPTS_MAX = 32
_COMPARED_MAX = VERSIONS_MAX
"""The newest versions, among which another spelling of a schema is looked for."""
_CACHED_MEANINGS_MAX = 20_000
T = TypeVar("T")


class Candidate(NamedTuple):
    source: Source
    schema: Schema
    fingerprint: str
    meaning: str


class Registrar:
    def __init__(self, runtime: Runtime, registries: Registries) -> None:
        self._runtime = runtime
        self._registries = registries
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._meanings: dict[str, str] = {}
        """By fingerprint."""

    async def register(
        self, namespace: str, name: str, proposal: Proposal, caller: Caller | None = None
    ) -> int:
        """The schema's id. A schema that the subject already has changes nothing.

        Which topic it is for, and so which grant it takes, shows only once it is parsed.
        """
        _check_supported(proposal)
        async with self._turn():
            for _ in range(_ATTEMPTS_MAX):
                registry = await self._registries.load(namespace)
                candidate = await self._examine(registry, proposal)
                topic = _topic_of(name, candidate) or name.removesuffix("-key")
                if caller:
                    caller.require(Needs.PRODUCE, namespace, topic)
                subject = registry.subject(name)
                if known := await self._match(registry, subject.live, candidate):
                    return known.id
                await self._check_addition(registry, subject, candidate)
                others = sorted((v for _, v in registry.all_versions()), key=lambda v: v.id)
                elsewhere = await self._match(registry, others, candidate)
                schema_id = elsewhere.id if elsewhere else registry.head.next_id
                source = None if elsewhere else replace(candidate.source, id=schema_id)
                subject = _with_version(subject, candidate, schema_id)
                if await self._registries.commit(registry, subject, source):
                    return schema_id
        raise Unavailable("the registry keeps changing; try again")

    async def look_up(
        self, namespace: str, name: str, proposal: Proposal, deleted: bool
    ) -> Version:
        async with self._turn():
            registry = await self._registries.load(namespace)
            versions = subjects.versions_of(registry, name, deleted)
            candidate = await self._examine(registry, proposal)
            if known := await self._match(registry, versions, candidate):
                return known
        raise Refusal(Code.NO_SCHEMA, f"subject {name!r} does not have this schema")

    async def conflicts(
        self, namespace: str, name: str, proposal: Proposal, version: str | None
    ) -> list[str]:
        """With one version, or else with those that registration would compare it to."""
        async with self._turn():
            registry = await self._registries.load(namespace)
            subject = registry.subject(name)
            earlier = subject.live
            if version is not None and (earlier or version != "latest"):
                earlier = [subjects.find_version(registry, name, version)]
            candidate = await self._examine(registry, proposal)
            if not await self._match(registry, subject.live, candidate):
                check_flawless(candidate.schema)
            return await self._conflicts(registry, subject, candidate, earlier)

    async def delete(
        self, namespace: str, name: str, version: str | None, permanent: bool
    ) -> list[int]:
        def change(registry: Registry) -> tuple[Subject, list[int]]:
            doomed = subjects.versions_to_delete(registry, name, version, permanent)
            left = subjects.without(registry, name, doomed, permanent, self._runtime.clock.now_ms())
            return left, [each.number for each in doomed]

        return await self._change(namespace, change)

    async def set_level(self, namespace: str, name: str | None, level: Level | None) -> Level:
        """Of a subject, or of the namespace. None removes it. Returns the level before."""

        def change(registry: Registry) -> tuple[Subject | None, Level]:
            if name is None:
                return None, registry.head.compatibility
            subject = registry.subject(name)
            _check_room(registry, subject)
            before = subject.compatibility or registry.head.compatibility
            return replace(subject, compatibility=level), before

        return await self._change(namespace, change, None if name else level or DEFAULT_LEVEL)

    async def _change(
        self,
        namespace: str,
        change: Callable[[Registry], tuple[Subject | None, T]],
        compatibility: Level | None = None,
    ) -> T:
        async with self._turn():
            for _ in range(_ATTEMPTS_MAX):
                registry = await self._registries.load(namespace)
                subject, result = change(registry)
                if await self._registries.commit(registry, subject, None, compatibility):
                    return result
        raise Unavailable("the registry keeps changing; try again")

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """One at a time: changes would only collide, and parsing must not take every thread."""
        if self._waiting >= WAITING_MAX:
            raise Unavailable("the registry is busy; try again")
        self._waiting += 1
        try:
            async with self._lock:
                yield
        finally:
            self._waiting -= 1

    async def _examine(self, registry: Registry, proposal: Proposal) -> Candidate:
        references = _resolve_references(registry, proposal)
        sources = await self._registries.sources(registry.namespace, [r.id for r in references])
        kind = proposal.schema_type or "AVRO"
        source = Source(id=0, type=kind, text=proposal.schema, references=references)
        return await self._runtime.blocking(_candidate, source, sources)

    async def _match(
        self, registry: Registry, versions: list[Version], candidate: Candidate
    ) -> Version | None:
        """The last that has the same text, or else the last that is another spelling of it."""
        for version in reversed(versions):
            if version.fingerprint == candidate.fingerprint:
                return version
        for version in reversed(versions[-_COMPARED_MAX:]):
            if version.type == candidate.source.type == "AVRO":
                if version.fingerprint not in self._meanings:
                    await self._learn_meaning(registry, version)
                if self._meanings[version.fingerprint] == candidate.meaning:
                    return version
        return None

    async def _learn_meaning(self, registry: Registry, version: Version) -> None:
        """It cannot replace the stored fingerprint, by which the first release finds schemas."""
        sources = await self._registries.sources(registry.namespace, [version.id])
        if len(self._meanings) >= _CACHED_MEANINGS_MAX:
            self._meanings.clear()
        found = await self._runtime.blocking(_meaning, sources[version.id], sources)
        self._meanings[version.fingerprint] = found

    async def _check_addition(
        self, registry: Registry, subject: Subject, candidate: Candidate
    ) -> None:
        check_flawless(candidate.schema)
        _check_room(registry, subject)
        if len(subject.versions) >= VERSIONS_MAX:
            raise Refusal(Code.NOT_PERMITTED, f"a subject may have {VERSIONS_MAX} versions")
        if conflicts := await self._conflicts(registry, subject, candidate, subject.live):
            raise Refusal(
                Code.INCOMPATIBLE,
                f"the schema is incompatible with subject {subject.name!r}: {'; '.join(conflicts)}",
            )

    async def _conflicts(
        self, registry: Registry, subject: Subject, candidate: Candidate, earlier: list[Version]
    ) -> list[str]:
        level = subject.compatibility or registry.head.compatibility
        if level == "NONE":
            return []
        for version in reversed(earlier if level.endswith("TRANSITIVE") else earlier[-1:]):
            sources = await self._registries.sources(registry.namespace, [version.id])
            if found := await self._runtime.blocking(_compare, level, candidate, version, sources):
                return found
        return []


def _check_supported(proposal: Proposal) -> None:
    # A client would skip the rules that it never gets back, and they may be what encrypts a field.
    if any((proposal.rule_set or {}).values()) or any((proposal.metadata or {}).values()):
        raise Refusal(Code.NOT_PERMITTED, "rule sets and schema metadata are not supported")
    if (proposal.id or 0) > 0:
        raise Refusal(Code.NOT_PERMITTED, "the registry chooses ids: send the schema without one")


def _check_room(registry: Registry, subject: Subject) -> None:
    if subject.name not in registry.subjects and len(registry.subjects) >= SUBJECTS_MAX:
        raise Refusal(Code.NOT_PERMITTED, f"a namespace may have {SUBJECTS_MAX} subjects")


def _resolve_references(registry: Registry, proposal: Proposal) -> tuple[Reference, ...]:
    links, references = proposal.references or [], []
    if len(links) > REFERENCES_MAX:
        raise InvalidSchema(f"a schema may use at most {REFERENCES_MAX} other schemas")
    for link in links:
        try:
            subjects.check_subject_name(link.name)
            subjects.check_subject_name(link.subject)
            used = subjects.find_version(registry, link.subject, str(link.version))
        except Refusal as refusal:
            raise InvalidSchema(f"a reference cannot be followed: {refusal}") from None
        references.append(Reference(link.name, link.subject, used.number, used.id))
    return tuple(references)


def _candidate(source: Source, sources: Mapping[int, Source]) -> Candidate:
    source = prepare(source, sources)
    schema = parse(source, sources)
    return Candidate(source, schema, fingerprint(source, schema), meaning(source, schema))


def _meaning(source: Source, sources: Mapping[int, Source]) -> str:
    """A stored schema that no longer parses must not keep others from being registered."""
    try:
        return meaning(source, parse(source, sources))
    except InvalidSchema:
        return ""


def _topic_of(subject: str, candidate: Candidate) -> str:
    """For the subjects that Confluent's topic and topic-record naming strategies make."""
    endings = ["-value", *(f"-{event.name}" for event in candidate.schema.events if event.name)]
    return next((subject.removesuffix(end) for end in endings if subject.endswith(end)), "")


def _with_version(subject: Subject, candidate: Candidate, schema_id: int) -> Subject:
    version = Version(
        number=subject.versions[-1].number + 1 if subject.versions else 1,
        id=schema_id,
        type=candidate.source.type,
        fingerprint=candidate.fingerprint,
        topic=_topic_of(subject.name, candidate),
        uses=tuple((used.subject, used.version) for used in candidate.source.references),
    )
    return replace(subject, versions=(*subject.versions, version))


def _compare(
    level: Level, candidate: Candidate, version: Version, sources: Mapping[int, Source]
) -> list[str]:
    new, old, problems = candidate.schema, parse(sources[version.id], sources), []
    if not level.startswith("FORWARD"):
        problems += [
            f"it cannot read version {version.number}: {p}" for p in why_unreadable(new, old)
        ]
    if not level.startswith("BACKWARD"):
        problems += [
            f"version {version.number} cannot read it: {p}" for p in why_unreadable(old, new)
        ]
    return problems
