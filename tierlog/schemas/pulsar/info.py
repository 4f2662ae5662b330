"""A schema as Pulsar's clients send it, and the parts that some of its types are made of."""

import struct
from enum import IntEnum

import msgspec
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from tierlog.schemas.avro.schema import AvroSchema
from tierlog.schemas.errors import InvalidSchema, excerpt
from tierlog.schemas.parsing import parse
from tierlog.schemas.source import Source

ENCODING = "kv.encoding.type"
_LENGTH = struct.Struct(">i")


class Kind(IntEnum):
    """The numbers of the binary protocol, under the names of the admin routes."""

    NONE = 0
    STRING = 1
    JSON = 2
    PROTOBUF = 3
    AVRO = 4
    BOOLEAN = 5
    INT8 = 6
    INT16 = 7
    INT32 = 8
    INT64 = 9
    FLOAT = 10
    DOUBLE = 11
    DATE = 12
    TIME = 13
    TIMESTAMP = 14
    KEY_VALUE = 15
    INSTANT = 16
    LOCAL_DATE = 17
    LOCAL_TIME = 18
    LOCAL_DATE_TIME = 19
    PROTOBUF_NATIVE = 20
    AUTO_CONSUME = 21
    EXTERNAL = 22

    @classmethod
    def named(cls, name: str) -> "Kind":
        if name == "BYTES":
            return cls.NONE
        if name not in cls.__members__:
            raise InvalidSchema(f"Pulsar has no schema type {excerpt(name)!r}")
        return cls[name]


class SchemaInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str = ""
    schema_data: bytes = b""
    type: Kind
    properties: dict[str, str] = {}


class Native(msgspec.Struct, frozen=True, rename="camel"):
    """The data of a PROTOBUF_NATIVE schema."""

    file_descriptor_set: bytes
    root_message_type_name: str
    root_file_descriptor_name: str

    @classmethod
    def of(cls, info: SchemaInfo) -> "Native":
        try:
            return msgspec.json.decode(info.schema_data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InvalidSchema(f"not a PROTOBUF_NATIVE schema: {excerpt(error)}") from None

    def files(self) -> dict[str, FileDescriptorProto]:
        """By name. Clients list them in any order, and some more than once."""
        try:
            listed = FileDescriptorSet.FromString(self.file_descriptor_set).file
        except DecodeError as error:
            raise InvalidSchema(f"not a PROTOBUF_NATIVE schema: {excerpt(error)}") from None
        if not all(isinstance(file.name, str) for file in listed):
            raise InvalidSchema("not a PROTOBUF_NATIVE schema: a file's name is not UTF-8")
        return {file.name: file for file in sorted(listed, key=lambda file: file.name)}


def text_of(info: SchemaInfo) -> str:
    try:
        return info.schema_data.decode()
    except UnicodeDecodeError:
        raise InvalidSchema(f"the {info.type.name} schema is not UTF-8") from None


def description_of(info: SchemaInfo) -> AvroSchema:
    """AVRO, JSON and PROTOBUF are all described by an Avro schema."""
    schema = parse(Source(id=0, type="AVRO", text=text_of(info)), {})
    assert isinstance(schema, AvroSchema)
    return schema


def halves_of(info: SchemaInfo) -> tuple[SchemaInfo, SchemaInfo]:
    """Of a KEY_VALUE schema: the key's and the value's."""
    rest, halves = info.schema_data, []
    for half in ("key", "value"):
        # A length of -1 stands for no data.
        length = max(_LENGTH.unpack_from(rest)[0], 0) if len(rest) >= _LENGTH.size else len(rest)
        if len(rest) < (end := _LENGTH.size + length):
            raise InvalidSchema(f"the KEY_VALUE schema ends inside its {half}")
        data, rest = rest[_LENGTH.size : end], rest[end:]
        kind = Kind.named(info.properties.get(f"{half}.schema.type", "BYTES"))
        if kind is Kind.KEY_VALUE:
            raise InvalidSchema(f"the {half} of a KEY_VALUE schema cannot be another")
        halves.append(
            SchemaInfo(
                name=info.properties.get(f"{half}.schema.name", ""),
                schema_data=data,
                type=kind,
                properties=_properties(info.properties.get(f"{half}.schema.properties", "")),
            )
        )
    return halves[0], halves[1]


def joined(key: bytes, value: bytes) -> bytes:
    """The data of a KEY_VALUE schema."""
    return b"".join(_LENGTH.pack(len(half)) + half for half in (key, value))


def _properties(text: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(text or "null", type=dict[str, str] | None) or {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidSchema(f"the KEY_VALUE schema has bad properties: {excerpt(error)}") from None
