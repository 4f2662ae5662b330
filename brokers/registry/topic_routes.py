"""A topic's schema in tierlog's own API."""

from brokers.http.route import JSON, TOPIC, Call, Route
from metadata.columns import NoSchema


async def get_topic_schema(call: Call) -> bytes:
    topic = await call.topic()
    schema = (await call.broker.schemas.topics.resolve(topic)).schema
    if schema is None:
        raise NoSchema.of(topic)
    return await call.broker.runtime.blocking(schema.encode)


async def apply_topic_schema(call: Call) -> None:
    await call.broker.schemas.topics.apply_to_history(await call.topic())


ROUTES = [
    Route(
        "GET",
        TOPIC + "/schema",
        get_topic_schema,
        "The topic's typed columns, and the schemas that they come from",
        reply=JSON,
    ),
    Route(
        "POST",
        TOPIC + "/schema/apply",
        apply_topic_schema,
        "Have the offloader give the topic's older files its current columns",
    ),
]
