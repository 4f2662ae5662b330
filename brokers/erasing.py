"""Beginning an erasure. The offloader does the rest."""

from brokers.broker import Broker
from metadata.erasures import Erasure, begin_erasure
from metadata.topics import Topic
from tierlog.client.partitioner import partition_for


async def erase_key(broker: Broker, topic: Topic, key: bytes) -> tuple[str, Erasure]:
    """The job and its id. It covers every record of the key that was acknowledged before."""
    # In this order, so that the key's last record lies in a segment that the job evicts.
    last_offset = await broker.logs.version(topic, key)
    number = partition_for(key, topic.partitions)
    end_offset = await broker.logs.seal(topic, number)
    return await begin_erasure(broker.store, broker.runtime, topic, number, last_offset, end_offset)
