"""Where a topic's subscriptions are kept: their keys, and the log beside each partition."""

from metadata.topics.topic import Topic, internal_topic
from tierlog import formats
from tierlog.names import PartitionId

SUBSCRIPTIONS = "subscriptions/"
SEEDS = "subscription-seeds/"
BACKLOGS = "subscription-backlogs/"
_LOG_NAME = "subscriptions-"
_LOG_ID = internal_topic(_LOG_NAME, 1).id


class BacklogNote(formats.Stored, frozen=True, kw_only=True):
    """What an idle partition's cursors come to. It can always be made again."""

    basis: tuple[int, int, int]
    """It holds while these stay: the partition's start and end, and the end of its cursors' log."""
    records: dict[str, int]
    """By the subscription's id."""


def backlog_key(partition: PartitionId) -> str:
    return f"{BACKLOGS}{partition}"


def subscription_key(topic_id: str, name: str = "") -> str:
    """Without a name, the prefix of all the topic's."""
    return f"{SUBSCRIPTIONS}{topic_id}/{name}"


def seed_prefix(partition: PartitionId) -> str:
    return f"{SEEDS}{partition}/"


def cursor_logs(topic: Topic) -> Topic:
    """Its partition n holds the cursors of all subscriptions in the topic's partition n."""
    return internal_topic(_LOG_NAME + topic.id, topic.partitions)


def cursor_log(partition: PartitionId) -> PartitionId:
    return PartitionId(_LOG_ID + partition.topic_id, partition.number)


def served_partition(log: PartitionId) -> PartitionId | None:
    """The partition whose cursors the log holds, if it is such a log."""
    if log.topic_id.startswith(_LOG_ID):
        return PartitionId(log.topic_id.removeprefix(_LOG_ID), log.number)
    return None
