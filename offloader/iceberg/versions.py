"""The versions of a topic's Iceberg table in the bucket, laid out as a file-system table.

1. A version is committed by creating `metadata/v<number>.metadata.json`, if it is absent.
2. `metadata/version-hint.text` is then raised to its number. Whoever finds it behind raises it.
3. Old versions are deleted, and a writer that slept may create one of them again. So a version
   counts as current only if the hint, read after it, is not higher.

The name of every other file begins with the number of the version that it was written for.
"""

import re
from collections.abc import Collection

import msgspec

from offloader.iceberg.state import BASIS_PROPERTY, STATE_PROPERTY, Basis, TableState, Version
from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Unavailable
from tierlog.iceberg.metadata import (
    Hint,
    Metadata,
    encode_metadata,
    fetch_hint,
    hint_key,
    metadata_folder,
    version_key,
)
from tierlog.runtime import Runtime
from tierlog.schemas.topic import table_key

VERSIONS_KEPT = 50
_ATTEMPTS_MAX = 16
_NUMBERED = re.compile(r"v?([0-9]+)[.-]")


def number_of(name: str) -> int | None:
    found = _NUMBERED.match(name.rpartition("/")[2])
    return int(found[1]) if found else None


class Versions:
    def __init__(
        self, runtime: Runtime, objects: ObjectStore, namespace: str, topic_id: str
    ) -> None:
        self._table_key = table_key(namespace, topic_id)
        self._folder = metadata_folder(self._table_key)
        self._runtime = runtime
        self._objects = objects
        self._topic_id = topic_id
        self.location = objects.url_of(self._table_key)
        self.folder_url = objects.url_of(self._folder)

    async def current(self) -> Version:
        for _ in range(_ATTEMPTS_MAX):
            number = (await fetch_hint(self._objects, self._table_key)).number
            version = await self.version(number) if number else Version(Hint(0, None))
            while (later := await self.version(number + 1)) is not None:
                number, version = number + 1, later
            hint = await fetch_hint(self._objects, self._table_key)
            if hint.number < number and (tag := await self._raise_hint(hint, number)):
                hint = Hint(number, tag)
            if hint.number == number:
                if version is None:
                    raise Corrupt(f"{self.url_of_version(number)} is missing")
                return version._replace(hint=hint)
        raise Unavailable(f"{self._objects.url_of(hint_key(self._table_key))} keeps changing")

    async def version(self, number: int) -> Version | None:
        found = await self._objects.get(version_key(self._table_key, number))
        return await self._runtime.blocking(self._decode, number, found.data) if found else None

    def url_of_version(self, number: int) -> str:
        return self._objects.url_of(version_key(self._table_key, number))

    async def put(self, number: int, data: bytes) -> str:
        """Store a file that the version `number` will name. Returns its name."""
        name = f"{number}-{self._runtime.new_id()}.avro"
        await self._objects.put(self._folder + name, data)
        return name

    async def get(self, name: str) -> bytes:
        if found := await self._objects.get(self._folder + name):
            return found.data
        raise MissingObject(f"{self.folder_url}{name} is missing")

    async def commit(self, current: Version, metadata: Metadata) -> bool:
        """True if it surely is the next version. Otherwise only `current` tells."""
        key = version_key(self._table_key, number := current.number + 1)
        data = await self._runtime.blocking(encode_metadata, metadata, self._topic_id)
        is_written = await self._objects.put_if(key, data, None) is not None
        return is_written and await self._raise_hint(current.hint, number) is not None

    async def drop_versions(self, numbers: range) -> None:
        await self._objects.delete([version_key(self._table_key, number) for number in numbers])

    async def drop_before(self, floor: int, last_version: int, named: Collection[str]) -> None:
        """The versions up to the last, and the other files of those before `floor`."""
        doomed = []
        for key in await self._objects.list_keys(self._folder):
            name = key.removeprefix(self._folder)
            limit = last_version + 1 if name.startswith("v") else floor
            if (number := number_of(name)) and number < limit and name not in named:
                doomed.append(key)
        await self._objects.delete(doomed)

    async def destroy_deleted(self) -> None:
        """What a versioned bucket keeps of deleted listings."""
        versions = await self._objects.list_deleted(self._folder)
        await self._objects.destroy([each for each in versions if each.key.endswith(".avro")])

    async def remove(self) -> None:
        await self._objects.delete([hint_key(self._table_key)])
        await self._objects.delete(await self._objects.list_keys(self._folder))

    def _decode(self, number: int, data: bytes) -> Version:
        url = self.url_of_version(number)
        try:
            metadata = msgspec.json.decode(data, type=Metadata)
            state = metadata.properties[STATE_PROPERTY]
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
            raise Corrupt(f"{url} was not written by tierlog") from None
        basis = metadata.location == self.location and metadata.properties.get(BASIS_PROPERTY)
        return Version(
            Hint(number, None),
            formats.decode(state.encode(), TableState, url),
            formats.decode(basis.encode(), Basis, url) if basis else None,
            metadata,
        )

    async def _raise_hint(self, hint: Hint, number: int) -> str | None:
        return await self._objects.put_if(hint_key(self._table_key), b"%d" % number, hint.tag)
