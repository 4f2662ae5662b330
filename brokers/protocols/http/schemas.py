"""A topic's schema in tierlog's own API."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import JSON, TOPIC, Call, Routes
from brokers.schemas.messages import Proposal
from metadata.topics.columns import NoSchema
from tierlog.schemas.source import AddedSchema, NewSchema, WriterSchema

ROUTES = Routes()
_SCHEMA = TOPIC + "/schema"


@ROUTES.add(
    "GET",
    _SCHEMA,
    Needs.DESCRIBE,
    "The topic's typed columns, and the schemas that they come from",
    reply=JSON,
)
async def get_topic_schema(call: Call) -> bytes:
    topic = await call.topic()
    schema = (await call.core.schemas.topics.resolve(topic)).schema
    if schema is None:
        raise NoSchema.of(topic)
    return await call.core.runtime.blocking(schema.encode)


@ROUTES.add(
    "GET",
    TOPIC + "/schemas/{schema}",
    Needs.DESCRIBE,
    "The schema that a record names, by its id or its GUID in hex",
)
async def get_writer_schema(call: Call) -> WriterSchema:
    return await call.core.schemas.writer_schema(await call.topic(), call.path("schema"))


@ROUTES.add("POST", _SCHEMA, Needs.PRODUCE, "Register a schema of the topic's values", NewSchema)
async def add_topic_schema(call: Call) -> AddedSchema:
    topic, new = await call.topic(), await call.body(NewSchema)
    registrar, proposal = call.core.schemas.registrar, Proposal(new.text, new.type)
    subject = f"{topic.name}-value"
    return AddedSchema(await registrar.register(topic.namespace, subject, proposal, call.caller))


@ROUTES.add(
    "POST",
    _SCHEMA + "/apply",
    Needs.ADMIN,
    "Have the offloader give the topic's older files its current columns",
)
async def apply_topic_schema(call: Call) -> None:
    await call.core.schemas.topics.apply_to_history(await call.topic())
