"""Kafka's error codes, and which of them each of our errors becomes."""

import logging
from collections.abc import Mapping
from enum import IntEnum

from metadata.topics.settings import InvalidSetting
from metadata.topics.topic import InvalidPartitions, Protected
from tierlog import errors
from tierlog.api.errors import QuotaExceeded
from tierlog.cold.backend import DamagedObject, MissingObject
from tierlog.names import InvalidName
from tierlog.records import errors as records

log = logging.getLogger(__name__)

MESSAGE_CHARS_MAX = 1000


class Code(IntEnum):
    UNKNOWN_SERVER_ERROR = -1
    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    NOT_LEADER_OR_FOLLOWER = 6
    REQUEST_TIMED_OUT = 7
    MESSAGE_TOO_LARGE = 10
    OFFSET_METADATA_TOO_LARGE = 12
    COORDINATOR_LOAD_IN_PROGRESS = 14
    COORDINATOR_NOT_AVAILABLE = 15
    NOT_COORDINATOR = 16
    INVALID_TOPIC_EXCEPTION = 17
    NOT_ENOUGH_REPLICAS = 19
    INVALID_REQUIRED_ACKS = 21
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_SASL_MECHANISM = 33
    ILLEGAL_SASL_STATE = 34
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_REPLICA_ASSIGNMENT = 39
    INVALID_CONFIG = 40
    INVALID_REQUEST = 42
    POLICY_VIOLATION = 44
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    INVALID_PRODUCER_EPOCH = 47
    INVALID_TXN_STATE = 48
    INVALID_PRODUCER_ID_MAPPING = 49
    INVALID_TRANSACTION_TIMEOUT = 50
    CONCURRENT_TRANSACTIONS = 51
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    SECURITY_DISABLED = 54
    OPERATION_NOT_ATTEMPTED = 55
    KAFKA_STORAGE_ERROR = 56
    SASL_AUTHENTICATION_FAILED = 58
    UNKNOWN_PRODUCER_ID = 59
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    FETCH_SESSION_ID_NOT_FOUND = 70
    FENCED_LEADER_EPOCH = 74
    UNSUPPORTED_COMPRESSION_TYPE = 76
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    NO_REASSIGNMENT_IN_PROGRESS = 85
    GROUP_SUBSCRIBED_TO_TOPIC = 86
    INVALID_RECORD = 87
    UNSTABLE_OFFSET_COMMIT = 88
    PRODUCER_FENCED = 90
    RESOURCE_NOT_FOUND = 91
    DUPLICATE_RESOURCE = 92
    UNACCEPTABLE_CREDENTIAL = 93
    INVALID_UPDATE_VERSION = 95
    UNKNOWN_TOPIC_ID = 100
    TRANSACTIONAL_ID_NOT_FOUND = 105
    FENCED_MEMBER_EPOCH = 110
    UNRELEASED_INSTANCE_ID = 111
    UNSUPPORTED_ASSIGNOR = 112
    STALE_MEMBER_EPOCH = 113
    UNSUPPORTED_ENDPOINT_TYPE = 115
    TRANSACTION_ABORTABLE = 120
    INVALID_RECORD_STATE = 121
    SHARE_SESSION_NOT_FOUND = 122
    INVALID_SHARE_SESSION_EPOCH = 123
    INVALID_REGULAR_EXPRESSION = 128
    REBOOTSTRAP_REQUIRED = 129
    SHARE_SESSION_LIMIT_REACHED = 133


class Refusal(errors.Invalid):
    """Bad input that only the Kafka protocol has a name for."""

    def __init__(self, kafka_code: Code, message: str) -> None:
        super().__init__(message)
        self.kafka_code = kafka_code


class Denial(Refusal):
    """For want of a grant."""

    def __init__(self, kafka_code: Code, message: str) -> None:
        super().__init__(kafka_code, message)
        vars(self)["code"] = errors.Forbidden.code


Codes = Mapping[type[errors.TierlogError], int]

CODES: Codes = {
    errors.Unavailable: Code.REQUEST_TIMED_OUT,
    errors.NotOwner: Code.NOT_LEADER_OR_FOLLOWER,
    errors.Fenced: Code.NOT_LEADER_OR_FOLLOWER,
    errors.OutcomeUnknown: Code.REQUEST_TIMED_OUT,
    errors.Invalid: Code.INVALID_REQUEST,
    errors.NotFound: Code.UNKNOWN_TOPIC_OR_PARTITION,
    errors.AlreadyExists: Code.TOPIC_ALREADY_EXISTS,
    errors.OffsetOutOfRange: Code.OFFSET_OUT_OF_RANGE,
    errors.Forbidden: Code.TOPIC_AUTHORIZATION_FAILED,
    errors.Unauthenticated: Code.TOPIC_AUTHORIZATION_FAILED,
    errors.Corrupt: Code.KAFKA_STORAGE_ERROR,
    InvalidName: Code.INVALID_TOPIC_EXCEPTION,
    InvalidSetting: Code.INVALID_CONFIG,
    InvalidPartitions: Code.INVALID_PARTITIONS,
    Protected: Code.POLICY_VIOLATION,
    QuotaExceeded: Code.POLICY_VIOLATION,
    records.InvalidBatch: Code.INVALID_RECORD,
    records.DamagedBatch: Code.CORRUPT_MESSAGE,
    records.InvalidTimestamp: Code.INVALID_TIMESTAMP,
    records.UnknownCodec: Code.UNSUPPORTED_COMPRESSION_TYPE,
    records.InflatesTooFar: Code.MESSAGE_TOO_LARGE,
}

READ_CODES: Codes = {
    **CODES,
    # Consumers retry only a few codes, and Java's throws on the others.
    errors.Unavailable: Code.NOT_LEADER_OR_FOLLOWER,
    errors.OutcomeUnknown: Code.NOT_LEADER_OR_FOLLOWER,
    InvalidName: Code.UNKNOWN_TOPIC_OR_PARTITION,
    # Consumers would retry a storage error for ever, and tell nobody.
    MissingObject: Code.CORRUPT_MESSAGE,
    DamagedObject: Code.CORRUPT_MESSAGE,
}

ADMIN_CODES: Codes = {
    **CODES,
    # For requests that name no topic.
    **dict.fromkeys([errors.NotFound, InvalidName, InvalidSetting], Code.INVALID_REQUEST),
    errors.AlreadyExists: Code.DUPLICATE_RESOURCE,
}


def error_code(error: errors.TierlogError, codes: Codes = CODES) -> int:
    """The code of the error's nearest class in `codes`."""
    if isinstance(error, Refusal):
        return error.kafka_code
    if isinstance(error, errors.Corrupt | errors.NewerFormat):
        log.error("%s", error)  # Most replies have no room for the cause.
    for kind in type(error).__mro__:
        if kind in codes:
            return codes[kind]
    return Code.UNKNOWN_SERVER_ERROR


def error_message(error: errors.TierlogError) -> str:
    return str(error)[:MESSAGE_CHARS_MAX]


def error_fields(error: errors.TierlogError | None, codes: Codes = CODES) -> dict[str, object]:
    """The two fields in which most responses state an outcome."""
    if error is None:
        return {"error_code": Code.NONE, "error_message": None}
    return {"error_code": error_code(error, codes), "error_message": error_message(error)}
