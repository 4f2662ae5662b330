"""Keeping a manifest short: its older files go into pages, and full rows of pages into pages.

The levels never rise along the manifest's list, and a page lists one level only. A change writes
new pages on the way to its files, and leaves all others as they are.
"""

import itertools
from collections.abc import Awaitable, Callable, Sequence

from offloader.context import Superseded
from tierlog.cold.manifest import ColdFile, Listed, Page
from tierlog.cold.pages import OpenPage, level_of, overlaps

SavePages = Callable[[Sequence[Sequence[Listed]]], Awaitable[list[Page]]]


class Tree:
    """For one attempt at a commit. A page lists from half of `width` to one and a half."""

    def __init__(self, open_page: OpenPage, save_pages: SavePages, width: int) -> None:
        self.dropped: list[Page] = []
        self._open = open_page
        self._save = save_pages
        self._width = width

    async def fold(self, files: Sequence[Listed]) -> list[Listed]:
        """The latest files stay out, since they are the ones that merge."""
        rows = {level: list(row) for level, row in itertools.groupby(files, level_of)}
        level = 0
        while level <= max(rows, default=0):
            row, width = rows.get(level, []), self._width
            if count := max(len(row) // width - (level == 0), 0) * width:
                groups = [row[at : at + width] for at in range(0, count, width)]
                rows[level] = row[count:]
                rows[level + 1] = [*rows.get(level + 1, ()), *await self._save(groups)]
            level += 1
        return [each for level in sorted(rows, reverse=True) for each in rows[level]]

    async def splice(
        self, files: Sequence[Listed], old: Sequence[ColdFile], new: Sequence[ColdFile]
    ) -> list[Listed]:
        """With `new` in place of the neighbours `old`. Raises Superseded if one has gone."""
        found: list[ColdFile] = []
        spliced = await self._splice(files, old, new, found, is_root=True)
        if [file.name for file in found] != [file.name for file in old]:
            raise Superseded("a file was replaced while it was being rewritten")
        return spliced

    async def _splice(
        self,
        files: Sequence[Listed],
        old: Sequence[ColdFile],
        new: Sequence[ColdFile],
        found: list[ColdFile],
        is_root: bool = False,
    ) -> list[Listed]:
        spliced: list[Listed | list[Listed]] = []
        for each in files:
            if not overlaps(each, old[0].first_offset, old[-1].end_offset):
                spliced.append(each)
            elif isinstance(each, Page):
                spliced.append(await self._splice(await self._drop(each), old, new, found))
            else:
                spliced += () if found else new
                found.append(each)
        return await self._pack(spliced, is_root)

    async def _pack(self, items: list[Listed | list[Listed]], is_root: bool) -> list[Listed]:
        """Each inner list is what a page has become."""
        packed: list[Listed] = []
        rest = [each for each in reversed(items) if each != []]
        while rest:
            if not isinstance(contents := rest.pop(), list):
                packed.append(contents)
                continue
            level = level_of(contents[0]) + 1
            while self._is_thin(contents) and rest and _level(rest[-1]) == level:
                contents += await self._contents(rest.pop())
            if self._is_thin(contents) and packed and level_of(packed[-1]) == level:
                contents[:0] = await self._contents(packed.pop())
            if is_root and self._is_thin(contents):
                packed += contents
            else:
                packed += await self._save(self._divided(contents))
        return packed

    def _is_thin(self, contents: Sequence[Listed]) -> bool:
        return len(contents) <= self._width // 2

    def _divided(self, contents: Sequence[Listed]) -> list[Sequence[Listed]]:
        count = max(round(len(contents) / self._width), 1)
        edges = [len(contents) * number // count for number in range(count + 1)]
        return [contents[first:end] for first, end in itertools.pairwise(edges)]

    async def _contents(self, item: Listed | list[Listed]) -> Sequence[Listed]:
        if isinstance(item, Page):
            return await self._drop(item)
        return item if isinstance(item, list) else [item]

    async def _drop(self, page: Page) -> Sequence[Listed]:
        self.dropped.append(page)
        return await self._open(page)


def _level(item: Listed | list[Listed]) -> int:
    return level_of(item[0]) + 1 if isinstance(item, list) else level_of(item)
