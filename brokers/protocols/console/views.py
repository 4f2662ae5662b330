"""What the console shows beyond the API: topics by search, tiers, throughput, and lag."""

import heapq
from collections.abc import AsyncIterator
from operator import attrgetter

from msgspec import Struct

from brokers.access.needs import Needs
from brokers.monitoring.lag import Lag
from brokers.monitoring.tiers import PartitionTiers
from brokers.monitoring.traffic import STEP_SECONDS, STEPS, WIDTH, Scope
from brokers.protocols.http.route import Call
from metadata.topics.topic import Topic
from tierlog.api.messages import Int32, Request
from tierlog.monitoring.exporter import paced

TOPICS_PER_PAGE = 50
PARTITIONS_PER_PAGE = 16
BUSIEST_MAX = 6
LAGS_MAX = 200


class Session(Struct, frozen=True, kw_only=True):
    auth: bool
    user: str
    namespace: str
    sees_cluster: bool


class TopicQuery(Request, frozen=True, kw_only=True):
    search: str = ""
    after: str = ""


class LagQuery(Request, frozen=True, kw_only=True):
    search: str = ""


class TierQuery(Request, frozen=True, kw_only=True):
    first: Int32 = 0


class TopicTiers(Struct, frozen=True, kw_only=True):
    partition_count: int
    page_size: int
    config: dict[str, str]
    may_read: bool
    partitions: list[PartitionTiers]


class TopicRow(Struct, frozen=True, kw_only=True):
    name: str
    partitions: int
    created_ms: int
    config: dict[str, str]
    rates: list[float]


class TopicRows(Struct, frozen=True, kw_only=True):
    topics: list[TopicRow]
    matches: int
    more: bool


class Throughput(Struct, frozen=True, kw_only=True):
    step_seconds: int
    steps_max: int
    end_ms: int
    steps: list[list[float]]
    busiest: list[tuple[str, list[float]]]
    silent_brokers: int


class LagRows(Struct, frozen=True, kw_only=True):
    lags: list[Lag]
    matches: int
    silent_brokers: int


async def show_session(call: Call) -> Session:
    return Session(
        auth=call.core.access.on,
        user=call.caller.name,
        namespace=call.namespace,
        sees_cluster=call.caller.may(Needs.MONITOR),
    )


async def search_topics(call: Call) -> TopicRows:
    query = call.query(TopicQuery)
    search = query.search.lower()
    found = [topic async for topic in _visible_topics(call) if search in topic.name.lower()]
    later = (topic for topic in found if topic.name > query.after)
    page = heapq.nsmallest(TOPICS_PER_PAGE + 1, later, key=attrgetter("name"))
    scope = Scope(call.namespace, frozenset(topic.name for topic in page))
    rates, _ = await call.core.monitor.cluster_rates(scope)
    rows = [
        TopicRow(
            name=topic.name,
            partitions=topic.partitions,
            created_ms=topic.created_ms,
            config=topic.config,
            rates=rates.latest.get(f"{topic.namespace}/{topic.name}", [0] * WIDTH),
        )
        for topic in page[:TOPICS_PER_PAGE]
    ]
    return TopicRows(topics=rows, matches=len(found), more=len(page) > TOPICS_PER_PAGE)


async def show_tiers(call: Call) -> TopicTiers:
    first, topic = call.query(TierQuery).first, await call.topic()
    ids = topic.partition_ids()[first : first + PARTITIONS_PER_PAGE]
    return TopicTiers(
        partition_count=topic.partitions,
        page_size=PARTITIONS_PER_PAGE,
        config=topic.config,
        may_read=call.caller.may(Needs.CONSUME, topic.namespace, topic.name),
        partitions=await call.core.monitor.tiers.describe(topic.namespace, ids),
    )


async def cluster_throughput(call: Call) -> Throughput:
    return await _throughput(call, Scope())


async def topic_throughput(call: Call) -> Throughput:
    return await _throughput(call, Scope(call.namespace, frozenset([call.topic_name])))


async def cluster_lag(call: Call) -> LagRows:
    return _lag_rows(call, *await call.core.monitor.cluster_lags(Scope()))


async def namespace_lag(call: Call) -> LagRows:
    return await _visible_lag(call, Scope(call.namespace))


async def topic_lag(call: Call) -> LagRows:
    return await _visible_lag(call, Scope(call.namespace, frozenset([call.topic_name])))


async def _visible_topics(call: Call) -> AsyncIterator[Topic]:
    namespace, may = call.namespace, call.caller.may
    async for topic in paced(call.core.topics.by_id.values()):
        if topic.namespace == namespace and may(Needs.DESCRIBE, namespace, topic.name):
            yield topic


async def _throughput(call: Call, scope: Scope) -> Throughput:
    rates, silent = await call.core.monitor.cluster_rates(scope)
    now_ms, history = call.core.runtime.clock.now_ms(), [round(rate, 1) for rate in rates.history]
    active = (item for item in rates.latest.items() if any(item[1]))
    return Throughput(
        step_seconds=STEP_SECONDS,
        steps_max=STEPS,
        end_ms=now_ms - now_ms % (STEP_SECONDS * 1000),
        steps=[history[at : at + WIDTH] for at in range(0, len(history), WIDTH)],
        busiest=heapq.nlargest(BUSIEST_MAX, active, key=lambda item: item[1][0] + item[1][2]),
        silent_brokers=silent,
    )


async def _visible_lag(call: Call, scope: Scope) -> LagRows:
    """Groups and subscriptions are the business of those who may consume, or monitor."""
    lags, silent = await call.core.monitor.cluster_lags(scope)
    may = call.caller.may
    if may(Needs.MONITOR):
        return _lag_rows(call, lags, silent)
    shown = [
        lag
        async for lag in paced(lags)
        if may(Needs.DESCRIBE, lag.namespace, lag.name, "groups")
        and may(Needs.CONSUME, lag.namespace, lag.topic)
    ]
    return _lag_rows(call, shown, silent)


def _lag_rows(call: Call, lags: list[Lag], silent: int) -> LagRows:
    search = call.query(LagQuery).search.lower()
    found = [lag for lag in lags if search in lag.name.lower() or search in lag.topic.lower()]
    worst = heapq.nsmallest(LAGS_MAX, found, key=lambda lag: (-lag.records, lag.name, lag.topic))
    return LagRows(lags=worst, matches=len(found), silent_brokers=silent)
