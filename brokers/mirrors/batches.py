"""A source's batches, as a partition here can take them: committed, with no producer, and
covering every offset.

A batch that is whole keeps its bytes, compression included. Others go through Arrow, as a replay
does, so that each ends with a record and a gap needs no entry of its own.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from brokers.mirrors.old_messages import old_rows
from metadata.topics.settings import MESSAGE_BYTES_MAX
from tierlog.errors import Unavailable
from tierlog.records.arrow import arrow_to_batches, batches_to_arrow
from tierlog.records.batch import (
    CODEC_BITS,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    Batch,
    BatchHeader,
    check_checksum,
    empty_batch,
    read_header,
    split,
    write_header,
)
from tierlog.records.compression import inflate
from tierlog.records.errors import InvalidBatch
from tierlog.records.kernel.decode import Records, Totals
from tierlog.records.keys import WrongPartition, hash_batch

GAP_MAX = 2**44
"""Each 2**31 offsets of a gap take an entry."""
_REBUILT_BYTES_MAX = 8 << 20
_BATCH_BYTES = 256 << 10
_FRAME = struct.Struct(">qi4xb")
"""What every message format begins with: offset, length, and the format's number."""
_LENGTH_FROM = 12
_KEPT_ATTRIBUTES = CODEC_BITS | LOG_APPEND_TIME


class Copy(NamedTuple):
    batches: list[Batch]
    end_offset: int


def gap(first_offset: int, end_offset: int) -> Copy:
    _check_gap(first_offset, end_offset)
    return _copy([empty_batch(first_offset, end_offset)], end_offset)


def from_rows(rows: pa.Table | pa.RecordBatch, first_offset: int, end_offset: int) -> Copy:
    _check_gap(first_offset, end_offset)
    if rows and rows["offset"][0].as_py() < first_offset:
        rows = rows.filter(pc.greater_equal(rows["offset"], first_offset))
    return _copy(arrow_to_batches(rows, first_offset, end_offset, _BATCH_BYTES), end_offset)


def check_placement(copy: Copy, number: int, partitions: int) -> None:
    """For a topic with a key index. The source may have turned its own off."""
    try:
        for batch in copy.batches:
            if batch.header.record_count:
                hash_batch(batch.header, memoryview(batch.data), number, partitions)
    except WrongPartition:
        raise Unavailable(
            "the source has a key in the wrong partition, so it waits until key.index is off here"
        ) from None


def first_end(data: memoryview) -> int | None:
    """Where the first batch of a Fetch's records ends. None if not even that one is whole."""
    for offset, version, batch in _whole_batches(data):
        return offset + (read_header(batch).span if version == 2 else 1)
    return None


def from_fetched(data: memoryview, offset: int, aborted: Sequence[tuple[int, int]]) -> Copy:
    """The start of a Fetch's records. `aborted` has (first offset, producer id).

    It ends before a batch that cannot be stored, and raises if that is the first.
    """
    if _FRAME.unpack_from(data)[2] < 2:
        rows, end_offset = old_rows(_old_messages(data))
        return from_rows(rows, offset, max(offset, end_offset))
    kept: list[Batch] = []
    end_offset, inflated_bytes, all_whole = offset, 0, True
    try:
        for header, batch, is_committed in _judged(data, aborted):
            if header.base_offset + header.span <= end_offset:
                continue
            is_whole = is_committed and _is_whole(header, end_offset)
            if inflated_bytes > _REBUILT_BYTES_MAX and not (all_whole and is_whole):
                break
            if is_committed and header.record_count:
                records, totals = inflate(header, batch), Totals()
                totals.add(Records(header, records))
                if totals.largest_record_bytes > MESSAGE_BYTES_MAX:
                    raise InvalidBatch(f"a record has more than {MESSAGE_BYTES_MAX} bytes")
                kept.append(Batch(header, batch, totals.max_timestamp_ms))
                inflated_bytes += len(records)
            end_offset, all_whole = header.base_offset + header.span, all_whole and is_whole
    except InvalidBatch:
        if end_offset == offset:
            raise
    if all_whole:
        return Copy([_without_producer(batch) for batch in kept], end_offset)
    chunks = list(batches_to_arrow(memoryview(batch.data) for batch in kept))
    if not chunks:
        return gap(offset, end_offset)
    return from_rows(pa.Table.from_batches(chunks).combine_chunks(), offset, end_offset)


def _whole_batches(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each with its offset and format. Kafka cuts the last one off where the reply is full."""
    while len(data) >= _FRAME.size:
        offset, length, version = _FRAME.unpack_from(data)
        if not _FRAME.size <= (size := _LENGTH_FROM + length) <= len(data):
            return
        yield offset, version, data[:size]
        data = data[size:]


def _old_messages(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    for _, version, message in _whole_batches(data):
        if version >= 2:
            return
        yield version, message


def _judged(
    data: memoryview, aborted: Sequence[tuple[int, int]]
) -> Iterator[tuple[BatchHeader, memoryview, bool]]:
    """Whether each is committed data. An aborted transaction lasts until its producer's marker."""
    coming, aborting = sorted(aborted, reverse=True), set()
    for _, version, batch in _whole_batches(data):
        if version < 2:
            return
        check_checksum(batch)
        header = read_header(batch)
        while coming and coming[-1][0] < header.base_offset + header.span:
            aborting.add(coming.pop()[1])
        if header.control:
            aborting.discard(header.producer_id)
        is_aborted = header.transactional and header.producer_id in aborting
        yield header, batch, not (header.control or is_aborted)


def _is_whole(header: BatchHeader, offset: int) -> bool:
    return (
        header.base_offset == offset
        and header.record_count == header.span
        and header.size <= MESSAGE_BYTES_MAX
        and not header.attributes & ~(_KEPT_ATTRIBUTES | TRANSACTIONAL)
    )


def _without_producer(batch: Batch) -> Batch:
    """The partition would take a later producer of the same id for this one."""
    if batch.header.producer_id < 0:
        return batch
    attributes, data = batch.header.attributes & _KEPT_ATTRIBUTES, bytearray(batch.data)
    header = replace(
        batch.header, attributes=attributes, producer_id=-1, producer_epoch=-1, base_sequence=-1
    )
    write_header(data, header)
    return Batch(header, data, batch.max_timestamp_ms)


def _copy(buffers: Sequence[bytes | bytearray | memoryview], end_offset: int) -> Copy:
    own = (each for data in buffers for each in split(data))
    return Copy([Batch(header, data, header.max_timestamp) for header, data in own], end_offset)


def _check_gap(first_offset: int, end_offset: int) -> None:
    if end_offset - first_offset > GAP_MAX:
        raise InvalidBatch(f"the offsets leap by more than {GAP_MAX}")
