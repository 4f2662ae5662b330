"""Keeping a partition's files tidy: retention, merging, compaction and new typed columns."""

from collections.abc import Sequence
from functools import partial

from metadata.store import Put, Unchanged
from metadata.topics.topic import decode_topic, topic_key
from metadata.topics.upkeep import UPKEEP, Upkeep
from offloader.agenda import NOW
from offloader.context import Context, Superseded
from offloader.deletion.retention import expire, expiry_due_ms, trim, trim_sparingly
from offloader.files.compaction import compact, compaction_due_ms, new_files
from offloader.files.editor import Editor, editing
from offloader.files.limits import file_limits
from offloader.files.merge import plan_merge
from offloader.files.rewrite import rewrite
from offloader.view import View
from tierlog import formats
from tierlog.cold.manifest import ColdFile
from tierlog.names import PartitionId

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
        async with editing(context, topic, partition.number) as editor:
            if context.tables:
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
            expiry_due_ms(seen, topic.settings, began_ms),
            compaction_due_ms(seen, topic.settings, context.config),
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
    files = await _files_to_merge(editor, eager_offset)
    # Before stale files: a long history takes hours to type.
    if not files and _compaction_is_due(editor, eager_offset):
        await compact(editor, partial(_check, editor.context, same_settings))
        return True
    if files := files or await _stale_file(editor):
        await editor.replace_files(files, await rewrite(editor, files))
    return bool(files)


async def _files_to_merge(editor: Editor, eager_offset: int) -> Sequence[ColdFile]:
    config, files = editor.context.config, editor.manifest.files
    limits = file_limits(editor.topic.settings, config)
    early = [file for file in files if file.first_offset < eager_offset]
    return await editor.context.runtime.blocking(
        lambda: (
            plan_merge(early, limits, config.merge_files_min, eager=True)
            or plan_merge(files, limits, config.merge_files_min)
        )
    )


async def _stale_file(editor: Editor) -> Sequence[ColdFile]:
    typing = editor.context.typing
    typed = await typing.converter(editor.topic) if typing else None
    return [file for file in editor.manifest.files if typed and not typed.is_current(file)][:1]


def _compaction_is_due(editor: Editor, eager_offset: int) -> bool:
    manifest, settings, now_ms = editor.manifest, editor.topic.settings, editor.context.now_ms()
    due_ms = compaction_due_ms(manifest, settings, editor.context.config)
    if due_ms is None:
        return False
    new = new_files(manifest, settings, now_ms)
    eager = bool(new) and max(new[0].first_offset, manifest.compacted_offset) < eager_offset
    return eager or due_ms <= now_ms


async def _check(context: Context, same_settings: Unchanged) -> None:
    item = await context.store.get(same_settings.key)
    if item is None or item.revision != same_settings.revision:
        raise Superseded("the topic's settings changed while compaction ran")
