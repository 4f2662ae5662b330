"""The sweep: the only deleter of a partition's files.

1. List the objects and the unfinished uploads. Stop if the manifest is lost or was rolled back.
2. Raise the manifest's version and sweep counter. Whoever began an upload earlier can now no longer
   commit it, and whoever begins later uses a name that is not in the list.
3. Read the metadata, and stop if the manifest does not lead up to the hot tier, or names a file
   that is gone. Record the commit, so that an earlier manifest can no longer pass for current.
4. Delete what was listed and the manifest does not name.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from metadata.store import Delete, Operation, Put, Unchanged
from metadata.topics.manifest_summaries import load_with_summary
from metadata.topics.topic import Topic
from metadata.topics.upkeep import SWEEPS, Sweep
from offloader.context import Context, Superseded
from offloader.files.editor import fetch_own, read_record, swap_manifest
from offloader.files.summary import record_commit
from offloader.view import View
from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import Fetched
from tierlog.cold.layout import MANIFEST_NAME, ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.errors import Corrupt
from tierlog.names import PartitionId

_SWEEPS_PER_GRACE_MAX = 24


async def sweep_if_due(context: Context, view: View, partition: PartitionId) -> int | None:
    """Returns when the next sweep is due."""
    key, grace_ms = f"{SWEEPS}{partition}", context.config.grace_ms
    async with context.rewriting.hold(partition), context.offloading.hold(partition):
        item = await context.store.get(key)
        if item is None:
            return None
        planned = formats.decode(item.value, Sweep, key)
        if planned.due_ms > context.now_ms():
            return planned.due_ms
        cold = ColdPartition(planned.namespace, *partition)
        manifest = await sweep(context, cold, view.topic(partition.topic_id))
    due_ms = None
    if manifest.replaced:
        oldest_ms = min(file.replaced_ms for file in manifest.replaced)
        due_ms = max(oldest_ms + grace_ms, context.now_ms() + grace_ms // _SWEEPS_PER_GRACE_MAX)
    operation: Operation = (
        Delete(key) if due_ms is None else Put(key, formats.encode(replace(planned, due_ms=due_ms)))
    )
    done = await context.store.transact([Unchanged(key, item.revision)], [operation])
    return due_ms if done else context.now_ms() + grace_ms // _SWEEPS_PER_GRACE_MAX


async def sweep(
    context: Context, partition: ColdPartition, topic: Topic | None, *, erases: bool = False
) -> Manifest:
    """Returns the manifest as it was raised. `topic` is None once its purge has begun."""
    objects = context.objects
    context.guard.check()
    await check_claim(objects, context.cluster_id)
    keys = await objects.list_keys(partition.prefix)
    uploads = await objects.list_uploads(partition.prefix)
    old = (await read_record(context, partition, await fetch_own(context, partition))).fetched
    if old is None:
        raise Corrupt(f"{objects.url_of(partition.manifest_key)} is missing")
    if topic is None and not old.document.deleted:
        raise Superseded("its topic is unknown, or is being purged")
    if not erases:
        await _check_files_exist(context, partition, old.document, keys)
    raised = await raise_version(context, partition, old)
    await _confirm(context, partition, raised)
    manifest = raised.document
    named = {MANIFEST_NAME, *(f.name for f in manifest.files), *(f.name for f in manifest.replaced)}
    garbage = [key for key in keys if key.removeprefix(partition.prefix) not in named]
    if garbage:
        if context.tables and topic:
            await context.tables.release(topic, partition.number, manifest)
        await objects.delete(garbage)
    for upload in uploads:
        await objects.abort_upload(upload)
    return manifest


async def raise_version(
    context: Context, partition: ColdPartition, old: Fetched[Manifest]
) -> Fetched[Manifest]:
    """Also forgets the replaced files whose grace period is over. Returns only if it is sure."""
    over_ms = context.now_ms() - context.config.grace_ms
    waiting = tuple(file for file in old.document.replaced if file.replaced_ms > over_ms)
    new = replace(old.document, sweeps=old.document.sweeps + 1, replaced=waiting)
    raised = await swap_manifest(context, partition, old, new)
    if raised is None:
        raise Superseded("the manifest changed under the sweep")
    return raised


async def _check_files_exist(
    context: Context, partition: ColdPartition, manifest: Manifest, keys: Sequence[str]
) -> None:
    """If one is gone, what looks like garbage may hold the last copy of its rows."""
    listed = set(keys)
    for file in manifest.files:
        if (key := partition.file_key(file.name)) not in listed:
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
