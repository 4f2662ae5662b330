"""The versions of a topic's Iceberg table in the bucket, laid out as a file-system table.

1. A version is committed by creating `metadata/v<number>.metadata.json`, if it is absent.
2. `metadata/version-hint.text` is then raised to its number. Whoever finds it behind raises it.
3. Only versions far below the hint are deleted. A writer that slept may create one of them again,
   so a version counts as current only if the hint, read after it, is not higher.
"""

import re
from typing import NamedTuple

import msgspec

from tierlog import formats
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Unavailable

STATE_PROPERTY = "tierlog.state"
VERSIONS_KEPT = 50
"""For readers that are still planning a query."""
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


class Current(NamedTuple):
    number: int
    """0 before the first commit."""
    state: TableState


class _Metadata(msgspec.Struct):
    properties: dict[str, str]


class Versions:
    def __init__(self, objects: ObjectStore, table_key: str) -> None:
        self._objects = objects
        self._folder = f"{table_key}/metadata/"
        self._hint_key = self._folder + "version-hint.text"

    async def current(self) -> Current:
        for _ in range(_ATTEMPTS_MAX):
            hinted = (await self._hint())[0]
            number, state = hinted, await self._state(hinted) if hinted else TableState()
            while (later := await self._state(number + 1)) is not None:
                number, state = number + 1, later
            if await self._raise_hint(number):
                if state is None:
                    raise Corrupt(f"{self._objects.url_of(self._key(number))} is missing")
                return Current(number, state)
        raise Unavailable(f"{self._objects.url_of(self._hint_key)} keeps changing")

    async def put(self, number: int, fresh_id: str, data: bytes) -> str:
        """Store a file that the version `number` will name. Returns its name."""
        name = f"{number}-{fresh_id}.avro"
        await self._objects.put(self._folder + name, data)
        return name

    async def commit(self, number: int, metadata: bytes) -> None:
        """Only `current` tells whether it counted."""
        await self._objects.put_if(self._key(number), metadata, None)

    async def drop_old(self, current_number: int) -> None:
        floor = current_number - VERSIONS_KEPT
        if floor < 1 or (oldest := await self._state(floor)) is None:
            return
        # Had it been deleted and made again by a sleeper, the hint would have moved this far on.
        if (await self._hint())[0] > current_number:
            return
        # A later version names an older file only if this one names it too.
        named = {listing.name for listing in oldest.listings.values()}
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

    async def _state(self, number: int) -> TableState | None:
        found, what = await self._objects.get(self._key(number)), self._key(number)
        if found is None:
            return None
        try:
            text = msgspec.json.decode(found.data, type=_Metadata).properties[STATE_PROPERTY]
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
            raise Corrupt(f"{self._objects.url_of(what)} was not written by tierlog") from None
        return formats.decode(text.encode(), TableState, self._objects.url_of(what))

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
