"""Turn Arrow columns back into the records of a batch."""

from typing import Any

import cython
from cython.cimports.libc.string import memcpy

from tierlog.records.kernel import RELEASE_GIL_BYTES

if not cython.compiled:
    Bool = bool
    Int = int
    Unsigned = int
    Bytes = memoryview
    Int32s = memoryview
    Int64s = memoryview
    BytesOut = memoryview


@cython.final
@cython.cclass
class Sink:
    """Writes to `data`. If that is empty it only counts, so one routine measures and writes."""

    data: BytesOut
    writing: Bool
    at: Int

    def __init__(self, data: BytesOut) -> None:
        self.data = data
        self.writing = len(data) > 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def varint(self, number: Int) -> Bool:
        rest: Unsigned = number
        rest = ~(rest << 1) if number < 0 else rest << 1
        while True:
            if self.writing:
                self.data[self.at] = rest & 0x7F | (0x80 if rest > 0x7F else 0)
            self.at += 1
            rest >>= 7
            if not rest:
                return True


@cython.final
@cython.cclass
class Strings:
    """The buffers of an Arrow binary array that starts at index `first`. An empty `present`
    means that none is null."""

    present: Bytes
    ends: Int32s
    data: Bytes
    first: Int

    def __init__(self, present: Bytes, ends: Int32s, data: Bytes, first: Int) -> None:
        self.present, self.ends, self.data, self.first = present, ends, data, first

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def put(self, index: Int, sink: Sink) -> Bool:
        index += self.first
        if len(self.present) and not self.present[index >> 3] & (1 << (index & 7)):
            sink.varint(-1)
            return True
        at: Int = self.ends[index]
        size: Int = self.ends[index + 1] - at
        if size < 0 or at + size > len(self.data):
            raise IndexError("a string lies outside its column")
        sink.varint(size)
        if sink.writing and size:
            if sink.at + size > len(sink.data):
                raise IndexError("a batch is too small")
            memcpy(cython.address(sink.data[sink.at]), cython.address(self.data[at]), size)
        sink.at += size
        return True


@cython.final
@cython.cclass
class Rows:
    """Cuts rows into batches: `plan` one, `write` it, and so on. Times are milliseconds."""

    offsets: Int64s
    timestamps: Int64s
    timestamp_types: Int32s
    header_ends: Int32s
    keys: Strings
    values: Strings
    header_keys: Strings
    header_values: Strings
    counter: Sink
    base_offset: Int
    first_row = cython.declare(Int, visibility="readonly")
    end_row = cython.declare(Int, visibility="readonly")
    size = cython.declare(Int, visibility="readonly")
    max_timestamp = cython.declare(Int, visibility="readonly")

    def __init__(self, numbers: tuple[Any, ...], strings: tuple[Strings, ...]) -> None:
        self.offsets, self.timestamps, self.timestamp_types, self.header_ends = numbers
        self.keys, self.values, self.header_keys, self.header_values = strings
        self.counter = Sink(memoryview(bytearray()))

    def plan(self, base_offset: Int, end_offset: Int, bytes_max: Int) -> None:
        """Choose the next rows: those before `end_offset` that fit, and at least one."""
        self.base_offset = base_offset
        self.first_row = self.end_row
        self.max_timestamp = self.timestamps[self.first_row]
        self.size = 0
        append_time: Bool = self.timestamp_types[self.first_row]
        row: Int
        for row in range(self.first_row, len(self.offsets)):
            # A batch has one kind of timestamp, and with LogAppendTime only one timestamp.
            if self.offsets[row] >= end_offset or self.timestamp_types[row] != append_time:
                break
            if append_time and self.timestamps[row] != self.max_timestamp:
                break
            self.counter.varint(self.measure(row))
            if self.size and self.size + self.counter.at > bytes_max:
                break
            self.size += self.counter.at
            self.max_timestamp = max(self.max_timestamp, self.timestamps[row])
            self.end_row = row + 1

    def write(self, data: BytesOut) -> None:
        sink: Sink = Sink(data)
        if self.size >= RELEASE_GIL_BYTES:
            with cython.nogil:
                self.put_rows(sink)
        else:
            self.put_rows(sink)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def put_rows(self, sink: Sink) -> Bool:
        row: Int
        for row in range(self.first_row, self.end_row):
            sink.varint(self.measure(row))
            self.put(row, sink)
        return True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def measure(self, row: Int) -> Int:
        self.counter.at = 0
        self.put(row, self.counter)
        return self.counter.at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def put(self, row: Int, sink: Sink) -> Bool:
        sink.varint(0)  # The attributes: one zero byte.
        sink.varint(self.timestamps[row] - self.timestamps[self.first_row])
        sink.varint(self.offsets[row] - self.base_offset)
        self.keys.put(row, sink)
        self.values.put(row, sink)
        sink.varint(self.header_ends[row + 1] - self.header_ends[row])
        header: Int
        for header in range(self.header_ends[row], self.header_ends[row + 1]):
            self.header_keys.put(header, sink)
            self.header_values.put(header, sink)
        return True
