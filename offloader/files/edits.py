"""The changes of a manifest that take no request. Each change of its files is noted for Iceberg."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from tierlog.cold.manifest import Change, ColdFile, Listed, Manifest, Replaced

CHANGES_MAX = 512
"""A table that falls further behind is made anew, and loses its snapshots."""


def with_appended(manifest: Manifest, files: Sequence[ColdFile], now_ms: int) -> Manifest:
    if not files:
        return manifest
    change = Change(
        version=manifest.version + 1, time_ms=now_ms, operation="append", added=tuple(files)
    )
    return replace(manifest, files=(*manifest.files, *files), changes=(*manifest.changes, change))


def with_spliced(
    manifest: Manifest,
    files: Sequence[Listed],
    old: Sequence[ColdFile],
    new: Sequence[ColdFile],
    now_ms: int,
) -> Manifest:
    """`files` is its list, with `new` in place of `old`."""
    operation: Literal["replace", "overwrite", "delete"] = "overwrite" if new else "delete"
    if sum(file.rows for file in new) == sum(file.rows for file in old):
        operation = "replace"
    arrivals_ms = [file.max_arrival_ms for file in old]
    change = Change(
        version=manifest.version + 1,
        time_ms=now_ms,
        operation=operation,
        added=tuple(new),
        removed_offsets=(old[0].first_offset, old[-1].end_offset),
        removed_arrivals_ms=(min(arrivals_ms), max(arrivals_ms)),
    )
    return replace(manifest, files=tuple(files), changes=(*manifest.changes, change))


def with_replaced(manifest: Manifest, names: Iterable[str], now_ms: int) -> Manifest:
    return replace(manifest, replaced=(*manifest.replaced, *(Replaced(n, now_ms) for n in names)))


def without_shown(manifest: Manifest, shown_version: int) -> Manifest:
    changes = manifest.changes
    if len(changes) > CHANGES_MAX:
        shown_version = max(shown_version, changes[-CHANGES_MAX - 1].version)
    # A rolled-back manifest may be behind the table, and its new change is not shown.
    gone = [each for each in changes if each.version <= min(shown_version, manifest.version)]
    if not gone:
        return manifest
    return replace(manifest, changes=changes[len(gone) :], changes_from=gone[-1].version + 1)


def with_dated_gaps(manifest: Manifest) -> Manifest:
    """A gap without a time takes that of the file before it, which a page would hide."""
    gaps = (replace(gap, complete_ms=manifest.complete_before(gap)) for gap in manifest.gaps)
    return replace(manifest, gaps=tuple(gaps))
