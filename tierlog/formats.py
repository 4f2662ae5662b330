"""Versioned JSON, the encoding of every stored record that is not a batch or a Parquet file.

A record is written in the oldest format that can hold it, so older releases read all that they
safely can. They would drop a field that they do not know when they rewrite a record, which is why
such a field raises the record's format, and why servers set it only once the cluster has that
format (see `metadata.cluster.identity`).
"""

from functools import cache
from typing import NamedTuple, TypeVar, get_type_hints

import msgspec

from tierlog.errors import Corrupt, Invalid, NewerFormat

FORMAT = 2
"""The newest, which this release reads and a new cluster takes."""


class Since(NamedTuple):
    """Marks a field that a format added: `name: Annotated[int, Since(2)] = 0`."""

    format: int


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1

    def least_format(self) -> int:
        """The oldest format that holds all of this. Extend it for new fields of nested records."""
        used = (f.since for f in _added_fields(type(self)) if getattr(self, f.name) != f.default)
        nested = (getattr(self, name) for name in _nested_records(type(self)))
        return max((*used, *(max(each.format, each.least_format()) for each in nested)), default=1)


class _AddedField(NamedTuple):
    name: str
    since: int
    default: object


class _AnyFormat(msgspec.Struct):
    format: int


S = TypeVar("S", bound=Stored)


def check_format(found: int, supported: int, what: str) -> None:
    if found > supported:
        raise NewerFormat(
            f"{what} has format version {found}, and this tierlog reads up to {supported}: "
            "upgrade tierlog"
        )


def require(needed: int, cluster_format: int, what: str, error: type[Invalid] = Invalid) -> None:
    """Refuse a feature that the cluster's oldest server might not know."""
    if cluster_format < needed:
        raise error(
            f"{what} needs format {needed}: upgrade every server, and run `tierlog upgrade`"
        )


def encode(record: Stored) -> bytes:
    version = max(record.format, record.least_format())
    data = msgspec.json.encode(record)
    later = {field.name for field in _added_fields(type(record)) if field.since > version}
    nested = _nested_records(type(record))
    if version == record.format and not later and not nested:
        return data
    fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    kept = {name: value for name, value in fields.items() if name not in (*later, "format")}
    kept |= {name: msgspec.Raw(encode(getattr(record, name))) for name in nested if name in kept}
    return msgspec.json.encode({"format": version, **kept})


def decode(data: bytes | memoryview, kind: type[S], what: str) -> S:
    """`what` names the thing in errors, such as a key or a path."""
    try:
        check_format(msgspec.json.decode(data, type=_AnyFormat).format, FORMAT, what)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Corrupt(f"{what} is damaged: {error}") from error


@cache
def _added_fields(kind: type[Stored]) -> list[_AddedField]:
    hints = get_type_hints(kind, include_extras=True)
    return [
        _AddedField(field.name, mark.format, _default(field))
        for field in msgspec.structs.fields(kind)
        for mark in getattr(hints[field.name], "__metadata__", ())
        if isinstance(mark, Since)
    ]


@cache
def _nested_records(kind: type[Stored]) -> list[str]:
    """The fields that are stored records themselves, and so may have added fields."""
    hints = get_type_hints(kind).items()
    return [name for name, hint in hints if isinstance(hint, type) and issubclass(hint, Stored)]


def _default(field: msgspec.structs.FieldInfo) -> object:
    return field.default_factory() if callable(field.default_factory) else field.default
