"""What a client asks before it attaches: a topic's partitions, their owners, and its schemas."""

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.pulsar import schemas
from brokers.protocols.pulsar.errors import InvalidTopicName
from brokers.protocols.pulsar.frames import UNCHUNKED_BYTES_MAX, Frame, command_frame
from brokers.protocols.pulsar.messages import Kind, Message, given, text_of
from brokers.protocols.pulsar.names import Name, find, may_create, names_of, parse_name
from brokers.protocols.pulsar.session import Session
from metadata.cluster.nodes import BrokerNode
from metadata.topics.topic import UnknownTopic
from tierlog.errors import Invalid, NotFound, Unavailable
from tierlog.names import PartitionId, check_namespace

_CONNECT = 1
_NON_PERSISTENT = 1
_VERSION_BYTES = 8


async def partitions(session: Session, request: Message) -> list[Frame]:
    name, creates = parse_name(text_of(request.topic)), given(request, "creates_topic", True)
    count = await count_partitions(session.core, session.caller, name, creates)
    fields = {"request_id": request.request_id, "partitions": count, "failed": 0}
    return [command_frame(Kind.PARTITIONS_RESPONSE, **fields)]


async def count_partitions(core: Core, caller: Caller, name: Name, creates: bool) -> int:
    """0 for a plain topic. That is made only when a producer or a consumer attaches."""
    try:
        topic, number = await find(
            core, caller, name, creates and core.topics.defaults.partitions > 1
        )
    except UnknownTopic:
        if creates and may_create(core, caller, name):
            return 0
        raise
    return topic.partitions if topic.is_partitioned and number is None else 0


async def lookup(session: Session, request: Message) -> list[Frame]:
    """Java's client also looks up a pattern, and polls for new topics only after an answer."""
    try:
        owner = await owner_of(session.core, session.caller, parse_name(text_of(request.topic)))
    except InvalidTopicName:  # That is said to whatever attaches under it.
        owner = session.core.cluster.this_broker
    url = owner.pulsar_url
    fields = {"url": url, "tls_url": url, "outcome": _CONNECT, "authoritative": True}
    return [command_frame(Kind.LOOKUP_RESPONSE, request_id=request.request_id, **fields)]


async def owner_of(core: Core, caller: Caller, name: Name) -> BrokerNode:
    """The broker that makes a missing topic will own it, so they are spread by their names."""
    try:
        topic, number = await find(core, caller, name)
        owner = core.partitions.leader(topic.partition(number or 0))
    except UnknownTopic:
        owner = core.partitions.leader(PartitionId("/".join(name), 0))
    if owner is None:
        raise Unavailable("no broker can take the partition")
    if not owner.pulsar_address:
        raise Unavailable(f"broker {owner.id} owns the partition, and has no --pulsar-port")
    return owner


async def topics(session: Session, request: Message) -> list[Frame]:
    """All of them. The client applies its pattern."""
    caller, namespace = session.caller, text_of(request.namespace)
    check_namespace(namespace)
    caller.require(Needs.DESCRIBE, namespace)
    names, size_bytes = [], 0
    for topic in session.core.topics.all(namespace) if request.mode != _NON_PERSISTENT else ():
        if caller.may(Needs.DESCRIBE, namespace, topic.name):
            names += (own := names_of(topic))
            if (size_bytes := size_bytes + len(own) * (len(own[-1]) + 3)) > UNCHUNKED_BYTES_MAX:
                raise Invalid(f"the names in {namespace} do not fit a frame: list the topics")
    return [command_frame(Kind.TOPICS_RESPONSE, request_id=request.request_id, topics=names)]


async def get_schema(session: Session, request: Message) -> list[Frame]:
    core, caller = session.core, session.caller
    topic, _ = await find(core, caller, parse_name(text_of(request.topic)))
    wanted = read_version(request.schema_version)
    if (found := await schemas.find(core, caller, topic, wanted)) is None:
        raise NotFound(f"topic {topic.name!r} has no such schema")
    version, schema = found
    properties = [{"key": key, "value": value} for key, value in schema.properties.items()]
    shown = {"name": schema.name, "schema_data": schema.schema_data, "type": schema.type}
    fields = {
        "schema": {**shown, "properties": properties},
        "schema_version": version_bytes(version),
    }
    return [command_frame(Kind.GET_SCHEMA_RESPONSE, request_id=request.request_id, **fields)]


async def add_schema(session: Session, request: Message) -> list[Frame]:
    core, caller = session.core, session.caller
    topic, _ = await find(core, caller, parse_name(text_of(request.topic)))
    caller.require(Needs.PRODUCE, topic.namespace, topic.name)
    version = await schemas.for_producer(core, caller, topic, given(request, "schema"))
    fields = {"request_id": request.request_id, "schema_version": version_bytes(version)}
    return [command_frame(Kind.ADD_SCHEMA_RESPONSE, **fields)]


def version_bytes(version: int | None) -> bytes:
    return b"" if version is None else version.to_bytes(_VERSION_BYTES)


def read_version(data: bytes) -> int | None:
    """None for no bytes, and for a negative number, which asks for the latest."""
    if data and len(data) != _VERSION_BYTES:
        raise Invalid(f"a schema's version has {_VERSION_BYTES} bytes")
    return int.from_bytes(data) if data and data[0] < 0x80 else None
