"""Storing a schema under the id and the version that another registry gave it."""

import hashlib
from typing import NamedTuple

from msgspec.structs import replace

from brokers.schemas import subjects
from brokers.schemas.candidates import Candidate, stored_meaning
from brokers.schemas.errors import Clash, Code, Refusal
from brokers.schemas.messages import Proposal
from metadata.topics.schemas import HIGH_IDS, Registries, Registry, Subject
from tierlog.runtime import Runtime

NUMBER_MAX = HIGH_IDS[-1]
"""Of an id or a version. Clients hold both in 32 bits, with a sign."""


class Place(NamedTuple):
    subject: str
    id: int
    number: int
    """Below 1, it is that of the subject's version with this id, or else the next."""
    is_deleted: bool = False
    guid: str = ""


def guid_of(proposal: Proposal) -> str:
    """An import seldom says it, because Confluent's registry works it out, in this way."""
    if proposal.guid:
        return proposal.guid.hex
    digest = hashlib.md5(proposal.schema.encode(), usedforsecurity=False)
    for link in proposal.references or ():
        digest.update((link.name + link.subject).encode() + (link.version % 2**32).to_bytes(4))
    return digest.hexdigest()


async def check_format(registries: Registries, what: str) -> None:
    if not await registries.has_format_2():
        raise Refusal(Code.NOT_PERMITTED, f"{what} needs format 2: run `tierlog upgrade`")


async def put(
    runtime: Runtime, registries: Registries, registry: Registry, place: Place, candidate: Candidate
) -> bool:
    """False if the registry has changed. Compatibility was for the other registry to judge."""
    old = registry.subject(place.subject)
    number = place.number if place.number > 0 else _number_for(old, place.id)
    if not 0 < place.id <= NUMBER_MAX:
        raise Refusal(Code.NOT_PERMITTED, f"an id is a number from 1 to {NUMBER_MAX}")
    if number > NUMBER_MAX:
        raise Refusal(Code.INVALID_VERSION, f"a version is a number from 1 to {NUMBER_MAX}")
    is_taken = await registries.is_taken(registry.namespace, place.id)
    if is_taken:
        await _check_same(runtime, registries, registry, place, candidate)
    version = old.numbered(number) or candidate.version(old.name, number, place.id)
    if version.id != place.id:
        raise Clash(
            f"version {number} of subject {old.name!r} is schema {version.id} here, "
            f"so it cannot be schema {place.id}"
        )
    deleted_ms = (version.deleted_ms or runtime.clock.now_ms()) if place.is_deleted else None
    version = replace(version, deleted_ms=deleted_ms, guid=place.guid or version.guid)
    new = subjects.with_version(registry, old.name, version)
    if new == old:
        return True
    await check_format(registries, "an import")
    head = registry.head
    head = replace(head, first_import=head.first_import or head.sequence + 1)
    source = None if is_taken else replace(candidate.source, id=place.id)
    return await registries.commit(registry, new, source, head)


async def free_id(registries: Registries, registry: Registry) -> int:
    """The next that no import has taken."""
    for schema_id in range(registry.head.next_id, NUMBER_MAX + 1):
        if schema_id not in HIGH_IDS or not await registries.is_taken(
            registry.namespace, schema_id
        ):
            return schema_id
    raise Refusal(Code.NOT_PERMITTED, "the namespace has no ids left")


def _number_for(subject: Subject, schema_id: int) -> int:
    numbers = (version.number for version in subject.live if version.id == schema_id)
    return next(numbers, subjects.next_number(subject))


async def _check_same(
    runtime: Runtime, registries: Registries, registry: Registry, place: Place, candidate: Candidate
) -> None:
    sources = await registries.sources(registry.namespace, [place.id])
    if await runtime.blocking(stored_meaning, sources[place.id], sources) == candidate.meaning:
        return
    holders = (
        f"version {version.number} of subject {name!r}"
        for name, version in registry.all_versions()
        if version.id == place.id
    )
    raise Clash(
        f"id {place.id} of subject {place.subject!r} belongs to another schema here: "
        f"{next(holders, 'one that was deleted, and that records may still name')}"
    )
