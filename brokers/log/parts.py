"""The part of an atomic append that goes to one partition, and how it is known in the log.

A part that depends on others is a transaction's batch, in an entry with a request id. No other
transaction's entry has one.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from tierlog.records.batch import (
    TRANSACTIONAL,
    Batch,
    BatchHeader,
    empty_batch,
    read_header,
    write_header,
)
from tierlog.records.entry import Entry, build_entry

_REQUEST_ID = struct.Struct(">qh")


class Expected(NamedTuple):
    key: bytes
    version: int
    last_row: int
    """The place of the key's last record in the batch."""
    ends_in_tombstone: bool


class AtomicPart(NamedTuple):
    number: int
    """Of the partition."""
    expected: list[Expected]
    """One for each key of the batch, in the order of their first records."""
    batch: Batch
    request_id: bytes


def in_transaction(part: AtomicPart, producer_id: int, epoch: int) -> AtomicPart:
    """The only batch that this epoch of the producer writes to the partition."""
    data = bytearray(part.batch.data)
    header = replace(
        part.batch.header,
        attributes=TRANSACTIONAL,
        producer_id=producer_id,
        producer_epoch=epoch,
        base_sequence=0,
    )
    write_header(data, header)
    batch = replace(part.batch, header=header, data=data)
    return part._replace(batch=batch, request_id=_REQUEST_ID.pack(producer_id, epoch))


def is_part(entry: Entry) -> bool:
    """Of an append that spans partitions."""
    return bool(entry.request_id) and read_header(entry.batches).transactional


def screen(
    entries: list[Entry],
    is_open: Callable[[BatchHeader], bool],
    is_aborted: Callable[[BatchHeader], bool],
) -> list[Entry]:
    """Up to the first undecided part, and with a gap for each aborted one."""
    shown = []
    for entry in entries:
        if is_part(entry):
            if is_open(header := read_header(entry.batches)):
                break
            if is_aborted(header):
                entry = _gap_for(entry)
        shown.append(entry)
    return shown


def _gap_for(entry: Entry) -> Entry:
    first, end = entry.first_offset, entry.end_offset
    gap = [(empty_batch(first, end), end - first)]
    return build_entry(gap, first_offset=first, arrival_ms=entry.arrival_ms, max_timestamp_ms=-1)
