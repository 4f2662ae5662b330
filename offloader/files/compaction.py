"""Compaction: only the last row of each key stays, at its offset.

A pass reads the keys of every file up to the last new one, and learns which offsets are outdated.
It then rewrites the files that have any. They are committed oldest first, so a tombstone never
goes before the values that it deletes.
"""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyroaring import BitMap64

from metadata.topics.settings import TopicSettings
from offloader.config import OffloaderConfig
from offloader.files.editor import Editor
from offloader.files.keys import KeySorter, TooManyKeys, as_bitmap, expired_offsets
from offloader.files.rewrite import rewrite, scan
from tierlog.cold.manifest import Compaction, Listed, Manifest

COMPACTIONS_MAX = 32
NEW_ROWS_MAX = 100_000_000
"""Of one pass. Each outdates one row at most, which takes up to two bytes to note."""


async def compactable_end(editor: Editor, now_ms: int) -> int:
    """Of the new files that are older than `min.compaction.lag.ms`, as many as one pass takes."""
    lag_ms, rows = editor.topic.settings.min_compaction_lag_ms, 0

    def takes(listed: Listed) -> bool:
        nonlocal rows
        fits = rows + listed.rows <= NEW_ROWS_MAX or (not rows and listed.file_count == 1)
        if is_taken := fits and (not lag_ms or listed.max_arrival_ms + lag_ms <= now_ms):
            rows += listed.rows
        return is_taken

    return (await editor.leading(editor.manifest.compacted_offset, takes))[0]


async def compaction_due_ms(editor: Editor) -> int | None:
    manifest, settings = editor.manifest, editor.topic.settings
    if not settings.compacts:
        return None
    files = await editor.opened_at(manifest.compacted_offset)
    clean = [each for each in files if each.end_offset <= manifest.compacted_offset]
    times_ms = [done.done_ms + settings.delete_retention_ms for done in manifest.compactions]
    times_ms += _times_due_ms(clean, files[len(clean) :], settings, editor.context.config)
    return min(times_ms, default=None)


def _times_due_ms(
    clean: Sequence[Listed], new: Sequence[Listed], settings: TopicSettings, config: OffloaderConfig
) -> list[int]:
    lag_ms, lacking_bytes = settings.min_compaction_lag_ms, sum(f.size_bytes for f in clean)
    times_ms, arrived_ms = [], 0
    for file in new:
        arrived_ms = max(arrived_ms, file.max_arrival_ms)
        latest_ms = min(
            arrived_ms + int(config.compaction_lag_seconds * 1000),
            file.min_arrival_ms + settings.max_compaction_lag_ms,
        )
        times_ms.append(max(arrived_ms + lag_ms, latest_ms))
        if (lacking_bytes := lacking_bytes - file.size_bytes) <= 0:
            times_ms.append(arrived_ms + lag_ms)
            break
    return times_ms


async def compact(editor: Editor, check_settings: Callable[[], Awaitable[None]]) -> None:
    """One pass. `check_settings` raises if the topic's settings have changed."""
    context, manifest, settings = editor.context, editor.manifest, editor.topic.settings
    now_ms = context.now_ms()
    end_offset = await compactable_end(editor, now_ms)
    await editor.evict(manifest.end_offset)
    passes = (*manifest.compactions, Compaction(end_offset, now_ms))
    aged = (each for each in passes if each.done_ms + settings.delete_retention_ms <= now_ms)
    horizon_offset = max((each.end_offset for each in aged), default=0)
    keys_end = end_offset if end_offset > manifest.compacted_offset else 0
    outdated = await _find_outdated(editor, keys_end, horizon_offset)

    def has_outdated(listed: Listed) -> bool:
        return outdated.range_cardinality(listed.first_offset, listed.end_offset) > 0

    async for file in editor.each_file(has_outdated):
        new = await rewrite(editor, [file], partial(_without, outdated))
        await check_settings()
        await editor.replace_files([file], new)
    done_ms = context.latest_ms()
    await editor.commit(lambda old: _after_pass(old, end_offset, horizon_offset, done_ms))


async def _find_outdated(editor: Editor, end_offset: int, horizon_offset: int) -> BitMap64:
    """If the keys are too many even for the disk, each reading takes a share of them."""
    outdated, shares = BitMap64(), 1
    while True:
        with contextlib.suppress(TooManyKeys):
            for share in range(shares):
                bytes_max = editor.context.config.key_index_bytes
                with contextlib.closing(KeySorter(outdated, bytes_max, share, shares)) as sorter:
                    await _read_keys(editor, sorter, end_offset, horizon_offset)
            return outdated
        shares *= 2


async def _read_keys(
    editor: Editor, sorter: KeySorter, end_offset: int, horizon_offset: int
) -> None:
    blocking = editor.context.runtime.blocking

    def may_hold_expired(listed: Listed) -> bool:
        return listed.tombstones > 0 and listed.first_offset < horizon_offset

    def take(rows: pa.Table) -> None:
        if "value" in rows.column_names:
            sorter.outdated.update(expired_offsets(rows, horizon_offset))
        sorter.add(rows, end_offset)

    async for file in editor.each_file(
        lambda f: f.first_offset < end_offset or may_hold_expired(f)
    ):
        values = ("value",) if may_hold_expired(file) else ()
        async for rows in scan(editor, file, ("key", "offset", *values)):
            await blocking(take, rows)
    await blocking(sorter.finish)


def _without(outdated: BitMap64, rows: pa.Table) -> pa.Table:
    first, last = rows["offset"][0].as_py(), rows["offset"][-1].as_py()
    if not outdated.range_cardinality(first, last + 1):
        return rows
    kept = (as_bitmap(rows["offset"]) - outdated).to_array()
    offsets = pa.Array.from_buffers(pa.int64(), len(kept), [None, pa.py_buffer(kept)])
    return rows.filter(pc.is_in(rows["offset"], value_set=offsets))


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
