"""The manifest: the only authority on a partition's cold data. Ranges of offsets are half-open."""

import bisect
import itertools
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from tierlog import formats
from tierlog.cold.documents import Fetched, decode_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.objects import ObjectStore
from tierlog.runtime import Blocking

TRUSTED_SECONDS = 1.0
"""How long a broker replays from a manifest before it looks for a newer one."""


class KeyIndex(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The part of a file that `key_index.py` describes."""

    size_bytes: int
    crc32c: int
    directory_crc32c: int
    block_bits: int
    group_bits: int


class ColdFile(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A Parquet file. It has at least one row, and never changes."""

    name: str
    first_offset: int
    """Of its first row."""
    end_offset: int
    """One past its last row."""
    rows: int
    min_timestamp_ms: int | None
    max_timestamp_ms: int | None
    """Both are None if no row has a timestamp."""
    min_arrival_ms: int
    max_arrival_ms: int
    size_bytes: int
    crc32c: int
    footer_bytes: int
    """All that follows the last row group and the key index."""
    footer_crc32c: int
    tombstones: int = 0
    """Rows with a key and a null value."""
    schema_version: int = 0
    """Of the typed columns. 0 if it has none."""
    key_index: KeyIndex | None = None


class Replaced(msgspec.Struct, frozen=True, gc=False):
    """A file that has left the list, kept for queries that were planned on it."""

    name: str
    replaced_ms: int


class Compaction(msgspec.Struct, frozen=True):
    """The rows before `end_offset` were compacted by `done_ms`. Tombstones age from then."""

    end_offset: int
    done_ms: int


class Gap(msgspec.Struct, frozen=True, omit_defaults=True):
    """Offsets that a restore or a salvage skipped, because lost records may have had them."""

    first_offset: int
    end_offset: int
    restored_ms: int
    complete_ms: int | None = None
    """From format 2 on: no record that was acknowledged before this time is among the lost."""


class Manifest(formats.Stored, frozen=True, kw_only=True):
    cluster_id: str
    """Only this cluster may change the partition. A restore hands it over."""
    version: int = 0
    """Raised by every write."""
    sweeps: int = 0
    """Raised by every sweep."""
    start_offset: int = 0
    end_offset: int = 0
    """An offset in the range that is in no file holds no record."""
    complete_ms: int = 0
    """Whatever was acknowledged before this time lies before `end_offset`. See also `Progress`."""
    deleted: bool = False
    """The tombstone of a deleted topic."""
    compacted_offset: int = 0
    """No key is twice in the rows before it."""
    compactions: tuple[Compaction, ...] = ()
    """Those that left tombstones which are still there."""
    gaps: tuple[Gap, ...] = ()
    files: tuple[ColdFile, ...] = ()
    """In order, without overlap, and wholly inside the range."""
    replaced: tuple[Replaced, ...] = ()

    def least_format(self) -> int:
        dated = any(gap.complete_ms is not None for gap in self.gaps)
        return max(super().least_format(), 2 if dated else 1)

    def complete_before(self, gap: Gap) -> int:
        """The time up to which a reader who crosses the gap misses nothing, or 0."""
        if gap.complete_ms is not None:
            return gap.complete_ms
        earlier = self.files[: self.seek(gap.first_offset)]
        return earlier[-1].max_arrival_ms if earlier else 0

    def seek(self, offset: int) -> int:
        """The index of the first file with a row at or after `offset`, or the number of files."""
        return bisect.bisect_right(self.files, offset, key=lambda file: file.end_offset)

    def clamp(self, offset: int) -> int:
        """A consumer's position, moved back to the restored end if it lies in a lost tail."""
        lost = (gap for gap in self.gaps if gap.first_offset < offset < gap.end_offset)
        return next((gap.first_offset for gap in lost), offset)

    def is_ordered(self) -> bool:
        inner = (edge for file in self.files for edge in (file.first_offset, file.end_offset))
        edges = itertools.chain([self.start_offset], inner, [self.end_offset])
        return all(low <= high for low, high in itertools.pairwise(edges))

    def with_files(
        self, old: Sequence[ColdFile], new: Sequence[ColdFile], now_ms: int
    ) -> "Manifest":
        gone = {file.name for file in old}
        files = [*(file for file in self.files if file.name not in gone), *new]
        return replace(
            self,
            files=tuple(sorted(files, key=lambda file: file.first_offset)),
            replaced=(*self.replaced, *(Replaced(file.name, now_ms) for file in old)),
        )


async def fetch_manifest(
    objects: ObjectStore,
    blocking: Blocking,
    partition: ColdPartition,
    known: Fetched[Manifest] | None = None,
) -> Fetched[Manifest] | None:
    """The current manifest, or None before the first offload. `known` may save the download."""
    found = await objects.get(partition.manifest_key, known.version if known else "")
    if found is None:
        return None
    if known and found.version == known.version:
        return known
    what = objects.url_of(partition.manifest_key)
    return Fetched(await blocking(decode_document, found.data, Manifest, what), found.version)
