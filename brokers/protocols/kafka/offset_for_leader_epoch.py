"""OffsetForLeaderEpoch: up to which offset a consumer's position is still good."""

from kafka.protocol.consumer import OffsetForLeaderEpochResponse

from brokers.protocols.kafka import epochs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, error_code
from brokers.protocols.kafka.each import each
from tierlog.errors import TierlogError

_Topic = OffsetForLeaderEpochResponse.OffsetForLeaderTopicResult
_Result = _Topic.EpochEndOffset


async def handle(call: Call, request: Message) -> Message:
    async def look_up(item: tuple[str, Message]) -> Message:
        name, asked = item
        topic = await call.core.topics.find(call.namespace(name), name)
        epochs.check_leader_epoch(call.core, topic, asked.current_leader_epoch)
        start, _, end = await call.reading.offsets(call.sign_in.caller, name, asked.partition)
        if (epoch := asked.leader_epoch) < 0:
            return _Result(partition=asked.partition)
        offset = start if epochs.is_of_earlier_topic(call.core, topic, epoch) else end
        return _Result(partition=asked.partition, leader_epoch=epoch, end_offset=offset)

    items = [(topic.topic, asked) for topic in request.topics for asked in topic.partitions]
    outcomes = iter(await each(items, look_up))
    return OffsetForLeaderEpochResponse(
        topics=[
            _Topic(topic=t.topic, partitions=[_result(p, next(outcomes)) for p in t.partitions])
            for t in request.topics
        ]
    )


def _result(asked: Message, outcome: Message) -> Message:
    if isinstance(outcome, TierlogError):
        return _Result(partition=asked.partition, error_code=error_code(outcome, READ_CODES))
    return outcome
