"""Which records a batch holds, and a batch of only some of them. The kernel walks the records."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from operator import itemgetter

from msgspec.structs import replace

from tierlog.records.batch import HEADER_BYTES, BatchHeader, read_header, write_header
from tierlog.records.kernel.decode import Records
from tierlog.records.plain import NO_OFFSET

_RECORDS_AT_ONCE_MAX = 1024
_ONE_RECORD = 1 << 32
"""More than any batch's bytes. With it as each record's weight, a cut goes by their count."""


def record_offsets(header: BatchHeader, inflated: memoryview) -> Iterator[int]:
    step = partial(Records(header, inflated).to_tuples, _RECORDS_AT_ONCE_MAX, NO_OFFSET)
    return map(itemgetter(4), chain.from_iterable(iter(step, [])))


def some_records(batch: memoryview, skipped: int, count: int) -> bytearray:
    """Of an uncompressed batch. The result looks as if compaction had removed the others."""
    header, records = read_header(batch), batch[HEADER_BYTES:]
    cursor = Records(header, records)
    _, start = cursor.cut(skipped * _ONE_RECORD, _ONE_RECORD)
    _, end = cursor.cut(count * _ONE_RECORD, _ONE_RECORD)
    data = bytearray(HEADER_BYTES) + records[start:end]
    write_header(data, replace(header, size=len(data), record_count=count))
    return data
