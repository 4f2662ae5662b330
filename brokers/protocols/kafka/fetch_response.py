"""The Fetch response. It is written here so that large batches are not copied."""

import struct
from typing import NamedTuple

from brokers.core.long_poll import Share
from brokers.protocols.kafka import codes
from brokers.protocols.kafka.codes import READ_CODES, Code
from brokers.protocols.kafka.compact import compact_size
from tierlog.records.batch import SPAN_MAX, empty_batch, marker_batch
from tierlog.runtime.network import Buffer

BY_ID_FROM = 13
_FLEXIBLE_FROM = 12
_UNKNOWN = (-1, -1, -1)
_JOIN_BYTES_MAX = 2048
"""A smaller buffer costs less to copy than to pass on."""
_INT32 = struct.Struct(">i")
_HEAD = struct.Struct(">ihqqq")
_NO_OTHER_REPLICA = _INT32.pack(-1)
_LENGTH_AT, _EPOCH_AT, _EPOCH_END = 8, 12, 16
"""In a batch. Its length counts from the epoch on, and its checksum does not cover the epoch."""


class Fetched(NamedTuple):
    label: bytes
    """The topic's name or id, by the version."""
    epoch: int
    """For its batches, which are stored with none."""
    shares: list[Share]


def encode_response(
    version: int, topics: list[Fetched], error_code: int = Code.NONE, throttle_ms: int = 0
) -> list[Buffer]:
    flexible = version >= _FLEXIBLE_FROM
    size_of, no_tags = (compact_size, b"\0") if flexible else (_INT32.pack, b"")
    parts: list[Buffer] = []
    out = bytearray(throttle_ms.to_bytes(4))
    if version >= 7:
        out += struct.pack(">hi", error_code, 0)
    out += size_of(len(topics))
    for label, epoch, shares in topics:
        if version < BY_ID_FROM:
            out += compact_size(len(label)) if flexible else len(label).to_bytes(2)
        out += label + size_of(len(shares))
        for share in shares:
            code: int = Code.NONE
            if share.error:
                code = codes.error_code(share.error, READ_CODES)
                share = Share(share.topic, share.number, 0, 0)
            elif gap := share.final_gap:
                share.batches.append(_final_gap(gap.start, gap.stop))
                share.size = len(share.batches[0])
            start, stable, end = share.offsets or _UNKNOWN
            head = _HEAD.pack(share.number, code, end, stable, start)
            out += (head if version >= 5 else head[:-8]) + size_of(len(share.aborted))
            for abort in share.aborted:
                out += struct.pack(">qq", abort.producer_id, abort.first_offset) + no_tags
            if version >= 11:
                out += _NO_OTHER_REPLICA
            out += size_of(share.size)
            if share.batches:
                out = _add_batches(parts, out, share.batches, epoch)
            out += no_tags
        out += no_tags
    out += no_tags
    return [*parts, out] if out else parts


def _add_batches(
    parts: list[Buffer], out: bytearray, buffers: list[Buffer], epoch: int
) -> bytearray:
    """Returns what is to follow `parts`, in place of `out`. A buffer holds one batch or more."""
    length, put = _INT32.unpack_from, _INT32.pack_into
    for rest in buffers:
        while len(rest) > _JOIN_BYTES_MAX and (
            (size := _EPOCH_AT + length(rest, _LENGTH_AT)[0]) > _JOIN_BYTES_MAX
        ):
            rest = memoryview(rest)
            out += rest[:_EPOCH_AT]
            out += _INT32.pack(epoch)
            parts += out, rest[_EPOCH_END:size]
            out, rest = bytearray(), rest[size:]
        at = len(out)
        out += rest
        end = len(out)
        while at < end:
            put(out, at + _EPOCH_AT, epoch)
            at += _EPOCH_AT + length(out, at + _LENGTH_AT)[0]
    return out


def _final_gap(offset: int, end_offset: int) -> bytes:
    """Takes a consumer from `offset` to the end of the log, with no record between the two.

    kafka-go and KafkaJS heed only batches that have a record, and kafka-go hands even a marker to
    its user. So the batch has a marker just before `offset`, which every client drops as already
    read, and reaches over the gap as one does whose last records Kafka has compacted.
    """
    span = min(end_offset - offset + 1, SPAN_MAX)
    marker = marker_batch(-1, -1, True, 0, offset - 1, span) if offset else b""
    reached = marker and offset - 1 + span == end_offset
    return marker if reached else marker + empty_batch(end_offset - 1, end_offset)
