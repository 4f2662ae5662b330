"""The schema registry's records. Each namespace has its own subjects and its own ids.

Every change also rewrites the namespace's head. That puts the changes in one order, and lets one
read tell whether a cached registry is current.
"""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from metadata.cluster.identity import load_cluster
from metadata.store import Delete, Item, Operation, Put, Store, Unchanged, list_records
from tierlog import formats
from tierlog.errors import Corrupt
from tierlog.schemas.source import SchemaType, Source

HEADS = "registries/"
SUBJECTS = "subjects/"
SOURCES = "schemas/"
HIGH_IDS = range(1 << 29, 1 << 31)
"""Importing one of these leaves `Head.next_id` as it is, so that ids never run out."""
_CACHED_NAMESPACES_MAX = 256
_CACHED_SOURCE_BYTES_MAX = 64 << 20

Level = Literal[
    "NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL",
    "FULL_TRANSITIVE",
]  # fmt: skip
DEFAULT_LEVEL: Level = "BACKWARD"
Mode = Literal["READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT"]
DEFAULT_MODE: Mode = "READWRITE"


class Head(formats.Stored, frozen=True, kw_only=True):
    sequence: int = 0
    next_id: int = 1
    compatibility: Level = DEFAULT_LEVEL
    mode: Annotated[Mode | UnsetType, formats.Since(2)] = UNSET
    normalize: Annotated[bool | UnsetType, formats.Since(2)] = UNSET
    first_import: Annotated[int | UnsetType, formats.Since(2)] = UNSET
    """Its `sequence`. Only an import can bring back an id that a deleted namespace of this name
    had, so this tells the cached schemas of the two apart."""
    pulsar_compatibility: Annotated[Level | UnsetType, formats.Since(2)] = UNSET
    """What Pulsar's clients are held to in place of `compatibility`."""


class Version(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    number: int
    id: int
    type: SchemaType
    fingerprint: str
    topic: str = ""
    """The topic whose values the subject's name says that it describes."""
    uses: tuple[tuple[str, int], ...] = ()
    """The subject and version of each reference."""
    deleted_ms: int | None = None
    guid: str = ""
    """In hex, the one that an imported schema had. It is set only from format 2 on."""


class Subject(formats.Stored, frozen=True, kw_only=True):
    name: str
    versions: tuple[Version, ...] = ()
    compatibility: Level | None = None
    mode: Annotated[Mode | UnsetType, formats.Since(2)] = UNSET
    normalize: Annotated[bool | UnsetType, formats.Since(2)] = UNSET

    def least_format(self) -> int:
        return 2 if any(version.guid for version in self.versions) else super().least_format()

    def numbered(self, number: int) -> Version | None:
        return next((version for version in self.versions if version.number == number), None)

    @property
    def live(self) -> list[Version]:
        return [version for version in self.versions if version.deleted_ms is None]


class Change(NamedTuple):
    head: Head
    subjects: tuple[Subject, ...] = ()
    sources: tuple[Source, ...] = ()


class Registry(NamedTuple):
    namespace: str
    head: Head
    revision: int
    """Of the head. 0 for a namespace that has never had a schema."""
    subjects: dict[str, Subject]

    def subject(self, name: str) -> Subject:
        return self.subjects.get(name) or Subject(name=name)

    def mode_of(self, name: str | None) -> Mode:
        """The mode in force for a subject, or for the namespace."""
        own = self.subject(name).mode if name and self.head.mode != "READONLY_OVERRIDE" else None
        return own or self.head.mode or DEFAULT_MODE

    def normalizes(self, name: str) -> bool:
        own = self.subject(name).normalize
        return bool(self.head.normalize if own is UNSET else own)

    def all_versions(self) -> list[tuple[str, Version]]:
        return [(name, v) for name, subject in self.subjects.items() for v in subject.versions]


def head_key(namespace: str) -> str:
    return HEADS + namespace


def subject_key(namespace: str, name: str) -> str:
    return f"{SUBJECTS}{namespace}/{name}"


def source_key(namespace: str, schema_id: int) -> str:
    return f"{SOURCES}{namespace}/{schema_id}"


class Registries:
    """Reads are linearizable. What has not changed comes from memory."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registries: dict[str, Registry] = {}
        self._sources: dict[tuple[str, int], Source] = {}
        self._source_bytes = 0

    async def load(self, namespace: str) -> Registry:
        return await self.as_of(namespace, await self._store.get(head_key(namespace)))

    async def as_of(self, namespace: str, head: Item | None) -> Registry:
        """The registry, no older than this reading of its head."""
        if head is None:
            return Registry(namespace, Head(), 0, {})
        known = self._registries.get(namespace)
        if known and known.revision >= head.revision:
            return known
        # The subjects may be newer than the head. A change based on the two then fails its swap.
        subjects = await list_records(self._store, subject_key(namespace, ""), Subject)
        decoded = formats.decode(head.value, Head, head.key)
        registry = Registry(namespace, decoded, head.revision, {s.name: s for s in subjects})
        self._remember(registry)
        return registry

    async def sources(self, namespace: str, ids: Iterable[int]) -> dict[int, Source]:
        """These schemas, and all that they refer to."""
        found: dict[int, Source] = {}
        wanted = list(ids)
        registry = self._registries.get(namespace) or await self.load(namespace)
        for schema_id in wanted:
            if schema_id not in found:
                found[schema_id] = await self._source(registry, schema_id)
                wanted.extend(reference.id for reference in found[schema_id].references)
        return found

    async def is_taken(self, namespace: str, schema_id: int) -> bool:
        """An id stays taken when its last version is deleted, since records may still name it."""
        return await self._store.get(source_key(namespace, schema_id)) is not None

    async def has_format_2(self) -> bool:
        cluster = await load_cluster(self._store)
        return cluster is None or cluster.format >= 2

    async def commit(
        self,
        old: Registry,
        subject: Subject | None = None,
        source: Source | None = None,
        head: Head | None = None,
    ) -> bool:
        """False if the registry is no longer `old`. The id of a `source` must not be taken."""
        change = Change(
            head or old.head, (subject,) if subject else (), (source,) if source else ()
        )
        return await self.apply(old, change)

    async def apply(self, old: Registry, change: Change) -> bool:
        """The same for several subjects and schemas at once."""
        namespace, subjects = old.namespace, dict(old.subjects)
        low_ids = (source.id + 1 for source in change.sources if source.id not in HIGH_IDS)
        next_id = max([change.head.next_id, *low_ids])
        head = replace(change.head, sequence=old.head.sequence + 1, next_id=next_id)
        writes: list[Operation] = [Put(head_key(namespace), formats.encode(head))]
        writes += [Put(source_key(namespace, s.id), formats.encode(s)) for s in change.sources]
        for subject in change.subjects:
            if subject != Subject(format=subject.format, name=subject.name):
                writes.append(Put(subject_key(namespace, subject.name), formats.encode(subject)))
                subjects[subject.name] = subject
            else:
                writes.append(Delete(subject_key(namespace, subject.name)))
                subjects.pop(subject.name, None)
        revision = await self._store.transact(
            [Unchanged(head_key(namespace), old.revision)], writes
        )
        if revision is not None:
            self._remember(Registry(namespace, head, revision, dict(sorted(subjects.items()))))
        return revision is not None

    def _remember(self, registry: Registry) -> None:
        known = self._registries.pop(registry.namespace, registry)
        self._registries[registry.namespace] = max(known, registry, key=lambda r: r.revision)
        if len(self._registries) > _CACHED_NAMESPACES_MAX:
            del self._registries[next(iter(self._registries))]

    async def _source(self, registry: Registry, schema_id: int) -> Source:
        key = source_key(registry.namespace, schema_id)
        cached = key, registry.head.first_import or 0
        if cached not in self._sources:
            item = await self._store.get(key)
            if item is None:
                raise Corrupt(f"{key} is missing from the metadata store")
            if self._source_bytes > _CACHED_SOURCE_BYTES_MAX:
                self._sources, self._source_bytes = {}, 0
            self._sources[cached] = formats.decode(item.value, Source, key)
            self._source_bytes += len(item.value)
        return self._sources[cached]
