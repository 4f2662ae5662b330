"""Metadata. A partition's leader is its owner."""

import asyncio
import contextlib
from uuid import UUID

from kafka.protocol.metadata import MetadataResponse

from brokers.access.needs import Needs
from brokers.protocols.kafka import epochs, operations
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import CODES, Code, Codes, Refusal, error_code
from brokers.protocols.kafka.describe_cluster import cluster_fields
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.replicas import Replicas, factor_of
from brokers.protocols.kafka.topic_ids import kafka_id, topic_by_id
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
_NULL_NAME_FROM = 12
_Topic = MetadataResponse.MetadataResponseTopic
_Found = dict[str | UUID, Topic | TierlogError]
"""By the name or the id that was asked for."""


async def handle(call: Call, request: Message) -> Message:
    # Version 0 has no null list, and asks for all topics with an empty one.
    if request.topics is None or (call.version == 0 and not request.topics):
        every = call.core.topics.all(call.sign_in.caller.namespace)
        found: _Found = {topic.name: topic for topic in every if call.may(topic.name)}
    else:
        found = await _find_all(call, request)
    topics, described, replicas = [], 0, Replicas(call)
    for asked, topic in found.items():
        if isinstance(topic, TierlogError):
            topics.append(_refuse(call, asked, topic))
            continue
        partitions, epoch = [], epochs.leader_epoch(call.core, topic)
        for number in range(topic.partitions):
            partitions.append(_describe(call, topic, number, epoch, replicas))
            described += 1
            if described % STEP_PARTITIONS == 0:
                await asyncio.sleep(0)
        topics.append(_Topic(name=topic.name, topic_id=kafka_id(topic), partitions=partitions))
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


def _refuse(call: Call, asked: str | UUID, error: TierlogError) -> Message:
    code = error_code(error, _CODES)
    if isinstance(asked, str):
        return _Topic(error_code=code, name=asked)
    no_name = None if call.version >= _NULL_NAME_FROM else ""
    return _Topic(error_code=code, name=no_name, topic_id=asked)


def _describe(
    call: Call, topic: Topic, number: int, epoch: int, replicas: Replicas
) -> tuple[object, ...]:
    """A tuple of the version's fields, which costs much less than the library's object."""
    leader = call.core.partitions.leader(topic.partition(number))
    code, owner = (Code.NONE, leader.id) if leader else (Code.LEADER_NOT_AVAILABLE, -1)
    named = replicas.led_by((leader or call.core.cluster.this_broker).id, factor_of(call, topic))
    shown = (epoch,) if call.version >= 7 else ()
    offline = ((),) if call.version >= 5 else ()
    return (int(code), number, owner, *shown, named, named if leader else (), *offline)


async def _find_all(call: Call, request: Message) -> _Found:
    topics = call.core.topics
    creates = request.allow_auto_topic_creation and topics.defaults.create_on_first_use
    creates = creates and call.may(None, Needs.CREATE)
    missing = (Unavailable if creates else UnknownTopic)("the topic was not looked up")
    found: _Found = {}
    for asked in request.topics:
        key = asked.name or asked.topic_id or ""
        try:
            name = key if isinstance(key, str) else topic_by_id(call, key).name
            found[key] = topics.get(call.namespace(name), name) or missing
        except Refusal as refusal:
            # Java sends an empty name beside an id. Its consumer fails on a topic without a name,
            # and never asks again, while all its clients take a missing topic for an unknown one.
            if asked.name != "" or refusal.kafka_code != Code.UNKNOWN_TOPIC_ID:
                found[key] = refusal.with_traceback(None)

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
    if names := [str(key) for key, topic in found.items() if topic is missing][:LOOKUPS_MAX]:
        try:
            async with asyncio.timeout(LOOKUP_SECONDS_MAX):
                found.update(zip(names, await each(names, look_up), strict=True))
        except TimeoutError:
            found.update(dict.fromkeys(names, Unavailable("the metadata store does not answer")))
    return found
