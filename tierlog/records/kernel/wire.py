"""Reading and writing varints and byte strings, which Protobuf and Kafka's records both have.

A number is an unsigned varint of 64 bits, and a word is four big-endian bytes.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.libc.string import memcmp, memcpy
from cython.cimports.tierlog.records.kernel.decode import is_utf8

from tierlog.records.errors import InvalidBatch

if not cython.compiled:
    Int = int
    Bool = bool
    Unsigned = int
    Bytes = memoryview
    BytesOut = memoryview


def number_bytes(number: Int) -> Int:
    rest: Unsigned = number
    size: Int = 1
    while rest > 0x7F:
        rest >>= 7
        size += 1
    return size


class Source:
    """Reads from `at`, and never past `end`."""

    def __init__(self, data: Bytes) -> None:
        self.data, self.at, self.end = data, 0, len(data)

    def number(self) -> Int:
        number: Unsigned = 0
        shift: Int = 0
        while self.at < self.end and shift < 64:
            byte: Unsigned = self.data[self.at]
            self.at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
            shift += 7
        raise InvalidBatch("a number in a message is cut short or too long")

    def zigzag(self) -> Int:
        number: Unsigned = self.number()
        half: Int = number >> 1
        return ~half if number & 1 else half

    def word(self) -> Int:
        at: Int = self.skip(4)
        word: Int = self.data[at]
        return word << 24 | self.data[at + 1] << 16 | self.data[at + 2] << 8 | self.data[at + 3]

    def skip(self, size: Int) -> Int:
        """Returns where those bytes begin."""
        if not 0 <= size <= self.end - self.at:
            raise InvalidBatch("a part of a message runs past its end")
        self.at += size
        return self.at - size

    def is_text(self, at: Int, size: Int) -> Bool:
        return is_utf8(self.data, at, at + size)

    def holds(self, at: Int, size: Int, wanted: bytes) -> Bool:
        if size != len(wanted) or at + size > len(self.data):
            return False
        start = cython.cast(cython.p_const_char, wanted)
        return size == 0 or memcmp(cython.address(self.data[at]), start, size) == 0

    def part(self, at: Int, size: Int) -> bytes:
        if size <= 0:
            return b""
        if at + size > len(self.data):
            raise IndexError("a string lies outside its buffer")
        return cython.cast(cython.p_const_char, cython.address(self.data[at]))[:size]


class Sink:
    """Writes at `at`, and grows as needed."""

    def __init__(self, size: Int) -> None:
        self.buffer: Any = memoryview(bytearray(size + 1))
        self.data, self.at = self.buffer, 0

    def room(self, size: Int) -> Bool:
        if self.at + size > len(self.data):
            larger = memoryview(bytearray(self.at + self.at // 2 + size + 1))
            larger[: self.at] = self.buffer[: self.at]
            self.buffer = larger
            self.data = self.buffer
        return True

    def number(self, number: Int) -> Bool:
        rest: Unsigned = number
        if self.at + 10 > len(self.data):
            self.room(10)
        while rest > 0x7F:
            self.data[self.at] = rest & 0x7F | 0x80
            self.at += 1
            rest >>= 7
        self.data[self.at] = rest
        self.at += 1
        return True

    def zigzag(self, number: Int) -> Bool:
        bits: Unsigned = number
        return self.number(~(bits << 1) if number < 0 else bits << 1)

    def field(self, field: Int, number: Int) -> Bool:
        """Of Protobuf."""
        self.number(field << 3)
        return self.number(number)

    def reserve(self, size: Int) -> Int:
        """Returns where those bytes begin."""
        self.room(size)
        self.at += size
        return self.at - size

    def set_word(self, at: Int, word: Int) -> Bool:
        self.data[at] = word >> 24 & 0xFF
        self.data[at + 1] = word >> 16 & 0xFF
        self.data[at + 2] = word >> 8 & 0xFF
        self.data[at + 3] = word & 0xFF
        return True

    def copy(self, source: Source, at: Int, size: Int) -> Bool:
        if size > 0:
            if at + size > len(source.data):
                raise IndexError("a string lies outside its buffer")
            to: Int = self.reserve(size)
            memcpy(cython.address(self.data[to]), cython.address(source.data[at]), size)
        return True

    def append(self, other: Sink) -> Bool:
        if other.at > 0:
            to: Int = self.reserve(other.at)
            memcpy(cython.address(self.data[to]), cython.address(other.data[0]), other.at)
        return True

    def text(self, text: bytes) -> Bool:
        size: Int = len(text)
        if size > 0:
            to: Int = self.reserve(size)
            memcpy(cython.address(self.data[to]), cython.cast(cython.p_const_char, text), size)
        return True
