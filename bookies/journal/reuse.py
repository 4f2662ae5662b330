"""Beginning a journal file, if possible in the blocks of an old one.

A sync of a file that grows must also write the file system's own records, which about doubles its
cost. So from format 2 on, a file that follows a full one is made from a spare:

1. The state is saved without the old file. From then on no start reads it, and a read that was
   under way counts for nothing. The trash keeps it as a spare, and a start would delete it.
2. The end mark of the new number is written to its first block, and synced. With no spare at hand,
   a blank file gets the mark, and the file system is asked for its room.
3. It is renamed, durably. A start would find a file that the state has not heard of, see by the
   mark that it holds nothing, and delete it.
4. The state is saved with the new file. Only then does it take commits.

What tells the old bytes from the new is in `commits`. They go when they are overwritten or the
file is deleted, when it ends early, and in every erasure: see `cut_files`.
"""

import contextlib
from collections.abc import Mapping

from bookies.journal.commits import Layout, file_name
from bookies.journal.disk import Disk

BLANK = "blank"


def prepare_file(disk: Disk, layout: Layout, spare: int | None, size_bytes: int) -> None:
    """Steps 2 and 3. Blocks."""
    name = BLANK if spare is None else file_name(spare)
    with contextlib.closing(disk.open(name)) as file:
        if spare is None:
            file.reserve(size_bytes)
        file.write(0, [layout.end_mark])
        file.sync()
    disk.rename(name, file_name(layout.file))


def cut_files(disk: Disk, ends: Mapping[int, int]) -> None:
    """Destroy what lies beyond the given end of each file. Blocks."""
    sizes = disk.sizes()
    for number, end in ends.items():
        if sizes.get(name := file_name(number), 0) > end:
            with contextlib.suppress(FileNotFoundError):
                disk.cut(name, end)
