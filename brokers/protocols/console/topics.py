"""Topics for the console: the list, and one topic with its settings and its tiers."""

from msgspec import Struct

from brokers.access.needs import Needs
from brokers.monitoring.tiers import PartitionTiers
from brokers.monitoring.traffic import WIDTH, Scope
from brokers.protocols.console.listing import Listing, ListQuery, page_by_name
from brokers.protocols.http.route import Call
from metadata.topics.settings import DEFAULTS, SETTINGS
from metadata.topics.topic import Topic
from tierlog.api.messages import Int32, KeyIndexState, Request
from tierlog.monitoring.exporter import paced

PARTITIONS_PER_PAGE = 16


class TierQuery(Request, frozen=True, kw_only=True):
    first: Int32 = 0


class TopicRow(Struct, frozen=True, kw_only=True):
    name: str
    partitions: int
    created_ms: int
    config: dict[str, str]
    rates: list[float]


class TopicList(Struct, frozen=True):
    topics: Listing[TopicRow]
    silent_brokers: int
    may_create: bool


class SettingRow(Struct, frozen=True):
    name: str
    value: str
    source: str
    has_effect: bool


class TopicFacts(Struct, frozen=True, kw_only=True):
    id: str
    partitions: int
    mirror: str
    key_index: KeyIndexState
    compacts: bool
    settings: list[SettingRow]
    may: list[Needs]


class TopicTiers(Struct, frozen=True, kw_only=True):
    partition_count: int
    page_size: int
    partitions: list[PartitionTiers]


async def search_topics(call: Call) -> TopicList:
    namespace, query, may = call.namespace, call.query(ListQuery), call.caller.may
    visible = [
        topic
        async for topic in paced(call.core.topics.by_id.values())
        if topic.namespace == namespace and may(Needs.DESCRIBE, namespace, topic.name)
    ]
    page = page_by_name(visible, query)
    scope = Scope(namespace, frozenset(topic.name for topic in page.rows))
    rates, silent = await call.core.monitor.cluster_rates(scope)
    rows = [
        TopicRow(
            name=topic.name,
            partitions=topic.partitions,
            created_ms=topic.created_ms,
            config=topic.config,
            rates=rates.latest.get(f"{namespace}/{topic.name}", [0] * WIDTH),
        )
        for topic in page.rows
    ]
    return TopicList(page.with_rows(rows), silent, may(Needs.CREATE, namespace))


async def show_topic(call: Call) -> TopicFacts:
    topic, grants = await call.topic(), (Needs.PRODUCE, Needs.CONSUME, Needs.ADMIN)
    return TopicFacts(
        id=topic.id,
        partitions=topic.partitions,
        mirror=topic.mirror,
        key_index=topic.key_index,
        compacts=topic.settings.compacts,
        settings=_settings(topic),
        may=[needs for needs in grants if call.caller.may(needs, topic.namespace, topic.name)],
    )


async def show_tiers(call: Call) -> TopicTiers:
    first, topic = call.query(TierQuery).first, await call.topic()
    ids = topic.partition_ids()[first : first + PARTITIONS_PER_PAGE]
    return TopicTiers(
        partition_count=topic.partitions,
        page_size=PARTITIONS_PER_PAGE,
        partitions=await call.core.monitor.tiers.describe(topic.namespace, ids),
    )


def _settings(topic: Topic) -> list[SettingRow]:
    """Of those that have no effect, only the ones that were given."""

    def source(name: str) -> str:
        if name not in topic.config:
            return "default"
        return "namespace" if topic.inherits(name) else "topic"

    values = {name: text for name, text in DEFAULTS.items() if name in SETTINGS} | topic.config
    return [
        SettingRow(name, values[name], source(name), name in SETTINGS) for name in sorted(values)
    ]
