"""Offsets that hold no record, as after transactions, compaction, erasure, salvage or a restore.

The log bridges them with empty batches, which several clients cannot take. Given nothing else,
kafka-go goes back to offset 1 and KafkaJS asks again at once, and two in a row make kafka-go
panic. So a Fetch leaves them out, and goes straight on to the next record.
"""

from brokers.log.partition import Partition, Read
from tierlog.records.batch import SPAN_MAX, empty_batch, marker_batch, split
from tierlog.runtime.network import Buffer


def with_records(read: Read) -> list[Buffer]:
    """The read's batches that hold records. An empty one never shares a buffer with them."""
    if read.entries:
        return read.batches
    return [data for data in read.batches if next(split(data))[0].record_count]


def gap_end(read: Read) -> int | None:
    """Where the read ends, if it has nothing but empty batches."""
    if not read.batches or with_records(read):
        return None
    *_, (last, _) = split(read.batches[-1])
    return last.base_offset + last.span


async def read_past_gaps(
    partition: Partition, offset: int, bytes_max: int, committed_only: bool
) -> Read:
    """It has nothing but empty batches only if no record follows."""
    while True:
        read = await partition.read(offset, bytes_max, committed_only)
        end = gap_end(read)
        if end is None or end >= (read.offsets.stable if committed_only else read.offsets.end):
            return read
        offset = end


def final_gap(offset: int, end_offset: int) -> bytes:
    """Takes a consumer from `offset` to the end of the log, with no record between the two.

    kafka-go and KafkaJS heed only batches that have a record, and kafka-go hands even a marker to
    its user. So the batch has a marker just before `offset`, which every client drops as already
    read, and reaches over the gap as one does whose last records Kafka has compacted.
    """
    span = min(end_offset - offset + 1, SPAN_MAX)
    marker = marker_batch(-1, -1, True, 0, offset - 1, span) if offset else b""
    reached = marker and offset - 1 + span == end_offset
    return marker if reached else marker + empty_batch(end_offset - 1, end_offset)
