"""A bookie's metrics and readiness."""

from collections.abc import Callable

from bookies.journal.journal import Journal
from bookies.journal.space import Space
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BookieNode
from tierlog.monitoring.exporter import standing
from tierlog.monitoring.families import Family, counter, gauge, histogram
from tierlog.runtime import Clock

SYNC_SECONDS_MAX = 10


class BookieMonitor:
    """It answers from before the bookie starts, which takes as long as reading the journal."""

    def __init__(self, clock: Clock, declared_lost: Callable[[], bool]) -> None:
        self.started: tuple[Journal, Space, Membership[BookieNode]] | None = None
        self.starting = "the bookie is starting"
        self._clock = clock
        self._declared_lost = declared_lost

    async def unready(self) -> str:
        """etcd is not asked: open segments take writes without it."""
        if self.started is None:
            return self.starting
        journal, space, _ = self.started
        if self._declared_lost():
            return "the bookie was declared lost"
        if journal.problem or space.full:
            return f"the bookie takes no writes: {journal.problem or 'its disk is full'}"
        began = journal.commits.sync_began
        if began is not None and self._clock.monotonic() - began > SYNC_SECONDS_MAX:
            return f"the bookie's disk has not finished a write in {SYNC_SECONDS_MAX} s"
        return ""

    async def metrics(self) -> list[Family]:
        if self.started is None:
            return standing("bookie", await self.unready(), False)
        journal, space, membership = self.started
        commits = journal.commits
        return [
            *standing("bookie", await self.unready(), membership.sure),
            gauge("tierlog_bookie_used_bytes", "The size of the journal.", space.used_bytes),
            gauge("tierlog_bookie_free_bytes", "Room left for the journal.", space.free_bytes),
            gauge("tierlog_bookie_queued_bytes", "Waiting to be written.", commits.queued_bytes),
            counter(
                "tierlog_bookie_written_bytes_total",
                "Bytes synced to the journal, with its padding.",
                commits.written_bytes,
            ),
            histogram(
                "tierlog_bookie_sync_seconds",
                "Histogram of the time of one write to the journal, with its sync.",
                {(): commits.syncs},
            ),
            counter(
                "tierlog_bookie_disk_faults_total",
                "Failed writes, reads and deletions, and reads that found damage.",
                journal.faults + journal.trash.faults,
            ),
        ]
