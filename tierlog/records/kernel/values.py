"""Walk Avro and Protobuf values by a table of nodes, which `tierlog.schemas.layouts` makes.

It takes only values that are plainly right, and declines any other without saying why. A first
walk measures them. A second gives each node a run of words: a number, or the end of a string or
of a list's items.
"""

from array import array
from typing import Any

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.tierlog.records.kernel.decode import is_utf8

if not cython.compiled:
    Int = int
    Bool = bool
    Unsigned = int
    Bytes = memoryview
    Int32s = memoryview
    Int64s = memoryview
    BytesOut = memoryview
    Int32sOut = memoryview
    Int64sOut = memoryview
    DECLINED, NOTHING, ZIGZAG, VARINT, FIXED, BYTES, TEXT, DECIMAL = range(8)
    RECORD, UNION, BLOCKS, MESSAGE, ENTRY, REPEATED = range(8, 14)
    IS_NULL, IS_ZERO, IS_DECLINED = range(3)
    OP, FIRST_CHILD, CHILDREN, SIZE, LOW, HIGH, NUMBER, IF_ABSENT, ONE_OF, NODE_WIDTH = range(10)


@cython.final
@cython.cclass
class Walker:
    """For the values that begin with `prefix`. A method that returns False declines the value."""

    nodes: Int64s
    prefix: Bytes
    items_max: Int
    items_left: Int
    cells_left: Int
    data: Bytes
    at: Int
    end: Int
    number: Int
    """The last that was read."""
    counts: Int64sOut
    sizes: Int64sOut
    """For each node, where its next word and its next bytes go."""
    messages: Int
    seen_in: Int64sOut
    chosen_in: Int64sOut
    """For each field and each `oneof`, the number of the last message that had it."""
    writes: Bool
    words: Int64sOut
    present: BytesOut
    text: BytesOut

    def __init__(self, nodes: Int64s, prefix: Bytes, items_max: Int, cells_max: Int) -> None:
        """`items_max` holds for each value, and `cells_max` for all together."""
        self.nodes, self.prefix = nodes, prefix
        self.items_max, self.cells_left = items_max, cells_max
        count: Int = len(nodes) // NODE_WIDTH
        state: Int64sOut = array("q", bytes(32 * count))  # type: ignore[assignment]
        self.counts, self.sizes = state[:count], state[count : 2 * count]
        self.seen_in, self.chosen_in = state[2 * count : 3 * count], state[3 * count :]

    def strike(self, values: list[Any], waiting: BytesOut) -> None:
        """Put None in place of the values that it takes. None with its prefix is left waiting."""
        row: Int
        for row in range(len(values)):
            if waiting[row]:
                self.data = values[row]
                if self.enter(0, len(self.data)):
                    waiting[row] = 0
                    if self.whole_value():
                        values[row] = None

    def measure(self, ends: Int32s, data: Bytes, waiting: BytesOut, rows: Int32sOut) -> int:
        """The same for an Arrow array. It lists the `rows` that it takes, and counts them."""
        self.data = data
        taken: Int = 0
        row: Int
        with cython.nogil:
            for row in range(len(waiting)):
                if waiting[row] and self.enter(ends[row], ends[row + 1]):
                    waiting[row] = 0
                    if self.whole_value():
                        rows[taken] = row
                        taken += 1
        return taken

    def totals(self) -> tuple[list[int], list[int]]:
        return list(self.counts), list(self.sizes)

    def write(self, ends: Int32s, rows: Int32s, starts: Any, buffers: Any) -> None:
        """`starts` has the first word and the first byte of each node."""
        self.counts, self.sizes = starts
        self.words, self.present, self.text = buffers
        self.writes, self.cells_left = True, len(self.words)
        index: Int
        with cython.nogil:
            for index in range(len(rows)):
                self.enter(ends[rows[index]], ends[rows[index] + 1])
                if not self.whole_value():
                    raise IndexError("a value has changed since it was measured")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def enter(self, start: Int, end: Int) -> Bool:
        self.at, self.end, self.items_left = start + len(self.prefix), end, self.items_max
        if self.at > end:
            return False
        index: Int = 0
        while index < len(self.prefix) and self.prefix[index] == self.data[start + index]:
            index += 1
        return index == len(self.prefix)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def whole_value(self) -> Bool:
        if self.get(0, OP) == MESSAGE:
            return self.message(0)
        return self.value(0) and self.at == self.end

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def get(self, node: Int, what: Int) -> Int:
        return self.nodes[node * NODE_WIDTH + what]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def put(self, node: Int, word: Int, is_present: Bool) -> Bool:
        if self.writes:
            self.words[self.counts[node]] = word
            self.present[self.counts[node]] = is_present
        self.counts[node] += 1
        self.cells_left -= 1
        return self.cells_left >= 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def put_empty(self, node: Int, is_present: Bool) -> Bool:
        """A null, a zero or an empty string. A list ends with the items that it has been given."""
        op: Int = self.get(node, OP)
        first: Int = self.get(node, FIRST_CHILD)
        if op in (BLOCKS, REPEATED):
            return self.put(node, self.counts[first], is_present)
        child: Int
        for child in range(first, first + self.get(node, CHILDREN)):
            if not self.put_empty(child, False):
                return False
        return self.put(node, self.sizes[node] if op in (BYTES, TEXT) else 0, is_present)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def varint(self, is_zigzag: Bool) -> Bool:
        """Only in its shortest form, as libraries disagree about padded ones."""
        bits: Unsigned = 0
        shift: Int = 0
        while self.at < self.end:
            byte: Unsigned = self.data[self.at]
            self.at += 1
            if (shift == 63 and byte > 1) or (shift != 0 and byte == 0):
                return False
            bits |= (byte & 0x7F) << shift
            if byte < 0x80:
                half: Int = bits >> 1
                self.number = bits
                if is_zigzag:
                    self.number = ~half if bits & 1 else half
                return True
            shift += 7
        return False

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def length(self) -> Bool:
        return self.varint(self.get(0, OP) != MESSAGE) and 0 <= self.number <= self.end - self.at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def value(self, node: Int) -> Bool:
        op: Int = self.get(node, OP)
        if op in (ZIGZAG, VARINT):
            return self.varint(op == ZIGZAG) and self.put_number(node, self.number)
        if op in (FIXED, BYTES, TEXT, DECIMAL):
            self.number = self.get(node, SIZE)
            if not (self.length() if self.number < 0 else self.number <= self.end - self.at):
                return False
            self.at += self.number
            return self.sized(node, op, self.at - self.number)
        if op in (MESSAGE, ENTRY):
            outer_end: Int = self.end
            if not self.length():
                return False
            self.end = self.at + self.number
            taken: Bool = self.message(node)
            self.end = outer_end
            return taken
        if op == BLOCKS:
            return self.blocks(node)
        if op in (RECORD, UNION):
            return self.members(node, op == UNION)
        return op == NOTHING and self.put(node, 0, False)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def put_number(self, node: Int, number: Int) -> Bool:
        is_allowed: Bool = self.get(node, LOW) <= number <= self.get(node, HIGH)
        return is_allowed and self.put(node, number, True)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def sized(self, node: Int, op: Int, start: Int) -> Bool:
        """The bytes from `start`, which have just been passed."""
        size: Int = self.at - start
        index: Int
        if op == FIXED:
            bits: Unsigned = 0
            for index in range(size):
                bits = bits << 8 | self.data[self.at - 1 - index]
            return self.put_number(node, bits)
        if op == DECIMAL:
            if not 0 < size <= 16:
                return False
            number: Int = -1 if self.data[start] & 0x80 else 0
            for index in range(start, self.at):
                if number >> 55 not in (0, -1):
                    return False
                number = number * 256 + self.data[index]
            return self.put_number(node, number)
        if not self.writes:
            if op == TEXT and not is_utf8(self.data, start, self.at):
                return False
        elif size:
            if self.sizes[node] + size > len(self.text) or self.at > len(self.data):
                raise IndexError("a column is too small")
            target = cython.address(self.text[self.sizes[node]])
            memcpy(target, cython.address(self.data[start]), size)
        self.sizes[node] += size
        return self.put(node, self.sizes[node], True)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def members(self, node: Int, is_union: Bool) -> Bool:
        """Avro's: all of a record's, or one of a union's."""
        first: Int = self.get(node, FIRST_CHILD)
        count: Int = self.get(node, CHILDREN)
        if is_union and not (self.varint(True) and 0 <= self.number < count):
            return False
        chosen: Int = first + self.number if is_union else -1
        child: Int
        for child in range(first, first + count):
            if not (self.value(child) if chosen in (-1, child) else self.put_empty(child, False)):
                return False
        return self.put(node, 0, not is_union or self.get(chosen, OP) != NOTHING)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def blocks(self, node: Int) -> Bool:
        """An Avro array or map. After a negative count comes the block's size."""
        while self.varint(True) and -self.items_left <= self.number <= self.items_left:
            count: Int = self.number
            if count == 0:
                return self.put_empty(node, True)
            if count < 0 and not self.varint(True):
                return False
            for _ in range(max(count, -count)):
                if not self.item(node):
                    return False
        return False

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def item(self, node: Int) -> Bool:
        self.items_left -= 1
        return self.items_left >= 0 and self.value(self.get(node, FIRST_CHILD))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def message(self, node: Int) -> Bool:
        """Protobuf's, up to `end`. A field that comes twice would have to be merged."""
        self.messages += 1
        own: Int = self.messages
        child: Int
        while self.at < self.end:
            if not (self.varint(False) and 8 <= self.number < 0x7FFFFFFF):
                return False
            wire_type: Int = self.number & 7
            child = self.find_field(node, self.number >> 3)
            if child < 0:
                if self.get(node, OP) == ENTRY or not self.skip(wire_type):
                    return False
            elif self.get(child, OP) == REPEATED:
                if not self.repeated(child, wire_type):
                    return False
            else:
                one_of: Int = self.get(child, ONE_OF)
                if self.chosen_in[one_of] == own or wire_type != self.wire_type(child):
                    return False
                self.chosen_in[one_of] = self.seen_in[child] = own
                if not self.value(child):
                    return False
        first: Int = self.get(node, FIRST_CHILD)
        for child in range(first, first + self.get(node, CHILDREN)):
            if self.seen_in[child] != own:
                if_absent: Int = self.get(child, IF_ABSENT)
                if if_absent == IS_DECLINED or not self.put_empty(child, if_absent == IS_ZERO):
                    return False
        return self.put(node, 0, True)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-2)
    def find_field(self, node: Int, number: Int) -> Int:
        low: Int = self.get(node, FIRST_CHILD)
        high: Int = low + self.get(node, CHILDREN)
        while low < high:
            middle: Int = (low + high) >> 1
            found: Int = self.get(middle, NUMBER)
            if found == number:
                return middle
            if found < number:
                low = middle + 1
            else:
                high = middle
        return -1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def wire_type(self, node: Int) -> Int:
        if self.get(node, OP) == FIXED:
            return 1 if self.get(node, SIZE) == 8 else 5
        return 0 if self.get(node, OP) in (ZIGZAG, VARINT) else 2

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def repeated(self, node: Int, wire_type: Int) -> Bool:
        """One item, or a packed run of numbers."""
        if wire_type == self.wire_type(self.get(node, FIRST_CHILD)):
            return self.item(node)
        if wire_type != 2 or not self.length():
            return False
        outer_end: Int = self.end
        self.end = self.at + self.number
        while self.at < self.end:
            if not self.item(node):
                return False
        self.end = outer_end
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def skip(self, wire_type: Int) -> Bool:
        if wire_type == 0:
            return self.varint(False)
        self.number = 8 if wire_type == 1 else 4
        if not (self.length() if wire_type == 2 else wire_type in (1, 5)):
            return False
        self.at += self.number
        return self.at <= self.end
