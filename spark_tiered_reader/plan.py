"""From a view and the caller's bounds to the pieces that must be read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spark_tiered_reader.view import PartitionView, TopicView
from tierlog.cold.manifest import ColdFile, Listed
from tierlog.cold.pages import Wanted, overlaps
from tierlog.errors import Invalid, NotFound, OffsetOutOfRange, Unavailable

Offsets = int | Mapping[int, int]
"""One offset for every partition, or one for each partition named."""

HOT_PIECE_OFFSETS = 500_000
_HOT_PIECES_MAX = 64
"""For one partition."""
_TASK_ROWS_MIN = 100_000
"""Starting a Python task costs about as much as reading this many rows."""


class Incomplete(Unavailable):
    """The records that can be read do not yet reach the time that was demanded."""

    code = "incomplete"


class Piece(NamedTuple):
    """A range of a partition's offsets, to be read from a file, or else from a broker."""

    partition: int
    start: int
    end: int
    file: ColdFile | None = None

    @property
    def is_whole_file(self) -> bool:
        file = self.file
        return file is not None and (self.start, self.end) == (file.first_offset, file.end_offset)

    @property
    def rows_max(self) -> int:
        return min(self.end - self.start, self.file.rows) if self.file else self.end - self.start


@dataclass(frozen=True, slots=True)
class Period:
    """Half-open, over the records' timestamps."""

    start_us: int | None = None
    end_us: int | None = None

    @property
    def is_bounded(self) -> bool:
        return self.start_us is not None or self.end_us is not None

    def may_overlap(self, file: Listed) -> bool:
        if file.min_timestamp_ms is None or file.max_timestamp_ms is None:
            return not self.is_bounded
        return (self.start_us is None or self.start_us <= file.max_timestamp_ms * 1000) and (
            self.end_us is None or file.min_timestamp_ms * 1000 < self.end_us
        )


def check_numbers(numbers: Iterable[object], argument: str) -> None:
    for number in numbers:
        if not isinstance(number, int) or isinstance(number, bool) or number < 0:
            raise Invalid(f"{argument} takes whole numbers from 0 up, not {number!r}")


def check_partitions(view: TopicView, topic: str, numbers: Iterable[int]) -> None:
    for number in numbers:
        if number not in view.partitions:
            raise NotFound(f"topic {topic!r} has no partition {number}")


def offset_for(offsets: Offsets | None, number: int) -> int | None:
    return offsets.get(number) if isinstance(offsets, Mapping) else offsets


def expired(topic: str, number: int, wanted: int, earliest: int) -> str:
    return (
        f"offsets {wanted} to {earliest - 1} of topic {topic!r}, partition {number}, "
        "have expired or were deleted"
    )


def choose_ranges(
    view: TopicView, topic: str, starts: Offsets | None, ends: Offsets | None
) -> dict[int, range]:
    ranges = {}
    for number, partition in view.partitions.items():
        start, end = offset_for(starts, number), offset_for(ends, number)
        if start is not None and end is not None and start > end:
            raise Invalid(f"partition {number} is to start at {start}, after its end at {end}")
        # A job that goes on from its last offsets must not skip records unawares.
        if start is not None and start < partition.start and start != end:
            raise OffsetOutOfRange(expired(topic, number, start, partition.start))
        start = partition.start if start is None else start
        end = partition.end if end is None else min(end, partition.end)
        ranges[number] = range(start, max(start, end))
    return ranges


def cut_pieces(
    view: TopicView,
    ranges: Mapping[int, range],
    wanted: Callable[[int, Listed], bool] = lambda *_: True,
) -> list[Piece]:
    """`wanted` may leave files out. It gets each with its partition."""
    files = view.find(lambda n, listed: _is_within(ranges, n, listed) and wanted(n, listed))
    return [
        piece
        for number, offsets in ranges.items()
        if offsets
        for piece in _cut(number, view.partitions[number], files[number], offsets)
    ]


def first_pieces(view: TopicView, ranges: Mapping[int, range], wanted: Wanted) -> dict[int, Piece]:
    """In each partition, that of the first such file."""
    files = view.find(lambda n, listed: _is_within(ranges, n, listed) and wanted(listed), True)
    return {n: _piece(n, ranges[n], own[0]) for n, own in files.items() if own}


def _is_within(ranges: Mapping[int, range], number: int, listed: Listed) -> bool:
    offsets = ranges.get(number)
    return bool(offsets and overlaps(listed, offsets.start, offsets.stop))


def _piece(number: int, wanted: range, file: ColdFile) -> Piece:
    start, end = max(wanted.start, file.first_offset), min(wanted.stop, file.end_offset)
    return Piece(number, start, end, file)


def _cut(
    number: int, view: PartitionView, files: Sequence[ColdFile], wanted: range
) -> Iterator[Piece]:
    yield from (_piece(number, wanted, file) for file in files)
    first = max(wanted.start, view.cold_end)
    step = max(HOT_PIECE_OFFSETS, -((first - wanted.stop) // _HOT_PIECES_MAX))
    for start in range(first, wanted.stop, step):
        yield Piece(number, start, min(start + step, wanted.stop))


def pack_tasks(pieces: Iterable[Piece]) -> list[list[Piece]]:
    """Keeps the order."""
    tasks: list[list[Piece]] = []
    rows = 0
    for piece in pieces:
        if not tasks or rows + piece.rows_max > _TASK_ROWS_MIN:
            tasks.append([])
            rows = 0
        tasks[-1].append(piece)
        rows += piece.rows_max
    return tasks
