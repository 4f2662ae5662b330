"""Turning the changes of a topic's manifests into snapshots.

New files go into a new listing. Removed ones are found by their time of arrival, and only the
listings that have them are written again. Small listings are merged as small files are.
"""

import bisect
import itertools
import sys
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from offloader.files.limits import FileLimits
from offloader.files.merge import plan_merge
from offloader.iceberg import avro
from offloader.iceberg.avro import Entry, Status
from offloader.iceberg.source import Added, Manifests, Source
from offloader.iceberg.state import Listing, Version
from tierlog.cold.manifest import Change, ColdFile
from tierlog.cold.ranges import joined
from tierlog.iceberg.metadata import Schema, Snapshot

LISTING_BYTES = 8 << 20
REMOVED_MS = "tierlog.removed-ms"
"""In a snapshot's summary: when the first of its deleted files left its manifest."""
_LIMITS = FileLimits(LISTING_BYTES, span_ms=sys.maxsize)
_MERGED_LISTINGS_MIN = 16
_AGE_STEPS = (0, 256, 4096, sys.maxsize)

Changes = Mapping[int, Sequence[Change]]
"""By partition."""


class Snapshots:
    """For one attempt at the next version."""

    def __init__(self, source: Source, current: Version, schema: Schema) -> None:
        self.listings = list(current.state.current)
        self.snapshots = list(current.metadata.snapshots if current.metadata else ())
        self.sequence_number = current.metadata.last_sequence_number if current.metadata else 0
        self._source = source
        self._versions = source.versions
        self._blocking = source.runtime.blocking
        self._schema = schema
        self._number = current.number + 1
        self._id = 0

    async def start_over(self, manifests: Manifests) -> None:
        """Nothing tells what has changed, so a reader that follows the old snapshots must fail."""
        self.listings, self.snapshots = [], []
        self._begin()
        waiting: list[Entry] = []
        waiting_bytes = 0
        for number, manifest in manifests.items():
            async for files in self._source.all_files(number, manifest.files):
                waiting += (entries := await self._entries(files))
                waiting_bytes += sum(len(data) for _, data in entries)
                if waiting_bytes >= LISTING_BYTES * 3 // 4:
                    self.listings += await self._write(Status.ADDED, waiting)
                    waiting, waiting_bytes = [], 0
        self.listings += await self._write(Status.ADDED, waiting)
        await self._end("append", self.listings)

    async def follow(self, changes: Changes) -> None:
        """Appends go first, since no earlier change touches their offsets."""
        appended = [
            (number, file)
            for number, own in changes.items()
            for change in own
            if change.operation == "append"
            for file in change.added
        ]
        if appended:
            self._begin()
            added = await self._write(Status.ADDED, await self._entries(appended))
            self.listings += added
            await self._end("append", added)
        by_operation: dict[str, dict[int, Sequence[Change]]] = {}
        for number, own in changes.items():
            if others := [change for change in own if change.operation != "append"]:
                kinds = {change.operation for change in others}
                operation = kinds.pop() if len(kinds) == 1 else "overwrite"
                by_operation.setdefault(operation, {})[number] = others
        for name, some in by_operation.items():
            await self._remove(name, some)
        await self._merge_listings()

    async def _remove(self, operation: str, changes: Changes) -> None:
        self._begin()
        offsets = {
            number: joined(range(*change.removed_offsets) for change in own)
            for number, own in changes.items()
        }

        def divide(entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
            kept, gone = list[Entry](), list[Entry]()
            for entry in entries:
                ranges = offsets.get(entry[0].partition)
                is_gone = ranges and _holds(ranges, entry[0].first_offset)
                (gone if is_gone else kept).append(entry)
            return kept, [avro.deleted_entry(self._id, entry) for entry in gone]

        listings: list[Listing] = []
        deleted: list[Entry] = []
        for listing in self.listings:
            if _may_hold(listing, changes):
                kept, gone = await self._blocking(divide, await self._read(listing))
                if gone:
                    deleted += gone
                    for some in _by_age(kept) if operation == "delete" else [kept]:
                        listings += await self._write(Status.EXISTING, some)
                    continue
            listings.append(listing)
        added = [(number, file) for number, own in changes.items() for file in _left_of(own)]
        own_listing = await self._write(Status.ADDED, await self._entries(added), deleted)
        self.listings = listings + own_listing
        removed_ms = min(change.time_ms for own in changes.values() for change in own)
        await self._end(operation, own_listing, {REMOVED_MS: str(removed_ms)})

    async def _merge_listings(self) -> None:
        """In a snapshot of its own: Iceberg's streams miscount an append that has older files."""
        if run := plan_merge(self.listings, _LIMITS, _MERGED_LISTINGS_MIN):
            self._begin()
            entries = [entry for listing in run for entry in await self._read(listing)]
            at = self.listings.index(run[0])
            self.listings[at : at + len(run)] = await self._write(Status.EXISTING, entries)
            await self._end("replace", [])

    def _begin(self) -> None:
        """An id never comes again, even in a store that was put back, since streams keep one."""
        self._id = self._source.runtime.random.randrange(1, 2**63)
        self.sequence_number += 1
        self.listings = [listing for listing in self.listings if listing.files]

    async def _end(
        self, operation: str, own: Sequence[Listing], notes: Mapping[str, str] | None = None
    ) -> None:
        counts = {
            "added-data-files": sum(each.files for each in own),
            "added-records": sum(each.rows for each in own),
            "added-files-size": sum(each.file_bytes for each in own),
            "deleted-data-files": sum(each.deleted_files for each in own),
            "deleted-records": sum(each.deleted_rows for each in own),
        }
        totals = {
            "total-data-files": sum(each.files for each in self.listings),
            "total-records": sum(each.rows for each in self.listings),
            "total-files-size": sum(each.file_bytes for each in self.listings),
        }
        numbers = {name: count for name, count in counts.items() if count} | totals
        parent = self.snapshots[-1] if self.snapshots else None
        now_ms = self._source.runtime.clock.now_ms()
        snapshot = Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=parent.snapshot_id if parent else None,
            sequence_number=self.sequence_number,
            timestamp_ms=max(now_ms, parent.timestamp_ms + 1) if parent else now_ms,
            manifest_list="",
            summary={"operation": operation, **{k: str(n) for k, n in numbers.items()}},
            schema_id=self._schema.schema_id,
        )
        folder_url = self._versions.folder_url
        data = await self._blocking(avro.render_list, folder_url, snapshot, self.listings)
        url = folder_url + await self._versions.put(self._number, data)
        summary = {**snapshot.summary, **(notes or {})}
        self.snapshots.append(replace(snapshot, manifest_list=url, summary=summary))

    async def _entries(self, added: Added) -> list[Entry]:
        return await self._source.entries(self._id, self.sequence_number, added)

    async def _read(self, listing: Listing) -> list[Entry]:
        url = self._versions.folder_url + listing.name
        return await self._blocking(avro.parse_listing, await self._versions.get(listing.name), url)

    async def _write(
        self, status: Status, live: Sequence[Entry], deleted: Sequence[Entry] = ()
    ) -> list[Listing]:
        """One listing, or none if it would be empty."""
        if not live and not deleted:
            return []
        data = await self._blocking(avro.render_listing, self._schema, status, live, deleted)
        name = await self._versions.put(self._number, data)
        return [await self._blocking(self._describe, name, len(data), status, live, deleted)]

    def _describe(
        self,
        name: str,
        size_bytes: int,
        status: Status,
        live: Sequence[Entry],
        deleted: Sequence[Entry],
    ) -> Listing:
        files = [file for file, _ in live or deleted]
        return Listing(
            name=name,
            size_bytes=size_bytes,
            snapshot_id=self._id,
            sequence_number=self.sequence_number,
            min_sequence_number=min(file.sequence_number for file in files),
            is_added=status == Status.ADDED,
            files=len(live),
            rows=sum(file.rows for file, _ in live),
            file_bytes=sum(file.size_bytes for file, _ in live),
            deleted_files=len(deleted),
            deleted_rows=sum(file.rows for file, _ in deleted),
            first_partition=min(file.partition for file in files),
            last_partition=max(file.partition for file in files),
            min_arrival_ms=min(file.arrival_ms for file in files),
            max_arrival_ms=max(file.arrival_ms for file in files),
        )


def _by_age(entries: Sequence[Entry]) -> list[Sequence[Entry]]:
    """Retention will be back for the oldest, so they get short listings."""
    ordered = sorted(entries, key=lambda entry: entry[0].arrival_ms)
    return [ordered[first:end] for first, end in itertools.pairwise(_AGE_STEPS)]


def _holds(ranges: Sequence[range], offset: int) -> bool:
    at = bisect.bisect_right(ranges, offset, key=lambda each: each.stop)
    return at < len(ranges) and offset in ranges[at]


def _may_hold(listing: Listing, changes: Changes) -> bool:
    return any(
        change.removed_arrivals_ms[0] <= listing.max_arrival_ms
        and listing.min_arrival_ms <= change.removed_arrivals_ms[1]
        for number, own in changes.items()
        if listing.first_partition <= number <= listing.last_partition
        for change in own
    )


def _left_of(changes: Sequence[Change]) -> list[ColdFile]:
    """The files that they added, and no later one removed."""
    files: list[ColdFile] = []
    for change in changes:
        removed = range(*change.removed_offsets)
        files = [*(file for file in files if file.first_offset not in removed), *change.added]
    return files
