"""CreatePartitions."""

from kafka.protocol.admin import CreatePartitionsResponse
from msgspec.structs import replace

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.configs import change_topic
from brokers.protocols.kafka.each import each, failure
from brokers.protocols.kafka.replicas import assigned_factor, bad_assignment, factor_of
from metadata.topics.topic import InvalidPartitions, Topic

_Result = CreatePartitionsResponse.CreatePartitionsTopicResult


async def handle(call: Call, request: Message) -> Message:
    async def grow(asked: Message) -> None:
        def change(topic: Topic) -> Topic:
            if asked.count <= topic.partitions:
                raise InvalidPartitions(
                    f"topic {topic.name!r} has {topic.partitions} partitions already"
                )
            if assignments := [place.broker_ids for place in asked.assignments or ()]:
                added, factor = asked.count - topic.partitions, factor_of(call, topic)
                if (len(assignments), assigned_factor(call, assignments)) != (added, factor):
                    raise bad_assignment(f"{added} new partitions need {factor} replicas each")
            return replace(topic, partitions=asked.count)

        await change_topic(
            call, asked.name, change, request.validate_only, f"partitions={asked.count}"
        )

    outcomes = await each(request.topics, grow, lambda asked: asked.name)
    return CreatePartitionsResponse(
        results=[
            _Result(name=asked.name, **error_fields(failure(outcome)))
            for asked, outcome in zip(request.topics, outcomes, strict=True)
        ]
    )
