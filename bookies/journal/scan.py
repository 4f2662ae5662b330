"""A bookie's start: read the whole journal, rebuild the index, and take note of any damage."""

import logging

from msgspec.structs import replace

from bookies.journal.commits import Layout, file_name, file_number, layout_of
from bookies.journal.disk import BLOCK_BYTES, Disk, read_unless_bad
from bookies.journal.index import Index
from bookies.journal.reuse import BLANK
from bookies.journal.state import JournalFile, State
from bookies.protocol import Doubt
from tierlog.errors import Corrupt

_REPLACE_ADVICE = (
    "move the data folder aside to start as a new bookie, and declare the old one lost"
)
log = logging.getLogger(__name__)


def check_unused(disk: Disk) -> None:
    """A folder without a readable state may become a new bookie only if it holds no data."""
    if any(size and file_number(name) for name, size in disk.sizes().items()):
        raise Corrupt(f"the data folder has journal files and no readable state: {_REPLACE_ADVICE}")


def scan(disk: Disk, state: State) -> tuple[State, Index]:
    """The state with every file sealed, to be saved before the bookie answers. Blocks."""
    sizes = disk.sizes()
    _remove_unlisted(disk, state, sizes)
    index = Index()
    files = []
    for file in state.files:
        name = file_name(file.number)
        data = _read_file(disk, name, sizes[name]) if name in sizes else b""
        layout = layout_of(state, file.number)
        readable_bytes, doubt = _index_file(index, layout, file, memoryview(data))
        if name not in sizes:
            doubt = Doubt.LOST
        if doubt == Doubt.TORN:
            log.warning("journal file %s ends in a torn write", name)
            state = replace(state, torn_through=max(state.torn_through, file.boot))
        elif doubt == Doubt.LOST:
            log.error("journal file %s is damaged or missing", name)
            state = replace(state, corrupt_through=max(state.corrupt_through, file.boot))
        sealed_bytes = readable_bytes if file.sealed_bytes is None else file.sealed_bytes
        files.append(replace(file, sealed_bytes=sealed_bytes))
    return replace(state, files=tuple(files)), index


def _remove_unlisted(disk: Disk, state: State, sizes: dict[str, int]) -> None:
    """A crash can leave a file that was about to be listed, or one about to be deleted."""
    listed = {file.number for file in state.files}
    unlisted = {name: n for name in sizes if (n := file_number(name)) and n not in listed}
    for name, number in unlisted.items():
        if number >= state.next_file and sizes[name] and not _is_only_prepared(disk, state, number):
            raise Corrupt(f"journal file {name} is newer than the state: {_REPLACE_ADVICE}")
    for name in sorted(sizes.keys() & {*unlisted, BLANK}):
        disk.delete(name)


def _is_only_prepared(disk: Disk, state: State, number: int) -> bool:
    mark = layout_of(state, number).end_mark
    is_next = bool(mark) and number == state.next_file
    return is_next and read_unless_bad(disk, file_name(number), 0, len(mark)) == mark


def _read_file(disk: Disk, name: str, size: int) -> bytes:
    disk.settle(name)
    if (data := read_unless_bad(disk, name, 0, size)) is not None:
        return data
    blocks = (read_unless_bad(disk, name, at, BLOCK_BYTES) for at in range(0, size, BLOCK_BYTES))
    return b"".join(block or bytes(BLOCK_BYTES) for block in blocks)


def _index_file(
    index: Index, layout: Layout, file: JournalFile, data: memoryview
) -> tuple[int, Doubt]:
    """The end of the last commit that counts, and what the damage allows."""
    end, doubt = 0, Doubt.NONE
    for commit in layout.commits(data[: file.sealed_bytes]):
        if doubt or commit.position != end:
            doubt = Doubt.LOST  # A later commit exists, so the damaged one had been synced.
        if not commit.whole and file.sealed_bytes is None and not layout.goes_on(data, commit.end):
            return end, doubt or Doubt.TORN
        for segment, entry, position in commit.entries:
            index.add(segment, entry, file.number, position)
        end = commit.end
        if not commit.whole:
            doubt = Doubt.LOST
    if file.sealed_bytes is None:
        return end, doubt or (Doubt.NONE if layout.ends_at(data, end) else Doubt.TORN)
    return end, Doubt.LOST if end < file.sealed_bytes else doubt
