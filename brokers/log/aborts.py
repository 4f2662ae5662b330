"""The aborted transactions of a partition's hot tier, which `read_committed` consumers skip."""

from bisect import bisect_left
from operator import attrgetter

from bookies.client.pool import BookiePool
from bookies.client.reader import read_aborts
from brokers.log.owned_record import OwnedRecord
from tierlog.records.entry import Aborted
from tierlog.runtime.tasks import gather

_marker_offset = attrgetter("marker_offset")


class Aborts:
    def __init__(self, pool: BookiePool, owned_record: OwnedRecord) -> None:
        self.known_from = owned_record.record.next_offset
        """Markers before it are from an earlier owner's time, and are fetched when needed."""
        self._pool = pool
        self._owned_record = owned_record
        self._aborted: list[Aborted] = []
        self._longest = 0

    def add(self, aborted: Aborted) -> None:
        self._aborted.append(aborted)
        self._longest = max(self._longest, aborted.marker_offset - aborted.first_offset)

    def drop_before(self, offset: int) -> None:
        del self._aborted[: bisect_left(self._aborted, offset, key=_marker_offset)]

    async def learn_from(self, offset: int) -> None:
        segments = [
            segment
            for segment in self._owned_record.record.sealed_segments
            if offset < segment.sealed_end <= self.known_from
        ]
        if not segments:
            return
        partition = self._owned_record.partition
        found = await gather(
            read_aborts(self._pool, partition, s) for s in segments if s.has_aborts
        )
        earlier = [
            note for notes in found for note in notes if note.marker_offset < self.known_from
        ]
        later, self._aborted = self._aborted, []
        for aborted in earlier + later:
            self.add(aborted)
        self.known_from = min(self.known_from, segments[0].first_offset)

    def overlapping(self, offset: int, end_offset: int) -> list[Aborted]:
        first = bisect_left(self._aborted, offset, key=_marker_offset)
        last = bisect_left(self._aborted, end_offset + self._longest, key=_marker_offset)
        return [note for note in self._aborted[first:last] if note.first_offset < end_offset]
