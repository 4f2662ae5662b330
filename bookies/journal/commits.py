"""A journal file is a row of commits, each of them one write and one sync.

    magic | checksum u32 | format u8 | table bytes u32 | entry bytes u32 | table | entries | zeros

Zeros fill the last block, so a torn write never touches an earlier commit. The table is
MessagePack: for each entry its topic id, partition, segment id, the segment's first offset, and its
length. The checksum covers the format through the table; entries have their own. It is seeded with
the bookie, the file and the position, so that a record's bytes cannot pass for a commit.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from bookies.journal.disk import BLOCK_BYTES, whole_blocks
from bookies.protocol import SegmentRef
from tierlog.errors import Corrupt
from tierlog.formats import check_format
from tierlog.records.entry import Entry, checksum, parse_entry
from tierlog.runtime.network import Buffer

JOURNAL_FORMAT = 1
_MAGIC = b"TLOG"
_LEAD = struct.Struct(">4sI")
_HEADER = struct.Struct(">BII")
_TABLE_AT = _LEAD.size + _HEADER.size
_decode_table = msgspec.msgpack.Decoder(list[tuple[str, int, str, int, int]]).decode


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


def encode_commit(
    bookie: str, file: int, position: int, entries: Sequence[tuple[SegmentRef, Entry]]
) -> list[Buffer]:
    """The head, and then each entry as it is."""
    table = msgspec.msgpack.encode(
        [(*ref.partition, ref.id, ref.first_offset, len(entry.encoded)) for ref, entry in entries]
    )
    bodies = [entry.encoded for _, entry in entries]
    checked = _HEADER.pack(JOURNAL_FORMAT, len(table), sum(map(len, bodies))) + table
    return [_LEAD.pack(_MAGIC, checksum(checked, _seed(bookie, file, position))) + checked, *bodies]


def read_commits(bookie: str, file: int, data: memoryview) -> Iterator[Commit]:
    """Every commit whose head is intact. After damage it looks for the next one block by block."""
    position = 0
    while position + _TABLE_AT <= len(data):
        commit = _read_commit(bookie, file, data, position)
        if commit:
            yield commit
        position = commit.end if commit else position + BLOCK_BYTES


def _read_commit(bookie: str, file: int, data: memoryview, position: int) -> Commit | None:
    magic, expected = _LEAD.unpack_from(data, position)
    if magic != _MAGIC:
        return None
    version, table_bytes, entry_bytes = _HEADER.unpack_from(data, position + _LEAD.size)
    at = position + _TABLE_AT + table_bytes
    if checksum(data[position + _LEAD.size : at], _seed(bookie, file, position)) != expected:
        return None
    check_format(version, JOURNAL_FORMAT, f"the journal file {file_name(file)}")
    end = whole_blocks(at + entry_bytes)
    table = _decode_table(data[position + _TABLE_AT : at])
    entries = []
    for topic_id, number, segment, first_offset, length in table:
        try:
            entry = parse_entry(data[at : at + length])
        except Corrupt:
            pass
        else:
            entries.append((SegmentRef((topic_id, number), segment, first_offset), entry, at))
        at += length
    return Commit(position, end, entries, len(entries) == len(table) and end <= len(data))


def _seed(bookie: str, file: int, position: int) -> int:
    return checksum(f"{bookie} {file} {position}".encode())
