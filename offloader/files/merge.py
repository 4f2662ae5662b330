"""Which small files to merge next.

A merge must make its largest input grow by a factor, so a row is rewritten a number of times that
is only logarithmic in the target size, and as few small files are left.
"""

from collections.abc import Sequence

from offloader.files.limits import FileLimits
from tierlog.cold.manifest import ColdFile

INPUTS_MAX = 256
_GROWTH = 3
_LAST_GROWTH = 1.5
"""Enough for a run that no later file can join."""


def plan_merge(
    files: Sequence[ColdFile], limits: FileLimits, files_min: int, *, eager: bool = False
) -> Sequence[ColdFile]:
    """A run of neighbours, or none. If `eager`, any two small files are worth it."""
    small_bytes = limits.size_bytes // 4
    for start, first in enumerate(files):
        best = total_bytes = largest_bytes = 0
        if first.size_bytes >= small_bytes:
            continue
        for count, file in enumerate(files[start : start + INPUTS_MAX], 1):
            if (
                file.size_bytes >= small_bytes
                or total_bytes + file.size_bytes > limits.size_bytes
                or file.max_arrival_ms - first.min_arrival_ms > limits.span_ms
            ):
                if total_bytes >= _LAST_GROWTH * largest_bytes:
                    best = count - 1
                break
            total_bytes += file.size_bytes
            largest_bytes = max(largest_bytes, file.size_bytes)
            if eager or (count >= files_min and total_bytes >= _GROWTH * largest_bytes):
                best = count
        if best > 1:
            return files[start : start + best]
    return ()
