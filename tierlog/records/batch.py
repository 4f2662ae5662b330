"""The Kafka v2 record batch, as far as its header. Nothing here loads the kernel.

    base offset i64 | length i32 | leader epoch i32 | magic i8 | CRC-32C u32 | attributes u16 |
    last offset delta i32 | base timestamp i64 | max timestamp i64 | producer id i64 |
    producer epoch i16 | base sequence i32 | record count i32 | records

The length counts what follows it. The checksum covers the attributes and all after them.
"""

import struct
from collections.abc import Iterator

import msgspec
from msgspec.structs import astuple, replace

from tierlog.records.entry import checksum
from tierlog.records.errors import DamagedBatch, InvalidBatch
from tierlog.runtime.network import Buffer

CODEC_BITS = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

NO_TIMESTAMP = -1
NO_PRODUCER = (-1, -1, -1)
"""Its id, epoch and sequence."""
SPAN_MAX = 2**31 - 1

_HEADER = struct.Struct(">qiibIHiqqqhii")
HEADER_BYTES = _HEADER.size
_MAGIC = 2
_LENGTH_FROM = 12
_MAGIC_AT = 16
_CHECKSUM = struct.Struct(">I")
_CHECKSUM_AT = 17
_CHECKED_FROM = 21
_CODEC_AT = 22
_COUNT_AT = HEADER_BYTES - 4

# A marker's one record: its length, three zero fields, a key of (version, 1 for commit), a value
# of (version, coordinator epoch), and no headers.
_MARKER_HEAD = bytes.fromhex("20 000000 08 0000 00")
_MARKER_TAIL = bytes.fromhex("0c 0000 00000000 00")


class BatchHeader(msgspec.Struct, frozen=True, gc=False):
    base_offset: int
    size: int
    """Of the whole batch, in bytes."""
    attributes: int
    last_offset_delta: int
    base_timestamp: int = NO_TIMESTAMP
    max_timestamp: int = NO_TIMESTAMP
    """As the producer stated it. Some leave it at -1."""
    producer_id: int = -1
    producer_epoch: int = -1
    base_sequence: int = -1
    record_count: int = 0

    @property
    def span(self) -> int:
        """How many offsets the batch covers. After compaction that is more than its records."""
        return self.last_offset_delta + 1

    @property
    def codec(self) -> int:
        return self.attributes & CODEC_BITS

    @property
    def log_append_time(self) -> bool:
        """If so, `max_timestamp` is the time of every record."""
        return bool(self.attributes & LOG_APPEND_TIME)

    @property
    def transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL)

    @property
    def control(self) -> bool:
        return bool(self.attributes & CONTROL)


class Batch(msgspec.Struct, frozen=True, gc=False):
    """A batch that has passed validation."""

    header: BatchHeader
    data: Buffer
    max_timestamp_ms: int
    """Taken from the records themselves."""
    key_hashes: memoryview | None = None
    """Once its keys are checked for a topic with `key.index`."""
    min_timestamp_ms: int = NO_TIMESTAMP
    """Of the records that have one."""
    largest_record_bytes: int = 0
    """Once inflated."""


def read_header(data: Buffer) -> BatchHeader:
    """The header of the batch at the start of `data`, which must hold all of that batch."""
    # Older formats have their magic at the same place, and may be shorter than this header.
    if len(data) > _MAGIC_AT and data[_MAGIC_AT] != _MAGIC:
        raise InvalidBatch(f"record format {data[_MAGIC_AT]} is not supported: send format 2")
    if len(data) < HEADER_BYTES:
        raise DamagedBatch(f"a batch of {len(data)} bytes is shorter than its header")
    fields = _HEADER.unpack_from(data)
    size = _LENGTH_FROM + fields[1]
    if not HEADER_BYTES <= size <= len(data):
        raise DamagedBatch(f"a batch claims {size} bytes, and {len(data)} are there")
    return BatchHeader(fields[0], size, *fields[5:])


def is_compressed(data: Buffer) -> bool:
    """A hint, ahead of validation. It is False for what is no batch of format 2."""
    whole = len(data) >= HEADER_BYTES and data[_MAGIC_AT] == _MAGIC
    return whole and bool(data[_CODEC_AT] & CODEC_BITS)


def is_empty(data: Buffer) -> bool:
    """Whether the batch at the start of `data` only bridges a gap."""
    return data[_COUNT_AT:HEADER_BYTES] == b"\0\0\0\0"


def write_header(data: bytearray | memoryview, header: BatchHeader) -> None:
    """Finish a batch whose records already lie in `data`, after room for the header."""
    length = header.size - _LENGTH_FROM
    _HEADER.pack_into(data, 0, header.base_offset, length, -1, _MAGIC, 0, *astuple(header)[2:])
    _CHECKSUM.pack_into(data, _CHECKSUM_AT, checksum(memoryview(data)[_CHECKED_FROM:]))


def check_checksum(batch: memoryview) -> None:
    if checksum(batch[_CHECKED_FROM:]) != _CHECKSUM.unpack_from(batch, _CHECKSUM_AT)[0]:
        raise DamagedBatch("a batch fails its checksum")


def split(data: Buffer) -> Iterator[tuple[BatchHeader, memoryview]]:
    rest = memoryview(data)
    while rest:
        header = read_header(rest)
        yield header, rest[: header.size]
        rest = rest[header.size :]


def from_offset(data: Buffer, offset: int) -> memoryview:
    """Without the batches that end before `offset`. Kafka sends none of those either."""
    rest = memoryview(data)
    while rest and (header := read_header(rest)).base_offset + header.span <= offset:
        rest = rest[header.size :]
    return rest


def empty_batch(first_offset: int, end_offset: int) -> bytes:
    """Moves a consumer over offsets that hold no records. A very wide gap takes several batches."""
    batches = []
    for offset in range(first_offset, end_offset, SPAN_MAX):
        span = min(SPAN_MAX, end_offset - offset)
        batches.append(data := bytearray(HEADER_BYTES))
        write_header(data, BatchHeader(offset, HEADER_BYTES, 0, span - 1))
    return b"".join(batches)


def marker_batch(
    producer_id: int, producer_epoch: int, commit: bool, now_ms: int, offset: int = 0, span: int = 1
) -> bytes:
    """The control batch that ends a producer's transaction on one partition."""
    data = bytearray(HEADER_BYTES) + _MARKER_HEAD + bytes([commit]) + _MARKER_TAIL
    attributes, producer = CONTROL | TRANSACTIONAL, (producer_id, producer_epoch, -1)
    header = BatchHeader(offset, len(data), attributes, span - 1, now_ms, now_ms, *producer, 1)
    write_header(data, header)
    return bytes(data)


def is_commit(marker: Buffer) -> bool:
    return marker[HEADER_BYTES + len(_MARKER_HEAD)] == 1


def stamp_append_time(batch: Buffer, now_ms: int) -> Buffer:
    """A copy in which every record has the broker's time."""
    header, data = read_header(batch), bytearray(batch)
    attributes = header.attributes | LOG_APPEND_TIME
    write_header(data, replace(header, attributes=attributes, max_timestamp=now_ms))
    return data
