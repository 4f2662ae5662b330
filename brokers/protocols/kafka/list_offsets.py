"""ListOffsets: the start, the end, or the first record from a time on."""

from kafka.protocol.consumer import ListOffsetsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, Code, Refusal, error_code
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.fetch import READ_COMMITTED
from tierlog.errors import TierlogError

_LATEST = -1
_EARLIEST = -2
_NONE = -1

_Topic = ListOffsetsResponse.ListOffsetsTopicResponse
_Result = _Topic.ListOffsetsPartitionResponse


async def handle(call: Call, request: Message) -> Message:
    async def look_up(item: tuple[str, Message]) -> tuple[int, int]:
        name, asked = item
        if asked.timestamp < _EARLIEST:
            raise Refusal(Code.UNSUPPORTED_VERSION, f"timestamp {asked.timestamp} has no meaning")
        topic = await call.broker.topics.find(call.namespace(name), name)
        partition = await call.broker.owners.take(topic, asked.partition_index)
        offsets = await partition.confirmed_offsets()
        end = offsets.stable if request.isolation_level == READ_COMMITTED else offsets.end
        if asked.timestamp < 0:
            return (end if asked.timestamp == _LATEST else offsets.start), _NONE
        found = await partition.find_time(asked.timestamp)
        return found if found and found[0] < end else (_NONE, _NONE)

    items = [(topic.name, asked) for topic in request.topics for asked in topic.partitions]
    outcomes = iter(await each(items, look_up, lambda item: (item[0], item[1].partition_index)))
    return ListOffsetsResponse(
        topics=[
            _Topic(name=t.name, partitions=[_result(p, next(outcomes)) for p in t.partitions])
            for t in request.topics
        ]
    )


def _result(asked: Message, outcome: tuple[int, int] | TierlogError) -> Message:
    number = asked.partition_index
    if isinstance(outcome, TierlogError):
        return _Result(partition_index=number, error_code=error_code(outcome, READ_CODES))
    return _Result(partition_index=number, offset=outcome[0], timestamp=outcome[1])
