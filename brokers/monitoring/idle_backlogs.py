"""The subscriptions' backlogs in the idle partitions that this broker would own.

Only each subscription's sum is kept, and only while somebody keeps asking.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.subscriptions.backlogs import PARTITIONS_PER_READ, read_backlogs
from brokers.subscriptions.definitions import Definitions
from metadata.topics.subscriptions import served_partition
from metadata.topics.topic import Topic
from tierlog.monitoring.exporter import paced
from tierlog.names import PartitionId

TRUSTED_SECONDS_MIN = 5
TRUSTED_SECONDS_MAX = 300
"""Retention and backfills change a partition that has no owner, so the sums are read again."""
_PARTITIONS_PER_SECOND = 100
"""Between those bounds, the time is such that about so many are read."""
_FORGOTTEN_SECONDS = 600


@dataclass(slots=True)
class Sums:
    topic_partitions: int
    read_at: float
    counted: int = 0
    unknown: int = 0
    records: Counter[str] = field(default_factory=Counter)
    """By the subscription's id."""


class IdleBacklogs:
    def __init__(
        self, context: LogContext, owners: Owners, topics: Catalog, definitions: Definitions
    ) -> None:
        self._context = context
        self._now = context.runtime.clock.monotonic
        self._owners = owners
        self._topics = topics
        self._definitions = definitions
        self._sums: dict[str, Sums] = {}
        """This and the next three are by the topic's id."""
        self._missing: dict[str, Topic] = {}
        self._old: dict[str, Topic] = {}
        self._in_hand: dict[str, Sums] = {}
        self._reading: asyncio.Future[None] | None = None
        self._placement: set[tuple[str, bool]] = set()
        self._asked_at = 0.0

    def start(self) -> None:
        self._owners.cache.listeners.append(self._owner_changed)
        self._definitions.cache.listeners.append(lambda key, *_: self._drop(key.partition("/")[0]))
        self._context.tasks.every(_FORGOTTEN_SECONDS / 10, self._forget_if_unused)

    async def refresh(self, wait_seconds: float) -> None:
        """What takes longer goes on for a later caller."""
        brokers = self._context.pool.nodes.brokers
        placement = {(name, node.draining) for name, node in brokers.items()}
        if placement != self._placement:
            self._placement = placement
            self._drop_all()
        now = self._asked_at = self._now()
        partitions = sum(sums.counted for sums in self._sums.values())
        paced_seconds = partitions / _PARTITIONS_PER_SECOND
        trusted_seconds = min(max(paced_seconds, TRUSTED_SECONDS_MIN), TRUSTED_SECONDS_MAX)
        async for topic in paced(self._subscribed()):
            sums = self._sums.get(topic.id)
            if topic.id in self._in_hand:
                continue
            if sums is None or sums.topic_partitions != topic.partitions:
                self._missing[topic.id] = topic
            elif now - sums.read_at > (TRUSTED_SECONDS_MIN if sums.unknown else trusted_seconds):
                self._old[topic.id] = topic
        if not self._context.lease_is_sure():
            return
        if self._reading is None or self._reading.done():
            self._reading = self._context.tasks.attempt(self._read_due())
        await asyncio.wait([self._reading], timeout=wait_seconds)

    def known(self) -> Iterator[tuple[Topic, Sums]]:
        """As of this call."""
        topics, every = self._topics.by_id, self._sums.copy().items()
        return ((topics[each], sums) for each, sums in every if sums.counted and each in topics)

    def _subscribed(self) -> Iterator[Topic]:
        return filter(None, map(self._topics.by_id.get, self._definitions.topic_ids()))

    async def _read_due(self) -> None:
        """A topic that has just gone idle comes first, or its lag would be missing for a while."""
        while due := self._missing or self._old:
            topics = [due.pop(each) for each in list(itertools.islice(due, PARTITIONS_PER_READ))]
            self._in_hand = {topic.id: Sums(topic.partitions, self._now()) for topic in topics}
            try:
                await self._add_up(topics)
                self._sums.update(self._in_hand)
            finally:
                self._in_hand = {}
            await asyncio.sleep(0)

    async def _add_up(self, topics: list[Topic]) -> None:
        every = (partition for topic in topics for partition in topic.partition_ids())
        idle = [partition async for partition in paced(every) if self._is_idle_here(partition)]
        for at in range(0, len(idle), PARTITIONS_PER_READ):
            some = idle[at : at + PARTITIONS_PER_READ]
            found = zip(some, await read_backlogs(self._context, some), strict=True)
            for (topic_id, _), backlogs in found:
                if (sums := self._in_hand.get(topic_id)) is None:
                    continue
                if backlogs is None:
                    sums.unknown += 1
                    continue
                sums.counted += 1
                for definition in self._definitions.known(topic_id).values():
                    sums.records[definition.id] += backlogs.of(definition)

    def _is_idle_here(self, partition: PartitionId) -> bool:
        owners = self._owners
        if str(partition) in owners.cache.values or owners.owned(partition):
            return False
        default = owners.default_owner(partition)
        return default is not None and default.id == owners.id

    def _owner_changed(self, name: str, old: object, new: object) -> None:
        partition = PartitionId.parse(name)
        served = served_partition(partition)
        if not served or str(served) not in self._owners.cache.values:
            self._drop((served or partition).topic_id)

    def _drop(self, topic_id: str) -> None:
        """Also what is being read, which may be from before the change."""
        dropped = [sums.pop(topic_id, None) for sums in (self._sums, self._in_hand)]
        if any(dropped) and (topic := self._topics.by_id.get(topic_id)):
            self._missing[topic_id] = topic

    def _drop_all(self) -> None:
        self._sums, self._missing, self._old, self._in_hand = {}, {}, {}, {}

    async def _forget_if_unused(self) -> None:
        if self._now() - self._asked_at > _FORGOTTEN_SECONDS:
            self._drop_all()
