"""Routes that create, show, change, offload, delete and bring back topics."""

from msgspec import convert
from msgspec.structs import asdict

from brokers.access.admin import settings_detail
from brokers.access.needs import Needs
from brokers.protocols.http.route import PARTITION, TOPIC, AfterQuery, Call, Routes
from metadata.topics.topic import Topic
from tierlog.api.key_index import KeyIndex
from tierlog.api.messages import (
    DeletedSummary,
    DeletedTopics,
    NewTopic,
    Offload,
    OffsetRange,
    Purge,
    Salvaged,
    TopicChange,
    TopicDetail,
    TopicPage,
    TopicSummary,
    Undelete,
)

ROUTES = Routes()


@ROUTES.add("GET", "/v1/topics", Needs.DESCRIBE, "List topics by name", query=AfterQuery)
async def list_topics(call: Call) -> TopicPage:
    shown, more = await call.core.topics.page(
        call.namespace, call.query(AfterQuery).after, call.may
    )
    return TopicPage(list(map(_summary, shown)), more)


@ROUTES.add("POST", "/v1/topics", Needs.CREATE, "Create a topic", NewTopic)
async def create_topic(call: Call) -> TopicSummary:
    new = await call.body(NewTopic)
    call.note.target = new.name
    call.caller.require(call.needs, call.namespace, new.name)
    topic = await call.core.topics.create(call.namespace, new.name, new.partitions, new.config)
    return _summary(topic)


@ROUTES.add("GET", TOPIC, Needs.DESCRIBE, "Show a topic and its partitions")
async def describe_topic(call: Call) -> TopicDetail:
    topic, partitions = await call.current_topic(), call.core.partitions
    states, iceberg = await partitions.states(topic), partitions.table_url(topic)
    return TopicDetail(
        **asdict(_summary(topic)),
        iceberg=iceberg,
        partition_states=states,
        producer_floor=topic.producer_floor,
    )


@ROUTES.add("GET", TOPIC + "/summary", Needs.DESCRIBE, "Show a topic alone")
async def summarize_topic(call: Call) -> TopicSummary:
    return _summary(await call.current_topic())


@ROUTES.add("PATCH", TOPIC, Needs.ADMIN, "Change a topic", TopicChange)
async def alter_topic(call: Call) -> TopicSummary:
    change = await call.body(TopicChange)
    grown = "" if change.partitions is None else f"partitions={change.partitions}"
    call.note.detail = ", ".join(filter(None, (grown, settings_detail(change.config.items()))))
    topic = await call.core.topics.alter(
        call.namespace, call.topic_name, lambda _: change.config, change.partitions
    )
    return _summary(topic)


@ROUTES.add("GET", TOPIC + "/key-index", Needs.ADMIN, "Show how far a topic's key index is")
async def show_key_index(call: Call) -> KeyIndex:
    return await call.core.key_indexes.describe(await call.current_topic())


@ROUTES.add("DELETE", TOPIC, Needs.ADMIN, "Delete a topic")
async def delete_topic(call: Call) -> None:
    await call.core.topics.delete(call.namespace, call.topic_name)


@ROUTES.add("POST", TOPIC + "/offload", Needs.ADMIN, "Offload now, and wait", Offload)
async def offload_topic(call: Call) -> None:
    wanted = await call.body(Offload)
    await call.core.partitions.offload(await call.current_topic(), wanted)


@ROUTES.add("POST", PARTITION + "/salvage", Needs.ADMIN, "Accept a loss")
async def salvage_partition(call: Call) -> Salvaged:
    given_up = await call.core.partitions.salvage(*await call.partition())
    return Salvaged([OffsetRange(*span) for span in given_up])


@ROUTES.add(
    "GET", "/v1/deleted-topics", Needs.ADMIN, "List the deleted topics that can be brought back"
)
async def list_deleted_topics(call: Call) -> DeletedTopics:
    found = await call.core.topics.list_deleted(call.namespace)
    return DeletedTopics([DeletedSummary(_summary(each.topic), each.deleted_ms) for each in found])


@ROUTES.add("POST", TOPIC + "/undelete", Needs.ADMIN, "Bring a deleted topic back", Undelete)
async def undelete(call: Call) -> TopicSummary:
    new_name = (await call.body(Undelete)).name
    call.note.detail = f"as {new_name}" if new_name else ""
    return _summary(await call.core.topics.undelete(call.namespace, call.topic_name, new_name))


@ROUTES.add(
    "POST",
    TOPIC + "/purge",
    Needs.ADMIN,
    "Destroy the deleted topics of this name now, and wait",
    Purge,
)
async def purge_topic(call: Call) -> None:
    seconds = (await call.body(Purge)).timeout_seconds
    await call.core.topics.purge(call.namespace, call.topic_name, seconds)


def _summary(topic: Topic) -> TopicSummary:
    return convert(topic, TopicSummary, from_attributes=True)
