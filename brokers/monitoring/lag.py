"""How far behind the groups that this broker coordinates are, and its partitions' subscriptions."""

import asyncio
from collections.abc import Iterator
from typing import Literal

import msgspec

from brokers.groups.service import GroupCoordinator
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.monitoring.ends import Ends
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.subscriptions.host import Host
from cursor.groups.changes import CommittedOffset
from cursor.groups.group import Group
from tierlog.monitoring.exporter import paced
from tierlog.monitoring.families import Family, Labels, gauge, largest
from tierlog.names import PartitionId

WAIT_SECONDS_MAX = 2.5
"""Then the survey before this one answers, and this one goes on for the next caller."""
_FRESH_SECONDS_MIN = 1.0
_REST_PER_SURVEY = 4
"""So that surveys take a fifth of the time at most, however many ask."""
_LOADS_AT_ONCE_MAX = 32
_METRICS = {
    "group": ("tierlog_group_lag_records", "Records after a group's committed positions."),
    "subscription": ("tierlog_subscription_lag_records", "Records that are not acknowledged."),
}


class Lag(msgspec.Struct, kw_only=True, gc=False):
    kind: Literal["group", "subscription"]
    namespace: str
    name: str
    topic: str
    records: int = 0
    consumers: int = 0
    partitions: int = 0
    """How many are counted in `records`."""


Key = tuple[str, str, str, str]


def merge(lags: dict[Key, Lag], part: Lag) -> None:
    key = part.kind, part.namespace, part.name, part.topic
    if (whole := lags.setdefault(key, part)) is not part:
        whole.records += part.records
        whole.partitions += part.partitions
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
        self._latest: list[Lag] = []
        self._fresh_until = 0.0
        self._survey: asyncio.Future[None] | None = None

    @property
    def late(self) -> bool:
        return self._survey is not None and not self._survey.done()

    async def current(self) -> list[Lag]:
        stale = self._context.runtime.clock.monotonic() >= self._fresh_until
        if self._survey is None or (self._survey.done() and stale):
            self._survey = self._context.tasks.attempt(self._take_survey())
        await asyncio.wait([self._survey], timeout=WAIT_SECONDS_MAX)
        return self._latest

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
        committed = [each async for each in paced(self._positions())]
        spans = await self._ends.find({partition async for *_, partition in paced(committed)})
        async for group, position, partition in paced(committed):
            start_offset, end_offset = spans.get(partition, (0, 0))
            part = Lag(
                kind="group",
                namespace=group.key.namespace,
                name=group.key.name,
                topic=position.topic,
                records=max(0, end_offset - max(position.offset, start_offset)),
                consumers=group.member_count,
                partitions=int(partition in spans),
            )
            merge(lags, part)

    def _positions(self) -> Iterator[tuple[Group, CommittedOffset, PartitionId]]:
        for shard in self._groups.loaded():
            for group in list(shard.groups.by_key.values()):
                for position in list(group.positions.committed.values()):
                    if position.topic_id in self._topics.by_id:
                        yield group, position, PartitionId(position.topic_id, position.partition)

    async def _add_subscriptions(self, lags: dict[Key, Lag]) -> None:
        loads, shards = 0, []
        async for partition in paced(self._owners.all_owned()):
            topic, number = partition.topic, partition.id.number
            if shard := self._host.shards.loaded(partition.id):
                shards.append(shard)
            elif loads < _LOADS_AT_ONCE_MAX and self._has_subscriptions(partition):
                # No consumer has come since the takeover, and that is when lag matters most.
                self._host.shards.start_loading(topic, number)
                loads += 1
        feeds = ((shard.partition, feed) for shard in shards for feed in list(shard.feeds.values()))
        async for partition, feed in paced(feeds):
            part = Lag(
                kind="subscription",
                namespace=partition.topic.namespace,
                name=feed.dispatcher.cursor.definition.name,
                topic=partition.topic.name,
                records=feed.dispatcher.backlog(partition.offsets.stable),
                consumers=len(feed.dispatcher.consumers),
                partitions=1,
            )
            merge(lags, part)

    def _has_subscriptions(self, partition: Partition) -> bool:
        """Loading those of a partition that is being let go would take it again."""
        known = self._host.definitions.known(partition.topic.id)
        return bool(known) and not partition.leaving
