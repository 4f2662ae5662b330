"""The Produce request, versions 0 to 8. Decoding by schema costs a third of a small append."""

import struct

import msgspec

from brokers.core.publish_session import Write
from brokers.protocols.kafka.decoding import BODY_AT, ITEM_BYTES, ITEMS_MAX, Malformed

BATCHES_MAX = 10_000

_int16 = struct.Struct(">h").unpack_from
_int32 = struct.Struct(">i").unpack_from
_terms = struct.Struct(">hii").unpack_from
_partition = struct.Struct(">ii").unpack_from

Topics = list[tuple[str, list[Write]]]


class Produce(msgspec.Struct, frozen=True):
    acks: int
    timeout_ms: int
    topics: Topics
    writes: list[Write]
    """Those of all topics. Their batches are views of the frame."""
    size_bytes: int
    """About what its items take, with the work on each."""


def decode_produce(frame: memoryview, version: int) -> Produce:
    topics: Topics = []
    writes: list[Write] = []
    try:
        _, at = _string(frame, BODY_AT, nullable=True)  # The client's id.
        if version >= 3:
            _, at = _string(frame, at, nullable=True)  # The transactional id.
        acks, timeout_ms, topic_count = _terms(frame, at)
        at += 10
        if not 0 <= topic_count <= ITEMS_MAX:
            raise Malformed(f"a list claims {topic_count} items; a request may hold {ITEMS_MAX}")
        for _ in range(topic_count):
            name, at = _string(frame, at)
            [count], at, first = _int32(frame, at), at + 4, len(writes)
            if not 0 <= count <= BATCHES_MAX - first:
                raise Malformed(f"a Produce request holds 0 to {BATCHES_MAX} batches")
            for _ in range(count):
                (number, size), start = _partition(frame, at), at + 8
                at = start + size if size > 0 else start
                if size < -1 or at > len(frame):
                    raise _misfit(frame, start, size)
                writes.append(Write(name, number, frame[start:at]))
            topics.append((name, writes[first:]))
    except struct.error:
        raise Malformed("a request is cut short") from None
    except UnicodeDecodeError:
        raise Malformed("a string is not UTF-8") from None
    return Produce(acks, timeout_ms, topics, writes, (topic_count + len(writes)) * ITEM_BYTES)


def _string(frame: memoryview, at: int, nullable: bool = False) -> tuple[str, int]:
    """With the place of the next field."""
    [size], start = _int16(frame, at), at + 2
    if size == -1 and nullable:
        return "", start
    if not 0 <= size <= len(frame) - start:
        raise _misfit(frame, start, size)
    return str(frame[start : start + size], "utf-8"), start + size


def _misfit(frame: memoryview, start: int, size: int) -> Malformed:
    return Malformed(f"a field claims {size} bytes, and {len(frame) - start} are left")
