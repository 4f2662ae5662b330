"""Recording a commit outside the partition's folder, against the loss of its manifest.

The summary in the metadata shows the loss. The copy in the bucket tells a rebuild which files are
current. An offload only appends files, which speak for themselves, so it writes no copy.
"""

from msgspec.structs import replace

from metadata.store import Put, Unchanged
from metadata.topics.manifest_summaries import LoadedSummary, Summary, load_summary, summary_key
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from tierlog import formats
from tierlog.cold.documents import Fetched, encode_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest, Page
from tierlog.records.entry import checksum


async def record_commit(
    context: Context, partition: ColdPartition, fetched: Fetched[Manifest], known: LoadedSummary
) -> LoadedSummary:
    """Afterwards the summary has this version of the manifest, or a later one."""
    manifest, key = fetched.document, summary_key(partition.id)
    if known.record.version >= manifest.version:
        return known
    rows, names_crc32c, crc32c = await context.runtime.blocking(_sum_up, manifest)
    for _ in range(ATTEMPTS_MAX):
        new = Summary(
            version=manifest.version,
            tag=fetched.version,
            end_offset=manifest.end_offset,
            rows=rows,
            names_crc32c=names_crc32c,
            reached_offset=max(known.record.reached_offset, manifest.end_offset),
            copy_crc32c=crc32c,
        )
        if known.record.version < 0 or crc32c != known.record.copy_crc32c:
            await _write_copy(context, partition, manifest)
        conditions = [Unchanged(key, known.revision), context.guard.not_moved]
        if revision := await context.store.transact(conditions, [Put(key, formats.encode(new))]):
            return LoadedSummary(new, revision)
        known = await load_summary(context.store, partition.id)
        if known.record.version >= manifest.version:
            return known
    raise Superseded(f"{key} keeps changing, or the store has been moved")


def is_recorded(fetched: Fetched[Manifest], summary: Summary) -> bool:
    """Unless the summary names it, it is outdated, or was committed on a rolled-back manifest."""
    return fetched.version == summary.tag


def is_fork(fetched: Fetched[Manifest], summary: Summary) -> bool:
    """Whether it only shares the version, as when a slow commit lands on a rolled-back manifest."""
    manifest = fetched.document
    if manifest.deleted or manifest.version != summary.version or is_recorded(fetched, summary):
        return False
    known = summary.end_offset, summary.rows, summary.names_crc32c, summary.copy_crc32c
    return (manifest.end_offset, *_sum_up(manifest)) != known


def lacks_only_appends(manifest: Manifest, summary: Summary) -> bool:
    return summary.version >= 0 and (
        manifest.version > summary.version or _sum_up(manifest)[-1] == summary.copy_crc32c
    )


async def _write_copy(context: Context, partition: ColdPartition, manifest: Manifest) -> None:
    """A writer that slept may put an older copy back. The summary shows that to a rebuild."""
    data = await context.runtime.blocking(encode_document, manifest)
    await context.objects.put(partition.copy_key, data)


def _sum_up(manifest: Manifest) -> tuple[int, int, int]:
    """Whatever takes a file off the list changes the pages, `replaced` or `sweeps` too."""
    pages = tuple(each for each in manifest.files if isinstance(each, Page))
    rest = replace(manifest, version=0, end_offset=0, complete_ms=0, files=pages)
    rest = replace(rest, format=1, changes=(), changes_from=0)
    names = " ".join(file.name for file in manifest.files).encode()
    return (
        sum(file.rows for file in manifest.files),
        checksum(names),
        checksum(formats.encode(rest)),
    )
