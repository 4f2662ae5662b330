"""Reading entries back from the journal files, with few system calls."""

import contextlib
import errno
from collections.abc import Iterator, Sequence
from itertools import groupby

from bookies.journal.commits import file_name
from bookies.journal.disk import Disk
from bookies.journal.index import Place
from tierlog.errors import Corrupt
from tierlog.records.entry import Entry, parse_entry

_GAP_BYTES_MAX = 16 << 10
_SPARE_BYTES_MAX = 16 << 20
"""Of other segments' data, read along with the wanted entries."""


def read_places(disk: Disk, places: Sequence[Place]) -> list[Entry]:
    """The checked entries, up to the first that is damaged or gone. Blocks."""
    entries: list[Entry] = []
    try:
        with contextlib.suppress(Corrupt):
            for place, data in _contents(disk, places):
                entry = parse_entry(data)
                if entry.first_offset != place.first_offset:
                    break
                entries.append(entry)
    except OSError as error:
        if error.errno not in (errno.EIO, errno.ENOENT):
            raise
    return entries


def read_unchecked(disk: Disk, places: Sequence[Place]) -> list[memoryview]:
    """Whatever lies there, or nothing after an error of the disk. Blocks."""
    try:
        return [data for _, data in _contents(disk, places)]
    except OSError:
        return []


def _contents(disk: Disk, places: Sequence[Place]) -> Iterator[tuple[Place, memoryview]]:
    for file, in_file in groupby(places, lambda place: place.file):
        groups = _neighbours(list(in_file), _SPARE_BYTES_MAX // len(places))
        spans = [(g[0].position, g[-1].position + g[-1].length - g[0].position) for g in groups]
        for group, data in zip(groups, disk.read(file_name(file), spans), strict=True):
            for place in group:
                at = place.position - group[0].position
                yield place, memoryview(data)[at : at + place.length]


def _neighbours(places: Sequence[Place], gap_bytes_max: int) -> list[list[Place]]:
    """Entries that lie close enough for one read."""
    groups: list[list[Place]] = []
    end = 0
    for place in places:
        if not groups or not 0 <= place.position - end <= min(gap_bytes_max, _GAP_BYTES_MAX):
            groups.append([])
        groups[-1].append(place)
        end = place.position + place.length
    return groups
