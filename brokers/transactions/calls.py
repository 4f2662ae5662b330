"""What coordinators and the owners of partitions ask of one another."""

from types import NoneType
from typing import NamedTuple

from brokers.log.keyed import AtomicResult
from brokers.log.parts import Expected
from brokers.transactions.machine import DueMarker, Producer, Target, TransactionKey
from metadata.topics.topic import Topic
from tierlog.api.writers import WriterReply, WriterStep
from tierlog.records.entry import Decision
from tierlog.runtime.rpc import Method


class Enrolment(NamedTuple):
    producer: Producer
    target: Target


class Addition(NamedTuple):
    key: TransactionKey
    producer: Producer
    target: Target


class Marker(NamedTuple):
    producer: Producer
    target: Target
    commit: bool


class Ruling(NamedTuple):
    verdict: DueMarker | None


class FullRuling(NamedTuple):
    verdict: DueMarker | None
    decision: Decision | None = None
    """Of a commit."""


class WriterCall(NamedTuple):
    topic: Topic
    request: WriterStep


class PartHead(NamedTuple):
    number: int
    expected: list[Expected]
    min_timestamp_ms: int
    max_timestamp_ms: int


class Parts(NamedTuple):
    """Of an atomic append. Their batches follow as the payload."""

    topic: Topic
    request_id: bytes
    heads: list[PartHead]


VERIFY = Method("transaction.verify", Enrolment, NoneType)
ADD = Method("transaction.add", Addition, NoneType)
"""From format 2 on. It takes the place of VERIFY for a write of transaction version 2."""
VERDICT = Method("transaction.verdict", Enrolment, Ruling)
DECISION = Method("transaction.decision", Enrolment, FullRuling)
"""Takes the place of VERDICT once the cluster has format 2, and so every broker answers it."""
MARK = Method("transaction.mark", Marker, NoneType)
WRITER_STEP = Method("transaction.writer_step", WriterCall, WriterReply)
APPEND_ATOMICALLY = Method("transaction.append_atomically", Parts, AtomicResult)
APPEND_PART = Method("transaction.append_part", Parts, AtomicResult)
"""Both from format 2 on. The first goes to a coordinator, and the second to an owner."""
