"""Deciding when a partition's sealed segments are offloaded, and when they are evicted."""

from collections.abc import Callable
from functools import partial

from bookies.client.pool import BookiePool
from bookies.client.repair import needs_repair
from metadata.topics.coordinator_logs import GROUP_LOGS
from metadata.topics.partitions import PartitionRecord, Segment
from metadata.topics.subscriptions import served_partition
from metadata.topics.topic import Topic
from offloader.agenda import NOW
from offloader.catalog.names import ensure_named
from offloader.context import Context, Superseded
from offloader.files.editor import editing
from offloader.files.eviction import evict
from offloader.files.group_logs import copy_log
from offloader.files.manifests import checked_end
from offloader.files.offload import offload_next, ready_segments
from offloader.view import View
from tierlog.cold.layout import ColdPartition
from tierlog.names import PartitionId

SMALL_SEGMENT_BYTES = 1 << 20
_SEAL_LATE_MS = 10_000
_WAITED_ROLL_MS_MAX = 600_000


class Mover:
    """`offloaded(partition)` is called when the partition's manifest may have grown."""

    def __init__(
        self,
        context: Context,
        view: View,
        pool: BookiePool,
        offloaded: Callable[[PartitionId], None],
    ) -> None:
        self._context = context
        self._view = view
        self._pool = pool
        self._offloaded = offloaded
        self._ends: dict[PartitionId, int] = {}
        """For partitions with sealed segments: an offset that the bucket is known to reach."""

    def due_ms(self, partition: PartitionId) -> int | None:
        record = self._view.hot.get(partition)
        if record is None or not record.sealed_segments:
            self._ends.pop(partition, None)
            return None
        end_offset = self.end_offset(partition)
        if self._is_copied(partition):
            return NOW if record.next_offset > end_offset else None
        topic = self._view.topic(partition.topic_id)
        if topic is None:
            return None
        if ready_segments(record, end_offset):
            return NOW
        offloaded = self._offloaded_segments(partition, record)
        return min((self._visit_ms(topic, record, each) for each in offloaded), default=None)

    def end_offset(self, partition: PartitionId) -> int:
        record = self._view.partition(partition)
        return max(self._ends.get(partition, 0), record.hot_offset if record else 0)

    async def visit(self, partition: PartitionId) -> int | None:
        """Offload one file's worth, and evict what is due. Returns when to come back."""
        async with self._context.offloading.hold(partition):
            if self._is_copied(partition):
                if self.due_ms(partition) is not None:
                    self._ends[partition] = await copy_log(self._context, self._pool, partition)
            elif topic := self._view.topic(partition.topic_id):
                is_fresh = False
                try:
                    is_fresh = await self._offload(topic, partition)
                finally:
                    await self._evict_due(topic, partition, is_fresh)
        return self.due_ms(partition)

    async def check(self, topic: Topic, partition: PartitionId) -> None:
        """Learn the manifest's end anew: it may have been lost or rolled back since the offload."""
        if known := self.end_offset(partition):
            cold = ColdPartition(topic.namespace, *partition)
            end_offset = await checked_end(self._context, cold, self._view.summary(partition))
            if end_offset < known:
                self._ends[partition] = end_offset

    async def evict(self, topic: Topic, partition: PartitionId, end_offset: int) -> int:
        """Returns the revision."""
        await self.check(topic, partition)
        if self.end_offset(partition) < end_offset:
            raise Superseded("the manifest has gone back, so its segments are offloaded again")
        return await evict(self._context, partition, end_offset)

    def forget(self, partition: PartitionId) -> None:
        self._ends.pop(partition, None)

    async def copy_group_logs(self) -> None:
        """Those that have changed. Otherwise a log is copied only when a segment of it seals."""
        for log, record in list(self._view.hot.items()):
            if self._is_copied(log) and (record.open_segment or self.due_ms(log) is not None):
                async with self._context.offloading.hold(log):
                    self._ends[log] = await copy_log(self._context, self._pool, log)

    def _is_copied(self, log: PartitionId) -> bool:
        """Whether it holds positions: of groups, or of a topic's subscriptions."""
        if served := served_partition(log):
            return self._view.topic(served.topic_id) is not None
        return log.topic_id == GROUP_LOGS.id

    async def _offload(self, topic: Topic, partition: PartitionId) -> bool:
        """Whether the store has shown that it holds the manifest."""
        record = self._view.hot.get(partition)
        if record is None or not ready_segments(record, self.end_offset(partition)):
            return False
        if self.end_offset(partition) == 0:
            await ensure_named(self._context, topic, partition.number)
        async with editing(self._context, topic, partition.number, from_memory=True) as editor:
            await offload_next(editor, self._pool)
        self._ends[partition] = editor.manifest.end_offset
        self._offloaded(partition)
        return editor.is_fresh

    async def _evict_due(self, topic: Topic, partition: PartitionId, is_fresh: bool) -> None:
        record, now_ms = self._view.hot.get(partition), self._context.now_ms()
        if record is None:
            return
        offloaded = self._offloaded_segments(partition, record)
        if due := [each for each in offloaded if self._eviction_ms(topic, record, each) <= now_ms]:
            drop = partial(evict, self._context) if is_fresh else partial(self.evict, topic)
            revision = await drop(partition, due[-1].sealed_end)
            # Or the same segments would seem due again and again, until the watch caught up.
            await self._view.reach(revision)

    def _offloaded_segments(self, partition: PartitionId, record: PartitionRecord) -> list[Segment]:
        end_offset = self.end_offset(partition)
        return [each for each in record.sealed_segments if each.sealed_end <= end_offset]

    def _visit_ms(self, topic: Topic, record: PartitionRecord, segment: Segment) -> int:
        """An eviction alone takes a request to the store, so a small one waits for a seal."""
        due_ms, settings = self._eviction_ms(topic, record, segment), topic.settings
        is_small = segment.size_bytes < SMALL_SEGMENT_BYTES and due_ms > segment.sealed_ms
        if is_small and record.open_segment and settings.roll_ms <= _WAITED_ROLL_MS_MAX:
            return max(due_ms, record.open_segment.opened_ms + settings.roll_ms + _SEAL_LATE_MS)
        return due_ms

    def _eviction_ms(self, topic: Topic, record: PartitionRecord, segment: Segment) -> int:
        if segment.sealed_end <= record.start_offset or needs_repair(segment, self._pool.nodes):
            return NOW
        return segment.sealed_ms + topic.settings.local_retention_ms
