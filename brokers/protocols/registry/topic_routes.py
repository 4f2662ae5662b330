"""A topic's schema in tierlog's own API."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import JSON, TOPIC, Call, Route
from brokers.schemas.messages import Proposal
from metadata.topics.columns import NoSchema
from tierlog.schemas.source import AddedSchema, NewSchema


async def get_topic_schema(call: Call) -> bytes:
    topic = await call.topic()
    schema = (await call.broker.schemas.topics.resolve(topic)).schema
    if schema is None:
        raise NoSchema.of(topic)
    return await call.broker.runtime.blocking(schema.encode)


async def add_topic_schema(call: Call) -> AddedSchema:
    topic, new = await call.topic(), await call.body(NewSchema)
    registrar, proposal = call.broker.schemas.registrar, Proposal(new.text, new.type)
    subject = f"{topic.name}-value"
    return AddedSchema(await registrar.register(topic.namespace, subject, proposal, call.caller))


async def apply_topic_schema(call: Call) -> None:
    await call.broker.schemas.topics.apply_to_history(await call.topic())


ROUTES = [
    Route(
        "GET",
        TOPIC + "/schema",
        get_topic_schema,
        "The topic's typed columns, and the schemas that they come from",
        reply=JSON,
        needs=Needs.DESCRIBE,
    ),
    Route(
        "POST",
        TOPIC + "/schema",
        add_topic_schema,
        "Register a schema of the topic's values",
        reply=AddedSchema,
        body=NewSchema,
        needs=Needs.PRODUCE,
    ),
    Route(
        "POST",
        TOPIC + "/schema/apply",
        apply_topic_schema,
        "Have the offloader give the topic's older files its current columns",
        needs=Needs.ADMIN,
    ),
]
