"""Kafka's topic ids. A topic's id in tierlog is a UUID too, and is the same one."""

from uuid import UUID

from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.codes import Code, Refusal
from metadata.topics.topic import Topic


def kafka_id(topic: Topic) -> UUID:
    return UUID(topic.id)


def topic_by_id(call: Call, topic_id: UUID | None) -> Topic:
    """A topic of the caller's namespace. The grant is still to be checked, by the topic's name.

    This broker's view may lag, but clients retry after the refusal.
    """
    topic = call.core.topics.by_id.get(str(topic_id))
    if topic is None or topic.namespace != call.sign_in.caller.namespace:
        raise Refusal(Code.UNKNOWN_TOPIC_ID, f"there is no topic with the id {topic_id}")
    return topic
