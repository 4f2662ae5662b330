"""Layouts: how a type's values lie in their bytes, in the terms of the kernel that reads many."""

from array import array
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.records.kernel import values as kernel
from tierlog.schemas.parsed import INT64

Finish = Callable[[pa.Array], pa.Array]


class NotInBulk(Exception):
    """These values have to be converted one by one."""


class Layout(NamedTuple):
    op: int
    finish: Finish | None = None
    """Makes the values from what the kernel gives: 64-bit numbers, strings, lists or structs."""
    allowed: range = INT64
    size: int = -1
    """In bytes, unless the value states it."""
    children: tuple["Layout", ...] = ()
    name: str = ""
    number: int = 0
    if_absent: int = kernel.IS_NULL
    one_of: str = ""


DECLINED = Layout(kernel.DECLINED)
"""A value that holds one of these is converted alone."""
TEXT, BYTES = Layout(kernel.TEXT), Layout(kernel.BYTES)


def _floats(bits: pa.Array) -> pa.Array:
    """By way of a double, as in Python, where that changes a signalling NaN."""
    return bits.cast(pa.uint32()).view(pa.float32()).cast(pa.float64()).cast(pa.float32())


FLOAT = Layout(kernel.FIXED, _floats, size=4)
DOUBLE = Layout(kernel.FIXED, lambda bits: bits.view(pa.float64()), size=8)


def cast_to(kind: pa.DataType) -> Finish:
    return lambda numbers: numbers.cast(kind)


def members(op: int, named: Mapping[str, Layout], finish: Finish | None = None) -> Layout:
    """The kernel looks for a Protobuf field by bisection."""
    children = (child._replace(name=name) for name, child in named.items())
    return Layout(op, finish, children=tuple(sorted(children, key=lambda child: child.number)))


def scaled(numbers: pa.Array, multiplier: int, divisor: int) -> pa.Array:
    """Rounded down, where Arrow rounds towards zero."""
    if multiplier > 1:
        numbers = pc.multiply_checked(numbers, multiplier)
    if divisor == 1:
        return numbers
    rounded = pc.divide(numbers, divisor)
    return pc.subtract(rounded, pc.greater(pc.multiply(rounded, divisor), numbers).cast(pa.int64()))


def as_map(entries: pa.Array, sort: bool = False) -> pa.Array:
    """From lists of keys and values. With `sort`, each is in the order of its keys as text."""
    keys, items = entries.values.field("key"), entries.values.field("value")
    table = pa.table({"row": pc.list_parent_indices(entries), "key": keys.cast(pa.string())})
    order = pc.sort_indices(table, [("row", "ascending"), ("key", "ascending")])
    same = [pc.equal(column[1:], column[:-1]) for column in table.take(order).columns]
    if pc.any(pc.and_(*same)).as_py():
        raise NotInBulk("a map has a key twice")
    if sort:
        keys, items = keys.take(order), items.take(order)
    return pa.MapArray.from_arrays(entries.offsets, keys, items, mask=entries.is_null())


class Program:
    """A layout as the kernel's table, in which each node's children follow one another."""

    def __init__(self, root: Layout) -> None:
        self.layouts, self._first_children = [root], list[int]()
        table, one_ofs = array("q"), [0]
        for node, layout in enumerate(self.layouts):
            first, firsts = len(self.layouts), dict[str, int]()
            self._first_children.append(first)
            self.layouts += layout.children
            for child, each in enumerate(layout.children, first):
                one_ofs.append(firsts.setdefault(each.one_of, child) if each.one_of else child)
            table.extend((layout.op, first, len(layout.children), layout.size))
            table.extend((layout.allowed.start, layout.allowed.stop - 1))
            table.extend((layout.number, layout.if_absent, one_ofs[node]))
        self.nodes = memoryview(table)

    def decode(self, walker: kernel.Walker, ends: memoryview, rows: memoryview) -> pa.Array:
        """The values of the `rows` that `walker` has measured, in the shape of their own schema."""
        counts, sizes = walker.totals()
        # Each run has a word before it, for the start of its first string or list.
        *starts, word_count = accumulate((count + 1 for count in counts), initial=0)
        *text_starts, text_bytes = accumulate(sizes, initial=0)
        words, present, text = map(pa.allocate_buffer, (8 * word_count, word_count, text_bytes + 1))
        word_view = memoryview(words).cast("q")
        for node, layout in enumerate(self.layouts):
            is_list = layout.op in (kernel.BLOCKS, kernel.REPEATED)
            first = starts[self._first_children[node]] + 1 if is_list else text_starts[node]
            word_view[starts[node]] = first
        cursors = array("q", (start + 1 for start in starts)), array("q", text_starts)
        views = word_view, memoryview(present).cast("B"), memoryview(text).cast("B")
        walker.write(ends, rows, cursors, views)

        def build(node: int) -> pa.Array:
            layout, start, first = self.layouts[node], starts[node], self._first_children[node]
            count, new = cursors[0][node] - start - 1, pa.Array.from_buffers
            if layout.op in (kernel.DECLINED, kernel.NOTHING):
                return pa.nulls(count)
            flags = new(pa.uint8(), count, [None, present], offset=start + 1)
            valid = flags.cast(pa.bool_()).buffers()[1]
            children = [build(first + index) for index in range(len(layout.children))]
            offsets = new(pa.int64(), count + 1, [None, words], offset=start)
            if layout.op in (kernel.TEXT, kernel.BYTES):
                kind = pa.string() if layout.op == kernel.TEXT else pa.binary()
                built = new(kind, count, [valid, offsets.cast(pa.int32()).buffers()[1], text])
            elif layout.op in (kernel.BLOCKS, kernel.REPEATED):
                offsets = pc.subtract(offsets, starts[first] + 1).cast(pa.int32())
                kind = pa.list_(children[0].type)
                built = new(kind, count, [valid, offsets.buffers()[1]], children=children)
            elif layout.op in (kernel.RECORD, kernel.UNION, kernel.MESSAGE, kernel.ENTRY):
                named = zip(layout.children, children, strict=True)
                kind = pa.struct([(each.name, child.type) for each, child in named])
                built = new(kind, count, [valid], children=children)
            else:
                built = new(pa.int64(), count, [valid, words.slice(8 * (start + 1), 8 * count)])
            return layout.finish(built) if layout.finish else built

        return build(0)
