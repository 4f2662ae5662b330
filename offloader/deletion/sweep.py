"""The sweep: the only deleter of a partition's files, pages and key runs.

1. List the unfinished uploads, and the objects: in a long history, only at the offsets where some
   were written or replaced. Stop if the manifest is lost or was rolled back.
2. Raise the manifest's version and sweep counter. Whoever began an upload earlier can now no longer
   commit it, and whoever begins later uses a name that is not in the list.
3. Read the metadata, and stop if the manifest does not lead up to the hot tier, or names a file
   that is gone. Record the commit, so that an earlier manifest can no longer pass for current.
4. Delete what was listed and neither the manifest nor a page of it names. The files of a backfill
   that may yet be added stay too.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from metadata.store import Delete, Operation, Put, Unchanged
from metadata.topics.backfills import load_backfills
from metadata.topics.manifest_summaries import load_with_summary
from metadata.topics.topic import Topic
from metadata.topics.upkeep import SWEEPS, Sweep
from offloader.context import Context, Superseded
from offloader.files.manifests import fetch_own, read_record, swap_manifest
from offloader.files.replaced import still_kept
from offloader.files.summary import record_commit
from offloader.files.sweep_plans import ranges_of, stored_ranges
from offloader.view import View
from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.backfills import backfill_of
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import Fetched
from tierlog.cold.layout import MANIFEST_NAME, ColdPartition, name_prefix, offset_of, reserved_name
from tierlog.cold.manifest import Listed, Manifest, Page, Replaced
from tierlog.cold.pages import fetch_page, find_files
from tierlog.cold.ranges import touches
from tierlog.errors import Corrupt
from tierlog.names import PartitionId

_SWEEPS_PER_GRACE_MAX = 4
_RECHECK_MS = 86_400_000


class Swept(NamedTuple):
    manifest: Manifest
    """As it was raised."""
    kept: list[Replaced]


async def sweep_if_due(context: Context, view: View, partition: PartitionId) -> int | None:
    """Returns when the next sweep is due."""
    key, topic = f"{SWEEPS}{partition}", view.topic(partition.topic_id)
    async with context.rewriting.hold(partition), context.offloading.hold(partition):
        item = await context.store.get(key)
        if item is None:
            return None
        planned = formats.decode(item.value, Sweep, key)
        if planned.due_ms > context.now_ms():
            return planned.due_ms
        cold = ColdPartition(planned.namespace, *partition)
        manifest, kept = await sweep(context, cold, topic, ranges=ranges_of(planned))
    soonest_ms = context.now_ms() + context.config.grace_ms // _SWEEPS_PER_GRACE_MAX
    due_ms: int | None = None
    operation: Operation = Delete(key)
    if kept:
        due_ms = max(min(each.replaced_ms for each in kept) + context.keep_ms(topic), soonest_ms)
        # The topic's setting may be lowered meanwhile.
        due_ms = min(due_ms, context.now_ms() + max(context.config.grace_ms, _RECHECK_MS))
        offsets = [offset_of(each.name) for each in kept if manifest.has_pages]
        ranges = stored_ranges(range(offset, offset + 1) for offset in offsets)
        operation = Put(key, formats.encode(replace(planned, due_ms=due_ms, ranges=ranges)))
    done = await context.store.transact([Unchanged(key, item.revision)], [operation])
    return due_ms if done else soonest_ms


async def sweep(
    context: Context,
    partition: ColdPartition,
    topic: Topic | None,
    *,
    ranges: Sequence[range] = (),
    erases: bool = False,
) -> Swept:
    """`topic` is None once its purge has begun. Without `ranges`, the whole folder is swept."""
    objects = context.objects
    context.guard.check()
    await check_claim(objects, context.cluster_id)
    keys = await _list(context, partition, ranges)
    uploads = await objects.list_uploads(partition.prefix)
    # After the list and before the manifest. So a backfill that needs no files any more has either
    # put them into that manifest, or never will.
    backfill = (await load_backfills(context.store, partition.topic_id)).record.latest
    old = (await read_record(context, partition, await fetch_own(context, partition))).fetched
    if old is None:
        raise Corrupt(f"{objects.url_of(partition.manifest_key)} is missing")
    if topic is None and not old.document.deleted:
        raise Superseded("its topic is unknown, or is being purged")
    needed = await _needed(context, partition, old.document, ranges)
    if not erases:
        await _check_files_exist(context, partition, needed, keys)
    over_ms = context.now_ms() - context.keep_ms(topic)
    kept = await still_kept(objects, partition, old.document.replaced, over_ms)
    raised = await raise_version(context, partition, old, over_ms)
    await _confirm(context, partition, raised)
    manifest = raised.document
    named = {MANIFEST_NAME, *needed, *(each.name for each in kept)}
    named.update(run.name for run in manifest.key_runs)
    # Were its reservation lost, this name could be given again, and deleted after its commit.
    named.add(reserved_name(manifest.end_offset, context.cluster_id))
    if backfill and backfill.needs_files:
        names = (key.removeprefix(partition.prefix) for key in keys)
        to_come = (name for name in names if offset_of(name) >= manifest.end_offset)
        named.update(name for name in to_come if backfill_of(name) == backfill.id)
    garbage = [key for key in keys if key.removeprefix(partition.prefix) not in named]
    if garbage:
        if context.tables and topic:
            until_ms = None if erases else over_ms
            await context.tables.release(topic, partition.number, manifest, until_ms)
        await objects.delete(garbage)
    for upload in uploads:
        await objects.abort_upload(upload)
    return Swept(manifest, kept)


async def raise_version(
    context: Context, partition: ColdPartition, old: Fetched[Manifest], over_ms: int
) -> Fetched[Manifest]:
    """Also forgets what was replaced by that time. Returns only if it is sure."""
    waiting = tuple(file for file in old.document.replaced if file.replaced_ms > over_ms)
    new = replace(old.document, sweeps=old.document.sweeps + 1, replaced=waiting)
    raised = await swap_manifest(context, partition, old, new)
    if raised is None:
        raise Superseded("the manifest changed under the sweep")
    return raised


async def _list(context: Context, partition: ColdPartition, ranges: Sequence[range]) -> list[str]:
    objects, prefix = context.objects, partition.prefix
    if not ranges:
        return await objects.list_keys(prefix)
    names = ((name_prefix(each.start), name_prefix(each.stop)) for each in ranges)
    return [key for between in names for key in await objects.list_range(prefix, *between)]


async def _needed(
    context: Context, partition: ColdPartition, manifest: Manifest, ranges: Sequence[range]
) -> dict[str, Listed]:
    """The files and pages in the ranges. Each page comes from the store, so none is missing."""
    pages: list[Listed] = []

    async def open_page(page: Page) -> Sequence[Listed]:
        pages.append(page)
        return await fetch_page(context.objects, partition, page)

    files = await find_files(manifest.files, open_page, lambda f: not ranges or touches(ranges, f))
    return {each.name: each for each in (*pages, *files)}


async def _check_files_exist(
    context: Context, partition: ColdPartition, needed: dict[str, Listed], keys: Sequence[str]
) -> None:
    """If one is gone, what looks like garbage may hold the last copy of its rows."""
    listed = set(keys)
    for name, each in needed.items():
        if (key := partition.file_key(name)) not in listed and not isinstance(each, Page):
            try:
                await context.objects.get_range(key, 0, 1)
            except MissingObject as error:
                raise MissingObject(
                    f"{error}, so nothing is swept: put it back, or run `tierlog store rebuild`"
                ) from None


async def _confirm(context: Context, partition: ColdPartition, raised: Fetched[Manifest]) -> None:
    manifest = raised.document
    if manifest.deleted:
        return
    (record, _), summary = await load_with_summary(context.store, partition.id)
    if not record.hot_offset <= manifest.end_offset <= record.next_offset:
        raise Superseded(
            f"{context.objects.url_of(partition.manifest_key)} ends at {manifest.end_offset}, and "
            f"the hot tier holds {record.hot_offset} to {record.next_offset}: nothing is deleted"
        )
    await record_commit(context, partition, raised, summary)
