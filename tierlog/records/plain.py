"""Records as Python objects, one at a time: for commands, the HTTP API and internal logs."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from tierlog.records.batch import (
    HEADER_BYTES,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    Batch,
    BatchHeader,
    split,
    write_header,
)
from tierlog.records.compression import inflate
from tierlog.records.errors import InvalidBatch, InvalidTimestamp
from tierlog.records.headers import Headers, PackedHeaders, headers_bytes
from tierlog.records.kernel.decode import HEADERS_MAX, TIMESTAMP_MS_MAX, Records
from tierlog.records.validate import validate
from tierlog.runtime.network import Buffer

NO_OFFSET = -(2**63)
"""Below even the offsets of a batch that is not yet in a log."""
_RECORDS_AT_ONCE_MAX = 1024


class Record(NamedTuple):
    key: bytes | None = None
    value: bytes | None = None
    headers: Headers = ()
    timestamp: int = NO_TIMESTAMP
    """Milliseconds since the Unix epoch."""
    offset: int = -1
    """Ignored when encoding."""


def record_bytes(record: Record) -> int:
    headers = headers_bytes(record.headers) if record.headers else 0
    return len(record.key or b"") + len(record.value or b"") + headers


def encode_batch(
    records: Iterable[Record],
    *,
    producer_id: int = -1,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    transactional: bool = False,
    headers_max: int = HEADERS_MAX,
) -> Batch:
    """One uncompressed batch. Raises InvalidBatch for what a Kafka client could not send either."""
    data = bytearray(HEADER_BYTES)
    count, base_timestamp, max_timestamp = 0, NO_TIMESTAMP, NO_TIMESTAMP
    for record in records:
        if not NO_TIMESTAMP <= record.timestamp <= TIMESTAMP_MS_MAX:
            raise InvalidTimestamp(f"timestamp {record.timestamp} is not in the years 1970 to 9999")
        if not count:
            base_timestamp = record.timestamp
        max_timestamp = max(max_timestamp, record.timestamp)
        data += _sized(_encode_record(record, record.timestamp - base_timestamp, count))
        count += 1
    attributes = TRANSACTIONAL if transactional else 0
    times = (base_timestamp, max_timestamp)
    producer = (producer_id, producer_epoch, base_sequence)
    write_header(data, BatchHeader(0, len(data), attributes, count - 1, *times, *producer, count))
    return validate(bytes(data), headers_max=headers_max)


def decode_batches(data: Buffer) -> list[Record]:
    """The records of whole batches, without transaction markers."""
    return list(iterate_records(data))


def iterate_records(data: Buffer, from_offset: int = NO_OFFSET) -> Iterator[Record]:
    """The same, a few at a time: a small compressed batch can hold millions of records."""
    for header, batch in split(data):
        if not header.control:
            records = Records(header, inflate(header, batch))
            while found := records.to_tuples(_RECORDS_AT_ONCE_MAX, from_offset):
                last = to_record(found.pop())
                yield from map(Record._make, found)
                yield last


def iterate_values(header: BatchHeader, inflated: memoryview) -> Iterator[list[bytes | None]]:
    """Only the values of one batch, a few in each list."""
    records = Records(header, inflated)
    while found := records.to_tuples(_RECORDS_AT_ONCE_MAX, NO_OFFSET):
        yield list(map(itemgetter(1), found))


def to_record(fields: tuple[Any, ...]) -> Record:
    """From the last of the kernel's tuples, the only one whose headers may be packed."""
    record = Record._make(fields)
    if isinstance(fields[2], list):
        return record._replace(headers=PackedHeaders(*fields[2]))
    return record


def with_headers(packed: PackedHeaders, more: Headers) -> PackedHeaders:
    return PackedHeaders(len(packed) + len(more), packed.data + _encode_headers(more))


def _encode_record(record: Record, timestamp_delta: int, offset_delta: int) -> bytes:
    parts = [b"\0", _varint(timestamp_delta), _varint(offset_delta)]
    parts += _sized(record.key), _sized(record.value), _varint(len(record.headers))
    if record.headers:
        parts.append(_encode_headers(record.headers))
    return b"".join(parts)


def _encode_headers(headers: Headers) -> bytes:
    if isinstance(headers, PackedHeaders):
        return headers.data
    parts: list[bytes] = []
    for key, value in headers:
        try:
            parts += _sized(key.encode()), _sized(value)
        except UnicodeEncodeError:
            raise InvalidBatch("a header key is not UTF-8") from None
    return b"".join(parts)


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), []
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])
