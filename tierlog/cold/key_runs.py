"""A key run: which of many files may hold a key, so that a search need not ask each one's index.

The object is an array of little-endian u64, with a CRC-32C after every 4,096 and after the last:

    the words, in rising order | the first offset of each slot, and the end of the last

A slot is the range of offsets that one file had. There is a word for each key of each slot: the top
40 bits of the key's hash, and then the slot's number. Rows keep their offsets for as long as they
live, so a run stays right whatever becomes of the files.
"""

import bisect
from array import array
from collections.abc import Awaitable, Callable, Sequence

from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import KeyRun
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt
from tierlog.records.entry import checksum
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import in_parallel

SLOT_BITS = 24
SLOT_MASK = (1 << SLOT_BITS) - 1
BLOCK_NUMBERS = 4096
_NUMBER_BYTES, _CHECKSUM_BYTES = 8, 4
_BLOCK_BYTES = BLOCK_NUMBERS * _NUMBER_BYTES
_STORED_BLOCK_BYTES = _BLOCK_BYTES + _CHECKSUM_BYTES
_CHECKED_BLOCKS = 256
_GUESSES_MAX = 3

ReadBlocks = Callable[[int, int], Awaitable[bytes]]
"""Takes the number of the first block and of the one after the last, and gives their numbers."""


class RunEncoder:
    def __init__(self) -> None:
        self._waiting = b""
        self._blocks = 0

    def add(self, numbers: Buffer, is_last: bool = False) -> bytes:
        """The bytes of the blocks that are complete."""
        data, parts = memoryview(self._waiting + bytes(numbers)), list[Buffer]()
        while len(data) >= _BLOCK_BYTES or (is_last and data):
            block, data = data[:_BLOCK_BYTES], data[_BLOCK_BYTES:]
            parts += block, checksum(block, self._blocks).to_bytes(_CHECKSUM_BYTES)
            self._blocks += 1
        self._waiting = bytes(data)
        return b"".join(parts)


def count_blocks(numbers: int) -> int:
    return -(-numbers // BLOCK_NUMBERS)


async def read_blocks(
    objects: ObjectStore, partition: ColdPartition, run: KeyRun, first: int, end: int
) -> bytes:
    key = partition.file_key(run.name)
    numbers = min(end * BLOCK_NUMBERS, run.words + run.slots + 1) - first * BLOCK_NUMBERS
    size_bytes = numbers * _NUMBER_BYTES + count_blocks(numbers) * _CHECKSUM_BYTES
    data = memoryview(await objects.get_range(key, first * _STORED_BLOCK_BYTES, size_bytes))
    blocks = []
    for number, at in enumerate(range(0, size_bytes, _STORED_BLOCK_BYTES), first):
        stored = data[at : at + _STORED_BLOCK_BYTES]
        block, expected = stored[:-_CHECKSUM_BYTES], int.from_bytes(stored[-_CHECKSUM_BYTES:])
        if len(data) != size_bytes or checksum(block, number) != expected:
            raise Corrupt(f"{objects.url_of(key)} is damaged: it fails its checksum")
        blocks.append(block)
    return b"".join(blocks)


async def check_run(objects: ObjectStore, partition: ColdPartition, run: KeyRun) -> None:
    """Every byte. Raises Corrupt."""
    for first in range(0, count_blocks(run.words + run.slots + 1), _CHECKED_BLOCKS):
        await read_blocks(objects, partition, run, first, first + _CHECKED_BLOCKS)


async def read_numbers(read: ReadBlocks, first: int, end: int) -> memoryview:
    first_block, skipped = divmod(first, BLOCK_NUMBERS)
    data = await read(first_block, count_blocks(end))
    return memoryview(data).cast("Q")[skipped : skipped + end - first]


async def find_words(read: ReadBlocks, run: KeyRun, hashed: int) -> Sequence[int]:
    """Hashes are spread evenly, so a word's value tells about where it lies."""
    low = hashed & ~SLOT_MASK
    high = low + (1 << SLOT_BITS)
    first, end, first_word, end_word, guesses = 0, run.words, 0, 1 << 64, 0
    while first < end:
        guess = first + (end - first) * (low - first_word) // (end_word - first_word)
        # Keys that are in very many slots can mislead every guess.
        middle = guess if (guesses := guesses + 1) <= _GUESSES_MAX else (first + end) // 2
        block = (middle + BLOCK_NUMBERS // 2) // BLOCK_NUMBERS
        start = max((block - 1) * BLOCK_NUMBERS, first)
        stop = min((block + 1) * BLOCK_NUMBERS, end)
        words = await read_numbers(read, start, stop)
        if words[-1] < low:
            first, first_word = stop, words[-1]
        elif words[0] >= low and start > first:
            end, end_word = start, words[0] + 1
        else:
            at = bisect.bisect_left(words, low)
            return await _words_below(read, run, high, words[at:], stop)
    return await _words_below(read, run, high, (), first)


async def _words_below(
    read: ReadBlocks, run: KeyRun, high: int, known: Sequence[int], at: int
) -> Sequence[int]:
    """`known` are the words that end at `at`."""
    words = array("Q", known)
    while at < run.words and (not words or words[-1] < high):
        more = await read_numbers(read, at, min(at + BLOCK_NUMBERS, run.words))
        words.extend(more)
        at += len(more)
    return words[: bisect.bisect_left(words, high)]


async def slot_ranges(read: ReadBlocks, run: KeyRun, words: Sequence[int]) -> list[range]:
    """The offsets of each word's slot."""
    places = [run.words + (word & SLOT_MASK) for word in words]
    numbers = sorted({(at + past) // BLOCK_NUMBERS for at in places for past in (0, 1)})
    found = await in_parallel(read(number, number + 1) for number in numbers)
    blocks = {n: memoryview(data).cast("Q") for n, data in zip(numbers, found, strict=True)}

    def offset_at(place: int) -> int:
        return blocks[place // BLOCK_NUMBERS][place % BLOCK_NUMBERS]

    return [range(offset_at(place), offset_at(place + 1)) for place in places]


def unindexed(runs: Sequence[KeyRun], first_offset: int, end_offset: int) -> list[range]:
    """The parts of that range which no run covers."""
    starts = [first_offset, *(run.end_offset for run in runs)]
    stops = [*(run.first_offset for run in runs), end_offset]
    ranges = zip(starts, stops, strict=True)
    return list(filter(None, (range(max(a, first_offset), min(b, end_offset)) for a, b in ranges)))
