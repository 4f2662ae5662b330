"""Why the publisher or the reader refuses, where a protocol may have a code of its own for it."""

from brokers.log.errors import (
    BacklogFull,
    BacklogHeld,
    OutOfOrderSequence,
    StaleProducerEpoch,
    TooLarge,
    TransactionOpen,
    UnknownProducer,
)

__all__ = [
    "BacklogFull",
    "BacklogHeld",
    "OutOfOrderSequence",
    "StaleProducerEpoch",
    "TooLarge",
    "TransactionOpen",
    "UnknownProducer",
]
