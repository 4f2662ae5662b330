"""Find the records of stored batches, and the Pulsar entry that each belongs to."""

from array import array
from typing import Any

import cython
from cython.cimports.tierlog.records.kernel.wire import Source

from tierlog.records import pulsar_headers as headers
from tierlog.records.batch import BatchHeader
from tierlog.records.errors import InvalidBatch

if not cython.compiled:
    Int = int
    Bool = bool

_MARK = cython.declare(bytes, headers.MARK.encode())
_ORDERING_KEY = cython.declare(bytes, headers.ORDERING_KEY.encode())
_DELIVER_AT = cython.declare(bytes, headers.DELIVER_AT.encode())
_BATCHED = cython.declare(Int, headers.BATCHED)
_BATCH_MESSAGES_MAX = cython.declare(Int, headers.BATCH_MESSAGES_MAX)
_MARK_BYTES_MIN = cython.declare(Int, 9)
_WORD = cython.declare(Int, 0xFFFFFFFF)


class Rows:
    """One row for each of `count` records in `data`. A mark counts if it has one of the `salts`.

    `starts` has the place of a record's key, and `marks` that of its mark's length, or else 0. The
    batch size of a lone message is 0.
    """

    def __init__(self, data: bytes, count: Int, salts: list[int]) -> None:
        self.source, self.salts = Source(data), salts
        self.count, self.may_delay, self.size = 0, False, 0
        columns: list[Any] = [array("q", [0]) * (count + 1) for _ in range(6)]
        self.offsets, self.entries, self.batch_sizes, self.timestamps = columns[:4]
        self.starts, self.marks = columns[4:]

    def add(self, header: BatchHeader) -> None:
        """The next batch in `data`, which holds only the records."""
        source: Source = self.source
        base_offset: Int = header.base_offset
        base_timestamp: Int = header.base_timestamp
        append_time: Int = header.max_timestamp if header.log_append_time else -1
        row: Int
        for row in range(self.count, self.count + header.record_count):
            end: Int = source.zigzag()
            end += source.at
            source.skip(1)
            timestamp: Int = base_timestamp + source.zigzag()
            self.timestamps[row] = timestamp if append_time < 0 else append_time
            self.offsets[row] = base_offset + source.zigzag()
            self.entries[row], self.starts[row] = self.offsets[row], source.at
            self.string()
            self.string()
            left: Int = source.zigzag()
            while left > 0:
                left -= 1
                name_at: Int = self.string()
                if source.holds(name_at, self.size, _DELIVER_AT):
                    self.may_delay = True
                if left == 0 and source.holds(name_at, self.size, _MARK):
                    self.read_mark(row, source.at, end)
                    source.at = end
                else:
                    self.string()
            if source.at != end:
                raise InvalidBatch("bytes follow the last header of a record")
            self.count = row + 1

    def entry_from(self, offset: Int) -> tuple[int, int, int] | None:
        """Of the first record from `offset` on: its offset, its entry and its batch size."""
        row: Int = self.find(offset)
        if row == self.count:
            return None
        return self.offsets[row], self.entries[row], self.batch_sizes[row]

    def has_one_key(self, entry: Int) -> Bool:
        """Whether a key-shared subscription keeps the entry's records together."""
        row: Int = self.find(entry)
        at: Int = self.find_routing_key(row)
        key: bytes = self.source.part(at, self.size)
        has_key: Bool = self.size >= 0
        row += 1
        while row < self.count and self.entries[row] == entry:
            at = self.find_routing_key(row)
            if not (has_key and self.source.holds(at, self.size, key)):
                return False
            row += 1
        return True

    def string(self) -> Int:
        """Pass one, and return where it begins. `size` is then its length, or -1 for null."""
        self.size = self.source.zigzag()
        return self.source.skip(max(self.size, 0))

    def find(self, offset: Int) -> Int:
        low: Int = 0
        high: Int = self.count
        while low < high:
            middle: Int = (low + high) >> 1
            if self.offsets[middle] < offset:
                low = middle + 1
            else:
                high = middle
        return low

    def find_routing_key(self, row: Int) -> Int:
        """As `string` would give it."""
        self.source.at = self.starts[row]
        at: Int = self.string()
        size: Int = self.size
        self.string()
        for _ in range(self.source.zigzag()):
            name_at: Int = self.string()
            is_key: Bool = self.source.holds(name_at, self.size, _ORDERING_KEY)
            value_at: Int = self.string()
            if is_key and self.size > 0:
                at, size = value_at, self.size
        self.size = size
        return at

    def read_mark(self, row: Int, at: Int, end: Int) -> Bool:
        """Any client can write a header of that name, so nothing in it is taken on trust."""
        source: Source = self.source
        if source.zigzag() < _MARK_BYTES_MIN:
            return False
        source.end = end
        try:
            flags: Int = source.number()
            seal: Int = source.word()
            index: Int = source.number()
            size: Int = source.number()
            source.number()
            source.number()
        except InvalidBatch:
            return False
        finally:
            source.end = len(source.data)
        if not 0 <= index < size <= (_BATCH_MESSAGES_MAX if flags & _BATCHED else 1):
            return False
        entry: Int = self.offsets[row] - index
        size = size if flags & _BATCHED else 0
        if entry < 0 or (seal - entry) & _WORD not in self.salts:
            return False
        follows: Bool = row > 0 and entry <= self.offsets[row - 1]
        if follows and (self.entries[row - 1] != entry or self.batch_sizes[row - 1] != size):
            return False
        self.entries[row], self.batch_sizes[row], self.marks[row] = entry, size, at
        return True
