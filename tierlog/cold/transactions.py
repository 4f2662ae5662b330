"""Which offsets belong to which transaction. Rows do not say, and a restore must know.

Partitions are offloaded one by one, so the bucket may hold only a part of a transaction. Before
such rows are committed, their offsets go to an object of their own, which is kept until the whole
namespace is well past them.
"""

import msgspec

from tierlog import formats
from tierlog.cold.layout import ColdPartition, topic_prefix

USUAL_TIMEOUT_MS = 15 * 60_000
"""A cluster that has granted a longer time-out says so in each namespace's progress."""
MARGIN_MS = 2 * USUAL_TIMEOUT_MS
"""For a transaction to end, and as much again for clocks that disagree."""


class Span(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Neighbouring batches of one transaction, which was not aborted."""

    producer_id: int
    first_offset: int
    end_offset: int
    arrival_ms: int


class Commit(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A commit marker. Its transaction is named by the producer and the time of the decision."""

    producer_id: int
    marker_offset: int
    first_offset: int = 0
    decided_ms: int = 0
    partitions: int = 0
    """How many the transaction wrote to. The last three are 0 if the marker does not say."""


class TransactionSpans(formats.Stored, frozen=True, kw_only=True):
    """Of one offload."""

    cluster_id: str
    spans: tuple[Span, ...]
    commits: tuple[Commit, ...]
    whole_before_ms: int = 0
    """Transactions that were decided earlier are whole, and their spans may have been deleted."""


def spans_prefix(namespace: str, topic_id: str) -> str:
    return f"{topic_prefix(namespace, topic_id)}transactions/"


def partition_spans_prefix(partition: ColdPartition) -> str:
    return f"{spans_prefix(partition.namespace, partition.topic_id)}{partition.number}/"


def spans_key(partition: ColdPartition, sealed_ms: int, first_offset: int) -> str:
    return f"{partition_spans_prefix(partition)}{sealed_ms:015d}-{first_offset}"


def sealed_ms_of(key: str) -> int:
    return int(key.rpartition("/")[2].partition("-")[0])


def partition_number_of(key: str) -> int:
    return int(key.rsplit("/", 2)[1])
