"""Hash the keys of records, and find records by those hashes. A null key hashes as an empty one.

The hash is 64-bit FNV-1a, followed by the finaliser of SplitMix64. Files store parts of it, so it
can never change.
"""

import cython

from tierlog.records.errors import InvalidBatch

if not cython.compiled:
    Int = int
    Bool = bool
    Unsigned = int
    Word = int
    Bytes = memoryview
    Int32s = memoryview
    Hashes = memoryview
    HashesOut = memoryview
    WordsOut = memoryview
    ShortsOut = memoryview

_FNV_BASIS = cython.declare(Unsigned, 0xCBF29CE484222325)
_FNV_PRIME = cython.declare(Unsigned, 0x100000001B3)
_FIRST_MIX = cython.declare(Unsigned, 0xBF58476D1CE4E5B9)
_SECOND_MIX = cython.declare(Unsigned, 0x94D049BB133111EB)
_MURMUR_SEED = cython.declare(Word, 0x9747B28C)
_MURMUR_FACTOR = cython.declare(Word, 0x5BD1E995)


@cython.final
@cython.cclass
class Keys:
    """A cursor over byte strings in `data`. The current one has `size` bytes from `at`."""

    data: Bytes
    at: Int
    size: Int
    record_end: Int

    def __init__(self, data: Bytes) -> None:
        self.data = data

    def hash_whole(self) -> int:
        self.at, self.size = 0, len(self.data)
        hashed: Unsigned = self.hashed()
        return hashed

    def hash_column(self, ends: Int32s, out: HashesOut) -> None:
        """`data` and `ends` are the buffers of an Arrow binary array."""
        row: Int
        with cython.nogil:
            for row in range(len(out)):
                self.at, self.size = ends[row], ends[row + 1] - ends[row]
                out[row] = self.hashed()

    def partition_column(self, ends: Int32s, partitions: Int, out: WordsOut) -> None:
        """The same for each key's partition, as Kafka's Java client chooses it."""
        row: Int
        for row in range(len(out)):
            self.at, self.size = ends[row], ends[row + 1] - ends[row]
            out[row] = (self.murmur2() & 0x7FFFFFFF) % partitions

    def hash_records(self, out: HashesOut, partition: Int, partitions: Int) -> int:
        """`data` is the records of a valid batch.

        Stops at a key whose partition is another, and returns that. Else returns `partition`.
        """
        row: Int
        for row in range(len(out)):
            self.next_key()
            out[row] = self.hashed()
            if partitions > 1 and self.size >= 0:
                own: Int = (self.murmur2() & 0x7FFFFFFF) % partitions
                if own != partition:
                    return own
        return partition

    def skip_records(self, count: Int) -> int:
        """Returns the position after them."""
        _: Int
        for _ in range(count):
            self.next_key()
        return self.record_end

    @cython.cfunc
    @cython.exceptval(-1)
    def next_key(self) -> Bool:
        self.at = self.record_end
        size: Int = self.number()
        self.record_end = self.at + size
        self.at += 1
        self.number()
        self.number()
        self.size = self.number()
        if self.at + self.size > self.record_end:
            raise InvalidBatch("a key runs past its record")
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def number(self) -> Int:
        bits: Unsigned = 0
        shift: Int
        for shift in range(0, 64, 7):
            self.at += 1
            bits |= cython.cast(Unsigned, self.data[self.at - 1] & 0x7F) << shift
            if self.data[self.at - 1] < 0x80:
                break
        half: Int = bits >> 1
        return ~half if bits & 1 else half

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(1, check=True)
    def hashed(self) -> Unsigned:
        state: Unsigned = _FNV_BASIS
        at: Int
        for at in range(self.at, self.at + self.size):
            state = (state ^ self.data[at]) * _FNV_PRIME
        state = (state ^ state >> 30) * _FIRST_MIX
        state = (state ^ state >> 27) * _SECOND_MIX
        return state ^ state >> 31

    @cython.cfunc
    @cython.exceptval(1, check=True)
    def murmur2(self) -> Word:
        state: Word = _MURMUR_SEED ^ cython.cast(Word, self.size)
        word: Word = 0
        count: Int
        for count in range(self.size):
            word |= cython.cast(Word, self.data[self.at + count]) << 8 * (count & 3)
            if count & 3 == 3:
                word *= _MURMUR_FACTOR
                state = state * _MURMUR_FACTOR ^ (word ^ word >> 24) * _MURMUR_FACTOR
                word = 0
        if self.size & 3:
            state = (state ^ word) * _MURMUR_FACTOR
        state = (state ^ state >> 13) * _MURMUR_FACTOR
        return state ^ state >> 15


@cython.final
@cython.cclass
class HashTable:
    """The rows that have a hash, of which it keeps 32 bits. Rows count from 0 as they are added.

    `capacity` is a power of two up to 32,768. Rows of one bucket are chained, the newest first; a
    link is a row plus one, and 0 ends the chain.
    """

    rows = cython.declare(Int, visibility="readonly")
    capacity = cython.declare(Int, visibility="readonly")
    tags: WordsOut
    links: ShortsOut
    heads: ShortsOut

    def __init__(self, capacity: Int) -> None:
        self.capacity = capacity
        self.tags = memoryview(bytearray(4 * capacity)).cast("I")
        self.links = memoryview(bytearray(2 * capacity)).cast("H")
        self.heads = memoryview(bytearray(2 * capacity)).cast("H")

    def add(self, hashes: Hashes) -> int:
        """Returns how many of them had room."""
        count: Int = min(len(hashes), self.capacity - self.rows)
        at: Int
        for at in range(count):
            bucket: Int = hashes[at] >> 32 & self.capacity - 1
            self.tags[self.rows] = cython.cast(Word, hashes[at])
            self.links[self.rows] = self.heads[bucket]
            self.rows += 1
            self.heads[bucket] = self.rows
        return count

    def find(self, hashed: Unsigned, low: Int, high: Int) -> list[int]:
        """The rows from `low` to before `high` that may have the hash, the newest first."""
        found = []
        row: Int = self.heads[hashed >> 32 & self.capacity - 1] - 1
        while row >= max(low, 0):
            if row < high and self.tags[row] == cython.cast(Word, hashed):
                found.append(row)
            row = self.links[row] - 1
        return found
