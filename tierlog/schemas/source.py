"""A registered schema, as it is stored. It never changes."""

import hashlib
from collections.abc import Mapping
from typing import Literal

import msgspec

from tierlog import formats
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.limits import REFERENCES_MAX

SchemaType = Literal["AVRO", "JSON", "PROTOBUF"]


class Reference(msgspec.Struct, frozen=True):
    name: str
    """What the referring schema calls it: a type's name, a `$ref` or an import."""
    subject: str
    version: int
    id: int


class Source(formats.Stored, frozen=True, kw_only=True):
    id: int
    type: SchemaType
    text: str
    references: tuple[Reference, ...] = ()
    descriptor: bytes = b""
    """For Protobuf, the compiled file, so that only registration needs the compiler."""

    @property
    def guid(self) -> str:
        """In hex. It begins with the id, and the rest tells it from that id of another registry."""
        content = msgspec.json.encode([self.type, self.text, self.references])
        return f"{self.id:08x}{hashlib.sha256(content).hexdigest()[:24]}"


def id_in_guid(guid: str) -> int:
    """For another registry's GUID, it is merely a short name."""
    return int(guid[:8], 16)


class WriterSchema(msgspec.Struct, frozen=True, kw_only=True):
    """The schema that a record names, and then those that it refers to.

    `doubt` says why the record might have meant another.
    """

    sources: tuple[Source, ...]
    doubt: str = ""


class NewSchema(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    type: SchemaType
    text: str


class AddedSchema(msgspec.Struct, frozen=True):
    id: int


Imports = list[tuple[str, Source]]
"""The schemas that one schema uses, by name, each after those that it uses itself."""


def find_imports(source: Source, sources: Mapping[int, Source]) -> Imports:
    found: dict[tuple[str, int], Source] = {}

    def visit(user: Source, depth: int) -> None:
        for reference in user.references:
            if (reference.name, reference.id) in found:
                continue
            if len(found) + depth >= REFERENCES_MAX:
                raise InvalidSchema(f"a schema may use at most {REFERENCES_MAX} other schemas")
            used = sources[reference.id]
            if used.type != source.type:
                raise InvalidSchema(f"reference {reference.name!r} is {used.type}, not {user.type}")
            visit(used, depth + 1)
            found[reference.name, reference.id] = used

    visit(source, 0)
    return [(name, used) for (name, _), used in found.items()]
