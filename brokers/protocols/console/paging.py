"""Pages of a partition, in either direction.

Offsets have gaps of any size, and a read ends wherever its tier or its bytes do. So a page names
the offsets that it covers, and holds every record among them. The next page begins at its edge.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

_WIDENING = 4


class Placed(Protocol):
    @property
    def offset(self) -> int: ...


Row = TypeVar("Row", bound=Placed)


class Page(NamedTuple, Generic[Row]):
    rows: list[Row]
    first_offset: int
    end_offset: int


@dataclass(frozen=True, slots=True)
class Pager(Generic[Row]):
    """A page is short only at the end of its range, or once time is up. It is never void of
    offsets, so that asking again always gets further."""

    read: Callable[[int, int, int], Awaitable[Page[Row]]]
    """From an offset, and before another, so many rows at most. It covers one offset at least."""
    time_is_up: Callable[[], bool]

    async def after(self, first: int, end: int, count: int) -> Page[Row]:
        """The first rows in the range."""
        # The one more tells whether another page would have anything.
        rows, _, reached = await self._scan(first, end, count + 1)
        return Page(rows[:count], first, rows[count].offset if len(rows) > count else reached)

    async def before(self, first: int, end: int, count: int) -> Page[Row]:
        """The last rows in the range.

        Reads only go forwards. So it tries ever wider windows below what it has covered, and
        halves them once one has held more than it needs.
        """
        rows: list[Row] = []
        covered, floor, width, overshot = end, first, 1, False
        while covered > floor and (missing := count + 1 - len(rows)) > 0:
            if overshot:
                width = max(missing, (covered - floor) // 2)
            low = max(floor, covered - width)
            found, _, reached = await self._scan(low, covered, missing + 1)
            if reached == covered:
                rows, covered = found + rows, low
                likely = width * (missing - len(found)) // len(found) + 1 if found else end
                width = min(width * _WIDENING, likely)
            elif len(found) > missing:
                floor, overshot = found[1].offset, True
            if self.time_is_up():
                break
        if len(rows) > count:
            return Page(rows[-count:], rows[-count - 1].offset + 1, end)
        return Page(rows, covered, end)

    async def _scan(self, first: int, end: int, count: int) -> Page[Row]:
        rows: list[Row] = []
        reached = first
        while reached < end and len(rows) < count:
            found, _, reached = await self.read(reached, end, count - len(rows))
            rows += found
            if self.time_is_up():
                break
        return Page(rows, first, reached)
