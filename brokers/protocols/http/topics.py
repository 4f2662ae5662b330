"""Routes that create, show, change, offload and delete topics."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec.structs import asdict, replace

from brokers.access.admin import settings_detail
from brokers.access.needs import Needs
from brokers.broker import Broker
from brokers.protocols.http.route import PARTITION, TOPIC, Call, Route
from metadata.jobs.requests import run_jobs
from metadata.store import OPERATIONS_MAX
from metadata.topics.partitions import (
    Owner,
    PartitionRecord,
    load_partitions,
    owner_key,
)
from metadata.topics.topic import Topic, decode_topic, load_topic, topic_key, with_config
from tierlog import formats
from tierlog.api.messages import (
    NewTopic,
    Offload,
    OffsetRange,
    PartitionState,
    Request,
    Salvaged,
    TopicChange,
    TopicDetail,
    TopicPage,
    TopicSummary,
)
from tierlog.names import PartitionId
from tierlog.runtime.tasks import gather
from tierlog.schemas.topic import table_key

TOPICS_PER_PAGE_MAX = 1000


class TopicQuery(Request, frozen=True, kw_only=True):
    after: str = ""


class _Found(NamedTuple):
    id: PartitionId
    record: PartitionRecord
    owner: int | None


async def list_topics(call: Call) -> TopicPage:
    prefix = topic_key(call.namespace, "")
    after = prefix + call.query(TopicQuery).after
    page = await call.broker.store.range(prefix, after=after, limit=TOPICS_PER_PAGE_MAX)
    shown = [topic for topic in map(decode_topic, page.items) if call.may(topic.name)]
    while page.more and not shown:  # The caller needs a name to go on from.
        page = await call.broker.store.range(prefix, after=page.items[-1].key)
        shown = [topic for topic in map(decode_topic, page.items) if call.may(topic.name)]
    return TopicPage(list(map(summary_of, shown)), page.more)


async def create_topic(call: Call) -> TopicSummary:
    new = await call.body(NewTopic)
    call.target = new.name
    count = call.broker.config.default_partitions if new.partitions is None else new.partitions
    return summary_of(await call.broker.topics.create(call.namespace, new.name, count, new.config))


async def summarize_topic(call: Call) -> TopicSummary:
    return summary_of(await _current_topic(call))


async def describe_topic(call: Call) -> TopicDetail:
    topic = await _current_topic(call)

    async def state(found: _Found) -> PartitionState:
        number, record = found.id.number, found.record
        end_offset = record.next_offset
        if record.open_segment:  # Otherwise the record is exact, and an idle partition stays idle.
            end_offset = (await call.broker.logs.offsets(topic, number)).end
        return PartitionState(
            partition=number,
            owner=found.owner,
            start_offset=record.start_offset,
            hot_offset=max(record.hot_offset, record.start_offset),
            end_offset=end_offset,
            hot_segments=len(record.segments),
        )

    states = []
    async for group in _partitions(call.broker, topic):
        states += await gather(map(state, group))
    iceberg = call.broker.cold.objects.url_of(table_key(topic.namespace, topic.id))
    return TopicDetail(**asdict(summary_of(topic)), iceberg=iceberg, partition_states=states)


async def alter_topic(call: Call) -> TopicSummary:
    change = await call.body(TopicChange)
    grown = "" if change.partitions is None else f"partitions={change.partitions}"
    call.detail = ", ".join(filter(None, (grown, settings_detail(change.config.items()))))
    defaults = await call.broker.topics.defaults(call.namespace)

    def changed(topic: Topic) -> Topic:
        count = topic.partitions if change.partitions is None else change.partitions
        return replace(with_config(topic, change.config, defaults), partitions=count)

    return summary_of(await call.broker.topics.update(call.namespace, call.topic_name, changed))


async def delete_topic(call: Call) -> None:
    await call.broker.topics.delete(call.namespace, call.topic_name)


async def offload_topic(call: Call) -> None:
    broker, wanted, topic = call.broker, await call.body(Offload), await _current_topic(call)

    async def sealed_end(found: _Found) -> tuple[PartitionId, int]:
        if found.record.open_segment:
            return found.id, await broker.logs.seal(topic, found.id.number)
        return found.id, found.record.next_offset

    ends: dict[PartitionId, int] = {}
    async for group in _partitions(broker, topic):
        ends.update(await gather(map(sealed_end, group)))
    await run_jobs(
        broker.store,
        broker.runtime,
        ends,
        evict=wanted.evict,
        compact=wanted.compact,
        seconds=wanted.timeout_seconds,
    )


async def salvage_partition(call: Call) -> Salvaged:
    given_up = await call.broker.logs.salvage(*await call.partition())
    return Salvaged([OffsetRange(*span) for span in given_up])


async def _current_topic(call: Call) -> Topic:
    """From the store, since this broker's copy may lag behind a change made through another."""
    return (await load_topic(call.broker.store, call.namespace, call.topic_name)).topic


async def _partitions(broker: Broker, topic: Topic) -> AsyncIterator[list[_Found]]:
    ids = topic.partition_ids()
    for start in range(0, len(ids), OPERATIONS_MAX):
        group = ids[start : start + OPERATIONS_MAX]
        records = await load_partitions(broker.store, group)
        owners = await broker.store.get_many([owner_key(partition) for partition in group])
        yield [
            _Found(
                partition,
                loaded.record,
                formats.decode(owner.value, Owner, owner.key).broker if owner else None,
            )
            for partition, loaded, owner in zip(group, records, owners, strict=True)
        ]


def summary_of(topic: Topic) -> TopicSummary:
    return TopicSummary(
        name=topic.name,
        id=topic.id,
        partitions=topic.partitions,
        config=topic.config,
        created_ms=topic.created_ms,
    )


ROUTES = [
    Route(
        "GET",
        "/v1/topics",
        list_topics,
        "List topics by name",
        TopicPage,
        query=TopicQuery,
        needs=Needs.DESCRIBE,
    ),
    Route(
        "POST",
        "/v1/topics",
        create_topic,
        "Create a topic",
        TopicSummary,
        NewTopic,
        needs=Needs.ADMIN,
    ),
    Route(
        "GET",
        TOPIC,
        describe_topic,
        "Show a topic and its partitions",
        TopicDetail,
        needs=Needs.DESCRIBE,
    ),
    Route(
        "GET",
        TOPIC + "/summary",
        summarize_topic,
        "Show a topic alone",
        TopicSummary,
        needs=Needs.DESCRIBE,
    ),
    Route(
        "PATCH", TOPIC, alter_topic, "Change a topic", TopicSummary, TopicChange, needs=Needs.ADMIN
    ),
    Route("DELETE", TOPIC, delete_topic, "Delete a topic", needs=Needs.ADMIN),
    Route(
        "POST",
        TOPIC + "/offload",
        offload_topic,
        "Offload now, and wait",
        body=Offload,
        needs=Needs.ADMIN,
    ),
    Route(
        "POST",
        PARTITION + "/salvage",
        salvage_partition,
        "Accept a loss",
        Salvaged,
        needs=Needs.ADMIN,
    ),
]
