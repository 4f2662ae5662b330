"""Look-up by time inside batches."""

from tierlog.records.batch import split
from tierlog.records.compression import inflate
from tierlog.records.kernel.decode import Records
from tierlog.runtime.network import Buffer


def first_at_or_after(
    batches: Buffer, timestamp_ms: int, from_offset: int
) -> tuple[int, int] | None:
    """The offset and time of the first record from `from_offset` on that is no older."""
    for header, batch in split(batches):
        # The header's max timestamp is the producer's word, so it cannot rule a batch out.
        if header.control or header.base_offset + header.span <= from_offset:
            continue
        if found := Records(header, inflate(header, batch)).find(timestamp_ms, from_offset):
            return found
    return None
