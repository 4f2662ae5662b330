"""Walk the records of one batch, checking each."""

from typing import Any

import cython
from cython.cimports.libc.string import memcpy

from tierlog.records.batch import BatchHeader
from tierlog.records.errors import InvalidBatch, InvalidTimestamp
from tierlog.records.kernel import RELEASE_GIL_BYTES

if not cython.compiled:
    Int = int
    Bool = bool
    Unsigned = int
    Bytes = memoryview
    BytesOut = memoryview
    Int32sOut = memoryview
    Int64sOut = memoryview

TIMESTAMP_MS_MAX = 253_402_300_799_999
"""The end of the year 9999, where the timestamps of Spark and Python end."""
_TIMESTAMP_MS_MAX = cython.declare(Int, TIMESTAMP_MS_MAX)
HEADERS_MAX = 10_000
"""Of a new record. An older one with more keeps them packed."""
_HEADERS_MAX = cython.declare(Int, HEADERS_MAX)
HEADER_OBJECT_BYTES = 150
"""What a header takes as Python objects, beside its key and value."""
_HEADER_OBJECT_BYTES = cython.declare(Int, HEADER_OBJECT_BYTES)
_STEP_BYTES = cython.declare(Int, 1 << 20)
"""Python objects are made until they take this much."""


def is_utf8(data: Bytes, at: Int, end: Int) -> Bool:
    while at < end:
        point: Int = data[at]
        at += 1
        if point < 0x80:
            continue
        more: Int = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
        if not 0xC0 <= point < 0xF8 or at + more > end:
            return False
        least: Int = 0x80 if more == 1 else 0x800 if more == 2 else 0x10000
        point &= 0x3F >> more
        for _ in range(more):
            if data[at] & 0xC0 != 0x80:
                return False
            point = point << 6 | data[at] & 0x3F
            at += 1
        if not least <= point <= 0x10FFFF or 0xD800 <= point <= 0xDFFF:
            return False
    return True


@cython.final
@cython.cclass
class Records:
    """A cursor, good for one walk. `size` is the length of the byte string that ends at `at`."""

    data: Bytes
    at: Int
    size: Int
    record_end: Int
    record_bytes: Int
    records_left: Int
    headers_left: Int
    base_offset: Int
    span: Int
    base_timestamp: Int
    append_time: Int
    offset_delta: Int
    timestamp: Int
    large: Bool

    def __init__(self, header: BatchHeader, data: Bytes) -> None:
        if not -1 <= header.base_timestamp <= TIMESTAMP_MS_MAX:
            raise InvalidTimestamp("a timestamp is not in the years 1970 to 9999")
        self.data = data
        self.records_left = header.record_count
        self.base_offset = header.base_offset
        self.span = header.span
        self.base_timestamp = header.base_timestamp
        self.append_time = header.max_timestamp if header.log_append_time else -1
        self.offset_delta = -1
        self.large = len(data) >= RELEASE_GIL_BYTES

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def varint(self, bits_max: Int) -> Int:
        zigzag: Unsigned = 0
        shift: Int = 0
        while self.at < self.record_end and shift < bits_max:
            byte: Unsigned = self.data[self.at]
            self.at += 1
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                # Clients disagree on what bits past the width mean.
                if bits_max - shift < 7 and byte >> (bits_max - shift):
                    break
                half: Int = zigzag >> 1
                return ~half if zigzag & 1 else half
            shift += 7
        raise InvalidBatch("a number in a record is cut short or too long")

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def string(self) -> Int:
        self.size = self.varint(32)
        if not -1 <= self.size <= self.record_end - self.at:
            raise InvalidBatch("a key, value or header runs past its record")
        self.at += max(self.size, 0)
        return self.size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def next_record(self) -> Bool:
        """Move to the next record's key. Two strings and `begin_headers` must follow."""
        self.record_end = len(self.data)
        if (self.records_left <= 0) != (self.at == self.record_end):
            raise InvalidBatch("a batch does not hold as many records as it claims")
        if self.records_left <= 0:
            return False
        self.records_left -= 1
        size: Int = self.varint(32)
        if not 0 < size <= self.record_end - self.at:
            raise InvalidBatch("a record runs past its batch")
        self.record_bytes = size
        self.record_end = self.at + size
        if self.data[self.at]:
            raise InvalidBatch("a record has attributes, and Kafka defines none")
        self.at += 1
        delta: Int = self.varint(64)
        if not -1 - self.base_timestamp <= delta <= _TIMESTAMP_MS_MAX - self.base_timestamp:
            raise InvalidTimestamp("a timestamp is not in the years 1970 to 9999")
        self.timestamp = self.base_timestamp + delta if self.append_time < 0 else self.append_time
        delta = self.varint(32)
        if not self.offset_delta < delta < self.span:
            raise InvalidBatch("the offsets of a batch's records are out of order")
        self.offset_delta = delta
        return True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def begin_headers(self) -> Int:
        self.headers_left = self.varint(32)
        if self.headers_left < 0:
            raise InvalidBatch("a record has a negative number of headers")
        return self.headers_left

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def next_header(self) -> Bool:
        """Move past the next header's key. One string must follow."""
        if self.headers_left == 0:
            if self.at != self.record_end:
                raise InvalidBatch("bytes follow the last header of a record")
            return False
        self.headers_left -= 1
        if self.string() < 0 or not is_utf8(self.data, self.at - self.size, self.at):
            raise InvalidBatch("a header key is null or not UTF-8")
        return True

    @cython.cfunc
    def last_string(self) -> Any:
        if self.size <= 0:
            return b"" if self.size == 0 else None
        start = cython.address(self.data[self.at - self.size])
        return cython.cast(cython.p_const_char, start)[: self.size]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def skip_until(self, timestamp_ms: Int, from_offset: Int) -> Bool:
        while self.next_record():
            offset: Int = self.base_offset + self.offset_delta
            if self.timestamp >= timestamp_ms and offset >= from_offset:
                return True
            self.at = self.record_end
        return False

    def find(self, timestamp_ms: Int, from_offset: Int) -> tuple[int, int] | None:
        found: Bool
        if self.large:
            with cython.nogil:
                found = self.skip_until(timestamp_ms, from_offset)
        else:
            found = self.skip_until(timestamp_ms, from_offset)
        return (self.base_offset + self.offset_delta, self.timestamp) if found else None

    def to_tuples(self, count_max: Int, from_offset: Int) -> list[Any]:
        """(key, value, headers, timestamp, offset) for the next records. Empty at the end.

        Headers past HEADERS_MAX come as their count and their bytes, in a list that ends there.
        """
        records: list[Any] = []
        room: Int = _STEP_BYTES
        while len(records) < count_max and room > 0 and self.next_record():
            offset = self.base_offset + self.offset_delta
            if offset < from_offset:
                self.at = self.record_end
                continue
            room -= self.record_end - self.at
            self.string()
            key = self.last_string()
            self.string()
            value = self.last_string()
            room -= self.begin_headers() * _HEADER_OBJECT_BYTES
            if self.headers_left > _HEADERS_MAX:
                self.size, self.at = self.record_end - self.at, self.record_end
                packed = [self.headers_left, self.last_string()]
                records.append((key, value, packed, self.timestamp, offset))
                break
            headers = []
            while self.next_header():
                headers.append(self.header_tuple())
            records.append((key, value, tuple(headers), self.timestamp, offset))
        return records

    @cython.cfunc
    def header_tuple(self) -> Any:
        name = self.last_string().decode()
        self.string()
        return name, self.last_string()

    def cut(self, bytes_max: Int, row_bytes: Int) -> tuple[int, int]:
        """Pass records until they take `bytes_max`, with `row_bytes` added to each.

        Returns their count, and where they end.
        """
        count: Int = 0
        with cython.nogil:
            while bytes_max > 0 and self.next_record():
                count += 1
                bytes_max -= self.record_end - self.at + row_bytes
                self.at = self.record_end
        return count, self.at

    def enter_headers(self, count: Int) -> None:
        """`data` is nothing but `count` headers, for `header_tuples` or `last_header`."""
        self.record_end, self.headers_left = len(self.data), count

    def header_tuples(self) -> list[Any]:
        """The next few. Empty at the end."""
        headers: list[Any] = []
        end: Int = self.at + _STEP_BYTES
        while self.at + len(headers) * _HEADER_OBJECT_BYTES < end and self.next_header():
            headers.append(self.header_tuple())
        return headers

    def last_header(self, name: Bytes, value: Bytes, any_value: Bool) -> list[Any]:
        """The last one with that name and value, if there is one."""
        found: Int = -1
        start: Int = 0
        with cython.nogil:
            while self.next_header():
                named: Bool = self.last_string_is(name)
                self.string()
                if named and (any_value or self.last_string_is(value)):
                    found = start
                start = self.at
        if found < 0:
            return []
        self.at = found
        self.string()
        return [self.header_tuple()]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def last_string_is(self, wanted: Bytes) -> Bool:
        if self.size != len(wanted):
            return False
        at: Int = 0
        while at < self.size and wanted[at] == self.data[self.at - self.size + at]:
            at += 1
        return at == self.size


@cython.final
@cython.cclass
class Totals:
    """What a walk over batches finds: enough to size their columns."""

    rows = cython.declare(Int, visibility="readonly")
    headers = cython.declare(Int, visibility="readonly")
    most_headers = cython.declare(Int, visibility="readonly")
    key_bytes = cython.declare(Int, visibility="readonly")
    value_bytes = cython.declare(Int, visibility="readonly")
    header_key_bytes = cython.declare(Int, visibility="readonly")
    header_value_bytes = cython.declare(Int, visibility="readonly")
    largest_record_bytes = cython.declare(Int, visibility="readonly")
    min_timestamp_ms = cython.declare(Int, visibility="readonly")
    max_timestamp_ms = cython.declare(Int, visibility="readonly")

    def __init__(self) -> None:
        self.min_timestamp_ms = self.max_timestamp_ms = -1

    def add(self, records: Records) -> None:
        if records.large:
            with cython.nogil:
                self.walk(records)
        else:
            self.walk(records)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def walk(self, records: Records) -> Bool:
        while records.next_record():
            self.rows += 1
            self.largest_record_bytes = max(self.largest_record_bytes, records.record_bytes)
            if self.min_timestamp_ms < 0 or 0 <= records.timestamp < self.min_timestamp_ms:
                self.min_timestamp_ms = records.timestamp
            self.max_timestamp_ms = max(self.max_timestamp_ms, records.timestamp)
            self.key_bytes += max(records.string(), 0)
            self.value_bytes += max(records.string(), 0)
            self.headers += records.begin_headers()
            self.most_headers = max(self.most_headers, records.headers_left)
            while records.next_header():
                self.header_key_bytes += records.size
                self.header_value_bytes += max(records.string(), 0)
        return True


@cython.final
@cython.cclass
class StringsOut:
    """Fills the buffers of an Arrow binary array. `present` and `ends[0]` start as zeros."""

    present: BytesOut
    ends: Int32sOut
    data: BytesOut
    count: Int

    def __init__(self, present: BytesOut, ends: Int32sOut, data: BytesOut) -> None:
        self.present, self.ends, self.data = present, ends, data

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def take(self, records: Records) -> Bool:
        """Copy the string that `records` has just passed."""
        at: Int = self.ends[self.count]
        size: Int = records.size
        if size >= 0:
            self.present[self.count >> 3] |= 1 << (self.count & 7)
        if size > 0:
            if at + size > len(self.data):
                raise IndexError("a column is too small")
            source = cython.address(records.data[records.at - size])
            memcpy(cython.address(self.data[at]), source, size)
            at += size
        self.count += 1
        self.ends[self.count] = at
        return True


@cython.final
@cython.cclass
class RowsOut:
    """Fills the columns of the cold row. Times are microseconds, so a missing one is -1000."""

    offsets: Int64sOut
    timestamps: Int64sOut
    timestamp_types: Int32sOut
    arrivals: Int64sOut
    header_ends: Int32sOut
    keys: StringsOut
    values: StringsOut
    header_keys: StringsOut
    header_values: StringsOut

    def __init__(self, numbers: tuple[Any, ...], strings: tuple[StringsOut, ...]) -> None:
        self.offsets, self.timestamps, self.timestamp_types, self.arrivals = numbers[:4]
        self.header_ends = numbers[4]
        self.keys, self.values, self.header_keys, self.header_values = strings

    def add(self, records: Records, arrival_ms: Int) -> None:
        if records.large:
            with cython.nogil:
                self.walk(records, arrival_ms)
        else:
            self.walk(records, arrival_ms)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def walk(self, records: Records, arrival_ms: Int) -> Bool:
        while records.next_record():
            row: Int = self.keys.count
            self.offsets[row] = records.base_offset + records.offset_delta
            self.timestamps[row] = records.timestamp * 1000
            self.timestamp_types[row] = records.append_time >= 0
            self.arrivals[row] = arrival_ms * 1000
            records.string()
            self.keys.take(records)
            records.string()
            self.values.take(records)
            records.begin_headers()
            while records.next_header():
                self.header_keys.take(records)
                records.string()
                self.header_values.take(records)
            self.header_ends[row + 1] = self.header_keys.count
        return True
