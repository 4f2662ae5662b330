"""The JSON of Confluent's API."""

import base64
from typing import Any

import msgspec

from metadata.schemas import Version
from tierlog.schemas.source import SchemaType, Source


class Link(msgspec.Struct):
    name: str
    subject: str
    version: int


class Proposal(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: SchemaType | None = None
    references: list[Link] | None = None
    id: int | None = None
    rule_set: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


class Config(msgspec.Struct):
    compatibility: str


def describe_source(source: Source, serialized: bool) -> dict[str, object]:
    as_descriptor = serialized and source.type == "PROTOBUF"
    text = base64.b64encode(source.descriptor).decode() if as_descriptor else source.text
    reply: dict[str, object] = {"schema": text}
    if source.type != "AVRO":
        reply["schemaType"] = source.type
    if source.references:
        reply["references"] = [Link(r.name, r.subject, r.version) for r in source.references]
    return reply


def describe_version(
    subject: str, version: Version, source: Source, serialized: bool
) -> dict[str, object]:
    place = {"subject": subject, "version": version.number, "id": version.id}
    return place | describe_source(source, serialized)
