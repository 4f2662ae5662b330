"""An offloader's metrics and readiness. They name no tenant or topic."""

import asyncio
from dataclasses import dataclass

from bookies.client.repair import is_whole
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import Nodes, OffloaderNode
from metadata.topics.partitions import PartitionRecord
from metadata.topics.topic import is_internal
from offloader.context import Context
from offloader.scheduling.planner import Planner
from tierlog.cold.claim import check_claim
from tierlog.errors import TierlogError
from tierlog.monitoring.exporter import paced, standing
from tierlog.monitoring.families import Family, gauge
from tierlog.runtime.tasks import Tasks

BUCKET_SECONDS_MAX = 3.0
"""A bucket that takes longer to give one small object counts as down."""
_BUCKET_TRUSTED_SECONDS = 2.0


@dataclass(slots=True)
class _Tally:
    oldest_sealed_ms: int
    backlog_bytes: int = 0
    under_replicated: int = 0
    segments_max: int = 0

    def add_backlog(self, record: PartitionRecord, offloaded_offset: int) -> None:
        for segment in record.sealed_segments:
            if segment.sealed_end > offloaded_offset:
                self.backlog_bytes += segment.size_bytes
                # The gap of a salvage has no time.
                sealed_ms = segment.sealed_ms or self.oldest_sealed_ms
                self.oldest_sealed_ms = min(self.oldest_sealed_ms, sealed_ms)

    def add_copies(self, record: PartitionRecord, nodes: Nodes) -> None:
        self.segments_max = max(self.segments_max, len(record.segments))
        self.under_replicated += sum(
            sum(is_whole(replica, nodes) for replica in segment.replicas) < segment.copies
            for segment in record.segments
        )


class OffloaderMonitor:
    """Each offloader reports on the partitions that it has been given, so the figures add up."""

    def __init__(self, tasks: Tasks, membership: Membership[OffloaderNode]) -> None:
        self.started: tuple[Context, Planner, Nodes] | None = None
        self._tasks = tasks
        self._membership = membership
        self._check: asyncio.Task[bool] | None = None
        self._checked_at = 0.0

    async def unready(self) -> str:
        return self._reason(self.started is not None and await self._bucket_is_up(self.started[0]))

    async def metrics(self) -> list[Family]:
        if self.started is None:
            return standing("offloader", self._reason(False), False)
        context, planner, nodes = self.started
        bucket_is_up, now_ms = await self._bucket_is_up(context), context.now_ms()
        tally = _Tally(now_ms)
        async for partition in paced(planner.hot):
            record, offloaded_offset = planner.hot.get(partition), planner.offloaded(partition)
            if record and offloaded_offset is not None:
                tally.add_copies(record, nodes)
                if not is_internal(partition):
                    tally.add_backlog(record, offloaded_offset)
        return [
            *standing("offloader", self._reason(bucket_is_up), self._membership.sure),
            gauge("tierlog_bucket_up", "1 if the bucket answers, and is ours.", bucket_is_up),
            gauge(
                "tierlog_offload_backlog_bytes",
                "The size of the sealed segments that are not in the bucket yet.",
                tally.backlog_bytes,
            ),
            gauge(
                "tierlog_offload_backlog_age_seconds",
                "How long the oldest sealed segment has waited for its offload.",
                (now_ms - tally.oldest_sealed_ms) / 1000,
            ),
            gauge(
                "tierlog_under_replicated_segments",
                "Hot segments with too few good copies.",
                tally.under_replicated,
            ),
            gauge("tierlog_hot_segments_max", "The most in any one partition.", tally.segments_max),
            gauge(
                "tierlog_offloader_problems", "Work that keeps failing.", len(planner.problems())
            ),
        ]

    def _reason(self, bucket_is_up: bool) -> str:
        if self.started is None:
            return "the offloader is starting"
        if not self._membership.sure:
            return "the offloader cannot reach etcd"
        return "" if bucket_is_up else "the offloader cannot use the bucket"

    async def _bucket_is_up(self, context: Context) -> bool:
        """One request at a time, however many ask and however long it hangs."""
        now = context.runtime.clock.monotonic()
        stale = now - self._checked_at > _BUCKET_TRUSTED_SECONDS
        if self._check is None or (self._check.done() and stale):
            self._check, self._checked_at = self._tasks.spawn(_has_claim(context)), now
        check = self._check
        await asyncio.wait([check], timeout=max(self._checked_at + BUCKET_SECONDS_MAX - now, 0))
        return check.done() and not check.cancelled() and check.result()


async def _has_claim(context: Context) -> bool:
    try:
        await check_claim(context.objects, context.cluster_id)
    except TierlogError:
        return False
    return True
