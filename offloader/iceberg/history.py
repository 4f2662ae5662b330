"""From format 2 on, a table has a snapshot for each change, for as long as their files are kept.

A snapshot ends once the next has been current for that long, and at the latest before the sweep
deletes one of its files.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from offloader.iceberg.avro import names_in_list
from offloader.iceberg.snapshots import REMOVED_MS, Changes, Snapshots
from offloader.iceberg.source import Manifests, Source
from offloader.iceberg.state import TableState, Version, properties_of
from offloader.iceberg.versions import VERSIONS_KEPT, number_of
from tierlog.errors import Corrupt
from tierlog.iceberg.metadata import Hint, Metadata, Snapshot

SNAPSHOTS_MAX = 20_000
_DROPPED_VERSIONS_MIN = 10
_DROPPED_SHARE = 16
"""Dropping lists the folder, so it waits until one in this many versions can go."""


class Expiry(NamedTuple):
    aged_ms: int
    """A snapshot ends if the next was made by then."""
    removed_ms: int = -1
    """It ends if a file of it was replaced by then."""
    erases: bool = False
    """The files of the snapshots that have ended are deleted at once."""


async def commit_history(
    source: Source,
    current: Version,
    manifests: Manifests,
    expiry: Expiry,
    check_claim: Callable[[], Awaitable[None]],
) -> Version | None:
    """The version that shows the manifests, or None if it is in doubt whether one does."""
    shown = current.state.shown
    later = {n: each for n, each in manifests.items() if each.version > shown.get(n, -1)}
    changes = _changes(current, later)
    if changes is not None:
        later = {number: later[number] for number in changes}
    columns = await source.columns(current, later)
    snapshots = Snapshots(source, current, columns.schema)
    has_doomed = _first_needed(snapshots.snapshots, expiry.removed_ms) > 0
    if changes == {} and columns.are_those_of(current) and not has_doomed:
        if expiry.erases:
            await _drop_files(source, current, erases=True)
        return current
    await check_claim()
    if changes is not None:
        try:
            await snapshots.follow(changes)
        except Corrupt:
            if (await source.versions.current()).number != current.number:
                return None
            changes = None
    if changes is None:
        # After the table: a sweep from here on must commit, and so makes this commit fail.
        is_new = all(manifest.changes_from == 1 for manifest in manifests.values())
        others = () if is_new and not current.number else range(source.topic.partitions)
        shown, later = {}, await source.manifests({*current.partitions, *manifests, *others})
        if any(manifest.deleted for manifest in later.values()):
            return None
        columns = await source.columns(current._replace(basis=None), later)
        snapshots = Snapshots(source, current, columns.schema)
        await snapshots.start_over(later)

    kept = _kept(snapshots.snapshots, expiry)
    basis = replace(columns.basis, first_number=current.basis.first_number if current.basis else 1)
    floor, span = _number(kept[0]), current.number - basis.first_number
    is_aged = kept[0].timestamp_ms <= expiry.aged_ms
    drops = is_aged and floor - basis.first_number >= max(
        _DROPPED_VERSIONS_MIN, span // _DROPPED_SHARE
    )
    if drops or expiry.erases:
        basis = replace(basis, first_number=floor)
    shown = dict(sorted((shown | {n: each.version for n, each in later.items()}).items()))
    state = TableState(format=2, shown=shown, current=tuple(snapshots.listings))
    used = {snapshot.schema_id for snapshot in kept} - {columns.schema.schema_id}
    earlier = current.metadata.schemas if current.metadata else ()
    metadata = Metadata(
        location=source.versions.location,
        last_updated_ms=max(source.runtime.clock.now_ms(), kept[-1].timestamp_ms),
        last_column_id=columns.last_id,
        last_sequence_number=snapshots.sequence_number,
        schemas=(*(each for each in earlier if each.schema_id in used), columns.schema),
        current_schema_id=columns.schema.schema_id,
        snapshots=tuple(kept),
        properties=await source.runtime.blocking(properties_of, state, basis),
    )
    # A first version is looked at again: a purge may have removed the table meanwhile.
    if not await source.versions.commit(current, metadata) or not current.number:
        return None
    new = Version(Hint(current.number + 1, None), state, basis, metadata)
    if drops or expiry.erases:
        await _drop_files(source, new, expiry.erases)
    elif new.number % VERSIONS_KEPT == 0 and (last := new.number - VERSIONS_KEPT):
        await source.versions.drop_versions(range(last - VERSIONS_KEPT + 1, last + 1))
    return new


def _changes(current: Version, later: Manifests) -> Changes | None:
    """None if some are no longer known."""
    if current.basis is None or current.state.format < 2:
        return None
    changes = {}
    for number, manifest in later.items():
        shown = current.state.shown.get(number, 0)
        if manifest.version > shown and not 0 < manifest.changes_from <= shown + 1:
            return None
        if own := [change for change in manifest.changes if change.version > shown]:
            changes[number] = own
    return changes


def _kept(snapshots: Sequence[Snapshot], expiry: Expiry) -> Sequence[Snapshot]:
    aged = sum(snapshot.timestamp_ms <= expiry.aged_ms for snapshot in snapshots) - 1
    needed = _first_needed(snapshots, expiry.removed_ms)
    return snapshots[max(aged, needed, len(snapshots) - SNAPSHOTS_MAX) :]


def _first_needed(snapshots: Sequence[Snapshot], removed_ms: int) -> int:
    """The place of the last that deleted a file which was replaced by that time, or else 0."""
    times_ms = ((at, each.summary.get(REMOVED_MS)) for at, each in enumerate(snapshots))
    return max((at for at, text in times_ms if text and int(text) <= removed_ms), default=0)


def _number(snapshot: Snapshot) -> int:
    return number_of(snapshot.manifest_list) or 0


async def _drop_files(source: Source, version: Version, erases: bool) -> None:
    """A later snapshot names a file of the oldest one's version, or before, only if one of that
    version does."""
    versions, snapshots = source.versions, version.metadata.snapshots if version.metadata else ()
    floor, named = _number(snapshots[0]), set[str]()
    for snapshot in (each for each in snapshots if _number(each) == floor):
        name = snapshot.manifest_list.rpartition("/")[2]
        data = await versions.get(name)
        named.update([name], await source.runtime.blocking(names_in_list, data, name))
    await versions.drop_before(floor + 1, version.number - VERSIONS_KEPT, named)
    if erases:
        await versions.destroy_deleted()
