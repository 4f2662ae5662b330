"""Retention and DeleteRecords. The start rises in the metadata first, and the files follow."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from metadata.store import Unchanged
from metadata.topics.partitions import load_partition, swap_partition
from metadata.topics.settings import UNLIMITED, TopicSettings
from metadata.topics.topic import Topic
from offloader.context import ATTEMPTS_MAX, Superseded
from offloader.files.editor import Editor
from offloader.files.limits import RETENTION_STEPS
from offloader.files.rewrite import rewrite, scan
from tierlog.cold.layout import name_prefix
from tierlog.cold.manifest import ColdFile, Listed

_OVERDUE_MS_MIN = 1000
_CUTS_PER_GRACE_MAX = 24
_FILES_AT_ONCE = 1024


async def expiry_due_ms(editor: Editor, tried_ms: int) -> int | None:
    """`tried_ms` is a time before the last `expire` began."""
    settings = editor.topic.settings
    if not _expires_by_age(settings) or (oldest := await editor.file_from(0)) is None:
        return None
    if (cut_ms := _cut_due_ms(oldest, editor.topic)) <= tried_ms:
        # Its expired rows lie behind one that a clock running ahead has dated.
        cut_ms = tried_ms + _overdue_ms(settings)
    return min(_youngest_ms(oldest, editor.topic) + settings.retention_ms, cut_ms)


async def expire(editor: Editor, same_settings: Unchanged) -> None:
    """Raise the partition's start past what has expired, unless its settings have changed."""
    if not editor.topic.settings.expires:
        return
    start_offset = max(await _start_by_time(editor), await _start_by_size(editor))
    if start_offset <= editor.record.start_offset:
        return
    store, partition = editor.context.store, editor.partition.id
    for _ in range(ATTEMPTS_MAX):
        old = await load_partition(store, partition)
        new = replace(old.record, start_offset=max(old.record.start_offset, start_offset))
        if await swap_partition(store, partition, old, new, [same_settings]):
            editor.record = new
            return
    raise Superseded("the topic's settings changed while retention ran")


async def trim(editor: Editor) -> None:
    """Take the rows before the partition's start out of the files."""
    await _trim_to(editor, editor.record.start_offset)


async def trim_sparingly(editor: Editor) -> int | None:
    """The same, but the file that holds the start may wait for its cut. Returns until when.

    A queue raises its start every few seconds, and each cut leaves a copy for the grace period.
    """
    start_offset = editor.record.start_offset
    if start_offset <= editor.manifest.start_offset:
        return None
    if file := await editor.file_from(start_offset):
        due_ms = _next_cut_ms(editor, file)
        if file.first_offset < start_offset and due_ms > editor.context.now_ms():
            await _trim_to(editor, file.first_offset)
            return due_ms
    await trim(editor)
    return None


async def _trim_to(editor: Editor, start_offset: int) -> None:
    start_offset = min(start_offset, editor.manifest.end_offset)
    while editor.manifest.start_offset < start_offset:
        gone = await editor.find(lambda each: each.first_offset < start_offset, _FILES_AT_ONCE)
        step = gone[-1].end_offset if len(gone) == _FILES_AT_ONCE else start_offset
        await _take_out(editor, gone, min(step, start_offset))


async def _take_out(editor: Editor, gone: Sequence[ColdFile], start_offset: int) -> None:
    cut = [file for file in gone if file.end_offset > start_offset]
    await editor.evict(editor.manifest.end_offset if cut else start_offset)

    def select(rows: pa.Table) -> pa.Table:
        return rows.filter(pc.greater_equal(rows["offset"], start_offset))

    rest = await rewrite(editor, cut, select) if cut else []
    await editor.replace_files(gone, rest, start_offset)


def _next_cut_ms(editor: Editor, file: ColdFile) -> int:
    """A pause after rows last left the start, unless retention wants the cut sooner."""
    manifest, settings = editor.manifest, editor.topic.settings
    first_name = name_prefix(manifest.start_offset)
    times_ms = [old.replaced_ms for old in manifest.replaced if old.name < first_name]
    pause_ms = editor.context.config.grace_ms // _CUTS_PER_GRACE_MAX
    due_ms = max(times_ms) + pause_ms if times_ms else 0
    return min(due_ms, _cut_due_ms(file, editor.topic)) if _expires_by_age(settings) else due_ms


def _expires_by_age(settings: TopicSettings) -> bool:
    return settings.expires and settings.retention_ms != UNLIMITED


def _youngest_ms(listed: Listed, topic: Topic) -> int:
    """A row is as old as its arrival, or as its timestamp if it came from a mirror."""
    latest_ms, arrival_ms = listed.max_timestamp_ms, listed.max_arrival_ms
    if latest_ms is None or listed.has_undated or not topic.was_mirrored(arrival_ms):
        return arrival_ms
    return min(latest_ms, arrival_ms)


def _cut_due_ms(file: ColdFile, topic: Topic) -> int:
    """A file that has expired in part is cut only once that part is well overdue."""
    oldest_ms, settings = file.min_arrival_ms, topic.settings
    if file.min_timestamp_ms is not None and topic.was_mirrored(oldest_ms):
        oldest_ms = min(oldest_ms, file.min_timestamp_ms)
    return oldest_ms + settings.retention_ms + _overdue_ms(settings)


def _overdue_ms(settings: TopicSettings) -> int:
    return max(settings.retention_ms // RETENTION_STEPS, _OVERDUE_MS_MIN)


async def _start_by_time(editor: Editor) -> int:
    """Just after the last expired row. A consumer may stand in the empty offsets that follow it."""
    settings, now_ms = editor.topic.settings, editor.context.now_ms()
    if settings.retention_ms == UNLIMITED:
        return 0
    cutoff_ms = now_ms - settings.retention_ms
    topic = editor.topic
    start_offset, file = await editor.leading(0, lambda f: _youngest_ms(f, topic) <= cutoff_ms)
    if file and _cut_due_ms(file, topic) <= now_ms:
        return max(start_offset, await _end_of_expired(editor, file, cutoff_ms))
    return start_offset


async def _end_of_expired(editor: Editor, file: ColdFile, cutoff_ms: int) -> int:
    end_offset = 0
    columns = ("offset", "arrival", "timestamp")
    async with contextlib.aclosing(scan(editor, file, columns)) as groups:
        async for rows in groups:
            kept = pc.greater(_dates_us(rows, editor.topic), cutoff_ms * 1000)
            first_kept = pc.index(kept, True).as_py()
            if expired := rows.num_rows if first_kept < 0 else first_kept:
                end_offset = rows["offset"][expired - 1].as_py() + 1
            if first_kept >= 0:
                break
    return end_offset


def _dates_us(rows: pa.Table, topic: Topic) -> pa.ChunkedArray:
    arrivals, timestamps = (rows[name].cast(pa.int64()) for name in ("arrival", "timestamp"))
    originals = pc.min_element_wise(arrivals, timestamps)
    if topic.mirror:
        return originals
    return pc.if_else(pc.less(arrivals, topic.promoted_ms * 1000), originals, arrivals)


async def _start_by_size(editor: Editor) -> int:
    """As in Kafka, a file goes only if at least `retention.bytes` are left without it."""
    manifest, limit_bytes = editor.manifest, editor.topic.settings.retention_bytes
    if limit_bytes == UNLIMITED:
        return 0
    # Segments that wait for offload do not count: they will shrink, and too little would stay.
    excess_bytes = sum(file.size_bytes for file in manifest.files) - limit_bytes

    def goes(listed: Listed) -> bool:
        nonlocal excess_bytes
        if is_excess := listed.size_bytes <= excess_bytes:
            excess_bytes -= listed.size_bytes
        return is_excess

    return (await editor.leading(0, goes))[0] if excess_bytes > 0 else 0
