"""Reading and swapping a partition's manifest, and telling one that was lost or rolled back."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from metadata.topics.manifest_summaries import (
    LoadedSummary,
    Summary,
    least_manifest,
    load_with_summary,
)
from metadata.topics.partitions import PartitionRecord
from offloader.context import Context
from offloader.files.summary import is_fork, is_recorded
from tierlog.cold.backend import MissingObject, UnusableStore
from tierlog.cold.documents import Fetched, encode_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Listed, Manifest, Page, fetch_manifest
from tierlog.cold.pages import fetch_page
from tierlog.cold.reached import check_reaches
from tierlog.errors import Corrupt, require


class Checked(NamedTuple):
    fetched: Fetched[Manifest] | None
    record: PartitionRecord
    summary: LoadedSummary


async def fetch_own(
    context: Context, partition: ColdPartition, known: Fetched[Manifest] | None = None
) -> Fetched[Manifest] | None:
    found = await fetch_manifest(context.objects, context.runtime.blocking, partition, known)
    if found and found.document.cluster_id != context.cluster_id:
        url = context.objects.url_of(partition.manifest_key)
        raise UnusableStore(f"{url} belongs to another cluster ({found.document.cluster_id})")
    return found


async def swap_manifest(
    context: Context, partition: ColdPartition, old: Fetched[Manifest] | None, new: Manifest
) -> Fetched[Manifest] | None:
    """One conditional write, with the next version. None if the manifest is no longer `old`."""
    new = replace(new, version=old.document.version + 1 if old else 0)
    if not new.changes_from and context.format.current >= 2:
        new = replace(new, changes_from=max(new.version, 1))
    elif not new.changes_from:
        new = replace(new, changes=())
    data = await context.runtime.blocking(_encode, new)
    key = partition.manifest_key
    version = await context.objects.put_if(key, data, old.version if old else None)
    if version is None:
        return None
    context.manifests.put(partition, done := Fetched(new, version))
    return done


def _encode(manifest: Manifest) -> bytes:
    require(manifest.is_ordered(), "a manifest's files are in order and inside its range")
    return encode_document(manifest)


async def read_record(
    context: Context, partition: ColdPartition, known: Fetched[Manifest] | None
) -> Checked:
    """The partition's record and a manifest that it continues. Raises Corrupt if it does not."""
    (record, _), summary = await load_with_summary(context.store, partition.id)
    url = context.objects.url_of(partition.manifest_key)
    end_offset = known.document.end_offset if known else 0
    if end_offset > record.next_offset and not (known and known.document.deleted):
        raise Corrupt(f"{url} ends at {end_offset}, past all that the metadata knows of")
    least = least_manifest(record, summary.record)
    if not least.is_met_by(known.document if known else None):
        # Somebody may have committed between the two reads.
        known = await fetch_own(context, partition, known)
        check_reaches(known.document if known else None, least, url)
    if known and is_fork(known, summary.record):
        raise MissingObject(f"{url} was rolled back and written again: run `tierlog store rebuild`")
    return Checked(known, record, summary)


async def recall(context: Context, partition: ColdPartition) -> Checked | None:
    """The manifest that was last seen here, if the metadata knows of no other."""
    if known := context.manifests.get(partition):
        (record, _), summary = await load_with_summary(context.store, partition.id)
        is_between = record.hot_offset <= known.document.end_offset <= record.next_offset
        if is_recorded(known, summary.record) and is_between:
            return Checked(known, record, summary)
    return None


async def checked_end(context: Context, partition: ColdPartition, seen: Summary) -> int:
    """The manifest's end, as it is now. Raises Corrupt if it is lost or was rolled back."""
    found = await context.objects.get(partition.manifest_key, seen.tag)
    if found and found.version == seen.tag:
        return seen.end_offset
    fetched = (await read_record(context, partition, await fetch_own(context, partition))).fetched
    return fetched.document.end_offset if fetched else 0


async def open_page(context: Context, partition: ColdPartition, page: Page) -> Sequence[Listed]:
    if (files := context.pages.get(page.name)) is None:
        context.pages.put(page.name, files := await fetch_page(context.objects, partition, page))
    return files
