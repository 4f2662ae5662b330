"""Copying one subject of a mirror's source, together with the versions that it refers to."""

import hashlib
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from brokers.mirrors.source_registry import SourceRegistry
from brokers.schemas.errors import Clash
from brokers.schemas.imports import Place
from brokers.schemas.messages import Link, Proposal
from brokers.schemas.service import Schemas
from brokers.schemas.subjects import VERSIONS_MAX, check_subject_name
from metadata.topics.pulsar_subjects import PULSAR_PREFIX
from metadata.topics.schemas import Registry
from tierlog.errors import Invalid
from tierlog.schemas.limits import REFERENCES_MAX

CONTEXT = ":."
"""Begins the subjects of Confluent's other contexts, which have ids of their own."""


class Copied(NamedTuple):
    """One of the source's versions."""

    id: int
    digest: bytes
    problem: Invalid | None
    """Without one, this id is the same schema here as there."""
    revision: int
    """Of the registry here. Until that changes, so does no problem."""


class SubjectCopier:
    def __init__(self, schemas: Schemas, source: SourceRegistry, registry: Registry) -> None:
        self._schemas = schemas
        self._source = source
        self.registry = registry
        """As it was last read."""
        self.copied: dict[str, dict[int, Copied]] = {}
        self.changes = 0
        """Counts those of `copied`."""
        self.newest_id = 0

    async def reload(self) -> None:
        self.registry = await self._schemas.registries.load(self.registry.namespace)

    async def copy(self, name: str) -> None:
        """Three requests if nothing has changed. A version that the source has removed stays."""
        listed = list((await self._source.versions(name)).items())[-VERSIONS_MAX:]
        known, numbers = self.copied.setdefault(name, {}), {number for number, _ in listed}
        outdated = [n for n, copied in known.items() if copied.problem and n not in numbers]
        if last := max(numbers.intersection(known), default=0):
            found = await self._source.version(name, last)
            if found and _digest(found) != known[last].digest:
                outdated = list(known)  # The subject was removed, and has begun again.
        for number in outdated:
            known.pop(number, None)
            self.changes += 1
        for number, is_deleted in listed:
            copied = await self._copy_version(name, number, is_deleted, 0)
            if copied and isinstance(copied.problem, Clash):
                return

    async def _copy_version(
        self, name: str, number: int, is_deleted: bool | None, depth: int
    ) -> Copied | None:
        """None if the source lacks it. `is_deleted` is None if the caller does not know."""
        known = self.copied.get(name, {}).get(number)
        if known and self._still_holds(known, name, number, is_deleted):
            return known
        if is_deleted is None:
            is_deleted = (await self._source.versions(name)).get(number, False)
        found = await self._source.version(name, number)
        if found is None:
            return None
        place = Place(name, found.id or 0, number, is_deleted, found.guid.hex if found.guid else "")
        revision, problem = self.registry.revision, None
        try:
            await self._store(place, found, depth)
        except Invalid as error:
            problem = error.with_traceback(None)
        copied = Copied(place.id, _digest(found), problem, revision)
        self.copied.setdefault(name, {})[number] = copied
        self.changes += 1
        if not name.startswith(PULSAR_PREFIX):  # Those ids are not counted up.
            self.newest_id = max(self.newest_id, place.id)
        return copied

    def _still_holds(self, known: Copied, name: str, number: int, is_deleted: bool | None) -> bool:
        if known.problem:
            return known.revision == self.registry.revision
        here = self.registry.subject(name).numbered(number)
        if here is None or here.id != known.id:
            return False
        return is_deleted in (None, here.deleted_ms is not None)

    async def _store(self, place: Place, found: Proposal, depth: int) -> None:
        check_subject_name(place.subject)
        links = found.references or []
        if depth + len(links) > REFERENCES_MAX:
            raise Invalid(f"a schema may use at most {REFERENCES_MAX} other schemas")
        for link in links:
            # Even one that is here already, since it may be another schema than the source's.
            await self._copy_reference(link, depth + 1)
        if not await self._is_stored(place, found):
            # Metadata only describes a schema, whereas a rule may be what decrypts a field.
            proposal = replace(found, metadata=None)
            await self._schemas.registrar.copy_in(self.registry.namespace, place, proposal)
            await self.reload()

    async def _copy_reference(self, link: Link, depth: int) -> None:
        check_subject_name(link.subject)
        if link.subject.startswith(CONTEXT):
            raise Invalid(f"it refers to {link.subject!r}, which is in another context")
        used = await self._copy_version(link.subject, link.version, None, depth)
        if used is None:
            raise Invalid(f"the source lacks version {link.version} of {link.subject!r}")
        if used.problem:
            raise used.problem

    async def _is_stored(self, place: Place, found: Proposal) -> bool:
        """Letter for letter. That spares a broker that takes a mirror over the parsing."""
        here = self.registry.subject(place.subject).numbered(place.number)
        if here is None or (here.id, here.deleted_ms is not None) != (place.id, place.is_deleted):
            return False
        sources = await self._schemas.registries.sources(self.registry.namespace, [here.id])
        source = sources[here.id]
        links = [Link(used.name, used.subject, used.version) for used in source.references]
        stored = source.type, source.text, links, place.guid and here.guid
        sent = found.schema_type or "AVRO", found.schema, found.references or [], place.guid
        return stored == sent


def _digest(found: Proposal) -> bytes:
    return hashlib.sha256(msgspec.json.encode(found)).digest()
