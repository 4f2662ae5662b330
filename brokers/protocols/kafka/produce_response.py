"""The Produce response. The library's classes cost a tenth of a small append."""

import struct
from collections.abc import Callable

from brokers.core import refusals
from brokers.protocols.kafka.codes import CODES, Code, Codes, error_code, error_message
from brokers.protocols.kafka.compact import compact_size
from brokers.protocols.kafka.produce_request import FLEXIBLE_FROM, Topics
from brokers.transactions import errors as transactions
from tierlog.errors import Unavailable
from tierlog.schemas.errors import RecordDoesNotFit

PRODUCE_CODES: Codes = {
    **CODES,
    Unavailable: Code.NOT_ENOUGH_REPLICAS,
    RecordDoesNotFit: Code.INVALID_RECORD,
    refusals.TooLarge: Code.MESSAGE_TOO_LARGE,
    refusals.OutOfOrderSequence: Code.OUT_OF_ORDER_SEQUENCE_NUMBER,
    refusals.StaleProducerEpoch: Code.INVALID_PRODUCER_EPOCH,
    refusals.UnknownProducer: Code.UNKNOWN_PRODUCER_ID,
    refusals.TransactionOpen: Code.INVALID_TXN_STATE,
    transactions.ProducerFenced: Code.INVALID_PRODUCER_EPOCH,
    transactions.UnknownTransaction: Code.INVALID_TXN_STATE,
    transactions.InvalidTransactionState: Code.INVALID_TXN_STATE,
}

_COUNT = struct.Struct(">i")
_RESULT = struct.Struct(">ihqqq")
_NO_MESSAGE = bytes(4) + b"\xff\xff"
_FLEXIBLE_NO_MESSAGE = b"\1\0\0"
"""An empty list of records' errors, a null message, and no tags."""


def encode_response(version: int, topics: Topics, throttle_ms: int) -> bytes:
    # Version 2 adds the append time, version 5 the start offset, and version 8 the message.
    result_bytes = _RESULT.size - 8 * ((version < 2) + (version < 5))
    size_of: Callable[[int], bytes]
    if flexible := version >= FLEXIBLE_FROM:
        size_of, no_message, no_tags = compact_size, _FLEXIBLE_NO_MESSAGE, b"\0"
    else:
        size_of, no_message, no_tags = _COUNT.pack, _NO_MESSAGE if version >= 8 else b"", b""
    parts: list[bytes | memoryview] = [size_of(len(topics))]
    for label, writes in topics:
        parts += label, size_of(len(writes))
        for each in writes:
            code: int = Code.REQUEST_TIMED_OUT if each.offset < 0 else 0
            message = no_message
            if error := each.error:
                code = error_code(error, PRODUCE_CODES)
                message = message and _message(error_message(error).encode(), flexible)
                # An unknown producer compares the start with its last offset. With none yet,
                # kafka-python would blame retention, use sequence 0 twice, and lose a batch.
                if each.is_first:
                    each.start_offset = -1
            packed = _RESULT.pack(
                each.number, code, each.offset, each.append_time_ms, each.start_offset
            )
            parts += packed[:result_bytes], message
        parts.append(no_tags)
    if version >= 1:
        parts += _COUNT.pack(throttle_ms), no_tags
    return b"".join(parts)


def _message(text: bytes, flexible: bool) -> bytes:
    if flexible:
        return compact_size(0) + compact_size(len(text)) + text + b"\0"
    return _COUNT.pack(0) + len(text).to_bytes(2) + text
