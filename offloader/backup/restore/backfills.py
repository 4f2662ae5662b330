"""Restoring a topic's backfills. The names record decides one that was being published."""

from msgspec.structs import replace

from metadata.store import Put
from metadata.topics.backfills import BACKFILLS, Backfills, load_backfills
from offloader.context import Context
from offloader.files.editor import Editor
from offloader.files.sweep_plans import plan_sweep
from tierlog import formats
from tierlog.cold.backfills import checked_prefix, staging_prefix
from tierlog.cold.catalog import ColdTopic, NamesRecord
from tierlog.cold.documents import fetch_document
from tierlog.cold.layout import names_key
from tierlog.cold.manifest import Manifest
from tierlog.cold.survey import list_names, list_namespaces
from tierlog.runtime.tasks import in_parallel


async def restore_receipts(context: Context) -> None:
    """Before any names record is written anew, since that takes them from the metadata."""
    objects, found = context.objects, list[ColdTopic]()

    async def read(namespace: str, name: str) -> None:
        if named := await fetch_document(objects, names_key(namespace, name), NamesRecord):
            topics = (named.document.topic, *named.document.deleted)
            found.extend(topic for topic in topics if topic and topic.backfills)

    for namespace in await list_namespaces(objects):
        await in_parallel(read(namespace, name) for name in await list_names(objects, namespace))
    # One that was brought back under another name may be listed twice. The later goes last.
    for topic in sorted(found, key=lambda each: each.backfill_serial):
        record = formats.encode(Backfills(receipts=topic.backfills or ()))
        await context.store.transact([], [Put(BACKFILLS + topic.id, record)])


async def settle_backfill(editor: Editor) -> None:
    """Without a receipt, nobody has seen its records, and they go. Its offsets stay used."""
    context, topic = editor.context, editor.topic
    if await context.objects.list_folders(staging_prefix(topic.namespace, topic.id)):
        await plan_sweep(context, editor.partition)
        checked = f"{checked_prefix(topic.namespace, topic.id)}{editor.partition.number}/"
        await context.objects.delete(await context.objects.list_keys(checked))
    if (mark := editor.manifest.backfill) is None:
        return
    is_published = mark.serial <= (await load_backfills(context.store, topic.id)).record.serial
    if is_published and not mark.hidden:
        return

    async def settled(manifest: Manifest) -> Manifest:
        if mark.hidden and not is_published:
            unseen = await editor.find(lambda each: each.end_offset > mark.first_offset)
            manifest = await editor.spliced(manifest, unseen, ())
        return replace(manifest, backfill=replace(mark, hidden=False) if is_published else None)

    await editor.edit(settled)
