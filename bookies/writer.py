"""Writing a segment: each entry goes to every replica, and counts once a quorum has synced it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bookies import protocol
from bookies.pool import BookiePool
from bookies.protocol import Append, Claim, SegmentRef, Verdict
from metadata.partitions import Replica, Segment
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.records.entry import Entry

CALL_BYTES_MAX = 4 << 20
CONFIRM_SECONDS_MAX = 2.0
log = logging.getLogger(__name__)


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
        self._synced_ends[replica] = max(end_offset, self._synced_ends[replica])
        before = self.acknowledged_end
        if not self.stopped:
            self.acknowledged_end = sorted(self._synced_ends)[-self._segment.ack_quorum]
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
        sender: "Sender",
        partition: PartitionId,
        segment: Segment,
        epoch: int,
        progressed: Callable[[int], None],
        troubled: Callable[["SegmentWriter"], None],
    ) -> None:
        self.segment = segment
        self.quorum = Quorum(segment)
        self.fenced = False
        self.write = (SegmentRef.of(partition, segment), epoch)
        self._sender = sender
        self._progressed = progressed
        self._troubled = troubled

    def send(self, entry: Entry) -> None:
        for number, replica in enumerate(self.segment.replicas):
            if not self.quorum.failed[number]:
                self._sender.send(replica, _Sent(self, number, entry))

    def stop(self) -> None:
        """Acknowledge nothing more, whatever answers are on their way."""
        self.quorum.stopped = True

    def answered(self, replica: int, end_offset: int, verdict: Verdict) -> None:
        if self.quorum.failed[replica]:
            return
        if verdict != Verdict.SYNCED:
            self.quorum.failed[replica] = True
            self.fenced |= verdict == Verdict.FENCED
            self._troubled(self)
        elif self.quorum.synced(replica, end_offset):
            self._progressed(self.quorum.acknowledged_end)

    async def confirm(self) -> bool:
        """True if no takeover had finished when this was called.

        A takeover fences enough replicas to meet every quorum. But it fences only the segment that
        etcd lists as open, so the answers mean nothing once a roll has begun.
        """
        pool, (segment, epoch) = self._sender.pool, self.write
        claims = [Claim(r.bookie, segment, r.boot, epoch) for r in self.segment.replicas]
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


class _Sent(NamedTuple):
    writer: SegmentWriter
    replica: int
    entry: Entry


class Sender:
    """Makes one call to a bookie for all the entries, of any partition, of one turn of the loop."""

    def __init__(self, pool: BookiePool) -> None:
        self.pool = pool
        self._waiting: dict[Replica, list[_Sent]] = {}

    def send(self, replica: Replica, sent: _Sent) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.setdefault(replica, []).append(sent)

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for replica, queue in waiting.items():
            start, size_bytes = 0, 0
            for end, sent in enumerate(queue, 1):
                size_bytes += len(sent.entry.encoded)
                if size_bytes >= CALL_BYTES_MAX or end == len(queue):
                    self._call(replica, queue[start:end])
                    start, size_bytes = end, 0

    def _call(self, replica: Replica, group: list[_Sent]) -> None:
        request = Append(replica.bookie, replica.boot, [sent.writer.write for sent in group])
        call = self.pool.call(protocol.APPEND, request, [sent.entry.encoded for sent in group])
        # Only the offsets wait for the answer, so that a frozen bookie does not pin the entries.
        awaited = [(sent.writer, sent.replica, sent.entry.end_offset) for sent in group]
        call.add_done_callback(partial(self._answered, replica, awaited))

    def _answered(
        self,
        replica: Replica,
        awaited: list[tuple[SegmentWriter, int, int]],
        call: asyncio.Future[list[Verdict]],
    ) -> None:
        try:
            verdicts = call.result()
        except TierlogError as error:
            if not self.pool.is_suspect(replica.bookie):
                log.warning("bookie %s failed a write: %s", replica.bookie, error)
            self.pool.shun(replica.bookie, replica.boot)
            verdicts = [Verdict.REFUSED] * len(awaited)
        try:
            for (writer, number, end_offset), verdict in zip(awaited, verdicts, strict=True):
                writer.answered(number, end_offset, verdict)
        except Exception as bug:
            self.pool.tasks.fail(bug)
