"""A schema that a client proposes, parsed together with those that it refers to."""

from collections.abc import Mapping
from typing import NamedTuple

from brokers.schemas import subjects
from brokers.schemas.errors import Refusal
from brokers.schemas.messages import Proposal
from metadata.topics.schemas import Registries, Registry, Version
from tierlog.runtime import Blocking
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.limits import REFERENCES_MAX
from tierlog.schemas.parsing import Schema, fingerprint, meaning, parse, prepare
from tierlog.schemas.source import Reference, Source


class Candidate(NamedTuple):
    source: Source
    schema: Schema
    fingerprint: str
    meaning: str
    normalize: bool = False
    """Whether the order of Protobuf's fields and imports is a matter of spelling."""

    @property
    def has_spellings(self) -> bool:
        return self.source.type == "AVRO" or (self.source.type == "PROTOBUF" and self.normalize)

    def topic_of(self, subject: str) -> str:
        """For the subjects that Confluent's topic and topic-record naming strategies make."""
        endings = ["-value", *(f"-{event.name}" for event in self.schema.events if event.name)]
        return next((subject.removesuffix(end) for end in endings if subject.endswith(end)), "")

    def version(self, subject: str, number: int, schema_id: int) -> Version:
        return Version(
            number=number,
            id=schema_id,
            type=self.source.type,
            fingerprint=self.fingerprint,
            topic=self.topic_of(subject),
            uses=tuple((used.subject, used.version) for used in self.source.references),
        )


async def examine(
    blocking: Blocking,
    registries: Registries,
    registry: Registry,
    proposal: Proposal,
    deleted: bool,
) -> Candidate:
    """With `deleted`, it may refer to deleted versions."""
    references = _resolve_references(registry, proposal, deleted)
    sources = await registries.sources(registry.namespace, [r.id for r in references])
    kind = proposal.schema_type or "AVRO"
    source = Source(id=0, type=kind, text=proposal.schema, references=references)
    return await blocking(_candidate, source, sources)


def stored_meaning(source: Source, sources: Mapping[int, Source]) -> str:
    """A stored schema that no longer parses must not keep others from being registered."""
    try:
        return meaning(source, parse(source, sources))
    except InvalidSchema:
        return ""


def _resolve_references(
    registry: Registry, proposal: Proposal, deleted: bool
) -> tuple[Reference, ...]:
    links, references = proposal.references or [], []
    if len(links) > REFERENCES_MAX:
        raise InvalidSchema(f"a schema may use at most {REFERENCES_MAX} other schemas")
    for link in links:
        try:
            subjects.check_subject_name(link.name)
            subjects.check_subject_name(link.subject)
            used = subjects.find_version(registry, link.subject, str(link.version), deleted)
        except Refusal as refusal:
            raise InvalidSchema(f"a reference cannot be followed: {refusal}") from None
        references.append(Reference(link.name, link.subject, used.number, used.id))
    return tuple(references)


def _candidate(source: Source, sources: Mapping[int, Source]) -> Candidate:
    source = prepare(source, sources)
    schema = parse(source, sources)
    return Candidate(source, schema, fingerprint(source, schema), meaning(source, schema))
