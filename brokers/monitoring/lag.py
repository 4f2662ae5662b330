"""How far behind the groups that this broker coordinates are, and its partitions' subscriptions."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from brokers.groups.service import GroupCoordinator
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.monitoring.ends import Ends
from brokers.monitoring.idle_backlogs import IdleBacklogs
from brokers.monitoring.lag_row import Lag
from brokers.monitoring.traffic import Scope
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.subscriptions.host import Host
from cursor.groups.group import Group
from cursor.subscriptions.definition import Definition
from metadata.topics.topic import Topic
from tierlog.monitoring.exporter import paced
from tierlog.monitoring.families import Family, Labels, gauge, largest
from tierlog.names import PartitionId
from tierlog.runtime.tasks import each_of, outcomes

WAIT_SECONDS_MAX = 2.5
"""Then the survey before this one answers, and this one goes on for the next caller."""
_FRESH_SECONDS_MIN = 1.0
_REST_PER_SURVEY = 4
"""So that surveys take a fifth of the time at most, however many ask."""
_PREPARE_SECONDS_MAX = 1.0
_METRICS = {
    "group": ("tierlog_group_lag_records", "Records after a group's committed positions."),
    "subscription": ("tierlog_subscription_lag_records", "Records that are not acknowledged."),
}


class _Place(NamedTuple):
    group: Group
    topic: str
    partition: PartitionId
    offset: int | None


Key = tuple[str, str, str, str]


def merge(lags: dict[Key, Lag], part: Lag) -> None:
    key = part.kind, part.namespace, part.name, part.topic
    if (whole := lags.setdefault(key, part)) is not part:
        whole.records += part.records
        whole.partitions += part.partitions
        whole.unknown += part.unknown
        whole.uncommitted += part.uncommitted
        whole.consumers = max(whole.consumers, part.consumers)


class Lags:
    """Nothing is computed unless somebody asks, and callers share one survey."""

    def __init__(
        self,
        context: LogContext,
        owners: Owners,
        topics: Catalog,
        groups: GroupCoordinator,
        host: Host,
        ends: Ends,
    ) -> None:
        self._context = context
        self._owners = owners
        self._topics = topics
        self._groups = groups
        self._host = host
        self._ends = ends
        self._idle = IdleBacklogs(context, owners, topics, host.definitions)
        self._loading: asyncio.Future[None] | None = None
        self._latest: list[Lag] = []
        self._fresh_until = 0.0
        self._survey: asyncio.Future[None] | None = None

    def start(self) -> None:
        self._idle.start()

    @property
    def late(self) -> bool:
        return self._survey is not None and not self._survey.done()

    async def current(self) -> list[Lag]:
        stale = self._context.runtime.clock.monotonic() >= self._fresh_until
        if self._survey is None or (self._survey.done() and stale):
            self._survey = self._context.tasks.attempt(self._take_survey())
        await asyncio.wait([self._survey], timeout=WAIT_SECONDS_MAX)
        return self._latest

    async def complete(self, lags: dict[Key, Lag], scope: Scope) -> None:
        """For the sum over all brokers: a subscription is listed even if none has reported it."""
        definitions = self._host.definitions
        async for topic_id in paced(definitions.topic_ids()):
            topic = self._topics.by_id.get(topic_id)
            if topic and scope.covers(topic.namespace, topic.name):
                for name, definition in definitions.known(topic_id).items():
                    key = "subscription", topic.namespace, name, topic.name
                    lag = lags[key] = lags.get(key) or _subscription_lag(topic, definition)
                    lag.unknown = max(0, topic.partitions - lag.partitions)

    async def families(self) -> list[Family]:
        series: dict[str, dict[Labels, float]] = {kind: {} for kind in _METRICS}
        async for lag in paced(await self.current()):
            series[lag.kind][lag.namespace, lag.name, lag.topic] = lag.records
        families, left_out = [], {}
        for kind, (name, text) in _METRICS.items():
            kept = largest(series[kind])
            families.append(gauge(name, text, kept, "namespace", kind, "topic"))
            left_out[kind,] = len(series[kind]) - len(kept)
        rest = gauge("tierlog_lag_series_left_out", "Lags beyond the limit.", left_out, "kind")
        return [*families, rest]

    async def _take_survey(self) -> None:
        now = self._context.runtime.clock.monotonic
        began = now()
        lags: dict[Key, Lag] = {}
        await self._add_subscriptions(lags)
        await self._add_groups(lags)
        self._latest = list(lags.values())
        self._fresh_until = now() + max(_FRESH_SECONDS_MIN, _REST_PER_SURVEY * (now() - began))

    async def _add_groups(self, lags: dict[Key, Lag]) -> None:
        places = [each async for each in paced(self._places())]
        spans = await self._ends.find({place.partition async for place in paced(places)})
        async for group, topic, partition, offset in paced(places):
            start_offset, end_offset = spans.get(partition, (0, 0))
            part = Lag(
                kind="group",
                namespace=group.key.namespace,
                name=group.key.name,
                topic=topic,
                records=max(0, end_offset - max(offset or 0, start_offset)),
                consumers=group.member_count,
                partitions=int(partition in spans),
                unknown=int(partition not in spans),
                uncommitted=int(offset is None),
            )
            merge(lags, part)

    def _places(self) -> Iterator[_Place]:
        for shard in self._groups.loaded():
            for group in list(shard.groups.by_key.values()):
                yield from self._places_of(group)

    def _places_of(self, group: Group) -> Iterator[_Place]:
        committed = {
            PartitionId(each.topic_id, each.partition): each
            for each in group.positions.committed.values()
            if each.topic_id in self._topics.by_id
        }
        for partition, position in committed.items():
            yield _Place(group, position.topic, partition, position.offset)
        begun = {partition.topic_id for partition in committed}
        for name in group.topics_followed():
            topic = self._topics.get(group.key.namespace, name)
            # A position in a deleted topic says nothing of a new one with its name.
            if topic and (group.member_count or topic.id in begun):
                rest = (each for each in topic.partition_ids() if each not in committed)
                yield from (_Place(group, name, each, None) for each in rest)

    async def _add_subscriptions(self, lags: dict[Key, Lag]) -> None:
        await self._load_shards()
        await self._idle.refresh(_PREPARE_SECONDS_MAX)
        # Both at one moment, so that a partition which wakes meanwhile does not count twice.
        idle, shards = self._idle.known(), self._host.shards.all_loaded()
        feeds = ((shard.partition, feed) for shard in shards for feed in list(shard.feeds.values()))
        async for partition, feed in paced(feeds):
            part = _subscription_lag(partition.topic, feed.dispatcher.cursor.definition)
            part.records = feed.dispatcher.backlog(partition.offsets.stable)
            part.consumers, part.partitions = len(feed.dispatcher.consumers), 1
            merge(lags, part)
        known = self._host.definitions.known
        rest = ((topic, sums, each) for topic, sums in idle for each in [*known(topic.id).values()])
        async for topic, sums, definition in paced(rest):
            part = _subscription_lag(topic, definition)
            part.records, part.partitions = sums.records[definition.id], sums.counted
            merge(lags, part)

    async def _load_shards(self) -> None:
        """No consumer has come to these since their takeover, and that is when lag matters most."""
        if self._loading is None or self._loading.done():
            self._loading = self._context.tasks.attempt(self._load_all())
        await asyncio.wait([self._loading], timeout=_PREPARE_SECONDS_MAX)

    async def _load_all(self) -> None:
        async def load(partition: Partition) -> None:
            if not partition.leaving:  # Or this would take it again.
                await shards.get(partition.topic, partition.id.number)

        shards, known = self._host.shards, self._host.definitions.known
        owned = paced(self._owners.all_owned())
        due = [at async for at in owned if known(at.topic.id) and not shards.loaded(at.id)]
        await each_of(due, load, outcomes)


def _subscription_lag(topic: Topic, definition: Definition) -> Lag:
    return Lag(
        kind="subscription", namespace=topic.namespace, name=definition.name, topic=topic.name
    )
