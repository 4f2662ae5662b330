"""Giving way to a broker's failover.

It seals a small segment in each of that broker's partitions. To offload them all at once would
load etcd and the bookies just when producers wait for both.
"""

from collections import deque

from metadata.topics.partitions import PartitionRecord
from offloader.files.offload_schedule import SMALL_SEGMENT_BYTES
from tierlog.runtime import Clock

TAKEOVERS_MIN = 32
"""So many within `_SPAN_MS` are a failover."""
WAIT_MS_MAX = 30_000
"""From a segment's seal."""
_SPAN_MS = 1000


class Failovers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._takeovers: deque[float] = deque(maxlen=TAKEOVERS_MIN)

    def note_takeover(self) -> None:
        self._takeovers.append(self._clock.monotonic())

    def put_off_ms(self, record: PartitionRecord, offloaded_offset: int) -> int | None:
        """When to ask again, or None if the partition's offload goes ahead."""
        times, now_ms = self._takeovers, self._clock.earliest_ms()
        if len(times) < TAKEOVERS_MIN or 1000 * (self._clock.monotonic() - times[0]) > _SPAN_MS:
            return None
        waiting = [each for each in record.sealed_segments if each.sealed_end > offloaded_offset]
        can_wait = all(
            each.size_bytes < SMALL_SEGMENT_BYTES
            and len(each.replicas) >= each.copies
            and now_ms < each.sealed_ms + WAIT_MS_MAX
            for each in waiting
        )
        return now_ms + _SPAN_MS if waiting and can_wait else None
