"""The Produce request. Decoding by schema costs a third of a small append."""

import functools
import struct
from uuid import UUID

import msgspec

from brokers.core.publish_session import Write
from brokers.protocols.kafka.decoding import (
    BODY_AT,
    ITEM_BYTES,
    ITEMS_MAX,
    STRING_BYTES_MAX,
    Malformed,
)

BATCHES_MAX = 10_000
FLEXIBLE_FROM = 9
JOINS_FROM = 12
"""From this version on, a write adds its partition to its transaction."""
BY_ID_FROM = 13
_TAGS_MAX = 4
"""In one place. No version has any, so these would be a client's own."""

_int16 = struct.Struct(">h").unpack_from
_int32 = struct.Struct(">i").unpack_from
_terms = struct.Struct(">hii").unpack_from
_flexible_terms = struct.Struct(">hi").unpack_from
_partition = struct.Struct(">ii").unpack_from
_id = struct.Struct("16s").unpack_from

Topics = list[tuple[bytes | memoryview, list[Write]]]
"""Each with its name or id as it was sent, which the response repeats."""


class Produce(msgspec.Struct, frozen=True):
    acks: int
    timeout_ms: int
    topics: Topics
    writes: list[Write]
    """Those of all topics. Their batches are views of the frame. One may name its topic by id."""
    size_bytes: int
    """About what its items take, with the work on each."""
    joins: str | None = None
    """The transactional id, in a version whose writes join the transaction by themselves."""


def decode_produce(frame: memoryview, version: int) -> Produce:
    try:
        _, at = _string(frame, BODY_AT, nullable=True)  # The client's id.
        return (_decode_flexible if version >= FLEXIBLE_FROM else _decode)(frame, version, at)
    except (struct.error, IndexError):
        raise Malformed("a request is cut short") from None
    except UnicodeDecodeError:
        raise Malformed("a string is not UTF-8") from None


def _decode(frame: memoryview, version: int, at: int) -> Produce:
    topics: Topics = []
    writes: list[Write] = []
    if version >= 3:
        _, at = _string(frame, at, nullable=True)  # The transactional id.
    acks, timeout_ms, topic_count = _terms(frame, at)
    at += 10
    if not 0 <= topic_count <= ITEMS_MAX:
        raise _too_many_topics(topic_count)
    for _ in range(topic_count):
        name, end = _string(frame, at)
        label, [count], at, first = frame[at:end], _int32(frame, end), end + 4, len(writes)
        if not 0 <= count <= BATCHES_MAX - first:
            raise _too_many_batches()
        for _ in range(count):
            (number, size), start = _partition(frame, at), at + 8
            at = start + size if size > 0 else start
            if size < -1 or at > len(frame):
                raise _misfit(frame, start, size)
            writes.append(Write(name, number, frame[start:at]))
        topics.append((label, writes[first:]))
    return Produce(acks, timeout_ms, topics, writes, (topic_count + len(writes)) * ITEM_BYTES)


def _decode_flexible(frame: memoryview, version: int, at: int) -> Produce:
    """A list of tags is nearly always empty, and a size nearly always one byte."""
    topics: Topics = []
    writes: list[Write] = []
    label: bytes | memoryview
    at = _after_tags(frame, at) if frame[at] else at + 1
    transactional_id, at = _compact_string(frame, at) if frame[at] else (None, at + 1)
    acks, timeout_ms = _flexible_terms(frame, at)
    topic_count, at = (1, at + 7) if frame[at + 6] == 2 else _size(frame, at + 6)
    if not 0 <= topic_count <= ITEMS_MAX:
        raise _too_many_topics(topic_count)
    for _ in range(topic_count):
        if version >= BY_ID_FROM:
            [label], end = _id(frame, at), at + 16
            name = _id_as_text(label)
        else:
            name, end = _compact_string(frame, at)
            label = frame[at:end]
        (count, at), first = (1, end + 1) if frame[end] == 2 else _size(frame, end), len(writes)
        if not 0 <= count <= BATCHES_MAX - first:
            raise _too_many_batches()
        for _ in range(count):
            [number], (size, start) = _int32(frame, at), _size(frame, at + 4)
            at = start + size if size > 0 else start
            if at > len(frame):
                raise _misfit(frame, start, size)
            writes.append(Write(name, number, frame[start:at]))
            at = _after_tags(frame, at) if frame[at] else at + 1
        topics.append((label, writes[first:]))
        at = _after_tags(frame, at) if frame[at] else at + 1
    if frame[at]:
        _after_tags(frame, at)
    size_bytes = (topic_count + len(writes)) * ITEM_BYTES
    joins = transactional_id if version >= JOINS_FROM else None
    return Produce(acks, timeout_ms, topics, writes, size_bytes, joins)


@functools.lru_cache(maxsize=4096)
def _id_as_text(topic_id: bytes) -> str:
    return str(UUID(bytes=topic_id))


def _string(frame: memoryview, at: int, nullable: bool = False) -> tuple[str, int]:
    """With the place of the next field."""
    [size], start = _int16(frame, at), at + 2
    if size == -1 and nullable:
        return "", start
    if not 0 <= size <= len(frame) - start:
        raise _misfit(frame, start, size)
    return str(frame[start : start + size], "utf-8"), start + size


def _compact_string(frame: memoryview, at: int) -> tuple[str, int]:
    size, start = _size(frame, at)
    if not 0 <= size <= len(frame) - start or size > STRING_BYTES_MAX:
        raise _misfit(frame, start, size)
    return str(frame[start : start + size], "utf-8"), start + size


def _size(frame: memoryview, at: int) -> tuple[int, int]:
    """One less than the varint, so -1 for null."""
    if (number := frame[at]) < 0x80:
        return number - 1, at + 1
    number -= 0x80
    for shift in (7, 14, 21, 28):
        at += 1
        if (byte := frame[at]) < 0x80:
            return number + (byte << shift) - 1, at + 1
        number += byte - 0x80 << shift
    raise Malformed("a varint is too long")


def _after_tags(frame: memoryview, at: int) -> int:
    count, at = _size(frame, at)
    if count + 1 > _TAGS_MAX:
        raise Malformed(f"a Produce request has over {_TAGS_MAX} tagged fields in one place")
    for _ in range(count + 1):
        size, start = _size(frame, _size(frame, at)[1])
        if (at := start + size + 1) > len(frame):
            raise _misfit(frame, start, size + 1)
    return at


def _misfit(frame: memoryview, start: int, size: int) -> Malformed:
    return Malformed(f"a field claims {size} bytes, and {len(frame) - start} are left")


def _too_many_topics(count: int) -> Malformed:
    return Malformed(f"a list claims {count} items; a request may hold {ITEMS_MAX}")


def _too_many_batches() -> Malformed:
    return Malformed(f"a Produce request holds 0 to {BATCHES_MAX} batches")
