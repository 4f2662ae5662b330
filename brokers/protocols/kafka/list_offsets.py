"""ListOffsets: the start, the end, or the first record from a time on."""

from kafka.protocol.consumer import ListOffsetsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, Code, Refusal, error_code
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.fetch import READ_COMMITTED
from tierlog.errors import TierlogError

_EARLIEST = -2
_NONE = -1

_Topic = ListOffsetsResponse.ListOffsetsTopicResponse
_Result = _Topic.ListOffsetsPartitionResponse


async def handle(call: Call, request: Message) -> Message:
    committed_only = request.isolation_level == READ_COMMITTED

    async def look_up(item: tuple[str, Message]) -> tuple[int, int]:
        name, asked = item
        if asked.timestamp < _EARLIEST:
            raise Refusal(Code.UNSUPPORTED_VERSION, f"timestamp {asked.timestamp} has no meaning")
        place = (call.sign_in.caller, name, asked.partition_index)
        if asked.timestamp >= 0:
            found = await call.reading.find_time(*place, asked.timestamp, committed_only)
            return found or (_NONE, _NONE)
        start, stable, end = await call.reading.offsets(*place)
        return (start if asked.timestamp == _EARLIEST else stable if committed_only else end), _NONE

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
