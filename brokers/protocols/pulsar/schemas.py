"""The schemas of Pulsar's producers and consumers."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.schemas.errors import Refusal
from brokers.schemas.pulsar_history import IncompatibleSchema
from brokers.schemas.pulsar_versions import PulsarVersions
from metadata.topics.topic import Topic
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.pulsar.info import Kind, SchemaInfo
from tierlog.schemas.records import HEADER_BYTES

__all__ = [
    "IncompatibleSchema",
    "SchemaInfo",
    "by_id",
    "find",
    "for_consumer",
    "for_producer",
    "framings",
]


class _Property(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def value(self) -> str: ...


class Sent(Protocol):
    """The binary protocol's `Schema`."""

    @property
    def name(self) -> str: ...
    @property
    def schema_data(self) -> bytes: ...
    @property
    def type(self) -> int: ...
    @property
    def properties(self) -> Iterable[_Property]: ...


async def for_producer(core: Core, caller: Caller, topic: Topic, schema: Sent | None) -> int | None:
    """The schema's version, which is registered if it is new. None for a producer of bytes."""
    caller.require(Needs.PRODUCE, topic.namespace, topic.name)
    if schema is None or schema.type == Kind.NONE:
        return None
    try:
        return await _versions(core).register(topic, _info(schema))
    except (InvalidSchema, Refusal) as error:
        raise IncompatibleSchema(str(error)) from None


async def for_consumer(core: Core, caller: Caller, topic: Topic, schema: Sent | None) -> None:
    """An unused topic takes the schema of its first consumer, if that one may also produce.

    Pulsar refuses a schema on a topic that has records and none. Here those may come from Kafka's
    producers or over HTTP, which cannot name a Pulsar schema, so the consumer is let in.
    """
    caller.require(Needs.CONSUME, topic.namespace, topic.name)
    if schema is None or schema.type == Kind.NONE:
        return
    versions = _versions(core)
    history = await versions.history(topic)
    if schema.type == Kind.AUTO_CONSUME:
        return
    try:
        if not history.live() and await _may_set_schema(core, caller, topic):
            await versions.register(topic, _info(schema))
        else:
            await versions.check(topic, _info(schema))
    except (InvalidSchema, Refusal) as error:
        raise IncompatibleSchema(str(error)) from None


async def find(
    core: Core, caller: Caller, topic: Topic, version: int | None
) -> tuple[int, SchemaInfo] | None:
    """None asks for the latest."""
    caller.require(Needs.DESCRIBE, topic.namespace, topic.name)
    entry = (await _versions(core).history(topic)).find(version)
    return (entry.version, entry.exact) if entry else None


def framings(core: Core, topic: Topic) -> Mapping[int, bytes]:
    """By version, what Confluent's framing puts before a payload. It does no I/O, is the same
    object until it changes, and is as new as this broker's last call for the topic above."""
    return core.schemas.pulsar.framings(topic)


def by_id(framings: Mapping[int, bytes]) -> dict[bytes, list[tuple[bytes, int]]]:
    """Each framing with its version, by the bytes that name its schema."""
    found: dict[bytes, list[tuple[bytes, int]]] = {}
    for version, framing in framings.items():
        found.setdefault(framing[:HEADER_BYTES], []).append((framing, version))
    return found


def _versions(core: Core) -> PulsarVersions:
    core.schemas.pulsar.keep_only(core.topics.by_id, len(core.topics.by_id))
    return core.schemas.pulsar


def _info(schema: Sent) -> SchemaInfo:
    properties = {each.key: each.value for each in schema.properties}
    # The protobuf library gives a proto2 string as bytes if it is not UTF-8.
    if not all(isinstance(text, str) for text in (schema.name, *properties, *properties.values())):
        raise InvalidSchema("a schema's name and properties must be UTF-8")
    try:
        kind = Kind(schema.type)
    except ValueError:
        raise InvalidSchema(f"Pulsar has no schema type {schema.type}") from None
    data = bytes(schema.schema_data)
    return SchemaInfo(name=schema.name, schema_data=data, type=kind, properties=properties)


async def _may_set_schema(core: Core, caller: Caller, topic: Topic) -> bool:
    if topic.mirror or not caller.may(Needs.PRODUCE, topic.namespace, topic.name):
        return False
    return not any(state.end_offset for state in await core.partitions.states(topic))
