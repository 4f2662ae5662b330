"""DeleteTopics."""

from kafka.protocol.admin import DeleteTopicsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.each import each, failure


async def handle(call: Call, request: Message) -> Message:
    async def delete(name: str) -> None:
        async with call.administering("delete_topic", name) as namespace:
            await call.core.topics.delete(namespace, name)

    names = list(dict.fromkeys(request.topic_names))
    outcomes = await each(names, delete)
    return DeleteTopicsResponse(
        responses=[
            DeleteTopicsResponse.DeletableTopicResult(name=name, **error_fields(failure(outcome)))
            for name, outcome in zip(names, outcomes, strict=True)
        ]
    )
