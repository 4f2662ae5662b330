"""Taking keys out of a partition's part of the bucket. Every step may be repeated.

1. Read each key from its last record, take it out of the key runs, and rewrite the files that hold
   it, oldest first. Whatever removes rows goes oldest first, so once that record is gone, the key's
   earlier ones are too.
2. Raise the sweep counter, forgetting the replaced files at once, and abort all uploads. An upload
   that begins later sees the raise before it sends a byte (see `upload`).
3. Sweep, and destroy the versions that a versioned bucket keeps of deleted objects.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from metadata.jobs.erasures import Erasure
from metadata.topics.topic import Topic
from offloader.context import Context, Superseded
from offloader.deletion.retention import trim
from offloader.deletion.sweep import sweep
from offloader.erasure.rows import came_from, without
from offloader.files import keys
from offloader.files.editor import Editor, editing
from offloader.files.key_indexing import forget_keys
from offloader.files.manifests import fetch_own, open_page
from offloader.files.rewrite import Select, rewrite, scan
from offloader.files.walking import stretches
from tierlog.cold.claim import check_claim
from tierlog.cold.key_index import find_groups, read_checked
from tierlog.cold.layout import MANIFEST_NAME, ColdPartition, offset_of
from tierlog.cold.manifest import ColdFile, KeyRun, Listed, Manifest, Page
from tierlog.cold.pages import find_files
from tierlog.cold.ranges import joined, touches


async def erase_rows(
    context: Context, topic: Topic, number: int, erasures: Sequence[Erasure]
) -> None:
    """Erase the key of each one's last record, up to there. All must be offloaded."""
    partition = topic.partition(number)
    async with context.rewriting.hold(partition), editing(context, topic, number) as editor:
        # Rows before the partition's start count as gone, and so may have no job that names them.
        await trim(editor)
        await remove_keys(editor, erasures)
        async with context.offloading.hold(partition):
            await editor.commit(lambda old: replace(old, sweeps=old.sweeps + 1, replaced=()))
            for upload in await context.objects.list_uploads(editor.partition.prefix):
                await context.objects.abort_upload(upload)
        parts = await stretches(editor)
        for stretch in parts:
            # A short history's folder is swept whole, whatever the names in it.
            ranges = [stretch] if len(parts) > 1 else []
            async with context.offloading.hold(partition):
                await sweep(context, editor.partition, topic, ranges=ranges, erases=True)


async def remove_keys(editor: Editor, erasures: Sequence[Erasure]) -> None:
    """Those without origins go first: the others may take the records that name their keys."""
    for origins in sorted({each.origins for each in erasures}):
        doomed = await read_keys(editor, [e.last_offset for e in erasures if e.origins == origins])
        stays = partial(without, doomed, origins)
        await forget_keys(editor, doomed["key"].to_pylist(), stays)
        runs = editor.manifest.key_runs
        async for file in editor.each_file(partial(_may_precede, doomed)):
            if await may_hold(editor, file, doomed):
                await replace_file(editor, runs, file, stays)


async def replace_file(
    editor: Editor, runs: Sequence[KeyRun], file: ColdFile, stays: Select
) -> None:
    """`runs` are those that the keys were taken out of."""
    rest = await rewrite(editor, [file], stays)

    async def change(manifest: Manifest) -> Manifest:
        if manifest.key_runs != runs:
            raise Superseded("the keys were indexed again during their erasure")
        return await editor.spliced(manifest, [file], rest)

    await editor.edit(change)


def _may_precede(doomed: pa.Table, listed: Listed) -> bool:
    return bool(doomed) and bool(listed.first_offset <= pc.max(doomed["offset"]).as_py())


async def count_rows(
    context: Context, topic: Topic, number: int, erasures: Sequence[Erasure]
) -> list[int]:
    """How many each would remove now."""
    counts, blocking = Counter[tuple[tuple[str, ...], int]](), context.runtime.blocking
    partition = topic.partition(number)
    async with context.rewriting.hold(partition), editing(context, topic, number) as editor:
        await trim(editor)
        for origins in sorted({each.origins for each in erasures}):
            offsets = [each.last_offset for each in erasures if each.origins == origins]
            named = await _read_records(editor, offsets)
            columns = ("key", "offset", "headers") if origins else ("key", "offset")
            async for file in editor.each_file(partial(_may_precede, named)):
                if await may_hold(editor, file, named):
                    async for rows in scan(editor, file, columns):
                        for offset, count in await blocking(_count, named, origins, rows):
                            counts[origins, offset] += count
    return [counts[each.origins, each.last_offset] for each in erasures]


async def destroy_deleted(context: Context, partition: ColdPartition) -> None:
    """Spares a file that the manifest names: somebody deleted it by mistake, and may want it."""
    if versions := await context.objects.list_deleted(partition.prefix):
        await check_claim(context.objects, context.cluster_id)
        names = [MANIFEST_NAME]

        async def note_page(page: Page) -> Sequence[Listed]:
            names.append(page.name)
            return await open_page(context, partition, page)

        if found := await fetch_own(context, partition):
            offsets = (offset_of(each.key.removeprefix(partition.prefix)) for each in versions)
            near = partial(touches, joined(range(offset, offset + 1) for offset in offsets))
            files = await find_files(found.document.files, note_page, near)
            names += (file.name for file in files)
            names += (run.name for run in found.document.key_runs)
        needed = set(map(partition.file_key, names))
        await context.objects.destroy([each for each in versions if each.key not in needed])


async def read_keys(editor: Editor, offsets: Sequence[int]) -> pa.Table:
    """The keys that are still at these offsets, each with its highest."""
    named = await _read_records(editor, offsets)
    return await editor.context.runtime.blocking(keys.latest_offsets, [named])


async def _read_records(editor: Editor, offsets: Sequence[int]) -> pa.Table:
    blocking = editor.context.runtime.blocking
    wanted, parts, read_offset = pa.array(offsets, pa.int64()), [keys.NO_KEYS], 0
    for offset in sorted(offsets):
        if offset >= read_offset and (file := await editor.file_from(offset)):
            groups = scan(editor, file, ("key", "offset"), offset)
            async with contextlib.aclosing(groups):
                rows = await anext(groups)
            parts.append(await blocking(_at, wanted, rows))
            read_offset = rows["offset"][-1].as_py() + 1
    return pa.concat_tables(part.cast(keys.NO_KEYS.schema) for part in parts).drop_null()


async def may_hold(editor: Editor, file: ColdFile, doomed: pa.Table) -> bool:
    """By the file's key index, which comes in one request however many the keys are."""
    wanted = doomed["key"].filter(pc.greater_equal(doomed["offset"], file.first_offset))
    if not wanted or (index := file.key_index) is None:
        return bool(wanted)
    start = file.size_bytes - file.footer_bytes - index.size_bytes
    span = (start, index.size_bytes, index.crc32c)
    data = await read_checked(editor.context.objects, editor.partition, file, *span)

    async def read(position: int, size_bytes: int, crc32c: int) -> bytes:
        return data[position - start : position - start + size_bytes]

    for key in wanted.to_pylist():
        if await find_groups(read, file, key):
            return True
    return False


def _at(offsets: pa.Array, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.is_in(rows["offset"], value_set=offsets)).select(["key", "offset"])


def _count(named: pa.Table, origins: tuple[str, ...], rows: pa.Table) -> list[tuple[int, int]]:
    """The offset of each named record, and how many rows have its key up to there."""
    if origins:
        rows = rows.filter(came_from(origins, rows))
    rows = rows.select(["key", "offset"]).cast(keys.NO_KEYS.schema)
    last = named.rename_columns(["key", "last"])
    pairs = rows.join(last, "key", join_type="inner", use_threads=False)
    counts = pairs["last"].filter(pc.less_equal(pairs["offset"], pairs["last"])).value_counts()
    return [(each["values"], each["counts"]) for each in counts.to_pylist()]
