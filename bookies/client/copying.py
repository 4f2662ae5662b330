"""Copying a closed segment to a bookie, for recovery and for repair."""

from bookies import protocol
from bookies.client.pool import BookiePool
from bookies.client.reader import read_entries
from bookies.protocol import About, Prefix, SegmentRef
from metadata.topics.partitions import Replica, Segment
from tierlog.errors import Unavailable
from tierlog.names import PartitionId

COPY_BYTES_MAX = 2 << 20


async def copy_segment(
    pool: BookiePool,
    partition: PartitionId,
    segment: Segment,
    target: str,
    held: Prefix | None = None,
) -> Replica:
    """Send the target what it lacks, and return it as a replica of the whole segment."""
    about = About(target, SegmentRef.of(partition, segment))
    held = held or await pool.call(protocol.MEASURE, about)
    while (offset := held.end_offset) < segment.sealed_end:
        entries = await read_entries(pool, partition, segment, offset, COPY_BYTES_MAX)
        held = await pool.call(protocol.COPY, about, [entry.encoded for entry in entries])
        if held.end_offset <= offset:
            raise Unavailable(f"bookie {target} did not keep the copy of segment {segment.id}")
    return Replica(target, held.boot)
