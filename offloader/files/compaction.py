"""Compaction: only the last row of each key stays, at its offset.

A pass indexes as many of the new keys as its memory allows, and then drops their older rows from
every file up to there. The files are committed oldest first, so a tombstone never goes before the
values that it deletes.
"""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence

import pyarrow as pa
from msgspec.structs import replace

from metadata.topics.settings import TopicSettings
from offloader.config import OffloaderConfig
from offloader.files import keys
from offloader.files.editor import Editor
from offloader.files.offload import evict
from offloader.files.rewrite import Select, rewrite, scan
from tierlog.cold.manifest import ColdFile, Compaction, Manifest

COMPACTIONS_MAX = 32


def new_files(manifest: Manifest, settings: TopicSettings, now_ms: int) -> list[ColdFile]:
    """Not compacted yet, and older than `min.compaction.lag.ms`."""
    lag_ms = settings.min_compaction_lag_ms
    new = manifest.files[manifest.seek(manifest.compacted_offset) :]
    return list(
        itertools.takewhile(lambda f: not lag_ms or f.max_arrival_ms + lag_ms <= now_ms, new)
    )


def compaction_due_ms(
    manifest: Manifest, settings: TopicSettings, config: OffloaderConfig
) -> int | None:
    if not settings.compacts:
        return None
    lag_ms = settings.min_compaction_lag_ms
    times_ms = [done.done_ms + settings.delete_retention_ms for done in manifest.compactions]
    clean = manifest.seek(manifest.compacted_offset)
    lacking_bytes = sum(file.size_bytes for file in manifest.files[:clean])
    arrived_ms = 0
    for file in manifest.files[clean:]:
        arrived_ms = max(arrived_ms, file.max_arrival_ms)
        latest_ms = min(
            arrived_ms + int(config.compaction_lag_seconds * 1000),
            file.min_arrival_ms + settings.max_compaction_lag_ms,
        )
        times_ms.append(max(arrived_ms + lag_ms, latest_ms))
        if (lacking_bytes := lacking_bytes - file.size_bytes) <= 0:
            times_ms.append(arrived_ms + lag_ms)
            break
    return min(times_ms, default=None)


async def compact(editor: Editor, check_settings: Callable[[], Awaitable[None]]) -> None:
    """One pass. `check_settings` raises if the topic's settings have changed."""
    context, manifest, settings = editor.context, editor.manifest, editor.topic.settings
    now_ms = context.now_ms()
    await evict(context, editor.partition.id, manifest.end_offset)
    latest, end_offset = await _index_keys(editor, new_files(manifest, settings, now_ms))
    passes = (*manifest.compactions, Compaction(end_offset, now_ms))
    aged = (each for each in passes if each.done_ms + settings.delete_retention_ms <= now_ms)
    horizon_offset = max((each.end_offset for each in aged), default=0)
    for file in manifest.files:
        outdated = latest.num_rows and file.first_offset < end_offset
        if outdated or _may_hold_expired(file, horizon_offset):
            keep = await _choose_rows(editor, file, latest, horizon_offset)
            if keep.false_count:
                new = await rewrite(editor, [file], _masked(keep)) if keep.true_count else []
                await check_settings()
                await editor.replace_files([file], new)
    done_ms = context.latest_ms()
    await editor.commit(lambda old: _after_pass(old, end_offset, horizon_offset, done_ms))


async def _index_keys(editor: Editor, files: Sequence[ColdFile]) -> tuple[pa.Table, int]:
    """The last offset of each key in the new rows, and the offset up to which they were read."""
    blocking, bytes_max = editor.context.runtime.blocking, editor.context.config.key_index_bytes
    end_offset = editor.manifest.compacted_offset
    parts, size_bytes = [keys.NO_KEYS], 0
    for file in files:
        async with contextlib.aclosing(scan(editor, file, ("key", "offset"), end_offset)) as groups:
            async for rows in groups:
                parts.append(rows)
                end_offset = rows["offset"][-1].as_py() + 1
                if (size_bytes := size_bytes + keys.weight_bytes(rows)) >= bytes_max:
                    parts = [await blocking(keys.latest_offsets, parts)]
                    if (size_bytes := keys.weight_bytes(parts[0])) >= bytes_max * 3 // 4:
                        return parts[0], end_offset
    return await blocking(keys.latest_offsets, parts), end_offset


def _may_hold_expired(file: ColdFile, horizon_offset: int) -> bool:
    return file.tombstones > 0 and file.first_offset < horizon_offset


async def _choose_rows(
    editor: Editor, file: ColdFile, latest: pa.Table, horizon_offset: int
) -> pa.BooleanArray:
    """Many row groups go into one look-up, since each look-up hashes `latest` anew."""
    blocking, bytes_max = editor.context.runtime.blocking, editor.context.config.key_index_bytes
    values = ("value",) if _may_hold_expired(file, horizon_offset) else ()
    flags, parts, size_bytes = [], [], 0
    async for rows in scan(editor, file, ("key", "offset", *values)):
        parts.append(await blocking(keys.mark_expired, rows, horizon_offset))
        size_bytes += keys.weight_bytes(parts[-1])
        if size_bytes >= bytes_max or rows["offset"][-1].as_py() + 1 == file.end_offset:
            flags.append(await blocking(keys.rows_to_keep, parts, latest))
            parts, size_bytes = [], 0
    return pa.concat_arrays(flags)


def _masked(keep: pa.BooleanArray) -> Select:
    def select(rows: pa.Table) -> pa.Table:
        nonlocal keep
        own, keep = keep[: rows.num_rows], keep[rows.num_rows :]
        return rows.filter(own)

    return select


def _after_pass(manifest: Manifest, end_offset: int, horizon_offset: int, now_ms: int) -> Manifest:
    waiting = [each for each in manifest.compactions if each.end_offset > horizon_offset]
    known_offset = max(manifest.compacted_offset, horizon_offset)
    if known_offset < end_offset and any(
        file.tombstones and file.end_offset > known_offset and file.first_offset < end_offset
        for file in manifest.files
    ):
        waiting.append(Compaction(end_offset, now_ms))
    if len(waiting) > COMPACTIONS_MAX:
        # Its tombstones then age with the next pass's, which is the closest in time.
        pairs = itertools.pairwise(waiting)
        waiting.remove(min(pairs, key=lambda pair: pair[1].done_ms - pair[0].done_ms)[0])
    compacted_offset = max(manifest.compacted_offset, end_offset)
    return replace(manifest, compacted_offset=compacted_offset, compactions=tuple(waiting))
