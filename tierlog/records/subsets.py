"""Which records a batch holds, and a batch of only some of them. The kernel walks the records."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from operator import itemgetter

from msgspec.structs import replace
from pyroaring import BitMap64

from tierlog.records.batch import HEADER_BYTES, BatchHeader, read_header, write_header
from tierlog.records.compression import inflate
from tierlog.records.kernel.decode import Records
from tierlog.records.plain import NO_OFFSET

WALKED_BYTES_MAX = 16 << 20
"""A walk ends with the compressed batch that takes its inflated bytes past this."""
_RECORDS_AT_ONCE_MAX = 1024
_ONE_RECORD = 1 << 32
"""More than any batch's bytes. With it as each record's weight, a cut goes by their count."""


class Walk:
    """Goes through batches from `offset`, or from before it, and notes the offsets that it meets.

    It yields each batch that has records, with those inflated. An aborted batch has no bytes.
    """

    def __init__(self, batches: Iterable[tuple[BatchHeader, memoryview]], offset: int) -> None:
        self.first_offset = self.end_offset = offset
        self.offsets = BitMap64()
        self._batches = batches

    def __iter__(self) -> Iterator[tuple[BatchHeader, memoryview, memoryview]]:
        inflated_bytes = 0
        for header, batch in self._batches:
            self.first_offset = min(self.first_offset, header.base_offset)
            self.end_offset = header.base_offset + header.span
            if not batch or header.control or not header.record_count:
                continue
            records = inflate(header, batch)
            if header.record_count == header.span:
                self.offsets.add_range(header.base_offset, self.end_offset)
            else:
                self.offsets.update(record_offsets(header, records))
            yield header, batch, records
            inflated_bytes += len(records) if header.codec else 0
            if inflated_bytes >= WALKED_BYTES_MAX:
                return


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
