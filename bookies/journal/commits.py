"""A journal file is a row of commits, each of them one write and one sync.

    magic | checksum u32 | format u8 | table bytes u32 | entry bytes u32 | table | entries | zeros

Zeros fill the last block, so a torn write never touches an earlier commit. The table is
MessagePack. The checksum covers the format through the table; entries have their own. It is seeded
with the commit's place, so that no bytes pass for a commit anywhere else.

Format 1 is for a file that grows with each write. Its magic is "TLOG", and its table has for each
entry the topic id, partition, segment id, the segment's first offset, and the entry's length.

Format 2 is for a file that may have had an earlier life, whose bytes lie beyond the last commit:

- The magic is 8 bytes that no other life of any file has, and that no producer can guess.
- The table has each entry's segment, and its first 8 bytes: its length and its checksum. So an old
  entry that a torn write has left in place does not pass for the new one.
- Each write ends with one more block, the end mark, which the next commit overwrites. Without it,
  a damaged last commit would look like the old bytes after a clean end.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from bookies.journal.disk import BLOCK_BYTES, ZEROS, whole_blocks
from bookies.journal.state import State
from bookies.protocol import SegmentRef
from tierlog.errors import Corrupt
from tierlog.formats import check_format
from tierlog.records.entry import Entry, checksum, parse_entry
from tierlog.runtime.network import Buffer

JOURNAL_FORMAT = 2
_HEADER = struct.Struct(">BII")
_CHECKSUM_BYTES = 4
_encode = msgspec.msgpack.Encoder().encode

Entries = Sequence[tuple[SegmentRef, Entry]]


class Commit(NamedTuple):
    position: int
    end: int
    entries: list[tuple[SegmentRef, Entry, int]]
    """The readable ones, each with its position."""
    whole: bool


def file_name(number: int) -> str:
    return f"{number:012}.journal"


def file_number(name: str) -> int | None:
    stem, _, suffix = name.partition(".")
    return int(stem) if suffix == "journal" and stem.isascii() and stem.isdigit() else None


class Layout(ABC):
    """How one file's commits are written and found."""

    file: int
    format: int
    magic: bytes
    end_mark = b""

    def encode(self, position: int, entries: Entries) -> list[Buffer]:
        """The head, each entry as it is, and the end mark if there is one."""
        table = self._encode_table(entries)
        bodies = [entry.encoded for _, entry in entries]
        entry_bytes = sum(map(len, bodies))
        checked = _HEADER.pack(self.format, len(table), entry_bytes) + table
        head = self.magic + checksum(checked, self._seed(position)).to_bytes(4) + checked
        if not self.end_mark:
            return [head, *bodies]
        return [head, *bodies, ZEROS[: -(len(head) + entry_bytes) % BLOCK_BYTES], self.end_mark]

    def commits(self, data: memoryview) -> Iterator[Commit]:
        """Every commit whose head is intact. After damage it looks on, block by block."""
        position = 0
        while position < len(data):
            commit = self._read_commit(data, position)
            if commit:
                yield commit
            position = commit.end if commit else position + BLOCK_BYTES

    @abstractmethod
    def goes_on(self, data: memoryview, position: int) -> bool:
        """Whether there is a sign of a write that began there, or later."""

    def ends_at(self, data: memoryview, position: int) -> bool:
        is_marked = not data or _has(data, position, self.end_mark)
        return is_marked and not self.goes_on(data, position)

    @abstractmethod
    def _seed(self, position: int) -> int: ...

    @abstractmethod
    def _encode_table(self, entries: Entries) -> bytes: ...

    @abstractmethod
    def _decode_table(self, table: memoryview) -> Iterator[tuple[SegmentRef, int, bytes]]:
        """Each entry's segment, its length, and what it must begin with."""

    def _read_commit(self, data: memoryview, position: int) -> Commit | None:
        header_at = position + len(self.magic) + _CHECKSUM_BYTES
        table_at = header_at + _HEADER.size
        if table_at > len(data) or not _has(data, position, self.magic):
            return None
        version, table_bytes, entry_bytes = _HEADER.unpack_from(data, header_at)
        at = table_at + table_bytes
        expected = checksum(data[header_at:at], self._seed(position)).to_bytes(4)
        if not table_bytes or not _has(data, header_at - _CHECKSUM_BYTES, expected):
            return None
        check_format(version, JOURNAL_FORMAT, f"the journal file {file_name(self.file)}")
        end = whole_blocks(at + entry_bytes)
        entries, whole = [], end <= len(data)
        for segment, length, lead in self._decode_table(data[table_at:at]):
            try:
                if not _has(data, at, lead):
                    raise Corrupt("another entry lies in its place")
                entries.append((segment, parse_entry(data[at : at + length]), at))
            except Corrupt:
                whole = False
            at += length
        return Commit(position, end, entries, whole)


class _Growing(Layout):
    format = 1
    magic = b"TLOG"
    _table = msgspec.msgpack.Decoder(list[tuple[str, int, str, int, int]])

    def __init__(self, file: int, bookie: str) -> None:
        self.file, self._bookie = file, bookie

    def goes_on(self, data: memoryview, position: int) -> bool:
        return position < len(data)

    def _seed(self, position: int) -> int:
        return checksum(f"{self._bookie} {self.file} {position}".encode())

    def _encode_table(self, entries: Entries) -> bytes:
        return _encode([(*s.partition, s.id, s.first_offset, len(e.encoded)) for s, e in entries])

    def _decode_table(self, table: memoryview) -> Iterator[tuple[SegmentRef, int, bytes]]:
        for topic_id, number, segment, first_offset, length in self._table.decode(table):
            yield SegmentRef((topic_id, number), segment, first_offset), length, b""


class _Reusable(Layout):
    format = 2
    _table = msgspec.msgpack.Decoder(list[tuple[SegmentRef, bytes]])

    def __init__(self, file: int, magic: bytes) -> None:
        self.file, self.magic = file, magic
        self.end_mark = self.magic + b"ends" + bytes(_HEADER.size)

    def goes_on(self, data: memoryview, position: int) -> bool:
        if _has(data, position, self.end_mark):
            position += BLOCK_BYTES
        return any(_has(data, at, self.magic) for at in range(position, len(data), BLOCK_BYTES))

    def _seed(self, position: int) -> int:
        return position // BLOCK_BYTES

    def _encode_table(self, entries: Entries) -> bytes:
        return _encode([(segment, entry.encoded[:8]) for segment, entry in entries])

    def _decode_table(self, table: memoryview) -> Iterator[tuple[SegmentRef, int, bytes]]:
        for segment, lead in self._table.decode(table):
            yield segment, int.from_bytes(lead[:4]), lead


def layout_of(state: State, file: int) -> Layout:
    if 0 < state.reusable_from <= file:
        return _Reusable(file, (state.salt + file).to_bytes(8))
    return _Growing(file, state.bookie)


def _has(data: memoryview, position: int, expected: bytes) -> bool:
    return data[position : position + len(expected)] == expected
