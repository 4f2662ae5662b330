"""Leader epochs. Kafka has one series for two purposes, and here each has its own range.

A leader's epoch orders news of leaders. It comes from the time of the cluster's last move.

A batch's epoch lets a consumer ask whether its position still means what it did. A log is never
truncated, so all batches of a topic have the same epoch, which comes from the time of its creation.
A consumer with that of an earlier topic of the same name is sent to the start.

Both lie above any epoch that Kafka reaches, so a client that comes from there takes them as newer.
There are none in a cluster of format 1, whose older brokers could not answer for them.
"""

from brokers.core.services import Core
from brokers.protocols.kafka.codes import Code, Refusal
from metadata.topics.topic import Topic

NONE = -1
_ORIGIN_SECOND = 1_735_689_600
"""The start of 2025. Each range lasts for over 33 years from then."""
_BATCHES_FROM = 1 << 24
_LEADERS_FROM = 1 << 30
_MIRROR_LEAD_SECONDS = 86_400
"""A mirrored topic's leaders are this far ahead of those at a source that is a tierlog too."""


def batch_epoch(core: Core, topic: Topic) -> int:
    if core.cluster.format.current < 2:
        return NONE
    return _epoch(_BATCHES_FROM, core.moves.first_second(topic), _LEADERS_FROM)


def leader_epoch(core: Core, topic: Topic) -> int:
    if core.cluster.format.current < 2:
        return NONE
    lead_seconds = _MIRROR_LEAD_SECONDS if _has_source(topic) else 0
    return _leader_epoch(core.moves.last_second(topic) + lead_seconds)


def check_leader_epoch(core: Core, topic: Topic, epoch: int) -> None:
    """Of a request. Owners fence one another, so only one from before the topic is refused."""
    if _LEADERS_FROM <= epoch < _leader_epoch(core.moves.first_second(topic)):
        raise Refusal(Code.FENCED_LEADER_EPOCH, f"topic {topic.name!r} is newer than that epoch")


def is_of_earlier_topic(core: Core, topic: Topic, epoch: int) -> bool:
    """A mirrored topic has its source's offsets. Low epochs are Kafka's, or made up by a client."""
    return _BATCHES_FROM <= epoch < batch_epoch(core, topic) and not _has_source(topic)


def committed_epoch(core: Core, topic: Topic, epoch: int) -> int:
    """With a higher one than the batches have, the next consumer would never commit."""
    return min(epoch, batch_epoch(core, topic))


def _has_source(topic: Topic) -> bool:
    return bool(topic.mirror or topic.promoted_ms)


def _leader_epoch(second: int) -> int:
    return _epoch(_LEADERS_FROM, second, 1 << 31)


def _epoch(first: int, second: int, end: int) -> int:
    return min(first + max(second - _ORIGIN_SECOND, 0), end - 1)
