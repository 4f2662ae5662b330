"""Listing, creating, growing, ending and deleting topics, and the work that they can be given."""

import contextlib
from typing import Any, Literal

import msgspec

from brokers.access.needs import Needs
from brokers.admin.chores import Chore
from brokers.protocols.pulsar import names
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.lookup import count_partitions
from brokers.protocols.pulsar_admin.call import (
    NAMESPACE,
    ROOT,
    TOPIC,
    TOPICS,
    AdminCall,
    Conflict,
    InUse,
    Table,
)
from brokers.protocols.pulsar_admin.entries import Entries, MessageId
from brokers.schemas.errors import Refusal
from metadata.topics.topic import Mirrored, Topic, UnknownTopic
from tierlog.errors import AlreadyExists, Invalid
from tierlog.runtime.tasks import each_of, gather

ROUTES = Table()
NAMES_MAX = 200_000
"""In one listing. Each partition has its own."""
_OTHERS = ROOT + "/non-persistent/{tenant}/{namespace}"
_SYSTEM = "includeSystemTopic"
"""There are none."""


class _Partitioned(msgspec.Struct):
    partitions: int
    properties: dict[str, Any] | None = None


@ROUTES.add("GET", NAMESPACE + "/topics", Needs.DESCRIBE, "mode", _SYSTEM)
@ROUTES.add("GET", TOPICS, Needs.DESCRIBE, _SYSTEM)
async def list_topics(call: AdminCall) -> object:
    topics = await _visible(call)
    if sum(topic.partitions for topic in topics) > NAMES_MAX:
        raise Invalid(f"namespace {call.namespace} has over {NAMES_MAX} partitions to list")
    if call.request.query.get("mode", "").upper() == "NON_PERSISTENT":
        return []
    return [name for topic in topics for name in names.names_of(topic)]


@ROUTES.add("GET", TOPICS + "/partitioned", Needs.DESCRIBE, _SYSTEM)
async def list_partitioned_topics(call: AdminCall) -> object:
    topics = await _visible(call)
    return [f"persistent://{t.namespace}/{t.name}" for t in topics if t.is_partitioned]


@ROUTES.add("GET", _OTHERS + "/partitioned", Needs.DESCRIBE, _SYSTEM)
@ROUTES.add("GET", _OTHERS, Needs.DESCRIBE, _SYSTEM)
async def list_non_persistent_topics(call: AdminCall) -> object:
    """Clients ask for these whenever they list the others."""
    return []


@ROUTES.add("PUT", TOPIC, Needs.CREATE)
async def create_topic(call: AdminCall) -> None:
    if await call.message(dict[str, Any], {}):
        raise NotOffered.feature("properties of topics")
    await _create(call, None)


@ROUTES.add("PUT", TOPIC + "/partitions", Needs.CREATE, "createLocalTopicOnly")
async def create_partitioned_topic(call: AdminCall) -> None:
    asked: int | _Partitioned = await call.message(int | _Partitioned)  # type: ignore[arg-type]
    if isinstance(asked, _Partitioned) and asked.properties:
        raise NotOffered.feature("properties of topics")
    await _create(call, asked if isinstance(asked, int) else asked.partitions)


@ROUTES.add("GET", TOPIC + "/partitions", Needs.DESCRIBE, "checkAllowAutoCreation")
async def count_topic_partitions(call: AdminCall) -> object:
    if not (creates := call.flag("checkAllowAutoCreation")):
        topic, number = await call.named()
        return {"partitions": topic.partitions if topic.is_partitioned and number is None else 0}
    return {"partitions": await count_partitions(call.core, call.caller, call.name, creates)}


@ROUTES.add("POST", TOPIC + "/partitions", Needs.ADMIN, "updateLocalTopicOnly", "force")
async def alter_topic(call: AdminCall) -> None:
    """With one cluster, and no partitions that can be missing, the options change nothing."""
    count, (topic, number) = await call.message(int), await call.named()
    if number is not None or not topic.is_partitioned:
        raise Conflict(f"{call.name.name!r} is not a partitioned topic")
    call.note.detail = f"partitions={count}"
    await call.core.topics.alter(call.namespace, topic.name, lambda _: {}, count)


@ROUTES.add("POST", TOPIC + "/createMissedPartitions", Needs.ADMIN)
async def create_missed_partitions(call: AdminCall) -> None:
    """A topic has all its partitions from its creation on."""
    await call.partitioned()


@ROUTES.add("DELETE", TOPIC + "/partitions", Needs.ADMIN, "force", "deleteSchema")
@ROUTES.add("DELETE", TOPIC, Needs.ADMIN, "force", "deleteSchema")
async def delete_topic(call: AdminCall) -> None:
    core, topic = call.core, await call.whole("deleting")
    as_partitioned = call.request.match_info.route.resource.canonical != TOPIC  # type: ignore[union-attr]
    if as_partitioned != topic.is_partitioned:
        kind = "a partitioned topic" if topic.is_partitioned else "not a partitioned topic"
        raise Conflict(f"{topic.name!r} is {kind}: delete it as what it is")
    if not call.flag("force") and (attached := await core.attachments.of(topic)):
        raise InUse(f"topic {topic.name!r} has {len(attached)} producers and consumers")
    history = await core.schemas.pulsar.history(topic)
    await core.topics.delete(call.namespace, topic.name, topic.id)
    with contextlib.suppress(Refusal):  # One that is read-only, or that others refer to, stays.
        await core.schemas.pulsar.release_name(topic, history)


@ROUTES.add("PUT", TOPIC + "/unload", Needs.ADMIN)
async def unload_topic(call: AdminCall) -> None:
    await call.core.attachments.unload(*await call.named())


@ROUTES.add("PUT", NAMESPACE + "/unload", Needs.ADMIN)
async def unload_namespace(call: AdminCall) -> None:
    await each_of(await _visible(call), call.core.attachments.unload, gather)


@ROUTES.add("POST", TOPIC + "/terminate", Needs.ADMIN)
async def terminate_topic(call: AdminCall) -> object:
    await call.one_partition()
    return (await _terminate(call, await call.whole("terminating")))[0]


@ROUTES.add("POST", TOPIC + "/terminate/partitions", Needs.ADMIN)
async def terminate_partitioned_topic(call: AdminCall) -> object:
    return dict(enumerate(await _terminate(call, await call.partitioned())))


@ROUTES.add("PUT", TOPIC + "/compaction", Needs.ADMIN)
async def compact_topic(call: AdminCall) -> None:
    topic = await call.whole("compaction")
    if not topic.settings.compacts:
        raise NotOffered(
            f"topic {topic.name!r} has one copy of its records, and compaction deletes the "
            "outdated ones for every reader: allow that with cleanup.policy=compact"
        )
    await call.core.chores.begin(topic, Chore(topic.id, "compaction"))


@ROUTES.add("GET", TOPIC + "/compaction", Needs.DESCRIBE)
async def show_compaction(call: AdminCall) -> object:
    return await _progress(call, "compaction")


@ROUTES.add("PUT", TOPIC + "/offload", Needs.ADMIN)
async def offload_topic(call: AdminCall) -> None:
    """All of the topic, which covers whichever message is named."""
    topic = (await call.named()).topic
    await call.core.chores.begin(topic, Chore(topic.id, "offload"))


@ROUTES.add("GET", TOPIC + "/offload", Needs.DESCRIBE)
async def show_offload(call: AdminCall) -> object:
    return await _progress(call, "offload")


async def _visible(call: AdminCall) -> list[Topic]:
    core, found, more = call.core, list[Topic](), True
    while more:
        page, more = await core.topics.page(
            call.namespace, found[-1].name if found else "", call.may
        )
        found += page
    if not found:
        await core.tenants.scope(call.namespace)
    return found


async def _create(call: AdminCall, partitions: int | None) -> None:
    name, topics = call.name, call.core.topics
    call.caller.require(Needs.CREATE, name.namespace, name.name)
    if name.number is not None:
        with contextlib.suppress(UnknownTopic):
            await names.find(call.core, call.caller, name)
            raise AlreadyExists(f"topic {name.name!r} already exists")
        raise Invalid("a name that ends in -partition-N is that of a partition")
    await call.core.tenants.scope(name.namespace)
    call.note.detail = "" if partitions is None else f"partitions={partitions}"
    await topics.create_for_pulsar(name.namespace, name.name, partitions, names.DEFAULTS)


async def _terminate(call: AdminCall, topic: Topic) -> list[MessageId]:
    if topic.mirror:
        raise Mirrored.of(topic)
    topic = await call.core.topics.alter(
        call.namespace, topic.name, lambda _: {"terminated": "true"}
    )
    await call.core.attachments.settle(topic)
    return [await Entries(call, topic, number).last_id() for number in range(topic.partitions)]


async def _progress(call: AdminCall, kind: Literal["offload", "compaction"]) -> object:
    found = await call.core.chores.progress(Chore((await call.named()).topic.id, kind))
    if found is None:
        return {"status": "NOT_RUN", "lastError": ""}
    status = "ERROR" if found.problem else "SUCCESS" if found.has_ended else "RUNNING"
    return {"status": status, "lastError": found.problem}
