"""Pulsar's rules for when two schemas are one, and when one can read the other's values."""

import hashlib

import msgspec

from tierlog.schemas.parsing import why_unreadable
from tierlog.schemas.pulsar.info import (
    ENCODING,
    Kind,
    Native,
    SchemaInfo,
    description_of,
    halves_of,
)
from tierlog.schemas.pulsar.protobuf import PARSING_INFO

_DESCRIBED = (Kind.AVRO, Kind.JSON, Kind.PROTOBUF)


def identity(info: SchemaInfo) -> str:
    """The same for all spellings of a schema. Only properties that shape the payload count."""
    parts: list[object] = [info.schema_data]
    if info.type in _DESCRIBED:
        parts = [description_of(info).meaning, info.properties.get(PARSING_INFO, "")]
    elif info.type is Kind.PROTOBUF_NATIVE:
        native = Native.of(info)
        files = [file.SerializeToString(deterministic=True) for file in native.files().values()]
        parts = [native.root_message_type_name, files]
    elif info.type is Kind.KEY_VALUE:
        parts = [*map(identity, halves_of(info)), _encoding(info)]
    return hashlib.sha256(msgspec.json.encode([info.type, parts])).hexdigest()[:32]


def problems(reader: SchemaInfo, writer: SchemaInfo) -> list[str]:
    """Empty if a consumer with the one schema can read all that was written with the other."""
    if reader.type is not writer.type:
        return [f"one is {reader.type.name} and the other {writer.type.name}"]
    if reader.type in _DESCRIBED:
        return why_unreadable(description_of(reader), description_of(writer))
    if reader.type is Kind.PROTOBUF_NATIVE:
        wanted, written = (Native.of(each).root_message_type_name for each in (reader, writer))
        return [] if wanted == written else [f"one is message {wanted} and the other {written}"]
    if reader.type is Kind.KEY_VALUE:
        pairs = zip(("key", "value"), halves_of(reader), halves_of(writer), strict=True)
        return [f"in the {half}, {p}" for half, *both in pairs for p in problems(*both)]
    return []


def _encoding(info: SchemaInfo) -> str:
    return info.properties.get(ENCODING, "INLINE")
