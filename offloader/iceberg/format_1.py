"""The table of a cluster of format 1, which the first release's offloaders may write too.

It has one snapshot, and one listing for each partition. It notes the version of each manifest that
it shows, and the sweep has it commit the one that it raised. A publisher that read an earlier
manifest then loses its commit, so the table never names a swept file.
"""

import hashlib
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from offloader.iceberg.avro import Status, render_list, render_listing
from offloader.iceberg.source import Columns, Manifests, Source
from offloader.iceberg.state import Listing, PartitionListing, TableState, Version, properties_of
from offloader.iceberg.versions import VERSIONS_KEPT
from tierlog.cold.manifest import Manifest
from tierlog.iceberg.metadata import Hint, Metadata, Snapshot

_DROPPED_VERSIONS_MIN = 10
_DROPPED_SHARE = 16


async def commit_format_1(
    source: Source,
    current: Version,
    manifests: Manifests,
    swept: Collection[int],
    aged_ms: int,
    check_claim: Callable[[], Awaitable[None]],
) -> Version | None:
    """The manifests were read after the table. Returns as `commit_history` does."""

    def is_outdated(number: int, manifest: Manifest) -> bool:
        shown = current.state.listings.get(number)
        if shown is None or current.basis is None:
            return True
        is_other = shown.digest != digest(manifest) or number in swept
        return shown.manifest_version < manifest.version and is_other

    outdated = {number: each for number, each in manifests.items() if is_outdated(number, each)}
    columns = await source.columns(current, outdated)
    if not outdated and columns.are_those_of(current):
        return current
    await check_claim()
    first = current.basis.first_number if current.basis else max(1, current.number - VERSIONS_KEPT)
    basis = replace(columns.basis, first_number=await _first_kept(source, current, first, aged_ms))
    listings = dict(current.state.listings)
    for number, manifest in outdated.items():
        listings[number] = await _listing(source, current, columns, number, manifest)
    state = TableState(listings=dict(sorted(listings.items())))
    snapshot = await _snapshot(source, current.number + 1, columns, state)
    metadata = Metadata(
        location=source.versions.location,
        last_updated_ms=snapshot.timestamp_ms,
        last_column_id=columns.last_id,
        last_sequence_number=snapshot.sequence_number,
        schemas=(columns.schema,),
        current_schema_id=columns.schema.schema_id,
        snapshots=(snapshot,),
        properties=properties_of(state, basis),
    )
    if not await source.versions.commit(current, metadata) or not current.number:
        return None
    floor = basis.first_number
    oldest = await source.versions.version(floor) if floor > first else None
    # Had it been deleted and made again by a sleeper, the table would have moved on.
    if oldest and (await source.versions.current()).number == current.number + 1:
        named = {listing.name for listing in oldest.state.listings.values()}
        await source.versions.drop_before(floor, floor - 1, named)
    return Version(Hint(current.number + 1, None), state, basis, metadata)


def digest(manifest: Manifest) -> str:
    names = " ".join(file.name for file in manifest.files)
    return hashlib.sha256(names.encode()).hexdigest()[:32]


async def _first_kept(source: Source, current: Version, first: int, aged_ms: int) -> int:
    """A version whose forerunners had all been replaced by that time."""
    while True:
        later = first + max(_DROPPED_VERSIONS_MIN, (current.number - first) // _DROPPED_SHARE)
        if later > current.number - VERSIONS_KEPT:
            return first
        version = await source.versions.version(later)
        if version and version.metadata and version.metadata.last_updated_ms > aged_ms:
            return first
        first = later


async def _listing(
    source: Source, current: Version, columns: Columns, number: int, manifest: Manifest
) -> PartitionListing:
    old, version = current.state.listings.get(number), current.number + 1
    listing = PartitionListing(manifest_version=manifest.version, digest=digest(manifest))
    if current.basis and old and old.digest == listing.digest:
        return replace(old, manifest_version=manifest.version)
    files = [each async for some in source.all_files(number, manifest.files) for each in some]
    if not files:
        return listing
    # Without bounds, since an erasure by the first release would leave them behind.
    entries = await source.entries(version, version, files, with_bounds=False)
    data = await source.runtime.blocking(render_listing, columns.schema, Status.ADDED, entries, ())
    return replace(
        listing,
        name=await source.versions.put(version, data),
        number=version,
        size_bytes=len(data),
        files=len(files),
        rows=sum(file.rows for _, file in files),
    )


async def _snapshot(source: Source, version: int, columns: Columns, state: TableState) -> Snapshot:
    """The version's number is also its id and its sequence number."""
    listings = [
        Listing(each.name, each.size_bytes, *(each.number,) * 3, True, each.files, each.rows)
        for each in state.listings.values()
        if each.files
    ]
    snapshot = Snapshot(
        snapshot_id=version,
        sequence_number=version,
        timestamp_ms=source.runtime.clock.now_ms(),
        manifest_list="",
        summary={
            "operation": "overwrite",
            "total-data-files": str(sum(each.files for each in listings)),
            "total-records": str(sum(each.rows for each in listings)),
        },
        schema_id=columns.schema.schema_id,
    )
    folder_url = source.versions.folder_url
    data = await source.runtime.blocking(render_list, folder_url, snapshot, listings)
    return replace(snapshot, manifest_list=folder_url + await source.versions.put(version, data))
