import itertools
import random

import pytest

from offloader.context import Superseded
from offloader.files.tree import Tree
from tierlog.cold.manifest import ColdFile, Page
from tierlog.cold.pages import describe_page, find_files, level_of, overlaps


class Shelf:
    def __init__(self, width):
        self.pages, self.width, self.opened = {}, width, 0
        self._names = map(str, itertools.count())

    def tree(self):
        return Tree(self.open, self._save, self.width)

    def file(self, first_offset, end_offset):
        numbers = ("size_bytes", "crc32c", "footer_bytes", "footer_crc32c", "rows")
        times = ("min_timestamp_ms", "max_timestamp_ms", "min_arrival_ms", "max_arrival_ms")
        fields = dict.fromkeys(numbers, 1) | dict.fromkeys(times, first_offset)
        name = next(self._names)
        return ColdFile(name=name, first_offset=first_offset, end_offset=end_offset, **fields)

    async def open(self, page):
        self.opened += 1
        return self.pages[page.name]

    async def _save(self, groups):
        saved = {next(self._names): tuple(files) for files in groups}
        self.pages |= saved
        return [describe_page(name, files) for name, files in saved.items()]

    def reachable(self, files):
        for page in (each for each in files if isinstance(each, Page)):
            below = self.pages[page.name]
            assert page == describe_page(page.name, below)
            assert {level_of(each) for each in below} == {page.level - 1}
            assert len(below) <= 1.5 * self.width
            yield from (page.name, *self.reachable(below))


@pytest.mark.parametrize("seed", range(30))
async def test_any_changes_leave_the_same_files_as_in_a_plain_list(seed):
    noise = random.Random(seed)
    shelf, plain, root, end = Shelf(noise.choice([2, 3, 4, 8])), [], [], 0
    for _ in range(150):
        tree = shelf.tree()
        if not plain or noise.random() < 0.6:
            new = [shelf.file(end + 8 * n, end + 8 * n + 8) for n in range(noise.randint(1, 12))]
            plain, root, end = [*plain, *new], [*root, *new], new[-1].end_offset
        else:
            at = noise.choice([0, noise.randrange(len(plain))])
            old = plain[at : at + noise.choice([1, 2, 5, 20])]
            offsets = range(old[0].first_offset, old[-1].end_offset)
            firsts = sorted(noise.sample(offsets, min(len(offsets), noise.choice([0, 1, 1, 6]))))
            new = [shelf.file(*pair) for pair in itertools.pairwise([*firsts, offsets.stop])]
            plain[at : at + len(old)] = new
            root = await tree.splice(root, old, new)
        for page in tree.dropped:
            del shelf.pages[page.name]
        root = await tree.fold(root)
        assert await find_files(root, shelf.open) == plain
        assert sorted(shelf.reachable(root)) == sorted(shelf.pages)
        levels = list(map(level_of, root))
        assert levels == sorted(levels, reverse=True)
        assert len(root) < shelf.width * (max(levels, default=0) + 2)


async def test_a_search_or_a_change_opens_one_page_of_each_level():
    shelf = Shelf(8)
    files = [shelf.file(n, n + 1) for n in range(5000)]
    root = await shelf.tree().fold(files)
    assert await find_files(root, shelf.open, lambda f: overlaps(f, 77, 78)) == [files[77]]
    assert shelf.opened == root[0].level == 4
    pages = len(shelf.pages)
    await shelf.tree().splice(root, files[77:79], [shelf.file(77, 79)])
    assert len(shelf.pages) - pages == 4


async def test_a_file_that_is_no_longer_there_is_not_replaced():
    shelf = Shelf(2)
    root = await shelf.tree().fold([shelf.file(n, n + 1) for n in range(20)])
    with pytest.raises(Superseded):
        await shelf.tree().splice(root, [shelf.file(3, 4)], [])
