"""A topic for a test that runs no broker."""

from metadata.store import Put, Unchanged
from metadata.topics.topic import check_topic, topic_key
from tierlog import formats


async def create_topic(store, topic):
    check_topic(topic)
    key = topic_key(topic.namespace, topic.name)
    assert await store.transact([Unchanged(key, 0)], [Put(key, formats.encode(topic))])
