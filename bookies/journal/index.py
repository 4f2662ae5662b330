"""Where each entry lies in the journal. It lives in memory, and a start rebuilds it."""

import struct
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bookies.journal.commits import Entries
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


_FIELDS = len(Place._fields)
_pack_place = struct.Struct(f"{_FIELDS}q").pack
_CHECKPOINT, _ABORT = Kind.CHECKPOINT.value, Kind.ABORT.value


class ReplicaIndex:
    """One segment's synced entries, in offset order. Damage can leave holes."""

    def __init__(self, segment: SegmentRef) -> None:
        self.segment = segment
        self.bytes_by_file: Counter[int] = Counter()
        self._places = array("q")
        """The fields of each `Place`, row after row."""
        self._aborts: dict[int, Aborted] = {}
        self._reset_prefix()

    def add(self, entry: Entry, file: int, position: int) -> None:
        """A second copy of an entry takes the place of the first."""
        length, places = len(entry.encoded), self._places
        first, end, kind = entry.first_offset, entry.end_offset, entry.kind
        place = _pack_place(first, end, file, position, length, entry.max_timestamp_ms, kind)
        self.bytes_by_file[file] += length
        if kind == _ABORT:
            self._aborts[first] = Aborted.from_note(entry.note)
        if first == self.prefix_end and self._prefix_rows * _FIELDS == len(places):
            places.frombytes(place)
            self._join_prefix(end, length, entry.max_timestamp_ms, kind)
            return
        row = self._row_from(first)
        replaced = row < self._rows and places[row * _FIELDS] == first
        if replaced:
            self._uncount(self._place(row))
        places[row * _FIELDS : (row + replaced) * _FIELDS] = array("q", place)
        self._extend_prefix()

    def remove(self, place: Place) -> bool:
        """False if the entry has moved or gone since it was looked up."""
        row = self._row_from(place.first_offset)
        if row == self._rows or self._place(row) != place:
            return False
        del self._places[row * _FIELDS : (row + 1) * _FIELDS]
        self._uncount(place)
        self._reset_prefix()
        self._extend_prefix()
        return True

    def run(self, offset: int, end_offset: int, bytes_max: int) -> list[Place]:
        """Contiguous entries from the one that holds `offset`; the first whatever its size."""
        places: list[Place] = []
        for row in range(self._row_holding(offset), self._rows):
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
        firsts, ends = set(self._column("first_offset")), set(self._column("end_offset"))
        return list(zip(sorted(firsts - ends), sorted(ends - firsts), strict=True))

    def in_file(self, file: int) -> list[Place]:
        return [self._place(row) for row, found in enumerate(self._column("file")) if found == file]

    def find_time(self, timestamp_ms: int, offset: int, end_offset: int) -> int:
        if timestamp_ms <= self._prefix_max_timestamp_ms:
            times = self._column("max_timestamp_ms")
            for row in range(self._row_holding(offset), len(times)):
                if times[row] >= timestamp_ms:
                    return min(self._place(row).first_offset, end_offset)
        return end_offset

    def aborts(self, offset: int, end_offset: int) -> list[Aborted]:
        return [note for at, note in sorted(self._aborts.items()) if offset <= at < end_offset]

    @property
    def _rows(self) -> int:
        return len(self._places) // _FIELDS

    def _place(self, row: int) -> Place:
        return Place._make(self._places[row * _FIELDS : (row + 1) * _FIELDS])

    def _column(self, field: str) -> Sequence[int]:
        return self._places[Place._fields.index(field) :: _FIELDS]

    def _row_from(self, offset: int) -> int:
        """Of the first entry that begins at the offset or later."""
        starts = range(0, len(self._places), _FIELDS)
        return bisect_left(starts, offset, key=self._places.__getitem__)

    def _row_holding(self, offset: int) -> int:
        return max(self._row_from(offset + 1) - 1, 0)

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
        for place in map(self._place, range(self._prefix_rows, self._rows)):
            if place.first_offset != self.prefix_end:
                break
            self._join_prefix(place.end_offset, place.length, place.max_timestamp_ms, place.kind)

    def _join_prefix(self, end_offset: int, length: int, max_timestamp_ms: int, kind: int) -> None:
        if kind == _CHECKPOINT:
            self.checkpoint_offset = self.prefix_end
        elif kind == _ABORT:
            self.prefix_has_aborts = True
        if max_timestamp_ms > self._prefix_max_timestamp_ms:
            self._prefix_max_timestamp_ms = max_timestamp_ms
        self.prefix_end = end_offset
        self.prefix_bytes += length
        self._prefix_rows += 1


class Index(dict[str, ReplicaIndex]):
    """By segment id."""

    def add(self, segment: SegmentRef, entry: Entry, file: int, position: int) -> None:
        replica = self.get(segment.id)
        if replica is None:
            replica = self[segment.id] = ReplicaIndex(segment)
        replica.add(entry, file, position)

    def add_all(self, entries: Entries, file: int, position: int) -> int:
        """Entries that lie end to end. Returns where the last one ends."""
        for segment, entry in entries:
            self.add(segment, entry, file, position)
            position += len(entry.encoded)
        return position

    def of(self, segment: SegmentRef) -> ReplicaIndex:
        return self.get(segment.id) or ReplicaIndex(segment)

    def bytes_by_file(self) -> Counter[int]:
        total: Counter[int] = Counter()
        for replica in self.values():
            total.update(replica.bytes_by_file)
        return total
