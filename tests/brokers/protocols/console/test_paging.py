"""Pages against a list, with any gaps, any lengths of reads, and any moment for time to be up."""

import random
from bisect import bisect_left
from typing import NamedTuple

import pytest

from brokers.protocols.console.paging import Page, Pager

COUNT = 25


class Row(NamedTuple):
    offset: int


class Log:
    def __init__(self, offsets, reach, reads_max):
        self.offsets, self.reach, self.reads_max, self.reads = offsets, reach, reads_max, 0

    def pager(self):
        self.reads = 0
        return Pager(self.read, lambda: self.reads >= self.reads_max)

    async def read(self, first, end, count):
        """As a tier does it: a gap costs nothing."""
        assert first < end
        self.reads += 1
        at, taken = bisect_left(self.offsets, first), min(count, self.reach())
        reached = min([end, *self.offsets[at + taken : at + taken + 1]])
        return Page([Row(n) for n in self.offsets[at : at + taken] if n < end], first, reached)


@pytest.mark.parametrize("reads_max", [1, 3, 10**6])
async def test_pages_in_either_direction_hold_each_record_once(reads_max):
    for seed in range(60):
        dice, offsets, end = random.Random(seed), [], 0
        for _ in range(dice.randrange(6)):
            step, end = dice.choice([1, 1, 2, 30]), end + dice.choice([0, 3, 200])
            offsets += range(end, end := end + step * dice.randrange(70), step)
        end += dice.choice([0, 1, 100])
        log = Log(offsets, lambda dice=dice: dice.choice([1, 2, 40]), reads_max)

        older, newer = [Page([], end, end)], [Page([], 0, 0)]
        while (edge := older[-1].first_offset) > 0:
            older.append(await log.pager().before(0, edge, COUNT))
            assert older[-1].first_offset < edge == older[-1].end_offset
        while (edge := newer[-1].end_offset) < end:
            newer.append(await log.pager().after(edge, end, COUNT))
            assert newer[-1].first_offset == edge < newer[-1].end_offset
        for pages in (older[::-1], newer):
            assert [row.offset for page in pages for row in page.rows] == offsets, seed
        if reads_max > 3:
            sizes = [min(COUNT, left) for left in range(len(offsets), 0, -COUNT)] or [0] * (end > 0)
            for pages in (older, newer):
                assert [len(page.rows) for page in pages[1:]] == sizes, seed


async def test_a_huge_gap_after_many_records_takes_few_reads():
    log = Log(range(10**9), lambda: 1000, 10**6)
    page = await log.pager().before(0, 10**12, COUNT)
    assert [row.offset for row in page.rows] == list(range(10**9 - COUNT, 10**9))
    assert log.reads < 70
