"""Which small files to merge next.

A merge must make its largest input grow by a factor, so a row is rewritten a number of times that
is only logarithmic in the target size, and as few small files are left.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from offloader.files.editor import Editor
from offloader.files.limits import FileLimits, file_limits
from tierlog.cold.manifest import ColdFile, Listed, Page

INPUTS_MAX = 256
TINY_FILES_FACTOR = 5
"""A merge takes five writes however little it holds, so tiny files wait for more neighbours."""
_TINY_SHARE = 64
_GROWTH = 3
_LAST_GROWTH = 1.5
"""Enough for a run that no later file can join."""


class Mergeable(Protocol):
    @property
    def size_bytes(self) -> int: ...

    @property
    def min_arrival_ms(self) -> int: ...

    @property
    def max_arrival_ms(self) -> int: ...


F = TypeVar("F", bound=Mergeable)


async def files_to_merge(editor: Editor, eager_offset: int) -> Sequence[ColdFile]:
    """Files that start before `eager_offset` merge even if that is not due. So do those in a page,
    since no later file will join them."""
    config, blocking = editor.context.config, editor.context.runtime.blocking
    limits = file_limits(editor.topic.settings, config)
    latest = [each for each in editor.manifest.files if isinstance(each, ColdFile)]
    early = [file for file in latest if file.first_offset < eager_offset]
    files_min = config.merge_files_min

    def plan() -> Sequence[ColdFile]:
        return plan_merge(early, limits, files_min, eager=True) or plan_merge(
            latest, limits, files_min, tiny_bytes=limits.size_bytes // _TINY_SHARE
        )

    async def in_pages(files: Sequence[Listed]) -> Sequence[ColdFile]:
        for page in (each for each in files if isinstance(each, Page)):
            if page.neighbours_bytes is not None and page.neighbours_bytes < _small_bytes(limits):
                below = await editor.open_page(page)
                own = [each for each in below if isinstance(each, ColdFile)]
                if run := plan_merge(own, limits, files_min, eager=True) or await in_pages(below):
                    return run
        return ()

    return (len(latest) > 1 and await blocking(plan)) or await in_pages(editor.manifest.files)


def plan_merge(
    files: Sequence[F],
    limits: FileLimits,
    files_min: int,
    *,
    eager: bool = False,
    tiny_bytes: int = 0,
) -> Sequence[F]:
    """A run of neighbours, or none. If `eager`, any two small files are worth it."""
    small_bytes = _small_bytes(limits)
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
            is_enough = count >= files_min * (TINY_FILES_FACTOR if total_bytes < tiny_bytes else 1)
            if eager or (is_enough and total_bytes >= _GROWTH * largest_bytes):
                best = count
        else:
            if not best and not is_enough and start + INPUTS_MAX >= len(files):
                break  # A later start has even fewer.
        if best > 1:
            return files[start : start + best]
    return ()


def _small_bytes(limits: FileLimits) -> int:
    return limits.size_bytes // 4
