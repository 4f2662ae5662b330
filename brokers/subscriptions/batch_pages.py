"""A partition's committed batches, kept as they are, for consumers that decode them themselves."""

import re
import sys
from typing import NamedTuple

from pyroaring import BitMap64

from brokers.log.committed import committed_batches
from brokers.log.partition import Read
from cursor.subscriptions.offset_sets import between
from cursor.subscriptions.routing import DELIVER_AT
from tierlog.records.batch import BatchHeader, read_header
from tierlog.records.plain import Record, encode_batch
from tierlog.records.subsets import Walk, some_records
from tierlog.runtime.network import Buffer

_WHOLE_BYTES_MAX = 4096
_BATCH_OVERHEAD_BYTES = 400
_DELAY = re.compile(re.escape(DELIVER_AT.encode()))


class BatchPage(NamedTuple):
    """An offset in its range that has no record will never have one."""

    first_offset: int
    end_offset: int
    batches: list[tuple[BatchHeader, memoryview]]
    offsets: BitMap64
    """Of all the records in its batches, the first of which may begin before the page."""
    may_delay: bool
    """Whether a record might have the header that delays it."""
    size_bytes: int

    def carrying(self, wanted: BitMap64, bytes_max: int) -> tuple[list[Buffer], BitMap64]:
        """Batches up to the one that passes `bytes_max`, and the wanted offsets in them."""
        found: list[Buffer] = []
        end = 0
        for header, batch in self.batches:
            if bytes_max <= 0 or header.base_offset > wanted.max():
                break
            end = header.base_offset + header.span
            if wanted.range_cardinality(header.base_offset, end):
                found.append(self._trimmed(header, batch, wanted))
                bytes_max -= len(found[-1])
        return found, between(wanted, 0, end)

    def _trimmed(self, header: BatchHeader, batch: memoryview, wanted: BitMap64) -> Buffer:
        """Or a worker that takes one record at a time would get the whole batch for each."""
        if header.codec or header.size <= _WHOLE_BYTES_MAX:
            return batch
        own = between(wanted, header.base_offset, header.base_offset + header.span)
        skipped = self.offsets.range_cardinality(header.base_offset, own.min())
        count = self.offsets.range_cardinality(own.min(), own.max() + 1)
        return batch if count == header.record_count else some_records(batch, skipped, count)


def page_of(records: list[Record]) -> BatchPage:
    """For redriven messages, whose batches may have gone. Each gets one of its own."""
    batches = []
    for record in records:
        encoded = encode_batch([record], headers_max=sys.maxsize).data
        # The base offset comes first, and the checksum does not cover it.
        batch = memoryview(record.offset.to_bytes(8) + encoded[8:])
        batches.append((read_header(batch), batch))
    offsets = BitMap64(record.offset for record in records)
    return BatchPage(offsets.min(), offsets.max() + 1, batches, offsets, False, 0)


def index_batches(read: Read, offset: int) -> BatchPage:
    walk, batches, may_delay = Walk(committed_batches(read), offset), [], False
    for header, batch, records in walk:
        batches.append((header, batch))
        may_delay = may_delay or bool(_DELAY.search(records))
    size_bytes = sum(map(len, read.batches)) + _BATCH_OVERHEAD_BYTES * len(batches)
    return BatchPage(offset, walk.end_offset, batches, walk.offsets, may_delay, size_bytes)
