"""Whether one version of a Protobuf file can read the messages of another."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Proto

from tierlog.schemas.protobuf.readers import is_map

_ENCODINGS = {
    kind: encoding
    for encoding, kinds in {
        "varint": (
            Proto.TYPE_INT32, Proto.TYPE_INT64, Proto.TYPE_UINT32, Proto.TYPE_UINT64,
            Proto.TYPE_BOOL, Proto.TYPE_ENUM,
        ),
        "zigzag varint": (Proto.TYPE_SINT32, Proto.TYPE_SINT64),
        "fixed32": (Proto.TYPE_FIXED32, Proto.TYPE_SFIXED32),
        "fixed64": (Proto.TYPE_FIXED64, Proto.TYPE_SFIXED64),
        "string or bytes": (Proto.TYPE_STRING, Proto.TYPE_BYTES),
        "float": (Proto.TYPE_FLOAT,),
        "double": (Proto.TYPE_DOUBLE,),
    }.items()
    for kind in kinds
}  # fmt: skip


def problems(reader_file: Any, writer_file: Any) -> Iterator[str]:
    if reader_file.package != writer_file.package:
        yield f"package {reader_file.package!r} cannot read package {writer_file.package!r}"
        return
    readers = {message.full_name: message for message in all_messages(reader_file)}
    pairs = []
    for writer in all_messages(writer_file):
        if writer.full_name in readers:
            pairs.append((readers[writer.full_name], writer))
        elif not writer.GetOptions().map_entry:
            yield f"the reader has no message {writer.full_name}"
    seen = {writer.full_name for _, writer in pairs}
    for reader, writer in pairs:
        yield from _message_problems(reader, writer)
        for mine, theirs in _shared_fields(reader, writer):
            inner = theirs.message_type
            if inner and _encoding(mine) == _encoding(theirs) and inner.full_name not in seen:
                seen.add(inner.full_name)
                pairs.append((mine.message_type, inner))


def all_messages(file: Any) -> list[Any]:
    messages = list(file.message_types_by_name.values())
    for message in messages:
        messages.extend(message.nested_types)
    return messages


def _shared_fields(reader: Any, writer: Any) -> list[tuple[Any, Any]]:
    theirs = writer.fields_by_number
    return [(mine, theirs[mine.number]) for mine in reader.fields if mine.number in theirs]


def _message_problems(reader: Any, writer: Any) -> Iterator[str]:
    for mine in reader.fields:
        theirs = writer.fields_by_number.get(mine.number)
        if mine.is_required and not (theirs and theirs.is_required):
            yield f"the reader requires {mine.full_name}, which the writer may leave out"
    groups: dict[str, str] = {}
    for mine, theirs in _shared_fields(reader, writer):
        if _encoding(mine) != _encoding(theirs):
            yield f"{mine.full_name}: {_encoding(mine)} cannot read {_encoding(theirs)}"
        elif theirs.is_repeated and not mine.is_repeated and _is_number(mine):
            yield f"{mine.full_name}: one number cannot read a repeated field"
        if mine.containing_oneof:
            group = (theirs.containing_oneof or theirs).name
            if groups.setdefault(mine.containing_oneof.name, group) != group:
                yield f"{mine.full_name} is in a oneof with a field that the writer may also set"
    for theirs in writer.fields:
        in_choice = theirs.containing_oneof and len(theirs.containing_oneof.fields) > 1
        if in_choice and theirs.number not in reader.fields_by_number:
            yield f"the reader lacks {theirs.full_name}, which is a choice of a oneof"


def _encoding(field: Any) -> str:
    if is_map(field):
        return "map"
    return str(field.message_type.full_name) if field.message_type else _ENCODINGS[field.type]


def _is_number(field: Any) -> bool:
    return field.cpp_type not in (Proto.CPPTYPE_STRING, Proto.CPPTYPE_MESSAGE)
