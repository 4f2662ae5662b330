"""Making and merging a partition's key runs, so that it has only a few however long it lives.

Each run has several times the words of the next. So a word is rewritten a number of times that is
logarithmic in the history, and a search reads as many runs.
"""

import bisect
import itertools
from array import array
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from offloader.context import Superseded
from offloader.files.editor import Editor
from offloader.files.edits import with_replaced
from offloader.files.parts import PartWriter
from offloader.files.rewrite import Select, scan
from tierlog.cold.key_runs import (
    BLOCK_NUMBERS,
    SLOT_MASK,
    ReadBlocks,
    RunEncoder,
    find_words,
    read_blocks,
    read_numbers,
    slot_ranges,
    unindexed,
)
from tierlog.cold.layout import KEY_RUN_SUFFIX
from tierlog.cold.manifest import ColdFile, KeyRun, Listed, Manifest
from tierlog.cold.pages import opened_at, overlaps
from tierlog.errors import TierlogError
from tierlog.records.keys import hash_column, hash_key

GROWTH = 4
SMALL_RUN_WORDS = 1 << 16
"""A run with fewer takes in the next, whatever that has."""
WORDS_MAX = 8 << 30
"""64 GiB, which an upload's 10,000 parts can hold."""
_FILES_AT_ONCE = 256
_WORDS_AT_ONCE = 64 * BLOCK_NUMBERS
_ROW_BYTES = 24
"""A word, and the room to sort it."""
_NO_WORDS = pa.nulls(0, pa.uint64())
_HASH_MASK = (1 << 64) - 1 - SLOT_MASK

Words = AsyncIterator[pa.UInt64Array]


async def index_keys(editor: Editor) -> bool:
    """One step. False if none is due."""
    runs = editor.manifest.key_runs
    if editor.topic.key_rule is None or editor.context.format.current < 2:
        if runs:
            await _swap(editor, runs, [])
        return bool(runs)
    for run in runs:
        if await _is_outdated(editor, run):
            await _swap(editor, [run], [])
            return True
    for pair in reversed(list(itertools.pairwise(runs))):
        if _should_merge(*pair):
            await _swap(editor, pair, [await _merged(editor, *pair)])
            return True
    return await _index_files(editor)


async def forget_keys(editor: Editor, keys: Sequence[bytes], stays: Select) -> None:
    """Take the keys' words out, but for the slots where a row that `stays` has the same hash."""
    for run in editor.manifest.key_runs:
        read, by_slot = _reader(editor, run), dict[range, list[int]]()
        for key in keys:
            words = await find_words(read, run, hash_key(key))
            for word, offsets in zip(words, await slot_ranges(read, run, words), strict=True):
                by_slot.setdefault(offsets, []).append(word)
        doomed: set[int] = set()
        for offsets, own in by_slot.items():
            files = await editor.find(partial(_is_within, offsets))
            left = await _slot_words(editor, files, offsets, own[0] & SLOT_MASK, stays)
            doomed.update(_except(left, pa.array(own, pa.uint64())).to_pylist())
        if doomed:
            without = partial(_except, pa.array(doomed, pa.uint64()))
            words_left = _each_changed(editor, run, without)
            new = await _write(editor, words_left, await _edges(editor, run), run.rows)
            await _swap(editor, [run], [new])


def _is_within(offsets: range, listed: Listed) -> bool:
    return overlaps(listed, offsets.start, offsets.stop)


async def _is_outdated(editor: Editor, run: KeyRun) -> bool:
    """Compaction leaves words without rows behind. Those of expired rows go when runs merge."""
    if run.end_offset <= editor.manifest.start_offset:
        return True
    if not editor.topic.settings.compacts:
        return False
    files = await editor.opened_at(run.first_offset)
    files = await opened_at(files, editor.open_page, run.end_offset)
    rows = sum(each.rows for each in files if overlaps(each, run.first_offset, run.end_offset))
    return 2 * rows < run.rows


def _should_merge(older: KeyRun, newer: KeyRun) -> bool:
    fits = older.words + newer.words <= WORDS_MAX and older.slots + newer.slots <= SLOT_MASK
    is_due = older.words < max(GROWTH * newer.words, SMALL_RUN_WORDS)
    return older.end_offset == newer.first_offset and fits and is_due


async def _index_files(editor: Editor) -> bool:
    manifest, config = editor.manifest, editor.context.config
    for hole in unindexed(manifest.key_runs, manifest.start_offset, manifest.end_offset):
        found = await editor.find(partial(_is_within, hole), _FILES_AT_ONCE)
        if hole.stop == manifest.end_offset and len(found) <= config.unindexed_files_max:
            return False
        totals = list(itertools.accumulate(file.rows for file in found))
        files = found[: max(bisect.bisect_right(totals, config.key_index_bytes // _ROW_BYTES), 1)]
        is_whole = len(files) == len(found) < _FILES_AT_ONCE
        edges = [hole.start, *(file.first_offset for file in files[1:])]
        edges.append(hole.stop if is_whole else files[-1].end_offset)
        run = await _write(editor, _file_words(editor, files, edges), edges, _rows(files))
        await _swap(editor, [], [run], files)
        return True
    return False


def _rows(files: Sequence[ColdFile]) -> int:
    return sum(file.rows for file in files)


async def _file_words(editor: Editor, files: Sequence[ColdFile], edges: Sequence[int]) -> Words:
    parts = [
        await _slot_words(editor, [file], range(edges[slot], edges[slot + 1]), slot)
        for slot, file in enumerate(files)
    ]
    yield await editor.context.runtime.blocking(_sorted, parts)


async def _slot_words(
    editor: Editor,
    files: Sequence[ColdFile],
    offsets: range,
    slot: int,
    stays: Select | None = None,
) -> pa.UInt64Array:
    blocking, parts = editor.context.runtime.blocking, [_NO_WORDS]
    inside = (pc.field("offset") >= offsets.start) & (pc.field("offset") < offsets.stop)

    def words_of(rows: pa.Table) -> pa.UInt64Array:
        if rows["offset"][0].as_py() < offsets.start or rows["offset"][-1].as_py() >= offsets.stop:
            rows = rows.filter(inside)
        keys = (stays(rows) if stays else rows)["key"].drop_null().combine_chunks()
        hashes = hash_column(keys) if len(keys) else _NO_WORDS
        hashes = pc.bit_wise_and(hashes, pa.scalar(_HASH_MASK, pa.uint64()))
        return pc.bit_wise_or(pc.unique(hashes), pa.scalar(slot, pa.uint64()))

    for file in files:
        columns = ("key", "offset", "headers") if stays else ("key", "offset")
        parts += [await blocking(words_of, rows) async for rows in scan(editor, file, columns)]
    return await blocking(pc.unique, pa.chunked_array(parts))


async def _merged(editor: Editor, older: KeyRun, newer: KeyRun) -> KeyRun:
    edges = [*(await _edges(editor, older))[:-1], *await _edges(editor, newer)]
    expired = max(bisect.bisect_right(edges, editor.manifest.start_offset) - 1, 0)
    sources = [
        _each_changed(editor, run, partial(_renumbered, shift))
        for run, shift in ((older, -expired), (newer, older.slots - expired))
    ]
    words = _in_order(editor, sources)
    return await _write(editor, words, edges[expired:], older.rows + newer.rows)


def _renumbered(shift: int, words: pa.UInt64Array) -> pa.UInt64Array:
    """Without those whose slot would lie before the first."""
    step = pa.scalar(abs(shift), pa.uint64())
    if shift >= 0:
        return pc.add(words, step)
    slots = pc.bit_wise_and(words, pa.scalar(SLOT_MASK, pa.uint64()))
    return pc.subtract(words.filter(pc.greater_equal(slots, step)), step)


async def _in_order(editor: Editor, sources: Sequence[Words]) -> Words:
    held = dict.fromkeys(sources, _NO_WORDS)
    while held:
        for source in list(held):
            while source in held and not len(held[source]):
                if (more := await anext(source, None)) is None:
                    del held[source]
                else:
                    held[source] = more
        last = min((words[-1].as_py() for words in held.values()), default=0)
        parts = []
        for source, words in held.items():
            count = bisect.bisect_right(words, last, key=lambda word: word.as_py())
            parts.append(words[:count])
            held[source] = words[count:]
        yield await editor.context.runtime.blocking(_sorted, parts)


async def _each_changed(
    editor: Editor, run: KeyRun, change: Callable[[pa.UInt64Array], pa.UInt64Array]
) -> Words:
    for first in range(0, run.words, _WORDS_AT_ONCE):
        end = min(first + _WORDS_AT_ONCE, run.words)
        numbers = await read_numbers(_reader(editor, run), first, end)
        words = pa.Array.from_buffers(pa.uint64(), len(numbers), [None, pa.py_buffer(numbers)])
        yield await editor.context.runtime.blocking(change, words)


def _except(unwanted: pa.UInt64Array, words: pa.UInt64Array) -> pa.UInt64Array:
    return words.filter(pc.invert(pc.is_in(words, value_set=unwanted)))


def _sorted(parts: Sequence[pa.UInt64Array]) -> pa.UInt64Array:
    return pa.concat_arrays([_NO_WORDS, *parts]).sort()


def _reader(editor: Editor, run: KeyRun) -> ReadBlocks:
    return partial(read_blocks, editor.context.objects, editor.partition, run)


async def _edges(editor: Editor, run: KeyRun) -> list[int]:
    return list(await read_numbers(_reader(editor, run), run.words, run.words + run.slots + 1))


async def _write(editor: Editor, words: Words, edges: Sequence[int], rows: int) -> KeyRun:
    name = editor.fresh_name(edges[0], KEY_RUN_SUFFIX)
    await editor.prepare(range(edges[0], edges[0] + 1))
    encoder, writer, count = RunEncoder(), PartWriter(editor, lambda: name), 0
    try:
        async for some in words:
            if len(some):
                data = some.buffers()[1][8 * some.offset : 8 * (some.offset + len(some))]
                await writer.write([await editor.context.runtime.blocking(encoder.add, data)])
                count += len(some)
        await writer.finish([encoder.add(array("Q", edges).tobytes(), is_last=True)])
    except TierlogError:
        await writer.abandon()
        raise
    return KeyRun(name, edges[0], edges[-1], count, len(edges) - 1, rows)


async def _swap(
    editor: Editor, old: Sequence[KeyRun], new: Sequence[KeyRun], read: Sequence[ColdFile] = ()
) -> None:
    """The files that were `read` must still be there, or an erased key could be among the words."""
    before = editor.manifest.key_runs

    async def change(manifest: Manifest) -> Manifest:
        offsets = range(read[0].first_offset, read[-1].end_offset) if read else range(0)
        if manifest.key_runs != before or await editor.find(partial(_is_within, offsets)) != [
            *read
        ]:
            raise Superseded("the keys were indexed or erased in the meantime")
        runs = sorted([*(run for run in before if run not in old), *new], key=_first_offset)
        manifest = with_replaced(manifest, [run.name for run in old], editor.context.latest_ms())
        return replace(manifest, key_runs=tuple(runs))

    await editor.prepare(*(range(run.first_offset, run.first_offset + 1) for run in (*old, *new)))
    await editor.edit(change)


def _first_offset(run: KeyRun) -> int:
    return run.first_offset
