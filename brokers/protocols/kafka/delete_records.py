"""DeleteRecords: raise the start of a partition."""

from kafka.protocol.admin import DeleteRecordsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, Code, Refusal, error_code
from brokers.protocols.kafka.each import each
from tierlog.errors import TierlogError

_END = -1

_Topic = DeleteRecordsResponse.DeleteRecordsTopicResult
_Result = _Topic.DeleteRecordsPartitionResult


async def handle(call: Call, request: Message) -> Message:
    async def trim(item: tuple[str, Message]) -> int:
        name, asked = item
        target = f"{name}/{asked.partition_index}/{asked.offset}"
        async with call.administering("delete_records", target) as namespace:
            # From the store: protection that another broker has just set must hold.
            topic = await call.core.topics.current(namespace, name)
            if topic.settings.compacts and not topic.settings.expires:
                raise Refusal(Code.POLICY_VIOLATION, "the topic's cleanup.policy lacks 'delete'")
            if asked.offset < _END:
                raise Refusal(Code.OFFSET_OUT_OF_RANGE, f"there is no offset {asked.offset}")
            offset = None if asked.offset == _END else asked.offset
            return await call.core.partitions.trim(topic, asked.partition_index, offset)

    items = [(topic.name, asked) for topic in request.topics for asked in topic.partitions]
    outcomes = iter(await each(items, trim, lambda item: (item[0], item[1].partition_index)))
    return DeleteRecordsResponse(
        topics=[
            _Topic(name=t.name, partitions=[_result(p, next(outcomes)) for p in t.partitions])
            for t in request.topics
        ]
    )


def _result(asked: Message, outcome: int | TierlogError) -> Message:
    if isinstance(outcome, TierlogError):
        return _Result(asked.partition_index, -1, error_code(outcome, READ_CODES))
    return _Result(asked.partition_index, outcome, Code.NONE)
