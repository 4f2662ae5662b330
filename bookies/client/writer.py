"""Writing a segment: each entry goes to every replica, and counts once a quorum has synced it."""

import asyncio
from collections.abc import Callable

from bookies import protocol
from bookies.client.sender import Sender
from bookies.protocol import AppendOutcome, OwnerRequest, SegmentRef
from metadata.topics.partitions import Replica, Segment
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.records.entry import Entry

CONFIRM_SECONDS_MAX = 2.0
_SYNCED = AppendOutcome.SYNCED


class Quorum:
    """How far each replica of a segment has synced, and what follows from that."""

    def __init__(self, segment: Segment) -> None:
        self.acknowledged_end = segment.first_offset
        self.failed = [False] * len(segment.replicas)
        self.stopped = False
        self._synced_ends = [segment.first_offset] * len(segment.replicas)
        self._segment = segment

    @property
    def reachable(self) -> bool:
        return self.failed.count(False) >= self._segment.ack_quorum

    def synced(self, replica: int, end_offset: int) -> bool:
        """Whether the acknowledged end has moved. A bookie syncs in order, so this covers all
        earlier entries."""
        ends, before = self._synced_ends, self.acknowledged_end
        if end_offset > ends[replica]:
            ends[replica] = end_offset
        if end_offset > before and not self.stopped:
            self.acknowledged_end = sorted(ends)[-self._segment.ack_quorum]
        return self.acknowledged_end > before

    def is_short(self, replica: int) -> bool:
        """It lacks acknowledged entries, and is not going to get them."""
        return self.failed[replica] and self._synced_ends[replica] < self.acknowledged_end

    def holders(self) -> tuple[Replica, ...]:
        """Those that hold all that is acknowledged, and those that are still catching up."""
        replicas = enumerate(self._segment.replicas)
        return tuple(replica for number, replica in replicas if not self.is_short(number))


class SegmentWriter:
    """Calls `progressed` when the acknowledged end moves, and `troubled` when a replica fails,
    which may be after `stop`."""

    def __init__(
        self,
        sender: Sender,
        partition: PartitionId,
        segment: Segment,
        epoch: int,
        progressed: Callable[[int], None],
        troubled: Callable[["SegmentWriter"], None],
    ) -> None:
        self.segment = segment
        self.quorum = Quorum(segment)
        self.fenced = False
        self._write = (SegmentRef.of(partition, segment), epoch)
        self._pool = sender.pool
        self._outboxes = [sender.outbox(replica) for replica in segment.replicas]
        self._progressed = progressed
        self._troubled = troubled

    def send(self, entry: Entry) -> None:
        for number, outbox in enumerate(self._outboxes):
            if not self.quorum.failed[number]:
                outbox.add(self._write, entry.encoded, (self, number, entry.end_offset))

    def stop(self) -> None:
        """Acknowledge nothing more, whatever answers are on their way."""
        self.quorum.stopped = True
        # A replica that is still catching up stays listed, so its entries must outlive this broker.
        for outbox in self._outboxes:
            outbox.flush()

    def answered(self, replica: int, end_offset: int, verdict: AppendOutcome) -> None:
        if self.quorum.failed[replica]:
            return
        if verdict != _SYNCED:
            self.quorum.failed[replica] = True
            self.fenced |= verdict == AppendOutcome.FENCED
            self._troubled(self)
        elif self.quorum.synced(replica, end_offset):
            self._progressed(self.quorum.acknowledged_end)

    async def confirm(self) -> bool:
        """True if no takeover had finished when this was called.

        A takeover fences enough replicas to meet every quorum. But it fences only the segment that
        etcd lists as open, so the answers mean nothing once a roll has begun.
        """
        pool, (segment, epoch) = self._pool, self._write
        claims = [OwnerRequest(r.bookie, segment, r.boot, epoch) for r in self.segment.replicas]
        calls = [pool.call(protocol.CONFIRM, claim, (), CONFIRM_SECONDS_MAX) for claim in claims]
        agreed = 0
        for answer in asyncio.as_completed([pool.tasks.attempt(_agrees(call)) for call in calls]):
            agreed += await answer
            if agreed >= self.segment.ack_quorum:
                return not self.quorum.stopped
        return False


async def _agrees(call: asyncio.Future[bool]) -> bool:
    try:
        return await call
    except TierlogError:
        return False
