'''Messages that kafka-python lacks, or has only in older versions.

    ExampleResponse = declare(
        "ExampleResponse", key=99, last_version=2, flexible_from=1, fields="""
        throttle_time_ms    int32
        error_message       string?     1+      =null
        topics              []Topic
            name            string      0-1
            topic_id        uuid        2+
            note            string      null:2+
            leader          Leader?     1+      =null   tag:0
                node_id     int32               =-1
        removed             []Topic
        """,
    )

A line has a field's name and its type, with `?` if it may be null. Then follow, where they apply,
its versions, its default, its tag, and the versions in which it may be null if those are fewer.
A struct's fields are indented below its first use.

The class works like one of the library's. Each struct is an attribute of the one that holds it,
as in `ExampleResponse.Topic.Leader`. A field that is left out has its default, except a struct
that is neither null by default nor tagged. A `uuid` is a `UUID`, or None for Kafka's zero id.

A declaration stands in its handler's file. A test holds each to the schemas in Kafka's own jar.
'''

import re
from typing import Any, ClassVar

from kafka.protocol.data_container import DataContainer
from kafka.protocol.schemas import StructField
from kafka.protocol.schemas.fields.codecs import EncodeBufferPool

_Schema = dict[str, Any]
_VERSIONS = re.compile(r"\d+(\+|-\d+)?")

DECLARED: dict[str, Any] = {}


class _Declared(DataContainer):  # type: ignore[misc]
    """The library's own base would make its clients in this process decode with our classes."""

    __slots__ = ()
    API_KEY: ClassVar[int]
    flexible_from: ClassVar[int]

    @classmethod
    def flexible_version_q(cls, version: int) -> bool:
        return version >= cls.flexible_from

    def encode(self, version: int) -> bytes:
        flexible = self.flexible_version_q(version)
        with EncodeBufferPool.acquire() as out:
            self._struct.compiled_encode_into(version, flexible, flexible)(self, out)
            return bytes(out.result())

    @classmethod
    def decode(cls, data: bytes, version: int) -> Any:
        """Only for trusted bytes. Requests go through `decode_request`."""
        flexible = cls.flexible_version_q(version)
        return cls._struct.compiled_decode_from(version, flexible, flexible, cls)(data, 0)[0]


def declare(name: str, key: int, last_version: int, flexible_from: int, fields: str) -> Any:
    schema = {"name": name, "type": name, "versions": f"0-{last_version}", "fields": _parse(fields)}
    facts = {"name": name, "API_KEY": key, "max_version": last_version, "json": schema}
    DECLARED[name] = type(
        name, (_Declared,), {"_struct": StructField(schema), "flexible_from": flexible_from} | facts
    )
    return DECLARED[name]


def _parse(text: str) -> list[_Schema]:
    message: _Schema = {}
    parents = [(-1, message)]
    structs: dict[str, list[_Schema]] = {}
    for line in filter(str.strip, text.splitlines()):
        depth, field = len(line) - len(line.lstrip()), _parse_field(*line.split())
        while parents[-1][0] >= depth:
            parents.pop()
        parents[-1][1].setdefault("fields", []).append(field)
        if (kind := field["type"].removeprefix("[]"))[0].isupper():
            field["fields"] = structs.setdefault(kind, [])
        parents.append((depth, field))
    return list(message["fields"])


def _parse_field(name: str, kind: str, *options: str) -> _Schema:
    field: _Schema = {"name": name, "type": kind.removesuffix("?"), "versions": "0+"}
    for option in options:
        if _VERSIONS.fullmatch(option):
            field["versions"] = option
        elif option.startswith("="):
            field["default"] = option[1:]
        elif option.startswith("null:"):
            field["nullableVersions"] = option[5:]
        elif option.startswith("tag:"):
            field["tag"] = int(option[4:])
        else:
            raise ValueError(f"field {name} has an unknown option {option!r}")
    if kind.endswith("?"):
        field["nullableVersions"] = field["versions"]
    if "tag" in field:
        field["taggedVersions"] = field["versions"]
    return field
