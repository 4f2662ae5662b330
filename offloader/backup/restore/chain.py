"""Putting a partition's log together from what its bookies hold, without its record.

A bookie also holds segments that were dropped, segments that were closed as empty, and entries
past a segment's closed end. None of those was acknowledged, or else the bucket has it.

- A segment opens where the one before it was closed, so each ends where a later one starts.
- Of several that start at one offset, all but the last were closed as empty.
- The manifest ends where a segment was closed, so no segment reaches across that offset.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bookies.protocol import SegmentRef
from metadata.topics.partitions import Replica, Segment, segment_order

_NO_END = 2**63 - 1


class Held(NamedTuple):
    """One segment, on all the bookies."""

    segment: SegmentRef
    ranges: list[tuple[int, int, str]]
    """First offset, end offset and bookie."""


class Piece(NamedTuple):
    """The offsets of `segment` from `first_offset` on. Each of its replicas holds them all."""

    segment: Segment
    first_offset: int

    @property
    def end_offset(self) -> int:
        return self.segment.sealed_end


def rivals(held: Sequence[Held]) -> list[list[Held]]:
    """The segments that start at one offset, for each such offset in order."""
    by_offset: dict[int, list[Held]] = {}
    for each in held:
        by_offset.setdefault(each.segment.first_offset, []).append(each)
    return [by_offset[offset] for offset in sorted(by_offset)]


def chain(held: Sequence[Held], cold_end: int, arrivals_ms: Mapping[str, int]) -> list[Piece]:
    """In order, and maybe with holes. `arrivals_ms` dates the rivals whose ids have no order."""
    groups, pieces = rivals(held), list[Piece]()
    next_firsts = [*(group[0].segment.first_offset for group in groups[1:]), _NO_END]
    for group, next_first in zip(groups, next_firsts, strict=False):
        last = max(group, key=lambda each: _lateness(each, next_first, arrivals_ms))
        end_offset = next_first
        if last.segment.first_offset < cold_end:
            end_offset = min(end_offset, cold_end)
        pieces += pieces_of(last, end_offset)
    return pieces


def last_run(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Those after the last hole."""
    first = len(pieces) - 1
    while first > 0 and pieces[first - 1].end_offset == pieces[first].first_offset:
        first -= 1
    return pieces[first:]


def pieces_of(held: Held, end_offset: int = _NO_END) -> Iterator[Piece]:
    offset = held.segment.first_offset
    while rest := [each for each in held.ranges if each[1] > offset]:
        offset = max(offset, min(first for first, _, _ in rest))
        if offset >= end_offset:
            return
        ends = {bookie: min(end, end_offset) for first, end, bookie in rest if first <= offset}
        end = max(ends.values())
        segment = Segment(
            id=held.segment.id,
            first_offset=held.segment.first_offset,
            end_offset=end,
            ack_quorum=0,
            copies=0,
            replicas=tuple(Replica(bookie, 0) for bookie in ends if ends[bookie] == end),
            opened_ms=0,
        )
        yield Piece(segment, offset)
        offset = end


def _lateness(held: Held, next_first: int, arrivals_ms: Mapping[str, int]) -> tuple[object, ...]:
    """Without an order, only one that reaches the next segment can be the last.

    A roll sends the same entries again, and then either segment will do.
    """
    end_offset = max((end for _, end, _ in held.ranges), default=0)
    order = segment_order(held.segment.id) or (-1, -1)
    return order, end_offset >= next_first, arrivals_ms.get(held.segment.id, 0), end_offset
