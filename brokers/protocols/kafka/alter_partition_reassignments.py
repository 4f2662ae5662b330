"""AlterPartitionReassignments: it sets the topic's replication factor, and moves nothing."""

from kafka.protocol.admin import AlterPartitionReassignmentsResponse
from msgspec.structs import replace

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal, error_fields
from brokers.protocols.kafka.configs import change_topic
from brokers.protocols.kafka.each import each, failure
from brokers.protocols.kafka.replicas import assigned_factor, factor_of
from metadata.topics.topic import Topic

_Topic = AlterPartitionReassignmentsResponse.ReassignableTopicResponse
_Result = _Topic.ReassignablePartitionResponse


async def handle(call: Call, request: Message) -> Message:
    async def reassign(asked: Message) -> None:
        assignments = [place.replicas for place in asked.partitions]

        def change(topic: Topic) -> Topic:
            for place in asked.partitions:
                topic.partition(place.partition_index)
            if None in assignments:
                raise Refusal(Code.NO_REASSIGNMENT_IN_PROGRESS, "a reassignment ends at once")
            factor = assigned_factor(call, assignments)
            if factor != factor_of(call, topic) and not request.allow_replication_factor_change:
                raise Refusal(
                    Code.INVALID_REPLICATION_FACTOR,
                    "the request forbids another number of replicas",
                )
            return replace(topic, replication_factor=factor)

        if assignments:
            detail = f"replication_factor={len(assignments[0] or ())}"
            await change_topic(call, asked.name, change, False, detail)

    outcomes = await each(request.topics, reassign, lambda asked: asked.name)
    return AlterPartitionReassignmentsResponse(
        allow_replication_factor_change=request.allow_replication_factor_change,
        responses=[
            _Topic(
                name=asked.name,
                partitions=[
                    _Result(partition_index=place.partition_index, **error_fields(failure(outcome)))
                    for place in asked.partitions
                ],
            )
            for asked, outcome in zip(request.topics, outcomes, strict=True)
        ],
        **error_fields(None),
    )
