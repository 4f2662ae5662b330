"""Looks in a partition for a batch whose retry the broker can no longer recognise."""

import hashlib
from collections.abc import Iterable, Sequence

from tierlog.api.messages import StoredRecord, from_data
from tierlog_cli.input.records import InputRecord
from tierlog_cli.load.tracker import mark_of


def content_of(records: Sequence[InputRecord]) -> bytes:
    return hashlib.sha256(b"".join(_joined(each.key, each.value) for each in records)).digest()


def is_among(
    batch: Sequence[InputRecord], pages: Iterable[Sequence[StoredRecord]], offsets: range
) -> bool | None:
    """`pages` are what is left of `offsets`. None if the batch may have been removed from them."""
    marks = [mark_of(_joined(each.key, each.value)) for each in batch]
    wanted, recent, known = b"".join(marks), b"", set(marks)
    next_offset, longest_gap, shares_records = offsets.start, 0, False
    for page in pages:
        found = [mark_of(_joined(from_data(each.key), from_data(each.value))) for each in page]
        recent = recent[-len(wanted) :] + b"".join(found)
        if wanted in recent:
            return True
        shares_records = shares_records or not known.isdisjoint(found)
        for record in page:
            longest_gap = max(longest_gap, record.offset - next_offset)
            next_offset = record.offset + 1
    longest_gap = max(longest_gap, offsets.stop - next_offset)
    # A batch's offsets follow one another, so it leaves some records behind, or a gap of its size.
    return None if longest_gap >= len(batch) or (longest_gap and shares_records) else False


def _joined(key: bytes | None, value: bytes | None) -> bytes:
    return b"%d %d %s%s" % (len(key or b""), len(value or b""), key or b"", value or b"")
