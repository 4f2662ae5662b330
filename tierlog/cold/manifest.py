"""The manifest: the only authority on a partition's cold data. Ranges of offsets are half-open."""

import bisect
import itertools
from typing import Annotated, Literal, NamedTuple

import msgspec

from tierlog import formats
from tierlog.cold.documents import Fetched, decode_document
from tierlog.cold.layout import RESERVED_SUFFIX, ColdPartition, name_suffix
from tierlog.cold.objects import ObjectStore
from tierlog.runtime import Blocking
from tierlog.runtime.dates import surely_reached_ms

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

    @property
    def trusted_version(self) -> int:
        """Of its typed columns, if they were right when it was written. Otherwise 0."""
        suffixes = name_suffix(self.schema_version), RESERVED_SUFFIX
        return self.schema_version if self.name.endswith(suffixes) else 0

    @property
    def file_count(self) -> int:
        return 1

    @property
    def has_undated(self) -> bool:
        return self.min_timestamp_ms is None


class Page(NamedTuple):
    """An object that never changes, and whose `files` are a stretch of the manifest's. Its bounds
    and sums are those of all the Parquet files below it."""

    name: str
    level: int
    """1 if it lists Parquet files. Otherwise it lists pages of the next lower level."""
    first_offset: int
    end_offset: int
    file_count: int
    rows: int
    size_bytes: int
    tombstones: int
    min_timestamp_ms: int | None
    max_timestamp_ms: int | None
    has_undated: bool
    """Some file has no timestamp at all."""
    min_arrival_ms: int
    max_arrival_ms: int
    schema_version: int
    """The newest of the typed columns."""
    trusted_version: int
    """The oldest. It is 0 if a file has none, or has them from a cluster of format 1."""
    neighbours_bytes: int | None
    """Some page below has two files in a row of at most this size each, which could merge."""


Listed = ColdFile | Page


class KeyRun(msgspec.Struct, frozen=True, gc=False):
    """An object that tells which files in its range may hold a key. See `key_runs.py`."""

    name: str
    first_offset: int
    end_offset: int
    words: int
    slots: int
    rows: int
    """That the range had when it was indexed."""


class Change(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What one write did to the files, kept until the topic's Iceberg table shows it."""

    version: int
    time_ms: int
    operation: Literal["append", "replace", "overwrite", "delete"]
    """In Iceberg's words. `replace` keeps every row, and `delete` adds no file."""
    added: tuple[ColdFile, ...] = ()
    removed_offsets: tuple[int, int] = (0, 0)
    """Every file in this range has left."""
    removed_arrivals_ms: tuple[int, int] = (0, 0)
    """The least and the greatest `max_arrival_ms` among them."""


class Replaced(msgspec.Struct, frozen=True, gc=False):
    """An object that has left the manifest, kept for queries that were planned on it."""

    name: str
    """If it ends in `.replaced`, the object has a list of earlier ones."""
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


class Backfilled(msgspec.Struct, frozen=True):
    """The last backfill that added files. They begin at `first_offset`."""

    id: str
    serial: int
    version: int
    """Of the manifest that first had them."""
    first_offset: int
    hidden: bool
    """Other partitions may still lack theirs. They count only if the names record has its receipt.
    Meanwhile nothing follows them, and nothing rewrites them."""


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
    files: tuple[Listed, ...] = ()
    """In order, without overlap, and wholly inside the range. From format 2 on, pages stand for
    all but the latest files of a long history."""
    replaced: tuple[Replaced, ...] = ()
    key_runs: Annotated[tuple[KeyRun, ...], formats.Since(2)] = ()
    """In order and without overlap. Any file outside them may hold any key."""
    changes: Annotated[tuple[Change, ...], formats.Since(2)] = ()
    changes_from: Annotated[int, formats.Since(2)] = 0
    """`changes` has those of this version and all later ones. With 0, none are kept."""
    backfill: Annotated[Backfilled | None, formats.Since(2)] = None
    """The last one. While it is `hidden`, leave out the files from its `first_offset` on."""

    @property
    def is_hiding(self) -> bool:
        return self.backfill is not None and self.backfill.hidden

    @property
    def has_pages(self) -> bool:
        return bool(self.files) and isinstance(self.files[0], Page)

    def least_format(self) -> int:
        dated = any(gap.complete_ms is not None for gap in self.gaps)
        return max(super().least_format(), 2 if dated or self.has_pages else 1)

    def complete_before(self, gap: Gap) -> int:
        """The time up to which a reader who crosses the gap misses nothing, or 0."""
        if gap.complete_ms is not None:
            return gap.complete_ms
        earlier = self.files[: self.seek(gap.first_offset)]
        return surely_reached_ms(earlier[-1].max_arrival_ms, gap.restored_ms) if earlier else 0

    def seek(self, offset: int) -> int:
        """The index of the first of `files` with a row at or after `offset`, or their number."""
        return bisect.bisect_right(self.files, offset, key=lambda file: file.end_offset)

    def clamp(self, offset: int) -> int:
        """A consumer's position, moved back to the restored end if it lies in a lost tail."""
        lost = (gap for gap in self.gaps if gap.first_offset < offset < gap.end_offset)
        return next((gap.first_offset for gap in lost), offset)

    def is_ordered(self) -> bool:
        inner = (edge for file in self.files for edge in (file.first_offset, file.end_offset))
        edges = itertools.chain([self.start_offset], inner, [self.end_offset])
        return all(low <= high for low, high in itertools.pairwise(edges))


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
