"""DescribeLogDirs: what the partitions that this broker leads take, in both tiers together.

So each partition is told once, and the sizes add up to what the storage quota counts.
"""

from collections import defaultdict
from collections.abc import Iterable

from kafka.protocol.admin import DescribeLogDirsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, error_code
from metadata.topics.topic import Topic
from tierlog.errors import TierlogError
from tierlog.monitoring.exporter import paced

LOG_DIR = "/tierlog"
_Dir = DescribeLogDirsResponse.DescribeLogDirsResult
_Topic = _Dir.DescribeLogDirsTopic


async def handle(call: Call, request: Message) -> Message:
    partitions, here = call.core.partitions, call.core.cluster.this_broker.id
    by_topic = defaultdict(list)
    try:
        namespace = call.namespace(refusal=Code.CLUSTER_AUTHORIZATION_FAILED)
        names = {
            partition: topic.name
            async for topic, number in paced(_asked(call, namespace, request))
            if (leader := partitions.leader(partition := topic.partition(number)))
            and leader.id == here
        }
        async for partition, size_bytes in partitions.sizes(iter(names)):
            by_topic[names[partition]].append((partition.number, size_bytes, 0, False))
    except TierlogError as error:
        # Before version 3 only a directory has room for an error.
        failed = _Dir(error_code=error_code(error), log_dir=LOG_DIR)
        results = [failed] if call.version < 3 else []
        return DescribeLogDirsResponse(error_code=failed.error_code, results=results)
    topics = [_Topic(name=name, partitions=sizes) for name, sizes in by_topic.items()]
    response = DescribeLogDirsResponse(results=[_Dir(log_dir=LOG_DIR, topics=topics)])
    return [await call.core.runtime.blocking(response.encode, call.version)]


def _asked(call: Call, namespace: str, request: Message) -> Iterable[tuple[Topic, int]]:
    if request.topics is None:
        every = [topic for topic in call.core.topics.all(namespace) if call.may(topic.name)]
        return ((topic, number) for topic in every for number in range(topic.partitions))
    return (
        (topic, number)
        for asked in request.topics
        if call.may(asked.topic) and (topic := call.core.topics.get(namespace, asked.topic))
        for number in asked.partitions
        if 0 <= number < topic.partitions
    )
