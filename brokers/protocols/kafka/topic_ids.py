"""Kafka's topic ids. A topic's id in tierlog is a UUID too, and is the same one."""

from uuid import UUID

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from metadata.topics.topic import Topic

LAST_BY_NAME = {0: 12, 1: 12, 8: 9, 9: 9, 28: 5}
"""The last versions of Produce, Fetch, OffsetCommit, OffsetFetch and TxnOffsetCommit with names."""


def kafka_id(topic: Topic) -> UUID:
    return UUID(topic.id)


def topic_by_id(call: Call, topic_id: UUID | None) -> Topic:
    """A topic of the caller's namespace. The grant is still to be checked, by the topic's name.

    This broker's view may lag, but clients retry after the refusal.
    """
    topic = call.core.topics.by_id.get(str(topic_id))
    if topic is None or topic.namespace != call.sign_in.caller.namespace:
        raise unknown_id(str(topic_id))
    return topic


def unknown_id(topic_id: str) -> Refusal:
    return Refusal(Code.UNKNOWN_TOPIC_ID, f"there is no topic with the id {topic_id}")


def id_in(asked: Message) -> UUID | None:
    """Of a request's topic. None if its version or its kind goes by names."""
    return asked.topic_id if "topic_id" in asked.fields else None


def name_in(call: Call, asked: Message) -> str:
    """Of a request's topic, which has a name or an id."""
    return topic_by_id(call, topic_id).name if (topic_id := id_in(asked)) else str(asked.name)
