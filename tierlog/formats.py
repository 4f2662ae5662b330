"""Versioned JSON, the encoding of every stored record that is not a batch or a Parquet file."""

from typing import TypeVar

import msgspec

from tierlog.errors import Corrupt, NewerFormat

FORMAT = 1


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    """A stored record. A field added after a release needs a new `format`: an older node would
    drop the field when it rewrites the record."""

    format: int = FORMAT


class _AnyFormat(msgspec.Struct):
    format: int


S = TypeVar("S", bound=Stored)


def check_format(found: int, supported: int, what: str) -> None:
    if found > supported:
        raise NewerFormat(
            f"{what} has format version {found}, and this tierlog reads up to {supported}: "
            "upgrade tierlog"
        )


def encode(record: Stored) -> bytes:
    return msgspec.json.encode(record)


def decode(data: bytes | memoryview, kind: type[S], what: str) -> S:
    """`what` names the thing in errors, such as a key or a path."""
    try:
        check_format(msgspec.json.decode(data, type=_AnyFormat).format, FORMAT, what)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Corrupt(f"{what} is damaged: {error}") from error
