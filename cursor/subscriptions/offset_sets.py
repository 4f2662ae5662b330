"""Sets of offsets, handled by the run and not by the offset."""

import bisect
import re
from collections.abc import Iterator

from pyroaring import BitMap64

_ZEROS = re.compile("0+")


def between(offsets: BitMap64, first: int, end: int) -> BitMap64:
    some = offsets.copy()
    some.remove_range(0, first)
    if some and some.max() >= end:
        some.remove_range(end, some.max() + 1)
    return some


def lowest(offsets: BitMap64, count: int) -> BitMap64:
    return offsets if len(offsets) <= count else between(offsets, 0, offsets[count])


def runs(offsets: BitMap64) -> Iterator[range]:
    places, at = range(len(offsets)), 0
    while at < len(places):
        first = offsets[at]
        # Within a run, an offset and its place in the set differ by the same amount.
        end = bisect.bisect_right(places, first - at, at, key=lambda place: offsets[place] - place)
        yield range(first, first + end - at)
        at = end


def without_bits(first: int, end: int, bits: int) -> BitMap64:
    """The offsets in the range whose bit is not set. The lowest bit stands for `first`."""
    offsets = BitMap64()
    digits = format(bits, f"0{end - first}b")[::-1]
    for run in _ZEROS.finditer(digits, 0, end - first):
        offsets.add_range(first + run.start(), first + run.end())
    return offsets
