"""DeleteTopics."""

from uuid import UUID

from kafka.protocol.admin import DeleteTopicsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.each import each, failure
from brokers.protocols.kafka.topic_ids import kafka_id, topic_by_id
from tierlog.errors import Invalid

_Result = DeleteTopicsResponse.DeletableTopicResult


async def handle(call: Call, request: Message) -> Message:
    async def delete(result: Message) -> None:
        if (result.name is None) == (result.topic_id is None):
            raise Invalid("a topic is given by either its name or its id")
        name = topic_by_id(call, result.topic_id).name if result.name is None else result.name
        async with call.administering("delete_topic", name) as namespace:
            topic = await call.core.topics.delete(namespace, name, str(result.topic_id or ""))
        result.name, result.topic_id = name, kafka_id(topic)

    asked: list[tuple[str | None, UUID | None]] = [(name, None) for name in request.topic_names]
    asked += ((topic.name, topic.topic_id) for topic in request.topics)
    results = [_Result(name=name, topic_id=topic_id) for name, topic_id in dict.fromkeys(asked)]
    outcomes = await each(results, delete)
    return DeleteTopicsResponse(
        responses=[
            _Result(name=result.name, topic_id=result.topic_id, **error_fields(failure(outcome)))
            for result, outcome in zip(results, outcomes, strict=True)
        ]
    )
