import random
from array import array

import pytest

from tierlog.cold.key_runs import BLOCK_NUMBERS, SLOT_BITS, find_words, slot_ranges
from tierlog.cold.manifest import KeyRun

SLOTS = 9000


class Run:
    def __init__(self, slots_by_hash):
        words = sorted(top << SLOT_BITS | n for top, own in slots_by_hash.items() for n in own)
        self.numbers = array("Q", [*words, *range(0, 10 * SLOTS + 1, 10)])
        self.run, self.reads = KeyRun("", 0, 10 * SLOTS, len(words), SLOTS, 0), 0

    async def read(self, first, end):
        self.reads += 1
        return self.numbers[first * BLOCK_NUMBERS : end * BLOCK_NUMBERS].tobytes()

    async def slots(self, top):
        words = await find_words(self.read, self.run, top << SLOT_BITS | 5)
        return [each.start // 10 for each in await slot_ranges(self.read, self.run, words)]


@pytest.mark.parametrize("seed", range(6))
async def test_each_key_has_exactly_its_slots_however_uneven_the_keys_are(seed):
    noise = random.Random(seed)
    rare = {noise.getrandbits(40): [noise.randrange(SLOTS)] for _ in range(10 ** (seed % 5))}
    busy = {top: list(range(SLOTS)) for top in [0, 2**40 - 1, *noise.sample(list(rare), 1)][:seed]}
    run = Run(keys := rare | busy)
    for top in [*list(rare)[:200], *busy, *(noise.getrandbits(40) for _ in range(50))]:
        assert await run.slots(top) == keys.get(top, [])


async def test_a_search_among_many_keys_takes_few_reads():
    noise = random.Random(0)
    run = Run(keys := {noise.getrandbits(40): [7] for _ in range(200_000)})
    for top in list(keys)[:100]:
        assert await run.slots(top) == [7]
    assert run.reads <= 2.2 * 100
