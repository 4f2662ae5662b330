"""Going through a long history in steps, so that the work can be noted and others get a turn."""

import bisect
import itertools

from offloader.context import Superseded
from offloader.files.editor import Editor
from tierlog.cold.manifest import ColdFile, Page
from tierlog.cold.pages import overlaps

_FILES_AT_ONCE = 64
_OFFSETS_END = 2**63


async def next_step(editor: Editor, offset: int, end_offset: int) -> tuple[list[ColdFile], int]:
    """The next files with rows in that range, and the offset from which to go on after them."""
    if editor.manifest.is_hiding or editor.manifest.end_offset < end_offset:
        raise Superseded("a backfill is being published, or the manifest has gone back")
    found = await editor.find(lambda each: overlaps(each, offset, end_offset), _FILES_AT_ONCE + 1)
    totals = list(itertools.accumulate(file.size_bytes for file in found[:_FILES_AT_ONCE]))
    files = found[: max(bisect.bisect_right(totals, editor.context.config.step_bytes), 1)]
    return files, end_offset if len(files) == len(found) else files[-1].end_offset


async def stretches(editor: Editor) -> list[range]:
    """All offsets, cut so that each range has a bounded number of files."""
    files_max, edges, count = editor.context.config.stretch_files, [0], 0
    rest = list(reversed(editor.manifest.files))
    while rest:
        if isinstance(each := rest.pop(), Page) and each.file_count > files_max:
            rest += reversed(await editor.open_page(each))
        elif (count := count + each.file_count) > files_max:
            edges.append(each.first_offset)
            count = each.file_count
    return list(itertools.starmap(range, itertools.pairwise([*edges, _OFFSETS_END])))


async def percent_before(editor: Editor, offset: int, end_offset: int) -> int:
    """Of the bytes up to `end_offset`. Offsets would mislead, since they may have gaps."""
    if offset >= end_offset:
        return 100
    done, whole = [
        sum(each.size_bytes for each in await editor.opened_at(at) if each.first_offset < at)
        for at in (offset, end_offset)
    ]
    return min(100 * done // max(whole, 1), 99)
