"""The versions of a topic's Iceberg table in the bucket, laid out as a file-system table.

1. A version is committed by creating `metadata/v<number>.metadata.json`, if it is absent.
2. `metadata/version-hint.text` is then raised to its number. Whoever finds it behind raises it.
3. Each version names the first that is kept, and only those before it are deleted. A writer that
   slept may create one of them again, so a version counts as current only if the hint, read after
   it, is not higher.
"""

import re
from typing import NamedTuple

import msgspec

from tierlog import formats
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Unavailable

STATE_PROPERTY = "tierlog.state"
BASIS_PROPERTY = "tierlog.basis"
VERSIONS_KEPT = 50
"""At least, and all that were current within the grace period."""
_DROPPED_VERSIONS_MIN = 10
_DROPPED_SHARE = 16
"""Dropping lists the folder, so it waits until one in this many versions can go."""
_ATTEMPTS_MAX = 16
_NUMBERED = re.compile(r"v?([0-9]+)[.-]")


class Listing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The Iceberg manifest of one partition. A partition without files has none."""

    manifest_version: int
    """Of tierlog's manifest, from which it was made. It only rises."""
    digest: str
    """Of the files' names."""
    name: str = ""
    number: int = 0
    size_bytes: int = 0
    files: int = 0
    rows: int = 0


class TableState(formats.Stored, frozen=True, kw_only=True):
    listings: dict[int, Listing] = msgspec.field(default_factory=dict)


class Basis(formats.Stored, frozen=True, kw_only=True):
    """What a version's columns and history rest on."""

    first_number: int
    """Of the versions that are kept."""
    columns_version: int
    hidden_ids: tuple[int, ...]
    """Of the fields that some file has wrong."""
    typed_versions: dict[int, int]
    """For each partition with files, the oldest version of the columns that one of them has."""


class Version(NamedTuple):
    number: int
    """0 before the first commit."""
    state: TableState
    basis: Basis | None = None
    """None if all must be written anew: the first release wrote it, or the store has moved."""
    committed_ms: int = 0

    @property
    def first_number(self) -> int:
        return self.basis.first_number if self.basis else max(1, self.number - VERSIONS_KEPT)


class _Metadata(msgspec.Struct, rename="kebab"):
    location: str
    properties: dict[str, str]
    last_updated_ms: int


class Versions:
    def __init__(self, objects: ObjectStore, table_key: str) -> None:
        self.location = objects.url_of(table_key)
        self._objects = objects
        self._folder = f"{table_key}/metadata/"
        self._hint_key = self._folder + "version-hint.text"

    async def current(self) -> Version:
        for _ in range(_ATTEMPTS_MAX):
            number = (await self._hint())[0]
            version = await self._version(number) if number else Version(0, TableState())
            while (later := await self._version(number + 1)) is not None:
                number, version = number + 1, later
            if await self._raise_hint(number):
                if version is None:
                    raise Corrupt(f"{self._objects.url_of(self._key(number))} is missing")
                return version
        raise Unavailable(f"{self._objects.url_of(self._hint_key)} keeps changing")

    async def put(self, number: int, fresh_id: str, data: bytes) -> str:
        """Store a file that the version `number` will name. Returns its name."""
        name = f"{number}-{fresh_id}.avro"
        await self._objects.put(self._folder + name, data)
        return name

    async def commit(self, number: int, metadata: bytes) -> None:
        """Only `current` tells whether it counted."""
        await self._objects.put_if(self._key(number), metadata, None)

    async def first_to_keep(self, current: Version, expired_ms: int) -> int:
        """A version whose forerunners had all been replaced by that time."""
        first = current.first_number
        while True:
            later = first + max(_DROPPED_VERSIONS_MIN, (current.number - first) // _DROPPED_SHARE)
            if later > current.number - VERSIONS_KEPT:
                return first
            version = await self._version(later)
            if version and version.committed_ms > expired_ms:
                return first
            first = later

    async def drop_old(self, current: Version) -> None:
        floor = current.first_number
        if (oldest := await self._version(floor)) is None:
            return
        # Had it been deleted and made again by a sleeper, the hint would have moved on.
        if (await self._hint())[0] > current.number:
            return
        # A later version names an older file only if this one names it too.
        named = {listing.name for listing in oldest.state.listings.values()}
        doomed = []
        for key in await self._objects.list_keys(self._folder):
            name = key.removeprefix(self._folder)
            if (found := _NUMBERED.match(name)) and int(found[1]) < floor and name not in named:
                doomed.append(key)
        await self._objects.delete(doomed)

    async def remove(self) -> None:
        await self._objects.delete([self._hint_key])
        await self._objects.delete(await self._objects.list_keys(self._folder))

    def _key(self, number: int) -> str:
        return f"{self._folder}v{number}.metadata.json"

    async def _version(self, number: int) -> Version | None:
        found = await self._objects.get(self._key(number))
        if found is None:
            return None
        url = self._objects.url_of(self._key(number))
        try:
            metadata = msgspec.json.decode(found.data, type=_Metadata)
            state = metadata.properties[STATE_PROPERTY]
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
            raise Corrupt(f"{url} was not written by tierlog") from None
        basis = metadata.location == self.location and metadata.properties.get(BASIS_PROPERTY)
        return Version(
            number,
            formats.decode(state.encode(), TableState, url),
            formats.decode(basis.encode(), Basis, url) if basis else None,
            metadata.last_updated_ms,
        )

    async def _hint(self) -> tuple[int, str | None]:
        found = await self._objects.get(self._hint_key)
        if found is None:
            return 0, None
        if not re.fullmatch(rb"[0-9]{1,18}", found.data):
            raise Corrupt(f"{self._objects.url_of(self._hint_key)} is damaged")
        return int(found.data), found.version

    async def _raise_hint(self, number: int) -> bool:
        hinted, version = await self._hint()
        if hinted >= number:
            return hinted == number
        return await self._objects.put_if(self._hint_key, b"%d" % number, version) is not None
