"""The Fetch response, versions 4 to 11. It is written here so that batches are not copied."""

import struct
from dataclasses import dataclass, field
from itertools import groupby

from brokers.log.partition import Offsets
from brokers.protocols.kafka.codes import Code
from tierlog.records.entry import Aborted
from tierlog.runtime.network import Buffer

_UNKNOWN = Offsets(-1, -1, -1)
_JOIN_BYTES_MAX = 2048
"""A smaller buffer costs less to copy than to pass on."""


@dataclass(slots=True)
class Share:
    """One partition's part of the response."""

    topic: str
    number: int
    error_code: int = Code.NONE
    offsets: Offsets | None = None
    aborted: dict[Aborted, None] = field(default_factory=dict)
    batches: list[Buffer] = field(default_factory=list)
    size: int = 0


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
            if share.error_code:
                share = Share(share.topic, share.number, share.error_code)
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
    head = [struct.pack(">ihqq", share.number, share.error_code, end, stable)]
    if version >= 5:
        head.append(struct.pack(">q", start))
    head.append(struct.pack(">i", len(share.aborted)))
    head += (struct.pack(">qq", abort.producer_id, abort.first_offset) for abort in share.aborted)
    if version >= 11:
        head.append(struct.pack(">i", -1))  # No other replica is preferred.
    head.append(struct.pack(">i", share.size))
    return b"".join(head)
