"""The registry's schema for the payloads of a Pulsar schema, and the reverse."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tierlog.schemas.avro.schema import AvroSchema
from tierlog.schemas.avro.types import normal_form
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.parsing import parse
from tierlog.schemas.pulsar import protobuf
from tierlog.schemas.pulsar.info import (
    ENCODING,
    Kind,
    SchemaInfo,
    description_of,
    halves_of,
    text_of,
)
from tierlog.schemas.pulsar.json_types import as_json, json_schema_of
from tierlog.schemas.source import SchemaType, Source, find_imports

MESSAGES_MAX = 256
"""Of one registered .proto file, that Pulsar's consumers can be told of."""


class Document(NamedTuple):
    text: str
    name: str = ""
    uses: tuple[str, ...] = ()
    """The names of the files that it imports."""


class Translation(NamedTuple):
    type: SchemaType
    main: Document
    imports: tuple[Document, ...] = ()
    """Each after those that it uses."""
    indexes: bytes = b""
    """What Confluent's framing has between the id and the payload."""


class Described(NamedTuple):
    """One type of value of a registered schema."""

    info: SchemaInfo
    indexes: bytes = b""
    message: str = ""
    """If set, `info` is that of the file's first message, since a copy for each would be large."""


def to_registry(info: SchemaInfo) -> Translation | None:
    """None if the registry has no format for its payloads."""
    match info.type:
        # Confluent's framing has bare bytes without Avro's length, and Pulsar's with it.
        case Kind.AVRO if description_of(info).root.kind != "bytes":
            return Translation("AVRO", Document(text_of(info)))
        case Kind.JSON:
            return Translation("JSON", Document(json_schema_of(info)))
        case Kind.PROTOBUF_NATIVE:
            return _of_files(protobuf.native_files(info))
        case Kind.PROTOBUF if files := protobuf.described_file(info):
            return _of_files(files)
        case Kind.KEY_VALUE if info.properties.get(ENCODING) == "SEPARATED":
            return to_registry(halves_of(info)[1])
    return None


def from_registry(schema_id: int, sources: Mapping[int, Source]) -> list[Described]:
    """Each type of its values that Pulsar can describe."""
    source = sources[schema_id]
    schema = parse(source, sources)
    if isinstance(schema, JsonSchema):
        return [Described(info)] if (info := as_json(schema)) else []
    if isinstance(schema, AvroSchema):
        if schema.root.kind == "bytes":
            return []
        data = source.text.encode()
        if source.references:
            data = msgspec.json.encode(normal_form(schema.root))
        return [Described(SchemaInfo(schema_data=data, type=Kind.AVRO))]
    if not schema.messages:
        return []
    first = protobuf.as_native(
        source, find_imports(source, sources), schema.messages[0][1].full_name
    )
    return [
        Described(first, protobuf.indexes(path), message.full_name)
        for path, message in schema.messages[:MESSAGES_MAX]
    ]


def _of_files(files: protobuf.Files) -> Translation:
    names = {file.name for file in files.imports}

    def document(file: FileDescriptorProto) -> Document:
        text = base64.b64encode(file.SerializeToString(deterministic=True)).decode()
        return Document(text, file.name, tuple(name for name in file.dependency if name in names))

    imports = tuple(map(document, files.imports))
    return Translation("PROTOBUF", document(files.main), imports, protobuf.indexes(files.path))
