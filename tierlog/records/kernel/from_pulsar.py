"""Turn the messages of one Pulsar entry into records, checking each.

In a batch, a message is a word with the size of its metadata, that Protobuf, and its payload. A
lone message has the entry's metadata, in which the same fields have other numbers.
"""

import binascii
from typing import Any

import cython
from cython.cimports.tierlog.records.kernel.wire import Sink, Source, number_bytes

from tierlog.records import pulsar_headers as headers
from tierlog.records.batch import HEADER_BYTES
from tierlog.records.errors import InvalidBatch, TooManyHeaders
from tierlog.records.kernel.decode import HEADERS_MAX

if not cython.compiled:
    Int = int
    Bool = bool

_HEADERS_MAX = cython.declare(Int, HEADERS_MAX)
_EVENT_TIME = cython.declare(bytes, headers.EVENT_TIME.encode())
_ORDERING_KEY = cython.declare(bytes, headers.ORDERING_KEY.encode())
_DELIVER_AT = cython.declare(bytes, headers.DELIVER_AT.encode())
_SCHEMA_ID = cython.declare(bytes, headers.SCHEMA_ID.encode())
_MARK = cython.declare(bytes, headers.MARK.encode())
_BATCHED = cython.declare(Int, headers.BATCHED)
_KEY_WAS_BASE64 = cython.declare(Int, headers.KEY_WAS_BASE64)
_KEY_WAS_NULL = cython.declare(Int, headers.KEY_WAS_NULL)
_HAS_EVENT_TIME = cython.declare(Int, headers.HAS_EVENT_TIME)
_HAS_ORDERING_KEY = cython.declare(Int, headers.HAS_ORDERING_KEY)
_HAS_DELIVER_AT = cython.declare(Int, headers.HAS_DELIVER_AT)
_HAS_SCHEMA_ID = cython.declare(Int, headers.HAS_SCHEMA_ID)
_VARINT = cython.declare(Int, 0)
_STRING = cython.declare(Int, 2)


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def string_bytes(size: Int) -> Int:
    """With its length, where -1 is null."""
    return number_bytes(2 * size) + size if size >= 0 else 1


@cython.final
@cython.cclass
class Converter:
    """Good for one `convert`. `common` has what all messages of the entry share."""

    metadata: Source
    payload: Source
    key: Source
    out: Sink
    headers: Sink
    batched: Bool
    count: Int
    seal: Int
    first_sequence: Int
    schema_version: Int
    producer: bytes
    deliver_at: bytes
    schema_id: bytes

    flags: Int
    header_count: Int
    key_at: Int
    key_size: Int
    ordering_at: Int
    ordering_size: Int
    event_time: Int
    sequence: Int
    value_size: Int
    value_is_null: Bool

    def __init__(self, common: Any, metadata: memoryview, payload: memoryview, seal: Int) -> None:
        self.batched, self.count = common.batch_size > 0, max(1, common.batch_size)
        self.metadata = Source(payload if self.batched else metadata)
        self.payload = Source(payload)
        self.seal, self.first_sequence = seal, common.sequence
        self.schema_version, self.schema_id = common.schema_version, common.schema_id
        self.producer, self.deliver_at = common.producer, common.deliver_at
        added: Int = 24 + len(self.producer) + (24 if self.schema_id else 0)
        self.out = Sink(256 + len(metadata) + len(payload) + self.count * added)
        self.headers = Sink(128)

    def convert(self) -> memoryview:
        """The records, after room for a batch's header. All have the batch's timestamp."""
        self.out.reserve(HEADER_BYTES)
        index: Int
        for index in range(self.count):
            self.read_message(index)
            self.put_own_headers(index)
            self.put_record(index)
        if self.payload.at != self.payload.end:
            raise InvalidBatch("a batch does not hold as many messages as it claims")
        return self.out.buffer[: self.out.at]

    @cython.cfunc
    @cython.exceptval(-1)
    def read_message(self, index: Int) -> Bool:
        """Its properties go straight to `headers`."""
        source: Source = self.metadata
        self.flags = _BATCHED if self.batched else 0
        self.headers.at = self.header_count = self.event_time = 0
        self.key_size = self.ordering_size = -1
        self.sequence, self.value_is_null = self.first_sequence + index, False
        self.value_size = self.payload.end
        if self.batched:
            size: Int = self.payload.word()
            source.at = self.payload.skip(size)
            source.end, self.value_size = self.payload.at, -1
        while source.at < source.end:
            tag: Int = source.number()
            if tag & 7 == _VARINT:
                self.take_number(tag >> 3, source.number())
            elif tag & 7 == _STRING:
                size = source.number()
                self.take_string(tag >> 3, source.skip(size), size)
            else:
                self.skip_field(tag)
        self.key = source
        if self.key_size >= 0 and self.flags & _KEY_WAS_BASE64:
            try:
                key = binascii.a2b_base64(source.part(self.key_at, self.key_size), strict_mode=True)
            except binascii.Error:
                raise InvalidBatch("a key is marked as Base64, and is not") from None
            self.key, self.key_at, self.key_size = Source(key), 0, len(key)
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def take_number(self, field: Int, number: Int) -> Bool:
        if self.batched and field == 3:
            self.value_size = number
        elif field == (8 if self.batched else 2):
            self.sequence = number
        elif field == (5 if self.batched else 12):
            self.event_time = number
        elif field == (9 if self.batched else 25):
            self.value_is_null = number != 0
        elif number and field == (6 if self.batched else 17):
            self.flags |= _KEY_WAS_BASE64
        elif number and field == (10 if self.batched else 30):
            self.flags |= _KEY_WAS_NULL
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def take_string(self, field: Int, at: Int, size: Int) -> Bool:
        if field == (2 if self.batched else 6):
            self.key_at, self.key_size = at, size
        elif field == (7 if self.batched else 18):
            self.ordering_at, self.ordering_size = at, size
        elif field == (1 if self.batched else 4):
            self.take_property(at, at + size)
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def take_property(self, at: Int, end: Int) -> Bool:
        source: Source = self.metadata
        outer_end: Int = source.end
        name_at: Int = 0
        name_size: Int = 0
        value_at: Int = 0
        value_size: Int = 0
        source.at, source.end = at, end
        while source.at < end:
            tag: Int = source.number()
            if tag == 1 << 3 | _STRING:
                name_size = source.number()
                name_at = source.skip(name_size)
            elif tag == 2 << 3 | _STRING:
                value_size = source.number()
                value_at = source.skip(value_size)
            else:
                self.skip_field(tag)
        source.end = outer_end
        if not source.is_text(name_at, name_size):
            raise InvalidBatch("the name of a property is not UTF-8")
        self.headers.zigzag(name_size)
        self.headers.copy(source, name_at, name_size)
        self.headers.zigzag(value_size)
        self.headers.copy(source, value_at, value_size)
        self.header_count += 1
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def skip_field(self, tag: Int) -> Bool:
        if tag & 7 == _VARINT:
            self.metadata.number()
        elif tag & 7 == _STRING:
            self.metadata.skip(self.metadata.number())
        elif tag & 3 == 1:
            self.metadata.skip(4 if tag & 4 else 8)
        else:
            raise InvalidBatch("the metadata of a message is no Protobuf")
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def put_own_headers(self, index: Int) -> Bool:
        sink: Sink = self.headers
        if self.event_time:
            self.put_header(_EVENT_TIME, _HAS_EVENT_TIME, b"%d" % self.event_time)
        if self.ordering_size >= 0:
            self.begin_header(_ORDERING_KEY, _HAS_ORDERING_KEY, self.ordering_size)
            sink.copy(self.metadata, self.ordering_at, self.ordering_size)
        if self.deliver_at:
            self.put_header(_DELIVER_AT, _HAS_DELIVER_AT, self.deliver_at)
        if self.schema_id and not self.value_is_null:
            self.put_header(_SCHEMA_ID, _HAS_SCHEMA_ID, self.schema_id)
        size: Int = 5 + number_bytes(index) + number_bytes(self.count) + len(self.producer)
        size += number_bytes(self.sequence) + number_bytes(self.schema_version + 1)
        self.begin_header(_MARK, 0, size)
        sink.number(self.flags)
        sink.set_word(sink.reserve(4), self.seal)
        sink.number(index)
        sink.number(self.count)
        sink.number(self.sequence)
        sink.number(self.schema_version + 1)
        sink.text(self.producer)
        if self.header_count > _HEADERS_MAX:
            raise TooManyHeaders(f"a record may have {HEADERS_MAX} headers, with the broker's own")
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def put_header(self, name: bytes, flag: Int, value: bytes) -> Bool:
        self.begin_header(name, flag, len(value))
        return self.headers.text(value)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def begin_header(self, name: bytes, flag: Int, value_size: Int) -> Bool:
        self.flags |= flag
        self.header_count += 1
        self.headers.zigzag(len(name))
        self.headers.text(name)
        return self.headers.zigzag(value_size)

    @cython.cfunc
    @cython.exceptval(-1)
    def put_record(self, index: Int) -> Bool:
        out: Sink = self.out
        value_at: Int = self.payload.skip(self.value_size)
        value_size: Int = -1 if self.value_is_null else self.value_size
        size: Int = 2 + number_bytes(2 * index) + number_bytes(2 * self.header_count)
        out.zigzag(size + string_bytes(self.key_size) + string_bytes(value_size) + self.headers.at)
        out.number(0)  # The attributes.
        out.number(0)  # The timestamp's delta.
        out.zigzag(index)
        out.zigzag(self.key_size)
        out.copy(self.key, self.key_at, self.key_size)
        out.zigzag(value_size)
        out.copy(self.payload, value_at, value_size)
        out.zigzag(self.header_count)
        return out.append(self.headers)
