"""Metadata. A partition's leader is its owner."""

import asyncio
import contextlib

from kafka.protocol.metadata import MetadataResponse

from brokers.access.needs import Needs
from brokers.protocols.kafka import operations
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import CODES, Code, Codes, Refusal, error_code
from brokers.protocols.kafka.describe_cluster import cluster_fields
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.replicas import Replicas, factor_of
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.errors import (
    AlreadyExists,
    Forbidden,
    OutcomeUnknown,
    TierlogError,
    Unauthenticated,
    Unavailable,
)
from tierlog.names import check_name

LOOKUPS_MAX = 100
"""Unknown names that one request may look up in the store, or create."""
LOOKUP_SECONDS_MAX = 2
STEP_PARTITIONS = 500
"""So many are described between two turns of the event loop."""

_CODES: Codes = {
    **CODES,
    **dict.fromkeys([Unavailable, OutcomeUnknown], Code.LEADER_NOT_AVAILABLE),
    **dict.fromkeys([Forbidden, Unauthenticated], Code.TOPIC_AUTHORIZATION_FAILED),
}
_Topic = MetadataResponse.MetadataResponseTopic


async def handle(call: Call, request: Message) -> Message:
    # Version 0 has no null list, and asks for all topics with an empty one.
    if request.topics is None or (call.version == 0 and not request.topics):
        every = call.core.topics.all(call.sign_in.caller.namespace)
        found: dict[str, Topic | TierlogError] = {
            topic.name: topic for topic in every if call.may(topic.name)
        }
    else:
        found = await _find_all(call, request)
    topics, described, replicas = [], 0, Replicas(call)
    for name, topic in found.items():
        if isinstance(topic, TierlogError):
            topics.append(_Topic(error_code=error_code(topic, _CODES), name=name))
            continue
        partitions = []
        for number in range(topic.partitions):
            partitions.append(_describe(call, topic, number, replicas))
            described += 1
            if described % STEP_PARTITIONS == 0:
                await asyncio.sleep(0)
        topics.append(_Topic(name=name, partitions=partitions))
        if request.include_topic_authorized_operations:
            topics[-1].authorized_operations = operations.on_topic(call, topic.name)
    response = MetadataResponse(
        topics=topics, **cluster_fields(call, MetadataResponse.MetadataResponseBroker)
    )
    if request.include_cluster_authorized_operations:
        response.authorized_operations = operations.on_cluster(call)
    if described + len(topics) < STEP_PARTITIONS:
        return response
    return [await call.core.runtime.blocking(response.encode, call.version)]


def _describe(call: Call, topic: Topic, number: int, replicas: Replicas) -> tuple[object, ...]:
    """A tuple of the version's fields, which costs much less than the library's object."""
    leader = call.core.partitions.leader(topic.partition(number))
    code, owner = (Code.NONE, leader.id) if leader else (Code.LEADER_NOT_AVAILABLE, -1)
    named = replicas.led_by((leader or call.core.cluster.this_broker).id, factor_of(call, topic))
    epoch = (-1,) if call.version >= 7 else ()
    offline = ((),) if call.version >= 5 else ()
    return (int(code), number, owner, *epoch, named, named if leader else (), *offline)


async def _find_all(call: Call, request: Message) -> dict[str, Topic | TierlogError]:
    topics = call.core.topics
    creates = request.allow_auto_topic_creation and topics.defaults.create_on_first_use
    creates = creates and call.may(None, Needs.CREATE)
    missing = (Unavailable if creates else UnknownTopic)("the topic was not looked up")
    found: dict[str, Topic | TierlogError] = {}
    for asked in request.topics:
        try:
            found[asked.name] = topics.get(call.namespace(asked.name), asked.name) or missing
        except Refusal as refusal:
            found[asked.name] = refusal.with_traceback(None)

    async def look_up(name: str) -> Topic:
        check_name(name)
        try:
            return await topics.find(call.namespace(name), name)
        except UnknownTopic:
            if not (creates and call.may(name, Needs.CREATE)):
                raise
        with contextlib.suppress(AlreadyExists):
            await topics.create_on_first_use(call.sign_in.caller, name)
        return await topics.find(call.namespace(name), name)

    # Another broker may just have created them. While the store is away, the rest is still told.
    if names := [name for name, topic in found.items() if topic is missing][:LOOKUPS_MAX]:
        try:
            async with asyncio.timeout(LOOKUP_SECONDS_MAX):
                found.update(zip(names, await each(names, look_up), strict=True))
        except TimeoutError:
            found.update(dict.fromkeys(names, Unavailable("the metadata store does not answer")))
    return found
