"""A broker's chores: adopt orphans, hand over what is another's, and let go of what is idle."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine

from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.log.takeover import retire
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from metadata.store import Event, HistoryCompacted, scan
from metadata.store.watch_cache import WatchCache
from metadata.topics.partitions import OPEN, OWNERS, PARTITIONS, LostRecord, decode_partition
from metadata.topics.subscriptions import served_partition
from metadata.topics.topic import Topic, internal_topic_of, is_internal
from tierlog.errors import Fenced, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Signal, gather, outcomes

ROUND_SECONDS = 1.0
IDLE_SECONDS_MAX = 300.0
_WAKE_PAUSE_SECONDS = 0.02
_FAILURE_KEPT_SECONDS = 30.0
log = logging.getLogger(__name__)


class Balancer:
    def __init__(self, context: LogContext, topics: Catalog, owners: Owners) -> None:
        self._context = context
        self._topics = topics
        self._owners = owners
        self._open = WatchCache(context.store, OPEN, lambda item: True)
        self._chores: dict[PartitionId, asyncio.Future[None]] = {}
        self._wake = Signal()

    async def start(self) -> None:
        tasks, nodes = self._context.tasks, self._context.pool.nodes
        await gather([self._open.start(tasks), self._owners.cache.start(tasks)])
        self._topics.cache.listeners.append(self._topic_changed)
        self._owners.cache.listeners.append(self._wake_if_gone)
        nodes.broker_cache.listeners.append(lambda *_: self._wake.set())
        nodes.bookie_cache.listeners.append(lambda *_: self._wake.set())
        nodes.live_bookie_cache.listeners.append(self._wake_if_gone)
        tasks.spawn(self._follow_records(self._open.revision))
        tasks.every(ROUND_SECONDS, self._round, self._wake)

    async def hand_over_all(self) -> None:
        self._owners.stopping = True
        for partition in self._owners.all_owned():
            self._start(partition.id, self._owners.hand_over(partition))
        if self._chores:
            await asyncio.wait(self._chores.values())

    def _wake_if_gone(self, name: str, old: object, new: object) -> None:
        if new is None:
            self._wake.set()

    def _topic_changed(self, name: str, old: Topic | None, new: Topic | None) -> None:
        for partition_id in old.partition_ids() if old else ():
            if partition := self._owners.owned(partition_id):
                if new and _can_go_on(partition, new):
                    partition.configure(new)
                else:
                    self._start(partition_id, self._owners.hand_over(partition))

    async def _round(self) -> None:
        for partition in self._owners.all_owned():
            partition.review()
            # With the lease in doubt etcd may be down, and then an open segment is worth keeping.
            if self._context.lease_is_sure() and self._should_leave(partition):
                self._start(partition.id, self._owners.hand_over(partition))
        if self._context.lease_is_sure():
            self._release_unused_keys()
            self._adopt_orphans()
        stale = self._context.runtime.clock.monotonic() - _FAILURE_KEPT_SECONDS
        failures = self._owners.failures
        for partition_id in [at for at, failure in failures.items() if failure.retry_at < stale]:
            del failures[partition_id]
        await asyncio.sleep(_WAKE_PAUSE_SECONDS)

    def _should_leave(self, partition: Partition) -> bool:
        default = self._owners.default_owner(partition.id)
        if default and default.id != self._owners.id:
            return True
        if served := served_partition(partition.id):
            return not self._owners.is_here(served)
        if is_internal(partition.id):
            return False
        topic = self._topics.by_id.get(partition.topic.id)
        is_current = topic and _can_go_on(partition, topic)
        return not is_current or partition.idle_seconds > IDLE_SECONDS_MAX

    def _release_unused_keys(self) -> None:
        """A failed takeover or a partition that was given up leaves its owner key behind."""
        for name, held in self._owners.cache.values.items():
            if held.owner.broker == self._owners.id:
                partition = PartitionId.parse(name)
                if not self._owners.is_here(partition):
                    self._start(partition, self._owners.release(partition, held))

    def _adopt_orphans(self) -> None:
        """An open segment without an owner would never be sealed, offloaded or repaired."""
        for name in [name for name in self._open.values if name not in self._owners.cache.values]:
            partition = PartitionId.parse(name)
            default = self._owners.default_owner(partition)
            if self._owners.is_here(partition) or default is None or default.id != self._owners.id:
                continue
            topic = self._topics.by_id.get(partition.topic_id)
            if is_internal(partition):
                topic = internal_topic_of(partition)
            if topic is None:
                self._start(partition, self._retire(partition))
            else:
                with contextlib.suppress(TierlogError):
                    self._owners.start_taking(topic, partition)

    async def _retire(self, partition: PartitionId) -> None:
        await self._owners.rollback_check.require()
        await retire(self._context, partition)

    def _start(self, partition: PartitionId, chore: Coroutine[None, None, None]) -> None:
        """One chore at a time for a partition. The next round finds what is still to do."""
        if partition in self._chores:
            chore.close()
        else:
            self._chores[partition] = running = self._context.tasks.attempt(chore)
            running.add_done_callback(lambda _: self._chores.pop(partition))

    async def _follow_records(self, revision: int) -> None:
        """Only the owned partitions' records are decoded, so this is no WatchCache."""
        while True:
            with contextlib.suppress(HistoryCompacted):
                async for events in self._context.store.watch(PARTITIONS, revision):
                    for event in events:
                        self._record_changed(event)
                        revision = event.revision
            try:
                latest = (await self._context.store.range(PARTITIONS, limit=1)).revision
                await gather(_refreshed(partition) for partition in self._owners.all_owned())
                revision = latest
            except Unavailable:
                await asyncio.sleep(ROUND_SECONDS)

    def _record_changed(self, event: Event) -> None:
        partition = PartitionId.parse(event.key.removeprefix(PARTITIONS))
        if self._owners.is_here(partition):
            try:
                loaded = decode_partition(event.item)._replace(revision=event.revision)
            except TierlogError as error:
                log.error("%s", error)
            else:
                self._owners.record_changed(partition, loaded)


def _can_go_on(partition: Partition, topic: Topic) -> bool:
    """Whether it refuses misplaced keys is settled at its takeover."""
    return (topic.id, topic.key_rule) == (partition.topic.id, partition.topic.key_rule)


async def _refreshed(partition: Partition) -> None:
    """One partition's damaged record must not stop the broker."""
    try:
        await partition.owned_record.refresh()
    except Fenced:
        pass  # The refresh has ended its ownership.
    except LostRecord:
        partition.owned_record.ended()
    except Unavailable:
        raise
    except TierlogError as error:
        log.error("%s", error)


async def fence_deleted(context: LogContext, topic: Topic) -> None:
    """If this fails, the owners still stop when they see the deletion, or lose their lease."""
    used: dict[str, None] = {}
    with contextlib.suppress(Unavailable):
        for prefix in (OWNERS, OPEN):
            async for page in scan(context.store, f"{prefix}{topic.id}/"):
                used.update((item.key.removeprefix(prefix), None) for item in page.items)
    await outcomes(retire(context, PartitionId.parse(name)) for name in used)
