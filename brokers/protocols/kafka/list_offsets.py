"""ListOffsets: the start, the end, the bounds of the tiers, or a record by its time."""

from kafka.protocol.consumer import ListOffsetsResponse

from brokers.protocols.kafka import epochs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, Code, Refusal, error_code
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.fetch import READ_COMMITTED
from tierlog.errors import TierlogError

_NONE = -1
_END, _START, _LARGEST_TIME, _FIRST_HOT, _LAST_COLD, _NEXT_TO_OFFLOAD = range(-1, -7, -1)
_FIRST_VERSIONS = {
    _END: 0,
    _START: 0,
    _LARGEST_TIME: 7,
    _FIRST_HOT: 8,
    _LAST_COLD: 9,
    _NEXT_TO_OFFLOAD: 11,
}
"""Of each timestamp that stands for something else."""

_Topic = ListOffsetsResponse.ListOffsetsTopicResponse
_Result = _Topic.ListOffsetsPartitionResponse


async def handle(call: Call, request: Message) -> Message:
    committed_only = request.isolation_level == READ_COMMITTED

    async def look_up(item: tuple[str, Message]) -> Message:
        name, asked = item
        topic = await call.core.topics.find(call.namespace(name), name)
        epochs.check_leader_epoch(call.core, topic, asked.current_leader_epoch)
        number = asked.partition_index
        offset, timestamp = await _find(call, name, number, asked.timestamp, committed_only)
        epoch = epochs.NONE if offset == _NONE else epochs.batch_epoch(call.core, topic)
        return _Result(
            partition_index=number, offset=offset, timestamp=timestamp, leader_epoch=epoch
        )

    items = [(topic.name, asked) for topic in request.topics for asked in topic.partitions]
    outcomes = iter(await each(items, look_up, lambda item: (item[0], item[1].partition_index)))
    return ListOffsetsResponse(
        topics=[
            _Topic(name=t.name, partitions=[_result(p, next(outcomes)) for p in t.partitions])
            for t in request.topics
        ]
    )


async def _find(
    call: Call, name: str, number: int, timestamp: int, committed_only: bool
) -> tuple[int, int]:
    """An offset, with its record's time if it was found by that."""
    reading, place = call.reading, (call.sign_in.caller, name, number)
    if timestamp >= 0:
        return await reading.find_time(*place, timestamp, committed_only) or (_NONE, _NONE)
    if timestamp not in _FIRST_VERSIONS or call.version < _FIRST_VERSIONS[timestamp]:
        raise Refusal(Code.UNSUPPORTED_VERSION, f"timestamp {timestamp} has no meaning")
    if timestamp == _LARGEST_TIME:
        return await reading.find_latest(*place, committed_only) or (_NONE, _NONE)
    if timestamp == _FIRST_HOT:
        return await reading.hot_offset(*place), _NONE
    if timestamp == _LAST_COLD:
        cold = await reading.offloaded(*place)
        return (cold[-1] if cold else _NONE), _NONE
    if timestamp == _NEXT_TO_OFFLOAD:
        return (await reading.offloaded(*place)).stop, _NONE
    start, stable, end = await reading.offsets(*place)
    return (start if timestamp == _START else stable if committed_only else end), _NONE


def _result(asked: Message, outcome: Message) -> Message:
    if isinstance(outcome, TierlogError):
        code = error_code(outcome, READ_CODES)
        return _Result(partition_index=asked.partition_index, error_code=code)
    return outcome
