"""The JSON of Confluent's API."""

import base64
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import msgspec

from tierlog.schemas.protobuf.files import sent_descriptor
from tierlog.schemas.protobuf.text import proto_text
from tierlog.schemas.source import SchemaType, Source, find_imports


class Link(msgspec.Struct):
    name: str
    subject: str
    version: int


class Proposal(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: SchemaType | None = None
    references: list[Link] | None = None
    id: int | None = None
    version: int | None = None
    guid: UUID | None = None
    rule_set: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


class Config(msgspec.Struct, omit_defaults=True):
    compatibility: str | None = None
    normalize: bool | None = None


class ModeChange(msgspec.Struct):
    mode: str | None = None


def describe_source(
    schema_id: int, sources: Mapping[int, Source], serialized: bool
) -> dict[str, object]:
    """It blocks. Protobuf comes as a descriptor if `serialized`, and else as a .proto file."""
    source = sources[schema_id]
    text = source.text
    if source.type == "PROTOBUF" and serialized:
        text = base64.b64encode(source.descriptor).decode()
    elif source.type == "PROTOBUF" and sent_descriptor(text):
        text = proto_text(source.descriptor, find_imports(source, sources))
    reply: dict[str, object] = {"schema": text}
    if source.type != "AVRO":
        reply["schemaType"] = source.type
    if source.references:
        reply["references"] = [Link(r.name, r.subject, r.version) for r in source.references]
    return reply
