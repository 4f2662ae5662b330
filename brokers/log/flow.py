"""What has passed through a partition since the monitor last looked."""

from brokers.log.reading import Read
from tierlog.records.batch import is_empty, read_header
from tierlog.records.entry import Entry

Amounts = tuple[int, int, int, int]
"""Produced bytes and records, and then consumed bytes and records."""


class Flow:
    """It counts offsets, so a transaction's marker is a record."""

    __slots__ = ("_in_bytes", "_in_records", "_out_bytes", "_out_records")

    def __init__(self) -> None:
        self._in_bytes = self._in_records = self._out_bytes = self._out_records = 0

    def produced(self, entry: Entry) -> None:
        self._in_bytes += len(entry.encoded) - entry.batches_at
        self._in_records += _records_in(entry, entry.first_offset)

    def consumed(self, offset: int, read: Read) -> Read:
        if read.entries:
            self._out_records += sum(_records_in(entry, offset) for entry in read.entries)
        elif read.batches:
            # From the headers, since compaction and salvage leave offsets without records.
            self._out_records += sum(read_header(batch).record_count for batch in read.batches)
        self._out_bytes += sum(map(len, read.batches))
        return read

    def take(self) -> Amounts:
        amounts = self._in_bytes, self._in_records, self._out_bytes, self._out_records
        self._in_bytes = self._in_records = self._out_bytes = self._out_records = 0
        return amounts


def _records_in(entry: Entry, from_offset: int) -> int:
    return 0 if is_empty(entry.batches) else entry.end_offset - max(entry.first_offset, from_offset)
