"""The Produce response, versions 0 to 8. The library's classes cost a tenth of a small append."""

import struct

import msgspec

from brokers.protocols.kafka.codes import Code

_COUNT = struct.Struct(">i")
_RESULT = struct.Struct(">ihqqq")
_NO_RECORD_ERRORS = bytes(4)
_NULL = b"\xff\xff"


class Result(msgspec.Struct, gc=False):
    """Until its append ends, a batch's outcome is unknown."""

    number: int
    error_code: int = Code.REQUEST_TIMED_OUT
    offset: int = -1
    append_time_ms: int = -1
    start_offset: int = -1
    error_message: str | None = None


def encode_response(
    version: int, topics: list[tuple[str, list[Result]]], throttle_ms: int
) -> bytes:
    # Version 2 adds the append time, and version 5 the start offset.
    result_bytes = _RESULT.size - 8 * ((version < 2) + (version < 5))
    parts = [_COUNT.pack(len(topics))]
    for name, results in topics:
        parts += _string(name), _COUNT.pack(len(results))
        for each in results:
            packed = _RESULT.pack(
                each.number, each.error_code, each.offset, each.append_time_ms, each.start_offset
            )
            parts.append(packed[:result_bytes])
            if version >= 8:
                parts += _NO_RECORD_ERRORS, _string(each.error_message)
    if version >= 1:
        parts.append(_COUNT.pack(throttle_ms))
    return b"".join(parts)


def _string(text: str | None) -> bytes:
    return _NULL if text is None else len(data := text.encode()).to_bytes(2) + data
