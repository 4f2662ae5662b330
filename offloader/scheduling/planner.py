"""Turning changes in the metadata into deadlines, so that what is idle costs nothing.

Offloaders share the work by hashing over those that are alive. Two may briefly take the same
partition, which the conditional writes make harmless.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from bookies.client.pool import BookiePool
from metadata.cluster.nodes import choose
from metadata.cluster.store_location import PLACE_KEY, Place
from metadata.jobs.erasures import ERASED, ERASING, MARKS, erasure_partition
from metadata.jobs.requests import JOBS, job_partition
from metadata.store.watch_cache import WatchCache, stored
from metadata.topics.backfills import BACKFILLS
from metadata.topics.key_indexing import KEY_CHECKS
from metadata.topics.manifest_summaries import SUMMARIES, Summary
from metadata.topics.partitions import OPEN, PARTITIONS
from metadata.topics.topic import DELETED, TOPICS, Topic
from metadata.topics.upkeep import SWEEPS, UPKEEP
from offloader.agenda import Agenda
from offloader.backfill.runner import tend_backfill
from offloader.catalog.publisher import Publisher
from offloader.catalog.store_stamps import StoreStamps
from offloader.context import Context
from offloader.deletion.purge import purge_if_due
from offloader.deletion.sweep import sweep_if_due
from offloader.erasure.eraser import Eraser, expiry_ms
from offloader.files.key_checks import KeyChecker
from offloader.files.offload_schedule import Mover
from offloader.files.summary import is_recorded
from offloader.iceberg.mending import TableMender
from offloader.replica_repair import ReplicaRepairer, health
from offloader.scheduling.admin_tasks import AdminTasks
from offloader.scheduling.failovers import Failovers
from offloader.scheduling.jobs import JobRunner
from offloader.scheduling.manifest_checks import ManifestChecks
from offloader.scheduling.upkeep import tend, upkeep_due_ms
from offloader.view import View
from tierlog.cold.layout import ColdPartition
from tierlog.names import PartitionId
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Signal, Tasks, gather

_WORKERS_MAX = 4
"""For the kinds of work that hold no rows in memory."""
_KEYS_AT_ONCE = 1000


class Planner:
    def __init__(
        self, context: Context, pool: BookiePool, rpc: RpcClient, offloader_id: str
    ) -> None:
        self._context = context
        self._nodes = pool.nodes
        self._id = offloader_id
        self._view = view = View(context.store, self._changed)
        self.hot = view.hot
        self._mover = Mover(context, view, pool, lambda partition: self._upkeep.want(partition))
        self._repairer = ReplicaRepairer(context, view, pool, self._mover.end_offset)
        self._publisher = Publisher(context, view)
        self._manifest_checks = ManifestChecks(context, view, self._is_mine)
        self.stamps = StoreStamps(context, pool.nodes, rpc)
        self._place = WatchCache(context.store, PLACE_KEY, stored(Place), self._place_changed)
        self._failovers = Failovers(context.runtime.clock)
        view.takeover_listeners.append(self._failovers.note_takeover)
        self._health: object = None
        self._regroup = Signal()
        self._old_revision = self._first_revision = 0

        config, clock = context.config, context.runtime.clock
        by_partition = self._partition_agenda
        self._offloads = by_partition("offload", self._offload, config.offloads_max)
        self._upkeep = by_partition("upkeep", partial(tend, context, view), config.rewrites_max)
        self._sweeps = by_partition("sweep", partial(sweep_if_due, context, view), _WORKERS_MAX)
        self._repairs = by_partition("repair", self._repairer.visit, _WORKERS_MAX)
        self._jobs = Agenda[str](
            clock,
            JobRunner(context, view, self._mover, self._publisher, self.stamps).visit,
            lambda name: self._is_mine(job_partition(name)),
            lambda name: self._describe("job", job_partition(name)),
            config.offloads_max,
        )
        self._purges = Agenda[str](
            clock, self._purge, self._is_mine, "purge of topic {}".format, _WORKERS_MAX
        )
        self._namespaces = Agenda[str](
            clock, self._publisher.publish, self._is_mine, "namespace {}".format, _WORKERS_MAX
        )
        self._backfills = Agenda[str](
            clock,
            partial(tend_backfill, context, view),
            self._is_mine,
            lambda topic_id: f"backfill of {self._name(topic_id)}",
            _WORKERS_MAX,
        )
        eraser = Eraser(context, view, self._mover, pool, rpc)
        self._erasures = by_partition("erasure", eraser.visit, config.rewrites_max)
        checker = KeyChecker(context, view, self._mover, pool.nodes, rpc)
        self._key_checks = by_partition("key index", checker.visit, config.rewrites_max)
        self._expiries = Agenda[str](clock, eraser.expire, self._is_mine, str, _WORKERS_MAX)
        self._mender = TableMender(context, view, self._is_mine)
        self._admin_tasks = admin_tasks = AdminTasks(context, self._is_mine)
        self._cold_work: list[Agenda[Any]] = [
            self._offloads,
            self._upkeep,
            self._sweeps,
            self._purges,
            self._namespaces,
            self._jobs,
            self._backfills,
            self._erasures,
            self._key_checks,
            self._expiries,
            self._mender.agenda,
            admin_tasks.copies,
            admin_tasks.archive,
            admin_tasks.removals,
        ]

    async def start(self, tasks: Tasks) -> None:
        """Begin the work that needs no bucket."""
        await self._view.start(tasks)
        self._first_revision = self._view.revision
        await gather([self._admin_tasks.start(tasks), self._place.start(tasks)])
        self._nodes.offloader_cache.listeners.append(self._offloaders_changed)
        self._nodes.bookie_cache.listeners.append(self._bookies_changed)
        self._nodes.live_bookie_cache.listeners.append(self._bookies_changed)
        await self._plan_all()
        tasks.spawn(self._follow_offloaders())
        tasks.spawn(self._repairs.run(tasks))
        tasks.every(self._context.config.history_seconds, self._compact_history)

    def start_cold_work(self, tasks: Tasks) -> None:
        for agenda in self._cold_work:
            tasks.spawn(agenda.run(tasks))
        tasks.every(self._context.config.check_seconds, self._manifest_checks.round)
        self.stamps.start(tasks)

    def plan_anew(self) -> None:
        """For a change of the clock, which leaves the deadlines wrong."""
        self._regroup.set()

    def problems(self) -> list[str]:
        failing = (
            each for agenda in (*self._cold_work, self._repairs) for each in agenda.problems()
        )
        whole = filter(None, [self._context.guard.problem])
        return [
            *whole,
            *self._view.unreadable.values(),
            *self._manifest_checks.problems(),
            *failing,
            *(self._context.tables.problems() if self._context.tables else ()),
        ]

    def offloaded(self, partition: PartitionId) -> int | None:
        """An offset that the bucket is known to reach. None if the partition is another's."""
        return self._mover.end_offset(partition) if self._is_mine(partition) else None

    def _changed(self, prefix: str, name: str, record: Any, revision: int) -> None:
        if prefix in (PARTITIONS, UPKEEP):
            self._plan_partition(PartitionId.parse(name))
        elif prefix == SUMMARIES:
            self._note_commit(PartitionId.parse(name), record)
            self.stamps.note_change(revision)
        elif prefix == OPEN:
            self.stamps.note_change(revision)
        elif prefix == SWEEPS:
            self._plan_sweep(PartitionId.parse(name), record.due_ms)
        elif prefix == JOBS:
            self._jobs.want(name)
        elif prefix == BACKFILLS:
            self._backfills.want(name)
        elif prefix == KEY_CHECKS:
            self._key_checks.want(PartitionId.parse(name))
        elif prefix == ERASING:
            self._erasures.want(erasure_partition(name))
        elif prefix in (ERASED, MARKS):
            self._expiries.want(prefix + name, expiry_ms(record))
        elif prefix == TOPICS:
            self._plan_topic(record, revision)
        elif prefix == DELETED:
            self._plan_topic(record.topic, revision)
            grace_ms = 0 if record.purging else self._context.config.grace_ms
            self._purges.want(record.topic.id, record.deleted_ms + grace_ms)

    def _plan_topic(self, topic: Topic, revision: int) -> None:
        for name in (topic.name, *topic.former_names):
            self._publisher.note_change(topic.namespace, name, revision)
        self._namespaces.want(topic.namespace)
        tables, is_news = self._context.tables, revision > self._first_revision
        if tables and self._context.config.glue_prefix and is_news and self._is_mine(topic.id):
            used = filter(self._view.partition, topic.partition_ids())
            for partition in itertools.islice(used, 1):
                tables.changed(topic, partition.number)
        for partition in topic.partition_ids():
            if self._view.partition(partition):
                self._plan_partition(partition)
            if self._view.key_check(partition):
                self._key_checks.want(partition)

    def _note_commit(self, partition: PartitionId, summary: Summary) -> None:
        """The commit may be that of a rebuild, which ends the partition's trouble."""
        self._publisher.note_partition(partition)
        self._manifest_checks.forget(partition)
        for agenda in (self._offloads, self._upkeep, self._sweeps, self._erasures):
            agenda.retry(partition)
        if summary.end_offset < summary.reached_offset:
            self._mover.forget(partition)
            self._plan_partition(partition)

    def _plan_partition(self, partition: PartitionId) -> None:
        self._publisher.note_partition(partition)
        self._offloads.want(partition, self._mover.due_ms(partition))
        self._repairs.want(partition, self._repairer.due_ms(partition))
        self._upkeep.want(partition, upkeep_due_ms(self._view, partition))

    def _plan_sweep(self, partition: PartitionId, due_ms: int) -> None:
        self._sweeps.want(partition, due_ms)
        # Its files changed lately, and whoever changed them may have died before the table did.
        tables, topic = self._context.tables, self._view.topic(partition.topic_id)
        if tables and topic and self._is_mine(partition):
            known = self._context.manifests.get(ColdPartition(topic.namespace, *partition))
            is_current = known and is_recorded(known, self._view.summary(partition))
            tables.changed(
                topic, partition.number, known.document if known and is_current else None
            )

    async def _plan_all(self) -> None:
        self._admin_tasks.plan_all()
        self._mender.plan()
        for count, key in enumerate(self._view.keys(), 1):
            self._view.announce(key)
            if count % _KEYS_AT_ONCE == 0:
                await asyncio.sleep(0)

    def _bookies_changed(self, *_: object) -> None:
        if (now := health(self._nodes)) != self._health:
            self._health = now
            for partition in self._view.hot:
                self._plan_partition(partition)

    def _place_changed(self, _: str, old: Place | None, new: Place | None) -> None:
        """A broker waits for a stamp, or the store may be whole again."""
        if new and (self._context.guard.problem or new.wanted != (old.wanted if old else 0)):
            self.stamps.hurry()

    def _offloaders_changed(self, _: str, old: object, new: object) -> None:
        """What falls due while another has it is dropped here, so its leaving needs a new plan."""
        if new is None:
            self._regroup.set()

    async def _follow_offloaders(self) -> None:
        while True:
            await self._regroup.wait()
            await self._plan_all()

    def _is_mine(self, work: object) -> bool:
        return choose(str(work), [self._id, *self._nodes.offloaders]) == self._id

    def _partition_agenda(
        self, work: str, visit: Callable[[PartitionId], Awaitable[int | None]], workers_max: int
    ) -> Agenda[PartitionId]:
        clock, describe = self._context.runtime.clock, partial(self._describe, work)
        return Agenda(clock, visit, self._is_mine, describe, workers_max)

    def _describe(self, work: str, partition: PartitionId) -> str:
        return f"{work} of {self._name(partition.topic_id)} partition {partition.number}"

    def _name(self, topic_id: str) -> str:
        topic = self._view.topic(topic_id)
        return f"{topic.namespace}/{topic.name}" if topic else topic_id

    async def _offload(self, partition: PartitionId) -> int | None:
        record, end_offset = self._view.hot.get(partition), self._mover.end_offset(partition)
        later_ms = self._failovers.put_off_ms(record, end_offset) if record else None
        return later_ms or await self._mover.visit(partition)

    async def _purge(self, topic_id: str) -> int | None:
        deleted = self._view.deleted.get(topic_id)
        return await purge_if_due(self._context, deleted.topic) if deleted else None

    async def _compact_history(self) -> None:
        old, self._old_revision = self._old_revision, self._view.revision
        if old and self._is_mine("history"):
            await self._context.store.compact(old)
