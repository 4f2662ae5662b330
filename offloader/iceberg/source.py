"""What a table is made from: a topic's manifests, its files' bounds, and its columns."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from metadata.topics.manifest_summaries import load_summary
from metadata.topics.topic import Topic
from offloader.files.summary import is_fork
from offloader.files.typed import Converters
from offloader.iceberg.avro import Entry, new_entry
from offloader.iceberg.state import Basis, Version
from offloader.iceberg.versions import Versions
from offloader.remembered import Remembered
from tierlog.cold.backend import MissingObject
from tierlog.cold.bounds import ColumnBounds
from tierlog.cold.files import open_file
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile, Listed, Manifest, Page, fetch_manifest
from tierlog.cold.objects import ObjectStore
from tierlog.cold.pages import fetch_page
from tierlog.errors import Corrupt, Unavailable
from tierlog.iceberg.metadata import Schema
from tierlog.iceberg.schema import last_column_id, table_fields
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import in_parallel

Manifests = Mapping[int, Manifest]
"""By partition."""
Added = Sequence[tuple[int, ColdFile]]
"""Each with its partition."""


class Hidden(Unavailable):
    """A table must show a backfill in all of its partitions at once, and so waits for it."""


class Columns(NamedTuple):
    schema: Schema
    last_id: int
    basis: Basis

    def are_those_of(self, current: Version) -> bool:
        shown, basis = current.basis, self.basis
        same_version = shown is not None and shown.columns_version == basis.columns_version
        return bool(same_version and shown and shown.hidden_ids == basis.hidden_ids)


@dataclass(frozen=True, slots=True)
class Source:
    runtime: Runtime
    objects: ObjectStore
    converters: Converters
    bounds: Remembered[str, Sequence[ColumnBounds]]
    """By the file's key. Its name may be that of a file in any other partition."""
    topic: Topic
    versions: Versions

    async def manifests(self, numbers: Iterable[int]) -> dict[int, Manifest]:
        numbers = sorted(numbers)
        found = zip(numbers, await in_parallel(map(self._manifest, numbers)), strict=True)
        manifests = {number: manifest for number, manifest in found if manifest}
        if any(manifest.is_hiding for manifest in manifests.values()):
            raise Hidden(f"a backfill of topic {self.topic.name!r} is being published")
        return manifests

    async def columns(self, current: Version, changed: Manifests) -> Columns:
        """Ask after reading the manifests, so that they are no older than any file's.

        An Iceberg reader cannot decode values, so the table hides what some file has wrong.
        """
        converter = await self.converters.converter(self.topic)
        known = current.basis.typed_versions if current.basis else {}
        typed_versions = {n: version for n, version in known.items() if n not in changed} | {
            number: min(each.trusted_version for each in manifest.files)
            for number, manifest in changed.items()
            if manifest.files
        }
        hidden_ids: frozenset[int] = frozenset()
        if converter and typed_versions:
            history = await self.converters.history(self.topic)
            hidden_ids = history.wrong_fields(min(typed_versions.values()))
        typed = converter.schema if converter else None
        basis = Basis(
            first_number=current.basis.first_number if current.basis else 1,
            columns_version=typed.version if typed else 0,
            hidden_ids=tuple(sorted(hidden_ids)),
            typed_versions=dict(sorted(typed_versions.items())),
        )
        columns = Columns(Schema(schema_id=0, fields=[]), last_column_id(typed), basis)
        if current.metadata and columns.are_those_of(current):
            return columns._replace(schema=current.metadata.schema)
        # One version of the columns can give several schemas, so they go by the table's version.
        fields = await self.runtime.blocking(table_fields, typed, hidden_ids)
        schema = Schema(schema_id=current.number + 1 if typed else 0, fields=fields)
        return columns._replace(schema=schema)

    async def all_files(self, number: int, files: Sequence[Listed]) -> AsyncIterator[Added]:
        """A page at a time."""
        pages = [each for each in files if isinstance(each, Page)]
        open_page = partial(fetch_page, self.objects, self._cold(number))
        for below in await in_parallel(map(open_page, pages)):
            async for some in self.all_files(number, below):
                yield some
        yield [(number, each) for each in files if isinstance(each, ColdFile)]

    async def entries(
        self, snapshot_id: int, sequence_number: int, added: Added, with_bounds: bool = True
    ) -> list[Entry]:
        typed = [each for each in added if with_bounds and each[1].trusted_version]
        found = await in_parallel(self._bounds_of(*each) for each in typed) if typed else []
        bounds = {(n, file.name): own for (n, file), own in zip(typed, found, strict=True)}

        def entry(number: int, file: ColdFile) -> Entry:
            url = self.objects.url_of(self._cold(number).file_key(file.name))
            own = bounds.get((number, file.name), ())
            return new_entry(snapshot_id, sequence_number, number, url, file, own)

        return await self.runtime.blocking(lambda: [entry(*each) for each in added])

    async def _manifest(self, number: int) -> Manifest | None:
        """One that was rolled back may name files that are swept."""
        cold = self._cold(number)
        summary, _ = await load_summary(self.converters.store, cold.id)
        if (found := await fetch_manifest(self.objects, self.runtime.blocking, cold)) is None:
            return None
        is_behind = found.document.version < summary.version and not found.document.deleted
        if is_behind or is_fork(found, summary):
            url = self.objects.url_of(cold.manifest_key)
            raise MissingObject(f"{url} was rolled back: run `tierlog store rebuild`")
        return found.document

    async def _bounds_of(self, number: int, file: ColdFile) -> Sequence[ColumnBounds]:
        """Without them, a damaged file is never skipped, and fails its readers."""
        if (known := self.bounds.pop(self._cold(number).file_key(file.name))) is not None:
            return known
        with contextlib.suppress(Corrupt):
            opened = await open_file(self.objects, self.runtime.blocking, self._cold(number), file)
            return opened.footer.bounds
        return ()

    def _cold(self, number: int) -> ColdPartition:
        return ColdPartition(self.topic.namespace, self.topic.id, number)
