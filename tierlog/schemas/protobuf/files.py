"""Compile a Protobuf schema, and link it with the files that it imports."""

import base64
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from tierlog.errors import Unavailable
from tierlog.schemas.errors import InvalidSchema, excerpt
from tierlog.schemas.protobuf.builtin import builtin_files
from tierlog.schemas.source import Imports

COMPILE_SECONDS_MAX = 20
_MAIN = "tierlog-schema.proto"
_RUN_PROTOC = "import sys; from grpc_tools import protoc; sys.exit(protoc.main(sys.argv))"


def sent_descriptor(text: str) -> FileDescriptorProto | None:
    """Java clients send the text of a .proto file, and others its descriptor in base64."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (ValueError, DecodeError):
        return None


def compile_file(text: str, imports: Imports) -> bytes:
    file = sent_descriptor(text) or _run_compiler(text, imports)
    if not any((file.message_type, file.enum_type, file.service, file.extension, file.dependency)):
        raise InvalidSchema("not a Protobuf schema: it defines nothing")
    # Drop what differs between the two spellings of one schema.
    file.ClearField("source_code_info")
    file.name = _MAIN
    fields, messages = list(file.extension), list(file.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        fields += [*message.field, *message.extension]
    for field in fields:
        first, *rest = field.name.split("_")
        if field.json_name == first + "".join(word[:1].upper() + word[1:] for word in rest):
            field.ClearField("json_name")
    return file.SerializeToString(deterministic=True)


def normal_form(descriptor: bytes) -> bytes:
    """The same for files that differ only in the order of their fields and imports."""
    file = FileDescriptorProto.FromString(descriptor)
    if not (file.public_dependency or file.weak_dependency):  # These hold places in the list.
        file.dependency.sort()
    messages = list(file.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        message.field.sort(key=lambda field: field.number)
    return file.SerializeToString(deterministic=True)


def link(descriptor: bytes, imports: Imports) -> FileDescriptor:
    main = FileDescriptorProto.FromString(descriptor)
    files = _importable(imports)
    pool, added = DescriptorPool(), set[str]()

    def add(file: FileDescriptorProto) -> FileDescriptor:
        added.add(file.name)
        for name in file.dependency:
            if name not in files:
                raise InvalidSchema(f"import {excerpt(name)!r} is not among the references")
            if name not in added:
                add(files[name])
        linked: FileDescriptor = pool.AddSerializedFile(file.SerializeToString())
        return linked

    try:
        return add(main)
    except TypeError as error:
        raise InvalidSchema(f"not a Protobuf schema: {excerpt(error)}") from None


def _importable(imports: Imports) -> dict[str, FileDescriptorProto]:
    files = {}
    for name, source in imports:
        files[name] = FileDescriptorProto.FromString(source.descriptor)
        files[name].name = name
    return files | builtin_files()


def _run_compiler(text: str, imports: Imports) -> FileDescriptorProto:
    """In a process of its own, which can be timed out, and whose import path has one file."""
    with tempfile.TemporaryDirectory(prefix="tierlog-proto-") as name:
        folder = Path(name)
        (folder / "source").mkdir()
        # The compiler ends a comment only at a line feed.
        lines = text.replace("\r\n", "\n").replace("\r", "\n")
        (folder / "source" / _MAIN).write_text(lines, encoding="utf-8")
        known = FileDescriptorSet(file=_importable(imports).values())
        (folder / "known").write_bytes(known.SerializeToString())
        arguments = ["-Isource", "--descriptor_set_in=known", "--descriptor_set_out=out", _MAIN]
        try:
            done = subprocess.run(
                [sys.executable, "-c", _RUN_PROTOC, *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=COMPILE_SECONDS_MAX,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"the schema did not compile in {COMPILE_SECONDS_MAX} s") from None
        if done.returncode:
            problems = done.stderr.decode(errors="replace").replace(f"{_MAIN}:", "line ")
            raise InvalidSchema(f"not a Protobuf schema: {excerpt(problems.strip())}")
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]
