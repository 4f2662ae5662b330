"""The .proto files that stand for Pulsar's two types of Protobuf schema, and the reverse."""

import re
from typing import NamedTuple

import msgspec
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from msgspec.structs import replace

from tierlog.schemas.avro.binary import long_bytes
from tierlog.schemas.avro.types import RecordField, Type
from tierlog.schemas.errors import InvalidSchema, excerpt
from tierlog.schemas.limits import REFERENCES_MAX
from tierlog.schemas.protobuf.builtin import builtin_files
from tierlog.schemas.pulsar.info import Kind, Native, SchemaInfo, description_of
from tierlog.schemas.source import Imports, Source

PARSING_INFO = "__PARSING_INFO__"
_Field = FieldDescriptorProto
_TIMESTAMP = "google.protobuf.Timestamp"


class Files(NamedTuple):
    main: FileDescriptorProto
    imports: list[FileDescriptorProto]
    """Without the well-known ones, each after those that it imports."""
    path: tuple[int, ...]
    """The message's position in the file, and then in each that it is declared inside."""


class _Numbered(msgspec.Struct):
    number: int
    name: str
    type: str
    label: str


def indexes(path: tuple[int, ...]) -> bytes:
    """As Confluent's framing names a message."""
    return b"\0" if path == (0,) else b"".join(map(long_bytes, (len(path), *path)))


def native_files(info: SchemaInfo) -> Files:
    native = Native.of(info)
    files, builtin = native.files(), builtin_files()
    ordered: dict[str, FileDescriptorProto] = {}

    def visit(name: str, depth: int) -> None:
        if name not in files:
            raise InvalidSchema(f"the PROTOBUF_NATIVE schema lacks the file {excerpt(name)!r}")
        if depth + len(ordered) > REFERENCES_MAX:
            raise InvalidSchema(f"a schema may use at most {REFERENCES_MAX} other schemas")
        for used in files[name].dependency:
            if used not in builtin and used not in ordered:
                visit(used, depth + 1)
        ordered[name] = files[name]

    visit(native.root_file_descriptor_name, 0)
    *imports, main = ordered.values()
    return Files(main, imports, _path_of(main, native.root_message_type_name))


def lacks_numbers(info: SchemaInfo) -> bool:
    return info.type is Kind.PROTOBUF and PARSING_INFO not in info.properties


def described_file(info: SchemaInfo) -> Files | None:
    """None without the fields' numbers, which only Java's client sends: a guess could be wrong.

    It sends none for the fields of nested messages or for an enum's symbols, so those are read as
    bytes and as numbers.
    """
    root = description_of(info).root
    if lacks_numbers(info) or root.kind != "record":
        return None
    try:
        numbered = msgspec.json.decode(info.properties[PARSING_INFO], type=list[_Numbered])
        described = {field.name: field for field in root.fields}
        is_proto2 = any(each.label == "LABEL_REQUIRED" for each in numbered) or any(
            field.attributes.get("default") and field.type.kind != "enum" for field in root.fields
        )
        package, _, name = re.sub(r"[^\w.]", "_", root.name, flags=re.ASCII).rpartition(".")
        file = FileDescriptorProto(package=package, syntax="proto2" if is_proto2 else "proto3")
        message = file.message_type.add(name=name)
        for each in numbered:
            if each.type != "GROUP":
                _add_field(file, message, each, described.get(each.name))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidSchema(f"bad property {PARSING_INFO}: {excerpt(error)}") from None
    return Files(file, [], (0,))


def as_native(source: Source, imports: Imports, message: str) -> SchemaInfo:
    """One message of a registered schema."""
    main = FileDescriptorProto.FromString(source.descriptor)
    known = {name: FileDescriptorProto.FromString(used.descriptor) for name, used in imports}
    for name, file in known.items():
        file.name = name
    known |= builtin_files()
    files = [main]
    for file in files:
        files += [known.pop(name) for name in file.dependency if name in known]
    native = Native(FileDescriptorSet(file=files).SerializeToString(), message, main.name)
    return SchemaInfo(schema_data=msgspec.json.encode(native), type=Kind.PROTOBUF_NATIVE)


def with_message(info: SchemaInfo, message: str) -> SchemaInfo:
    """Another message of the same files."""
    native = replace(Native.of(info), root_message_type_name=message)
    return replace(info, schema_data=msgspec.json.encode(native))


def _path_of(file: FileDescriptorProto, full_name: str) -> tuple[int, ...]:
    path, messages = [], file.message_type
    for name in full_name.removeprefix(f"{file.package}.").split("."):
        names = [message.name for message in messages]
        if name not in names:
            raise InvalidSchema(f"{excerpt(file.name)} has no message {excerpt(full_name)}")
        path.append(names.index(name))
        messages = messages[path[-1]].nested_type
    return tuple(path)


def _add_field(
    file: FileDescriptorProto, message: DescriptorProto, sent: _Numbered, avro: RecordField | None
) -> None:
    repeats = sent.label == "LABEL_REPEATED"
    field = message.field.add(name=sent.name, number=sent.number)
    field.label = _Field.LABEL_REPEATED if repeats else _Field.LABEL_OPTIONAL
    if sent.type != "MESSAGE":
        field.type = _Field.Type.Value("TYPE_INT32" if sent.type == "ENUM" else f"TYPE_{sent.type}")
    elif avro and _holds_timestamps(avro.type):
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_TIMESTAMP}"
        file.dependency[:] = ["google/protobuf/timestamp.proto"]
    else:
        field.type = _Field.TYPE_BYTES
        if file.syntax == "proto3" and not repeats:  # An absent message is null, and not empty.
            field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{sent.name}")


def _holds_timestamps(avro: Type) -> bool:
    return avro.name == f"com.{_TIMESTAMP}" or any(map(_holds_timestamps, avro.children))
