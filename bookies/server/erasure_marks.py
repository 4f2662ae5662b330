"""The offset at which erasures have marked each partition. Nothing before it belongs here."""

from bookies.protocol import SegmentRef
from metadata.jobs.erasures import MARKS, Mark, decode_mark
from metadata.store import Store
from metadata.store.watch_cache import WatchCache
from tierlog.names import PartitionId


class ErasureMarks:
    def __init__(self, store: Store) -> None:
        self.offsets: dict[tuple[str, int], int] = {}
        self.cache = WatchCache(store, MARKS, decode_mark, self._changed)

    def bars(self, segment: SegmentRef) -> bool:
        """A paused writer or repairer would bring back what has been erased."""
        return segment.first_offset < self.offsets.get(segment.partition, 0)

    def reaches(self, segment: SegmentRef) -> bool:
        """Also one that starts at the floor: closed as empty, it may yet hold a refused write."""
        return segment.first_offset <= self.offsets.get(segment.partition, -1)

    def _changed(self, name: str, _: object, new: tuple[Mark, int] | None) -> None:
        if new:
            self.offsets[PartitionId.parse(name)] = new[0].end_offset
        else:
            del self.offsets[PartitionId.parse(name)]
