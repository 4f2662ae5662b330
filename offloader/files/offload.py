"""Offload: sealed segments become a Parquet file."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from bookies.client.pool import BookiePool
from bookies.client.reader import read_aborts, read_entries
from metadata.topics.partitions import PartitionRecord, Segment
from offloader.context import Context, Superseded
from offloader.files.editor import Editor
from offloader.files.edits import with_appended
from offloader.files.limits import FileLimits, file_limits
from offloader.files.transaction_spans import SpanNotes
from offloader.files.upload import Chunks, write_files
from tierlog.cold.manifest import Gap, Manifest
from tierlog.errors import Corrupt
from tierlog.names import PartitionId
from tierlog.records.arrow import entries_to_arrow
from tierlog.records.entry import Aborted, Entry
from tierlog.runtime.tasks import ahead

_USUAL_COMPRESSION = 4


def ready_segments(record: PartitionRecord, offloaded_offset: int) -> list[Segment]:
    """Sealed, with every transaction in them decided, and not in the bucket yet."""
    return [
        segment
        for segment in record.sealed_segments
        if offloaded_offset < segment.sealed_end <= record.stable_offset
    ]


async def offload_next(editor: Editor, pool: BookiePool) -> bool:
    """Offload about a file's worth. False if nothing is ready."""
    first_offset = editor.manifest.end_offset
    ready = ready_segments(editor.record, first_offset)
    if not ready:
        return False
    if ready[0].first_offset != first_offset:
        url = editor.context.objects.url_of(editor.partition.manifest_key)
        raise Corrupt(f"{url} ends at {first_offset}, where no segment starts")
    segments = _one_file(ready, file_limits(editor.topic.settings, editor.context.config))
    context, notes = editor.context, SpanNotes()
    start_offset, end_offset = editor.record.start_offset, segments[-1].sealed_end
    offsets = range(first_offset, end_offset)
    is_reserved = await editor.reserve(offsets)
    files = await write_files(editor, offsets, _read(editor, pool, segments, notes), is_reserved)
    salvaged = [Gap(s.first_offset, s.sealed_end, s.sealed_ms) for s in segments if not s.replicas]
    if context.format.current >= 2:
        await notes.save(context, editor.partition, context.cluster_id, segments[-1].sealed_ms)

    async def extend(manifest: Manifest) -> Manifest:
        if manifest.end_offset != first_offset:
            raise Superseded("the segments were offloaded in the meantime")
        if start_offset > first_offset:
            # Deleted rows were left out. The earlier ones must go with them, or a reader of the
            # files would find a hole, and take a key's old value for its last.
            emptied = await editor.spliced(manifest, await editor.find(lambda _: True), ())
            manifest = replace(emptied, start_offset=min(start_offset, end_offset))
        return replace(
            with_appended(manifest, files, context.latest_ms()),
            gaps=(*manifest.gaps, *salvaged),
            end_offset=end_offset,
            complete_ms=max(manifest.complete_ms, _complete_ms(editor.record, segments[-1])),
        )

    await editor.edit(extend)
    return True


async def read_segment(
    context: Context, pool: BookiePool, partition: PartitionId, segment: Segment, from_offset: int
) -> AsyncIterator[list[Entry]]:
    offset = max(segment.first_offset, from_offset)
    while segment.replicas and offset < segment.sealed_end:
        entries = await read_entries(pool, partition, segment, offset, context.config.read_bytes)
        yield entries
        offset = entries[-1].end_offset


def _complete_ms(record: PartitionRecord, last: Segment) -> int:
    """A takeover seals a segment after its successor has acknowledged records."""
    later = (each for each in record.segments if each.first_offset >= last.sealed_end)
    return min([last.sealed_ms, *(each.opened_ms for each in later)])


def _one_file(ready: Sequence[Segment], limits: FileLimits) -> Sequence[Segment]:
    size_bytes = 0
    for count, segment in enumerate(ready):
        size_bytes += segment.size_bytes
        too_long = segment.sealed_ms - ready[0].opened_ms > limits.span_ms
        if count and (too_long or size_bytes > limits.size_bytes * _USUAL_COMPRESSION):
            return ready[:count]
    return ready


async def _read(
    editor: Editor, pool: BookiePool, segments: Sequence[Segment], notes: SpanNotes
) -> Chunks:
    partition, record = editor.partition.id, editor.record
    start_offset = record.start_offset
    aborted: list[Aborted] = []
    # A transaction's marker may lie in any later segment.
    for later in record.sealed_segments:
        if later.has_aborts and later.first_offset >= segments[0].first_offset:
            found = await read_aborts(pool, partition, later)
            aborted += [each for each in found if each.first_offset < segments[-1].sealed_end]

    async def read() -> AsyncGenerator[list[Entry], None]:
        for each in segments:
            async for entries in read_segment(editor.context, pool, partition, each, start_offset):
                yield entries

    async with ahead(read()) as reads:
        async for entries in reads:
            yield committed_rows(entries, partition.number, aborted, start_offset, notes)


def committed_rows(
    entries: Sequence[Entry],
    number: int,
    aborted: Sequence[Aborted],
    from_offset: int,
    notes: SpanNotes,
) -> Iterator[pa.RecordBatch]:
    first, end = entries[0].first_offset, entries[-1].end_offset
    near = [each for each in aborted if each.first_offset < end and each.marker_offset > first]
    notes.add(entries, near)
    for rows in entries_to_arrow(entries, number, near):
        whole = first >= from_offset
        yield rows if whole else rows.filter(pc.greater_equal(rows["offset"], from_offset))
