"""What brokers and offloaders ask of a bookie. Every request names the identity it is meant for."""

from enum import IntEnum

import msgspec

from metadata.topics.partitions import Segment
from tierlog.names import PartitionId
from tierlog.records.entry import Aborted
from tierlog.runtime.rpc import Method

READ_BYTES_MAX = 8 << 20


class SegmentRef(msgspec.Struct, frozen=True, array_like=True, gc=False):
    partition: tuple[str, int]
    id: str
    first_offset: int

    @classmethod
    def of(cls, partition: PartitionId, segment: Segment) -> "SegmentRef":
        return cls(partition, segment.id, segment.first_offset)


class Request(msgspec.Struct, frozen=True):
    bookie: str


class Append(Request, frozen=True):
    """The payload holds one entry for each (segment, its writer's epoch)."""

    boot: int
    writes: list[tuple[SegmentRef, int]]


class AppendOutcome(IntEnum):
    SYNCED = 0
    FENCED = 1
    REFUSED = 2


class OwnerRequest(Request, frozen=True):
    """A segment, the boot in which it was written here, and the epoch of the owner who asks."""

    segment: SegmentRef
    boot: int
    epoch: int


class About(Request, frozen=True):
    segment: SegmentRef


class Doubt(IntEnum):
    NONE = 0
    TORN = 1
    """It has restarted since, so its last writes may be missing: torn by a crash, or later than a
    snapshot that its disk came from. Most likely none of them was confirmed."""
    LOST = 2
    """Confirmed entries may be gone."""


class Prefix(msgspec.Struct, frozen=True, kw_only=True):
    """The synced and readable start of a replica."""

    end_offset: int
    boot: int
    """The bookie's boot as it answered."""
    doubt: Doubt = Doubt.NONE
    size_bytes: int = 0
    has_aborts: bool = False
    checkpoint_offset: int | None = None
    """Of the last checkpoint entry in the prefix."""


class Range(About, frozen=True):
    offset: int
    end_offset: int


class Read(Range, frozen=True):
    bytes_max: int
    checked: bool = True
    """If not, the bookie may send what its disk holds, and notices no damage."""


class FindTime(Range, frozen=True):
    timestamp_ms: int


class EraseRequest(Request, frozen=True):
    revision: int
    """Of an erasure's mark."""


class ListSegments(Request, frozen=True):
    after: str


class Holding(msgspec.Struct, frozen=True, array_like=True):
    segment: SegmentRef
    ranges: list[tuple[int, int]]
    """The offsets that can be read, in order. Damage and dropped files leave holes."""


APPEND = Method("bookie.append", Append, list[AppendOutcome])
COPY = Method("bookie.copy", About, Prefix)
"""Store the payload's entries, whatever the boot and the fence."""
FENCE = Method("bookie.fence", OwnerRequest, Prefix)
CONFIRM = Method("bookie.confirm", OwnerRequest, bool)
"""Whether the owner could still append to the segment here."""
MEASURE = Method("bookie.measure", About, Prefix)
READ = Method("bookie.read", Read, memoryview)
"""Whole, contiguous entries, from the one that holds the offset."""
FIND_TIME = Method("bookie.find_time", FindTime, int)
"""Where the range's first entry with a time at or after the given one starts, or else its end."""
ABORTS = Method("bookie.aborts", Range, list[Aborted])
ERASE = Method("bookie.scrub", EraseRequest, int)
"""Leave no byte from before any mark up to that one. Answers with the revision that is reached."""
LIST_SEGMENTS = Method("bookie.list_segments", ListSegments, list[Holding])
"""The next ones by id, dropped ones too. Only a bookie that waits for a restore answers."""
