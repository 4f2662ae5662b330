"""Replicas, as Kafka's tools know them. The copies are on bookies, so only their number is kept.

It must read back: Terraform's provider, for one, replaces a topic that has another number.
"""

import itertools
from collections.abc import Sequence

from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.codes import Code, Refusal
from metadata.topics.topic import Topic

REPLICATION_FACTOR_MAX = 32


def factor_of(call: Call, topic: Topic) -> int:
    return topic.replication_factor or call.core.topics.defaults.copies


class Replicas:
    """For one reply."""

    def __init__(self, call: Call) -> None:
        self._brokers = _broker_ids(call)
        self._lists: dict[tuple[int, int], tuple[int, ...]] = {}

    def led_by(self, leader: int, factor: int) -> tuple[int, ...]:
        """The leader, and then the other brokers in turn. With too few, some are named again."""
        if (leader, factor) not in self._lists:
            turns = sorted({leader, *self._brokers}, key=lambda broker: (broker < leader, broker))
            self._lists[leader, factor] = tuple(itertools.islice(itertools.cycle(turns), factor))
        return self._lists[leader, factor]


def check_factor(factor: int) -> None:
    if not 1 <= factor <= REPLICATION_FACTOR_MAX:
        raise Refusal(
            Code.INVALID_REPLICATION_FACTOR,
            f"a replication factor is at least 1 and at most {REPLICATION_FACTOR_MAX}",
        )


def assigned_factor(call: Call, assignments: Sequence[Sequence[int]]) -> int:
    """Of one list of brokers for each of some partitions."""
    factor, *others = {len(brokers) for brokers in assignments}
    if others or not 1 <= factor <= REPLICATION_FACTOR_MAX:
        raise bad_assignment(
            f"all partitions of a topic have one number of replicas, 1 to {REPLICATION_FACTOR_MAX}"
        )
    if unknown := set(itertools.chain(*assignments)) - _broker_ids(call):
        raise bad_assignment(f"there is no broker {min(unknown)}")
    return factor


def bad_assignment(cause: str) -> Refusal:
    return Refusal(Code.INVALID_REPLICA_ASSIGNMENT, cause)


def _broker_ids(call: Call) -> set[int]:
    return {node.id for node in call.core.cluster.brokers.values()}
