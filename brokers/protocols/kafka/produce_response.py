"""The Produce response, versions 0 to 8. The library's classes cost a tenth of a small append."""

import struct

from brokers.core import refusals
from brokers.protocols.kafka.codes import CODES, Code, Codes, error_code, error_message
from brokers.protocols.kafka.produce_request import Topics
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
_NO_RECORD_ERRORS = bytes(4)
_NULL = b"\xff\xff"


def encode_response(version: int, topics: Topics, throttle_ms: int) -> bytes:
    # Version 2 adds the append time, and version 5 the start offset.
    result_bytes = _RESULT.size - 8 * ((version < 2) + (version < 5))
    parts = [_COUNT.pack(len(topics))]
    for name, writes in topics:
        parts += _string(name), _COUNT.pack(len(writes))
        for each in writes:
            code: int = Code.REQUEST_TIMED_OUT if each.offset < 0 else 0
            if error := each.error:
                code = error_code(error, PRODUCE_CODES)
                # An unknown producer compares the start with its last offset. With none yet,
                # kafka-python would blame retention, use sequence 0 twice, and lose a batch.
                if each.is_first:
                    each.start_offset = -1
            packed = _RESULT.pack(
                each.number, code, each.offset, each.append_time_ms, each.start_offset
            )
            parts.append(packed[:result_bytes])
            if version >= 8:
                parts += _NO_RECORD_ERRORS, _string(error_message(error)) if error else _NULL
    if version >= 1:
        parts.append(_COUNT.pack(throttle_ms))
    return b"".join(parts)


def _string(text: str) -> bytes:
    return len(data := text.encode()).to_bytes(2) + data
