"""Sets of offsets, as ranges that are in order and apart."""

import bisect
from collections.abc import Iterable, Sequence

from tierlog.cold.manifest import Listed


def joined(ranges: Iterable[range], count_max: int = 2**62) -> list[range]:
    """Their union. If that has too many parts, the nearest are joined with what lies between."""
    parts: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if parts and each.start <= parts[-1].stop:
            parts[-1] = range(parts[-1].start, max(parts[-1].stop, each.stop))
        else:
            parts.append(each)
    if len(parts) <= count_max:
        return parts
    widest = sorted(range(1, len(parts)), key=lambda at: parts[at - 1].stop - parts[at].start)
    cuts = sorted(widest[: count_max - 1])
    groups = zip([0, *cuts], [*cuts, len(parts)], strict=True)
    return [range(parts[first].start, parts[end - 1].stop) for first, end in groups]


def touches(ranges: Sequence[range], listed: Listed) -> bool:
    at = bisect.bisect_right(ranges, listed.first_offset, key=lambda each: each.stop)
    return at < len(ranges) and ranges[at].start < listed.end_offset
