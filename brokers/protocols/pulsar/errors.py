"""Pulsar's error for each of ours. A client tries again after some, and gives up after others."""

from enum import IntEnum
from typing import Any

from brokers.core.named_producer import ProducerBusy
from brokers.core.refusals import BacklogFull, BacklogHeld
from brokers.protocols.pulsar.schemas import IncompatibleSchema
from cursor.subscriptions.errors import KeysTaken, SubscriptionBusy, UnknownSubscription
from metadata.topics.topic import Terminated
from tierlog.api.errors import QuotaExceeded
from tierlog.errors import (
    Corrupt,
    Forbidden,
    Invalid,
    NotFound,
    TierlogError,
    Unauthenticated,
)


class Error(IntEnum):
    UNKNOWN = 0
    PERSISTENCE = 2
    AUTHENTICATION = 3
    AUTHORIZATION = 4
    CONSUMER_BUSY = 5
    SERVICE_NOT_READY = 6
    PRODUCER_HELD = 7
    PRODUCER_BLOCKED = 8
    CHECKSUM = 9
    TOPIC_NOT_FOUND = 11
    SUBSCRIPTION_NOT_FOUND = 12
    CONSUMER_NOT_FOUND = 13
    TERMINATED = 15
    PRODUCER_BUSY = 16
    INVALID_TOPIC_NAME = 17
    INCOMPATIBLE_SCHEMA = 18
    CONSUMER_ASSIGN = 19
    NOT_ALLOWED = 22


class InvalidTopicName(Invalid):
    pass


class UnknownConsumer(Invalid):
    pass


class NotOffered(Invalid):
    code = "not_offered"

    @classmethod
    def feature(cls, what: str) -> "NotOffered":
        return cls(f"tierlog does not offer Pulsar's {what}")


_ERRORS: dict[type, Error] = {
    BacklogFull: Error.PRODUCER_BLOCKED,
    BacklogHeld: Error.PRODUCER_HELD,
    Corrupt: Error.PERSISTENCE,
    Forbidden: Error.AUTHORIZATION,
    IncompatibleSchema: Error.INCOMPATIBLE_SCHEMA,
    Invalid: Error.NOT_ALLOWED,
    InvalidTopicName: Error.INVALID_TOPIC_NAME,
    KeysTaken: Error.CONSUMER_ASSIGN,
    NotFound: Error.TOPIC_NOT_FOUND,
    ProducerBusy: Error.PRODUCER_BUSY,
    QuotaExceeded: Error.PRODUCER_BLOCKED,
    SubscriptionBusy: Error.CONSUMER_BUSY,
    Terminated: Error.TERMINATED,
    TierlogError: Error.SERVICE_NOT_READY,
    Unauthenticated: Error.AUTHENTICATION,
    UnknownConsumer: Error.CONSUMER_NOT_FOUND,
    UnknownSubscription: Error.SUBSCRIPTION_NOT_FOUND,
}


def error_fields(error: TierlogError) -> dict[str, Any]:
    code = next(_ERRORS[kind] for kind in type(error).__mro__ if kind in _ERRORS)
    return {"error": code, "text": str(error)}
