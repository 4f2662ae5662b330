"""Where each entry lies in the journal. It lives in memory, and a start rebuilds it."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from typing import NamedTuple

from bookies.protocol import SegmentRef
from tierlog.records.entry import Aborted, Entry, Kind


class Place(NamedTuple):
    first_offset: int
    end_offset: int
    file: int
    position: int
    length: int
    max_timestamp_ms: int
    kind: int


class ReplicaIndex:
    """One segment's synced entries, in offset order. Damage can leave holes."""

    def __init__(self, segment: SegmentRef) -> None:
        self.segment = segment
        self.bytes_by_file: Counter[int] = Counter()
        self._columns = [array("q") for _ in Place._fields]
        self._first_offsets = self._columns[0]
        self._aborts: dict[int, Aborted] = {}
        self._reset_prefix()

    def add(self, entry: Entry, file: int, position: int) -> None:
        """A second copy of an entry takes the place of the first."""
        length = len(entry.encoded)
        first, end = entry.first_offset, entry.end_offset
        place = (first, end, file, position, length, entry.max_timestamp_ms, entry.kind)
        row = bisect_left(self._first_offsets, first)
        if row < len(self._first_offsets) and self._first_offsets[row] == first:
            self._uncount(self._place(row))
            for column, value in zip(self._columns, place, strict=True):
                column[row] = value
        else:
            for column, value in zip(self._columns, place, strict=True):
                column.insert(row, value)
        self.bytes_by_file[file] += length
        if entry.kind == Kind.ABORT:
            self._aborts[first] = Aborted.from_note(entry.note)
        self._extend_prefix()

    def remove(self, place: Place) -> bool:
        """False if the entry has moved or gone since it was looked up."""
        row = bisect_left(self._first_offsets, place.first_offset)
        if row == len(self._first_offsets) or self._place(row) != place:
            return False
        for column in self._columns:
            del column[row]
        self._uncount(place)
        self._reset_prefix()
        self._extend_prefix()
        return True

    def run(self, offset: int, end_offset: int, bytes_max: int) -> list[Place]:
        """Contiguous entries from the one that holds `offset`; the first whatever its size."""
        places: list[Place] = []
        start = max(bisect_right(self._first_offsets, offset) - 1, 0)
        for row in range(start, len(self._first_offsets)):
            place = self._place(row)
            bytes_max -= place.length
            if not place.first_offset <= offset < place.end_offset <= end_offset:
                break
            if places and bytes_max < 0:
                break
            places.append(place)
            offset = place.end_offset
        return places

    def ranges(self) -> list[tuple[int, int]]:
        """The first and end offset of each run of contiguous entries."""
        firsts, ends = set(self._first_offsets), set(self._columns[1])
        return list(zip(sorted(firsts - ends), sorted(ends - firsts), strict=True))

    def in_file(self, file: int) -> list[Place]:
        return [self._place(row) for row, found in enumerate(self._columns[2]) if found == file]

    def find_time(self, timestamp_ms: int, offset: int, end_offset: int) -> int:
        if timestamp_ms <= self._prefix_max_timestamp_ms:
            times = self._columns[5]
            for row in range(max(bisect_right(self._first_offsets, offset) - 1, 0), len(times)):
                if times[row] >= timestamp_ms:
                    return min(self._first_offsets[row], end_offset)
        return end_offset

    def aborts(self, offset: int, end_offset: int) -> list[Aborted]:
        return [note for at, note in sorted(self._aborts.items()) if offset <= at < end_offset]

    def _place(self, row: int) -> Place:
        return Place(*[column[row] for column in self._columns])

    def _uncount(self, place: Place) -> None:
        self.bytes_by_file[place.file] -= place.length
        if not self.bytes_by_file[place.file]:
            del self.bytes_by_file[place.file]

    def _reset_prefix(self) -> None:
        self.prefix_end = self.segment.first_offset
        self.prefix_bytes = 0
        self.prefix_has_aborts = False
        self.checkpoint_offset: int | None = None
        self._prefix_rows = 0
        self._prefix_max_timestamp_ms = -1

    def _extend_prefix(self) -> None:
        firsts, ends, _, _, lengths, times, kinds = self._columns
        row = self._prefix_rows
        while row < len(firsts) and firsts[row] == self.prefix_end:
            if kinds[row] == Kind.CHECKPOINT:
                self.checkpoint_offset = firsts[row]
            self.prefix_has_aborts |= kinds[row] == Kind.ABORT
            self.prefix_end = ends[row]
            self.prefix_bytes += lengths[row]
            self._prefix_max_timestamp_ms = max(self._prefix_max_timestamp_ms, times[row])
            row += 1
        self._prefix_rows = row


class Index(dict[str, ReplicaIndex]):
    """By segment id."""

    def add(self, segment: SegmentRef, entry: Entry, file: int, position: int) -> None:
        replica = self.get(segment.id)
        if replica is None:
            replica = self[segment.id] = ReplicaIndex(segment)
        replica.add(entry, file, position)

    def of(self, segment: SegmentRef) -> ReplicaIndex:
        return self.get(segment.id) or ReplicaIndex(segment)

    def bytes_by_file(self) -> Counter[int]:
        total: Counter[int] = Counter()
        for replica in self.values():
            total.update(replica.bytes_by_file)
        return total
