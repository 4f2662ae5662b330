"""Keeping a partition's files tidy: retention, merging, compaction, key runs and typed columns."""

from collections.abc import Sequence
from functools import partial

from metadata.store import Put, Unchanged
from metadata.topics.topic import decode_topic, topic_key
from metadata.topics.upkeep import UPKEEP, Upkeep
from offloader.agenda import NOW
from offloader.context import Context, Superseded
from offloader.deletion.retention import expire, expiry_due_ms, trim, trim_sparingly
from offloader.files.compaction import compact, compactable_end, compaction_due_ms
from offloader.files.editor import Editor, editing
from offloader.files.key_indexing import index_keys
from offloader.files.merge import files_to_merge
from offloader.files.rewrite import rewrite
from offloader.view import View
from tierlog import formats
from tierlog.cold.manifest import ColdFile
from tierlog.names import PartitionId

_HIDDEN_WAIT_MS = 500
_NEVER_MS = 2**62
"""A setting may be so long that its deadline passes 64 bits."""


def upkeep_due_ms(view: View, partition: PartitionId) -> int | None:
    live, record = view.topics.get(partition.topic_id), view.partition(partition)
    if live is None or record is None:
        return None
    last = view.upkeep(partition)
    if last is None or partition not in view.summaries:
        return NOW if record.hot_offset else None
    current = (
        last.topic_revision >= live.revision
        and last.start_offset >= record.start_offset
        and last.end_offset >= record.hot_offset
    )
    return last.due_ms if current else NOW


async def tend(
    context: Context, view: View, partition: PartitionId, eager_offset: int = 0
) -> int | None:
    """Apply retention, and do one rewrite if any is due. Returns when to come back.

    Files that start before `eager_offset` are cut, merged and compacted even if that is not due.
    """
    async with context.rewriting.hold(partition):
        known = view.topics.get(partition.topic_id)
        if known is None:
            return None
        # Data is destroyed on these settings, so they come from the store and not from the view.
        item = await context.store.get(topic_key(known.topic.namespace, known.topic.name))
        if item is None or (topic := decode_topic(item)).id != partition.topic_id:
            return None
        same_settings = Unchanged(item.key, item.revision)
        last = view.upkeep(partition)
        is_routine = bool(last and last.topic_revision >= item.revision and not eager_offset)
        async with editing(context, topic, partition.number, from_memory=is_routine) as editor:
            if editor.manifest.is_hiding:
                # Rows that readers see must not give way to those that they cannot see yet.
                return context.now_ms() + _HIDDEN_WAIT_MS
            if context.tables and not is_routine:
                context.tables.changed(topic, partition.number)
            began_ms = context.now_ms()
            await trim_sparingly(editor)
            await expire(editor, same_settings)
            if eager_offset:
                await trim(editor)
            cut_ms = await trim_sparingly(editor)
            seen = editor.manifest
            if await _rewrite_next(editor, same_settings, eager_offset):
                return NOW
            times_ms = (
                cut_ms,
                await expiry_due_ms(editor, began_ms),
                await compaction_due_ms(editor),
            )
        done = Upkeep(
            topic_revision=item.revision,
            start_offset=editor.record.start_offset,
            end_offset=seen.end_offset,
            due_ms=min((min(ms, _NEVER_MS) for ms in times_ms if ms is not None), default=None),
            cold_bytes=sum(file.size_bytes for file in seen.files),
        )
        if done != view.upkeep(partition):
            put = Put(f"{UPKEEP}{partition}", formats.encode(done))
            await context.store.transact([same_settings], [put])
        return done.due_ms


async def _rewrite_next(editor: Editor, same_settings: Unchanged, eager_offset: int) -> bool:
    if editor.is_too_long:
        await editor.commit(lambda manifest: manifest)
    files = await files_to_merge(editor, eager_offset)
    # Before stale files: a long history takes hours to type.
    if not files and await _compaction_is_due(editor, eager_offset):
        await compact(editor, partial(_check, editor.context, same_settings))
        return True
    if not files and await index_keys(editor):
        return True
    if files := files or await _stale_file(editor):
        await editor.replace_files(files, await rewrite(editor, files))
    return bool(files)


async def _stale_file(editor: Editor) -> Sequence[ColdFile]:
    typing = editor.context.typing
    if typed := await typing.converter(editor.topic) if typing else None:
        return await editor.find(lambda listed: not typed.is_current(listed), 1)
    return ()


async def _compaction_is_due(editor: Editor, eager_offset: int) -> bool:
    due_ms, now_ms = await compaction_due_ms(editor), editor.context.now_ms()
    if due_ms is None or due_ms <= now_ms:
        return due_ms is not None
    done_offset = editor.manifest.compacted_offset
    new = await editor.file_from(done_offset)
    is_asked = new is not None and max(new.first_offset, done_offset) < eager_offset
    return is_asked and await compactable_end(editor, now_ms) > done_offset


async def _check(context: Context, same_settings: Unchanged) -> None:
    item = await context.store.get(same_settings.key)
    if item is None or item.revision != same_settings.revision:
        raise Superseded("the topic's settings changed while compaction ran")
