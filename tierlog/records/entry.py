"""The entry: what a broker sends to bookies, and what they store.

    length u32 | checksum u32 | format u8 | kind u8 | request id bytes u16 | note bytes u32 |
    first offset i64 | end offset i64 | arrival ms i64 | max timestamp ms i64 |
    request id | note | one or more Kafka record batches

Numbers are big-endian. The length counts the whole entry, and the CRC-32C covers all that follows
it. An entry spans at least one offset, so its first offset also identifies it within a segment.

From format 2 on, a batch may hold the writes of several requests. In place of the one request id
there is then a list: each write's id, and how far its first offset lies past the entry's, as u32.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import starmap
from typing import NamedTuple

import google_crc32c
import msgspec

from tierlog.errors import Corrupt
from tierlog.formats import check_format
from tierlog.runtime.network import Buffer

ENTRY_FORMAT = 1
REQUEST_ID_BYTES = 12
"""Each partition keeps its latest ids in etcd, so they are short."""
_LISTED_ID = struct.Struct(f">{REQUEST_ID_BYTES}sI")
_HEADER = struct.Struct(">IIBBHIqqqq")
_CHECKED_FROM = 8
_BASE_OFFSET = struct.Struct(">q")
_LEADER_EPOCH = struct.Struct(">i")
_LEADER_EPOCH_AT = 12


class Kind(IntEnum):
    """Bookies index the kind, so that the rare ones are found without reading a segment."""

    DATA = 0
    CHECKPOINT = 1
    """Data, with the state of the partition's producers before this entry as its note."""
    ABORT = 2
    """An abort marker, with an `Aborted` as its note."""
    COMMIT = 3
    """From format 2 on: a commit marker, with a `Committed` as its note."""


class Aborted(NamedTuple):
    """The producer's transactional batches in [first_offset, marker_offset) were aborted."""

    producer_id: int
    first_offset: int
    marker_offset: int

    def to_note(self) -> bytes:
        return struct.pack(">qqq", *self)

    @classmethod
    def from_note(cls, note: Buffer) -> "Aborted":
        return cls(*struct.unpack(">qqq", note))


class Decision(NamedTuple):
    """What all the commit markers of one transaction have in common, beside its producer."""

    decided_ms: int
    partitions: int


class Committed(NamedTuple):
    """Where the transaction began in this partition, and its `Decision`."""

    first_offset: int
    decided_ms: int
    partitions: int

    def to_note(self) -> bytes:
        return struct.pack(">qqi", *self)

    @classmethod
    def from_note(cls, note: Buffer) -> "Committed":
        return cls(*struct.unpack(">qqi", note))


class Entry(msgspec.Struct, frozen=True, gc=False):
    kind: int
    first_offset: int
    end_offset: int
    arrival_ms: int
    max_timestamp_ms: int
    note_at: int
    batches_at: int
    encoded: memoryview

    @property
    def request_id(self) -> memoryview:
        return self.encoded[_HEADER.size : self.note_at]

    def receipts(self) -> dict[bytes, int]:
        """The first offset of each of its writes that has a request id."""
        ids = self.request_id
        if len(ids) < 2 * _LISTED_ID.size:
            return {bytes(ids): self.first_offset} if ids else {}
        return {name: self.first_offset + past for name, past in _LISTED_ID.iter_unpack(ids)}

    @property
    def note(self) -> memoryview:
        return self.encoded[self.note_at : self.batches_at]

    @property
    def batches(self) -> memoryview:
        return self.encoded[self.batches_at :]


def list_request_ids(writes: Sequence[tuple[bytes, int]]) -> bytes:
    """What stands for the request id of a batch of these (request id, records before it)."""
    return b"".join(starmap(_LISTED_ID.pack, writes)) if len(writes) > 1 else writes[0][0]


def build_entry(
    batches: Sequence[tuple[Buffer, int]],
    *,
    first_offset: int,
    arrival_ms: int,
    max_timestamp_ms: int,
    kind: Kind = Kind.DATA,
    note: bytes = b"",
    request_id: bytes = b"",
) -> Entry:
    """Copy in each (batch, number of offsets it spans), and give the batches their offsets."""
    data = bytearray().join([bytes(_HEADER.size), request_id, note, *(b for b, _ in batches)])
    note_at = _HEADER.size + len(request_id)
    position = batches_at = note_at + len(note)
    end_offset = first_offset
    for batch, span in batches:
        _BASE_OFFSET.pack_into(data, position, end_offset)
        # Some producers send epoch 0, which consumers would take for a real one.
        _LEADER_EPOCH.pack_into(data, position + _LEADER_EPOCH_AT, -1)
        position += len(batch)
        end_offset += span
    fields = (first_offset, end_offset, arrival_ms, max_timestamp_ms)
    _HEADER.pack_into(
        data, 0, len(data), 0, ENTRY_FORMAT, kind, len(request_id), len(note), *fields
    )
    encoded = memoryview(data)
    struct.pack_into(">I", data, 4, checksum(encoded[_CHECKED_FROM:]))
    return Entry(kind, *fields, note_at, batches_at, encoded)


def parse_entry(data: memoryview) -> Entry:
    """Check and return the entry at the start of `data`, without copying it."""
    if len(data) < _HEADER.size:
        raise Corrupt("an entry is cut short")
    length, expected, version, kind, id_bytes, note_bytes, first, end, arrival, latest = (
        _HEADER.unpack_from(data)
    )
    if not _HEADER.size <= length <= len(data) or checksum(data[_CHECKED_FROM:length]) != expected:
        raise Corrupt("an entry fails its checksum")
    check_format(version, ENTRY_FORMAT, "an entry")
    note_at = _HEADER.size + id_bytes
    return Entry(kind, first, end, arrival, latest, note_at, note_at + note_bytes, data[:length])


def parse_entries(data: Buffer) -> Iterator[Entry]:
    rest = memoryview(data)
    while rest:
        entry = parse_entry(rest)
        yield entry
        rest = rest[len(entry.encoded) :]


def checksum(data: Buffer, seed: int = 0) -> int:
    """CRC-32C."""
    return int(google_crc32c.extend(seed, data))
