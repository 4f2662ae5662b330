"""AlterShareGroupOffsets: move the subscriptions of a share group that has no members."""

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.each import each, failure
from brokers.protocols.kafka.sharing import share_group
from brokers.protocols.kafka.topic_ids import kafka_id
from brokers.subscriptions.share_groups import IdleGroup
from tierlog.errors import Invalid, TierlogError

AlterShareGroupOffsetsRequest = declare(
    "AlterShareGroupOffsetsRequest",
    key=91,
    last_version=0,
    flexible_from=0,
    fields="""
    group_id                 string
    topics                   []Topic
        topic_name           string
        partitions           []Partition
            partition_index  int32
            start_offset     int64
    """,
)
AlterShareGroupOffsetsResponse = declare(
    "AlterShareGroupOffsetsResponse",
    key=91,
    last_version=0,
    flexible_from=0,
    fields="""
    throttle_time_ms         int32
    error_code               int16
    error_message            string?  =null
    responses                []Topic
        topic_name           string
        topic_id             uuid
        partitions           []Partition
            partition_index  int32
            error_code       int16
            error_message    string?  =null
    """,
)
_Topic = AlterShareGroupOffsetsResponse.Topic


async def handle(call: Call, request: Message) -> Message:
    try:
        key = share_group(call, request.group_id)
        for asked in request.topics:
            call.namespace(asked.topic_name)
        async with call.core.share_groups.while_idle(key, create=True) as group:
            responses = [await _move(call, group, asked) for asked in request.topics]
    except TierlogError as error:
        return AlterShareGroupOffsetsResponse(**error_fields(error, COORDINATOR_CODES))
    return AlterShareGroupOffsetsResponse(responses=responses)


async def _move(call: Call, group: IdleGroup, asked: Message) -> Message:
    async def seek(place: Message) -> None:
        if place.start_offset < 0:
            raise Invalid(f"{place.start_offset} is no offset")
        number = topic.partition(place.partition_index).number
        await call.core.subscriptions.seek(topic, definition, [number], place.start_offset, None)

    topic_id = None
    try:
        topic = await call.core.topics.find(call.namespace(asked.topic_name), asked.topic_name)
        topic_id, definition = kafka_id(topic), await group.adopt(topic)
        outcomes = await each(asked.partitions, seek, lambda place: place.partition_index)
    except TierlogError as error:
        outcomes = [error] * len(asked.partitions)
    return _Topic(
        topic_name=asked.topic_name,
        topic_id=topic_id,
        partitions=[
            _Topic.Partition(
                partition_index=place.partition_index,
                **error_fields(failure(outcome), COORDINATOR_CODES),
            )
            for place, outcome in zip(asked.partitions, outcomes, strict=True)
        ],
    )
