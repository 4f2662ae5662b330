"""The store's JSON objects. Each ends in a checksum: a changed digit would still parse."""

from typing import Generic, NamedTuple, TypeVar

from tierlog import formats
from tierlog.cold.backend import Backend
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt
from tierlog.records.entry import checksum

S = TypeVar("S", bound=formats.Stored)
_ENDING = b',"crc32c":"%08x"}'
_ENDING_BYTES = len(_ENDING % 0)


class Fetched(NamedTuple, Generic[S]):
    document: S
    version: str
    """The store's, for a conditional write."""


def encode_document(document: formats.Stored) -> bytes:
    body = formats.encode(document)[:-1]
    return body + _ENDING % checksum(body)


def decode_document(data: bytes, kind: type[S], what: str) -> S:
    document = formats.decode(data, kind, what)
    if data[-_ENDING_BYTES:] != _ENDING % checksum(data[:-_ENDING_BYTES]):
        raise Corrupt(f"{what} is damaged: it fails its checksum")
    return document


def read_document(backend: Backend, key: str, kind: type[S]) -> S | None:
    """For callers without an event loop."""
    found = backend.get(key)
    return None if found is None else decode_document(found.data, kind, f"{backend.url}/{key}")


async def fetch_document(objects: ObjectStore, key: str, kind: type[S]) -> Fetched[S] | None:
    found = await objects.get(key)
    if found is None:
        return None
    return Fetched(decode_document(found.data, kind, objects.url_of(key)), found.version)


async def swap_document(
    objects: ObjectStore, key: str, old: Fetched[S] | None, new: S
) -> Fetched[S] | None:
    """One conditional write. None if the object is no longer `old`."""
    version = await objects.put_if(key, encode_document(new), old.version if old else None)
    return None if version is None else Fetched(new, version)
