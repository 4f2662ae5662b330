"""The Fetch response, versions 4 to 11. It is written here so that batches are not copied."""

import struct
from itertools import groupby

from brokers.core.long_poll import Share
from brokers.protocols.kafka import codes
from brokers.protocols.kafka.codes import READ_CODES, Code
from tierlog.records.batch import SPAN_MAX, empty_batch, marker_batch
from tierlog.runtime.network import Buffer

_UNKNOWN = (-1, -1, -1)
_JOIN_BYTES_MAX = 2048
"""A smaller buffer costs less to copy than to pass on."""


def encode_response(
    version: int, shares: list[Share], error_code: int = Code.NONE, throttle_ms: int = 0
) -> list[Buffer]:
    topics = [(name.encode(), list(own)) for name, own in groupby(shares, lambda s: s.topic)]
    parts: list[Buffer] = []
    out = bytearray(throttle_ms.to_bytes(4))
    if version >= 7:
        out += struct.pack(">hi", error_code, 0)
    out += struct.pack(">i", len(topics))
    for name, own in topics:
        out += struct.pack(">h", len(name)) + name + struct.pack(">i", len(own))
        for share in own:
            if share.error:
                share = Share(share.topic, share.number, 0, 0, share.error)
            elif gap := share.final_gap:
                share.batches.append(_final_gap(gap.start, gap.stop))
                share.size = len(share.batches[0])
            out += _encode_head(version, share)
            for batches in share.batches:
                if len(batches) <= _JOIN_BYTES_MAX:
                    out += batches
                else:
                    parts += out, batches
                    out = bytearray()
    return [part for part in (*parts, out) if part]


def _encode_head(version: int, share: Share) -> bytes:
    start, stable, end = share.offsets or _UNKNOWN
    code = codes.error_code(share.error, READ_CODES) if share.error else Code.NONE
    head = [struct.pack(">ihqq", share.number, code, end, stable)]
    if version >= 5:
        head.append(struct.pack(">q", start))
    head.append(struct.pack(">i", len(share.aborted)))
    head += (struct.pack(">qq", abort.producer_id, abort.first_offset) for abort in share.aborted)
    if version >= 11:
        head.append(struct.pack(">i", -1))  # No other replica is preferred.
    head.append(struct.pack(">i", share.size))
    return b"".join(head)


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
