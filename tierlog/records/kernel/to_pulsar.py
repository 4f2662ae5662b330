"""Write records as Pulsar's MESSAGE frames.

    size u32 | command size u32 | command | 0x0e01 | CRC-32C u32 | metadata size u32 | metadata |
    payload

The checksum covers all that follows it. Field numbers are those of Pulsar's Protobuf messages.
"""

import binascii
from typing import Any

import cython
from cython.cimports.tierlog.records.kernel.entries import Rows
from cython.cimports.tierlog.records.kernel.wire import Sink, Source, number_bytes

from tierlog.records import pulsar_headers as headers
from tierlog.records.entry import checksum

if not cython.compiled:
    Int = int
    Bool = bool
    Unsigned = int
    Offsets = memoryview

_SCHEMA_ID = cython.declare(bytes, headers.SCHEMA_ID.encode())
_KEY_WAS_BASE64 = cython.declare(Int, headers.KEY_WAS_BASE64)
_KEY_WAS_NULL = cython.declare(Int, headers.KEY_WAS_NULL)
_HAS_EVENT_TIME = cython.declare(Int, headers.HAS_EVENT_TIME)
_HAS_ORDERING_KEY = cython.declare(Int, headers.HAS_ORDERING_KEY)
_HAS_DELIVER_AT = cython.declare(Int, headers.HAS_DELIVER_AT)
_HAS_SCHEMA_ID = cython.declare(Int, headers.HAS_SCHEMA_ID)
_MESSAGE = cython.declare(Int, 9)
_FRAMING_ID_BYTES = cython.declare(Int, 5)
_DIGITS_MAX = cython.declare(Int, 19)


@cython.final
@cython.cclass
class Frames:
    """Good for one `write`. `style` says how this consumer wants its messages."""

    rows: Rows
    source: Source
    out: Sink
    command: Sink
    consumer_id: Int
    epoch: Int
    failures: Int
    takes_masks: Bool
    by_key: Bool
    permits: Int
    framings: object
    met_unknown_schema = cython.declare(Bool, visibility="readonly")
    firsts = cython.declare(list, visibility="readonly")
    lasts = cython.declare(list, visibility="readonly")
    splits = cython.declare(list, visibility="readonly")

    flags: Int
    sequence: Int
    schema_version: Int
    producer_at: Int
    producer_size: Int
    value_at: Int
    value_size: Int

    def __init__(self, rows: Rows, style: Any, failures: Int) -> None:
        self.rows, self.source, self.failures = rows, rows.source, failures
        self.consumer_id, self.epoch = style.consumer_id, style.epoch
        self.takes_masks, self.by_key = style.takes_masks, style.by_key
        self.framings, self.permits = style.framings, style.permits
        self.command = Sink(64)
        self.firsts, self.lasts, self.splits = [], [], []

    def write(
        self, wanted: Offsets, unsettled: Offsets, bytes_max: Int, frame_bytes_max: Int
    ) -> tuple[memoryview, int]:
        """The frames up to the one that passes `bytes_max`, and how many of `wanted` they hold.

        A frame over `frame_bytes_max` comes alone. `firsts` and `lasts` get the offsets that each
        batch spans. A batch is split if it spans one of `unsettled`: its acknowledgement would
        cover that one too. `splits` gets the first offset of each batch that is split.
        """
        rows: Rows = self.rows
        row: Int = rows.find(wanted[0])
        end_row: Int = rows.find(wanted[len(wanted) - 1] + 1)
        span: Int = (rows.starts[end_row] or len(self.source.data)) - rows.starts[row]
        self.out = Sink(min(span, bytes_max) + 64 * min(len(wanted), 1024) + 256)
        done: Int = 0
        other: Int = 0
        split_entry: Int = -1
        while done < len(wanted) and done < self.permits and self.out.at < bytes_max:
            row = rows.find(wanted[done])
            entry: Int = rows.entries[row]
            size: Int = rows.batch_sizes[row] if entry != split_entry else 0
            count: Int = self.count_in_entry(wanted, done, row) if size else 1
            while other < len(unsettled) and cython.cast(Int, unsettled[other]) < entry:
                other += 1
            shared: Bool = (
                other < len(unsettled) and cython.cast(Int, unsettled[other]) < entry + size
            )
            if size and not self.stays_whole(entry, count == size, shared):
                split_entry, size, count = entry, 0, 1
                self.splits.append(entry)
            start: Int = self.out.at
            self.put_frame(wanted, done, count, row, size)
            if done and self.out.at - start > frame_bytes_max:
                self.out.at = start
                break
            done += count
            if size:
                self.firsts.append(entry)
                self.lasts.append(entry + size - 1)
        return self.out.buffer[: self.out.at], done

    @cython.cfunc
    @cython.exceptval(-1)
    def count_in_entry(self, wanted: Offsets, first: Int, row: Int) -> Int:
        entry: Int = self.rows.entries[row]
        end: Int = first
        while end < len(wanted) and row < self.rows.count and self.rows.entries[row] == entry:
            end += self.rows.offsets[row] == cython.cast(Int, wanted[end])
            row += 1
        if end == first:
            raise IndexError("a wanted record is not in the page")
        return end - first

    @cython.cfunc
    @cython.exceptval(-1)
    def stays_whole(self, entry: Int, is_complete: Bool, is_shared: Bool) -> Bool:
        if self.by_key and not self.rows.has_one_key(entry):
            return False
        return not is_shared and (is_complete or self.takes_masks)

    @cython.cfunc
    @cython.exceptval(-1)
    def put_frame(self, wanted: Offsets, first: Int, count: Int, row: Int, size: Int) -> Bool:
        out: Sink = self.out
        entry: Int = self.rows.entries[row] if size else self.rows.offsets[row]
        start: Int = out.reserve(8)
        self.put_command(wanted, first, count, entry, size)
        out.set_word(start + 4, out.at - start - 8)
        out.text(b"\x0e\x01")
        checked: Int = out.reserve(8) + 4
        self.read_mark(row)
        if not size:
            self.put_message(row, False)
        self.put_common(row, size)
        out.set_word(checked, out.at - checked - 4)
        if not size:
            out.copy(self.source, self.value_at, self.value_size)
        index: Int
        end: Int = first + count
        for index in range(size):
            at: Int = out.reserve(4)
            self.value_size = 0
            if first < end and cython.cast(Int, wanted[first]) == entry + index:
                while self.rows.offsets[row] < entry + index:
                    row += 1
                self.read_mark(row)
                self.put_message(row, True)
                first += 1
            out.field(3, max(self.value_size, 0))
            out.set_word(at, out.at - at - 4)
            out.copy(self.source, self.value_at, self.value_size)
        out.set_word(checked - 4, checksum(out.buffer[checked : out.at]))
        return out.set_word(start, out.at - start - 4)

    @cython.cfunc
    @cython.exceptval(-1)
    def put_command(self, wanted: Offsets, first: Int, count: Int, entry: Int, size: Int) -> Bool:
        command: Sink = self.command
        command.at = 0
        command.field(1, self.consumer_id)
        command.number(2 << 3 | 2)
        command.number(3 + number_bytes(entry))
        command.field(1, 0)
        command.field(2, entry)
        if self.failures:
            command.field(3, self.failures)
        end: Int = first + count
        base: Int = entry
        while count < size and first < end:
            present: Unsigned = 0
            while first < end and cython.cast(Int, wanted[first]) < base + 64:
                present |= cython.cast(Unsigned, 1) << (wanted[first] - base)
                first += 1
            command.field(4, present)
            base += 64
        if self.epoch >= 0:
            command.field(5, self.epoch)
        self.out.field(1, _MESSAGE)
        self.begin_string(_MESSAGE, command.at)
        return self.out.append(command)

    @cython.cfunc
    @cython.exceptval(-1)
    def read_mark(self, row: Int) -> Bool:
        source: Source = self.source
        self.flags, self.sequence, self.schema_version = 0, self.rows.offsets[row], -1
        self.producer_size = 0
        if self.rows.marks[row]:
            source.at = self.rows.marks[row]
            end: Int = source.zigzag()
            end += source.at
            self.flags = source.number()
            source.skip(4)
            source.number()
            source.number()
            self.sequence = source.number()
            self.schema_version = source.number() - 1
            self.producer_at, self.producer_size = source.at, end - source.at
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def put_common(self, row: Int, size: Int) -> Bool:
        out: Sink = self.out
        self.put_string(1, self.producer_at, self.producer_size)
        out.field(3, max(self.rows.timestamps[row], 0))
        if size:
            out.field(2, self.sequence - (self.rows.offsets[row] - self.rows.entries[row]))
            out.field(11, size)
        if self.schema_version >= 0:
            self.begin_string(16, 8)
            out.set_word(out.reserve(4), self.schema_version >> 32)
            out.set_word(out.reserve(4), self.schema_version)
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def put_message(self, row: Int, batched: Bool) -> Bool:
        """All of its own metadata, but for the size of its value."""
        rows: Rows = self.rows
        out: Sink = self.out
        is_marked: Bool = rows.marks[row] != 0
        self.source.at = rows.starts[row]
        at: Int = rows.string()
        if rows.size >= 0:
            is_text: Bool = is_marked or self.source.is_text(at, rows.size)
            if is_text and not self.flags & _KEY_WAS_BASE64:
                self.put_string(2 if batched else 6, at, rows.size)
            else:
                self.put_text(2 if batched else 6, self.base64(at, rows.size))
                out.field(6 if batched else 17, 1)
        if self.flags & _KEY_WAS_NULL:
            out.field(10 if batched else 30, 1)
        self.value_at = rows.string()
        self.value_size = rows.size
        if self.value_size < 0:
            out.field(9 if batched else 25, 1)
        out.field(8 if batched else 2, self.sequence)
        if is_marked:
            return self.put_own_headers(batched)
        for _ in range(self.source.zigzag()):
            self.put_property(4, False)
        if self.schema_version < 0:
            self.value_at += (framing := self.read_framing(self.value_at, self.value_size))
            self.value_size -= framing
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def put_own_headers(self, batched: Bool) -> Bool:
        rows: Rows = self.rows
        left: Int = self.source.zigzag() - 1
        own: Int = (self.flags & _HAS_EVENT_TIME != 0) + (self.flags & _HAS_ORDERING_KEY != 0)
        own += (self.flags & _HAS_DELIVER_AT != 0) + (self.flags & _HAS_SCHEMA_ID != 0)
        if own > left:
            return True
        for _ in range(left - own):
            self.put_property(1 if batched else 4, True)
        if self.flags & _HAS_EVENT_TIME:
            self.out.field(5 if batched else 12, self.read_time())
        if self.flags & _HAS_ORDERING_KEY:
            rows.string()
            at: Int = rows.string()
            self.put_string(7 if batched else 18, at, max(rows.size, 0))
        if self.flags & _HAS_DELIVER_AT and not batched:
            self.out.field(19, self.read_time())
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def put_property(self, field: Int, is_text: Bool) -> Bool:
        """A property is text. So a header of other bytes comes in Base64, under another name."""
        rows: Rows = self.rows
        name_at: Int = rows.string()
        name_size: Int = rows.size
        at: Int = rows.string()
        size: Int = max(rows.size, 0)
        names_schema: Bool = not is_text and self.source.holds(name_at, name_size, _SCHEMA_ID)
        if names_schema and self.read_framing(at, size):
            return True
        if is_text or self.source.is_text(at, size):
            self.begin_property(field, name_size, size)
            self.put_string(1, name_at, name_size)
            return self.put_string(2, at, size)
        name: bytes = self.source.part(name_at, name_size) + b".base64"
        value: bytes = self.base64(at, size)
        self.begin_property(field, len(name), len(value))
        self.put_text(1, name)
        return self.put_text(2, value)

    @cython.cfunc
    @cython.exceptval(-1)
    def read_framing(self, at: Int, size: Int) -> Int:
        """If those bytes begin by naming one of the topic's schemas, how many of them do."""
        framings: Any = self.framings
        if framings is None or size < _FRAMING_ID_BYTES or self.source.data[at]:
            return 0
        for framing, version in framings.get(self.source.part(at, _FRAMING_ID_BYTES), ()):
            if len(framing) <= size and self.source.holds(at, len(framing), framing):
                self.schema_version = version
                return len(framing)
        self.met_unknown_schema = True
        return 0

    @cython.cfunc
    @cython.exceptval(-0x7FFFFFFF, check=True)
    def read_time(self) -> Int:
        """The next header's, in decimal."""
        self.rows.string()
        at: Int = self.rows.string()
        end: Int = at + min(self.rows.size, _DIGITS_MAX + 1)
        negative: Bool = at < end and self.source.data[at] == ord("-")
        time: Unsigned = 0
        place: Int
        for place in range(at + negative, end):
            time = 10 * time + (self.source.data[place] & 0x0F)
        return ~time + 1 if negative else time

    @cython.cfunc
    def base64(self, at: Int, size: Int) -> bytes:
        return binascii.b2a_base64(self.source.part(at, size), newline=False)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def begin_property(self, field: Int, name_size: Int, size: Int) -> Bool:
        lengths: Int = number_bytes(name_size) + number_bytes(size)
        return self.begin_string(field, 2 + lengths + name_size + size)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def begin_string(self, field: Int, size: Int) -> Bool:
        self.out.number(field << 3 | 2)
        return self.out.number(size)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def put_string(self, field: Int, at: Int, size: Int) -> Bool:
        self.begin_string(field, size)
        return self.out.copy(self.source, at, size)

    @cython.cfunc
    @cython.exceptval(-1)
    def put_text(self, field: Int, text: bytes) -> Bool:
        self.begin_string(field, len(text))
        return self.out.text(text)
