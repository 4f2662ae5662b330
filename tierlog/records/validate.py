"""The gate for batches from clients. What passes can be offloaded, and replayed exactly."""

from tierlog.records.batch import (
    CODEC_BITS,
    TRANSACTIONAL,
    Batch,
    BatchHeader,
    check_checksum,
    read_header,
)
from tierlog.records.compression import INFLATED_BYTES_MAX, inflate
from tierlog.records.errors import InvalidBatch, TooManyHeaders
from tierlog.records.kernel.decode import HEADERS_MAX, Records, Totals
from tierlog.runtime.network import Buffer


def validate(
    data: Buffer, inflated_bytes_max: int = INFLATED_BYTES_MAX, headers_max: int = HEADERS_MAX
) -> Batch:
    """Check that `data` is exactly one batch that a client may send. Raises InvalidBatch."""
    batch = memoryview(data)
    header = read_header(batch)
    if header.size != len(batch):
        raise InvalidBatch(f"{len(batch) - header.size} bytes follow the batch: send exactly one")
    check_checksum(batch)
    _check_header(header)
    totals = Totals()
    totals.add(Records(header, inflate(header, batch, inflated_bytes_max)))
    if totals.most_headers > headers_max:
        raise TooManyHeaders(
            f"a record may have {headers_max} headers, and one has {totals.most_headers}"
        )
    return Batch(
        header,
        data,
        totals.max_timestamp_ms,
        min_timestamp_ms=totals.min_timestamp_ms,
        largest_record_bytes=totals.largest_record_bytes,
    )


def _check_header(header: BatchHeader) -> None:
    if header.attributes & ~(CODEC_BITS | TRANSACTIONAL):
        if header.control:
            raise InvalidBatch("only the broker writes control batches")
        if header.log_append_time:
            raise InvalidBatch("only the broker sets LogAppendTime")
        raise InvalidBatch(f"a batch has the unknown attributes {header.attributes:#x}")
    if header.record_count < 1:
        raise InvalidBatch("a batch must hold at least one record")
    # The kernel requires offsets to rise within the span, so with this they are 0 to n - 1.
    if header.record_count != header.span:
        raise InvalidBatch(
            f"a batch claims {header.record_count} records, and {header.span} offsets"
        )
    if header.producer_id < -1:  # It would pass for one of `named_producers`.
        raise InvalidBatch("a batch without a producer has the producer id -1")
    if header.producer_id < 0:
        if header.transactional:
            raise InvalidBatch("a transactional batch needs a producer id")
    elif header.producer_epoch < 0 or header.base_sequence < 0:
        raise InvalidBatch("a batch with a producer id needs an epoch and a sequence number")
