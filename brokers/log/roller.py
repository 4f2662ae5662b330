"""The open segment: when to end it, and how the next one takes its place.

While the open segment reaches its quorum, the partition never waits for the metadata store:

1. Announce: a swap names the next segment as the record's successor, and writes go on meanwhile.
   If the swap fails or its outcome is unknown, no bookie hears of that segment. Start again.
2. Drain: new entries wait until all that went to the open segment is acknowledged. If that is
   slow, or the producers' state has outgrown the record, roll with a pause instead.
3. Switch: the successor starts at that offset, and acknowledges at once. So if any bookie holds an
   entry of it, the segment before it is whole, and no bookie holds more of that one.
4. Record: a swap closes the one and lists the other as open. It is repeated until its outcome is
   known, and only then may another roll begin. The offloader sees a sealed segment from here on.

A takeover before step 1 has landed finds an ordinary open segment, and after step 4 too. In between
it recovers the open segment, does step 4 at the end that it finds, and recovers the successor.
A salvage cannot tell that end, so it fences the successor and gives it up.

Otherwise, and in a cluster of format 1, a roll pauses. It stops acknowledging, one swap closes the
segment and opens the next, and what is pending is sent again once the swap is known to have landed.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from bookies.client.placement import NotEnoughBookies, can_improve, check_enough, has_left, place
from bookies.client.writer import SegmentWriter
from brokers.log.appender import Appender
from brokers.log.context import LogContext
from brokers.log.owned_record import OwnedRecord, Roll, unlisted
from metadata.topics.partitions import Segment, ordered_segment_id
from metadata.topics.settings import TopicSettings
from tierlog.errors import TierlogError, Unavailable
from tierlog.records.entry import Entry, Kind
from tierlog.runtime.tasks import Signal

SEGMENTS_SOFT_MAX = 256
"""From here on, only a failure ends a segment. That bounds etcd's use while S3 is down."""
SEGMENTS_MAX = 512
SEGMENT_ENTRIES_MAX = 200_000
ACTIVE_SECONDS = 10.0
"""A partition that was written this recently gets its next segment at once."""
EXPECTED_SECONDS = 30.0
"""How long a segment that was opened ahead waits for clients, which back off after a crash."""
DRAIN_SECONDS_MAX = 0.25
STALL_SECONDS_MAX = 20.0
_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.02, 0.5
log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Contents:
    """What is acknowledged in the open segment."""

    size_bytes: int = 0
    entries: int = 0
    has_aborts: bool = False
    first_at: float = 0.0


class Roller:
    def __init__(
        self,
        context: LogContext,
        owned_record: OwnedRecord,
        appender: Appender,
        settings: TopicSettings,
        progressed: Callable[[int], None],
        give_up: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self.writer: SegmentWriter | None = None
        self.problem = ""
        self.written_at = -ACTIVE_SECONDS
        self._context = context
        self._now = context.runtime.clock.monotonic
        self._owned_record = owned_record
        self._appender = appender
        self._progressed = progressed
        self._give_up = give_up
        self._contents = _Contents()
        self._segments_made = 0
        self._sent_offset = appender.end_offset
        self._draining: Signal | None = None
        self._one_at_a_time = asyncio.Lock()
        self._opens_ahead, self._expected_until = False, 0.0
        self._rolling = False
        self._stopped = False
        self._age_timer: asyncio.TimerHandle | None = None

    @property
    def ack_quorum(self) -> int:
        return max(self.settings.min_insync_replicas, self._context.copies // 2 + 1)

    @property
    def open_bytes(self) -> int:
        return self._contents.size_bytes

    @property
    def crowded(self) -> bool:
        return len(self._owned_record.record.segments) >= SEGMENTS_SOFT_MAX

    def check_writable(self) -> None:
        """Refuse a batch before it has an offset, if it could only wait."""
        if self.writer is None:
            check_enough(self._context.pool.nodes, self.ack_quorum)
            self._check_room(len(self._owned_record.record.sealed_segments))

    def send(self, entry: Entry) -> None:
        self.written_at = self._now()
        if self.writer is None:
            self.review()
        elif self._draining is None:
            self._sent_offset = entry.end_offset
            self.writer.send(entry)

    def count(self, entry: Entry) -> None:
        contents = self._contents
        if not contents.entries:
            contents.first_at = self._now()
            loop = asyncio.get_running_loop()
            self._age_timer = loop.call_later(self._age_seconds_max + 0.001, self.review)
        contents.entries += 1
        contents.size_bytes += len(entry.encoded)
        contents.has_aborts |= entry.kind == Kind.ABORT
        if self._draining and entry.end_offset == self._sent_offset:
            self._draining.set()
        if not self._rolling and self._is_full and not self.crowded:
            self.review()

    def review(self) -> None:
        """Roll in the background, if there is a reason."""
        if self.writer and self.writer.fenced:
            self._owned_record.ended()
        elif not self._rolling and self._has_reason():
            self._rolling = True
            self._context.tasks.spawn(self._roll_while_needed())

    def open_ahead(self) -> None:
        """One attempt. Unless a write comes, the segment is closed again as an idle one is."""
        self._opens_ahead, self._expected_until = True, self._now() + EXPECTED_SECONDS
        self.review()

    async def seal(self, reopen: bool) -> None:
        """End the segment now, so that all that is acknowledged lies in sealed ones."""
        try:
            async with self._one_at_a_time:
                await self._resolve()
                if reopen:
                    await self._owned_record.refresh()
                if self._contents.entries or not reopen:
                    await self._roll(reopen, insist=True)
        finally:
            self.review()

    def stop(self) -> None:
        self._stopped = True
        self._end_writing()

    @property
    def _age_seconds_max(self) -> float:
        return min(self.settings.roll_ms, 2**40) / 1000

    @property
    def _is_full(self) -> bool:
        contents = self._contents
        too_many = contents.entries >= SEGMENT_ENTRIES_MAX
        return too_many or contents.size_bytes >= self.settings.segment_bytes

    @property
    def _is_active(self) -> bool:
        until = max(self.written_at + ACTIVE_SECONDS, self._expected_until)
        return self._appender.busy or self._now() < until

    def _has_reason(self) -> bool:
        writer, pool = self.writer, self._context.pool
        if self._stopped:
            return False
        if self._owned_record.unresolved:
            return True
        if writer is None:
            return self._appender.busy or self._opens_ahead
        segment = writer.segment
        if any(writer.quorum.failed) or any(has_left(pool.nodes, r) for r in segment.replicas):
            return True
        if segment.ack_quorum < self.ack_quorum or self._owned_record.record.successor:
            return True
        if self.crowded:
            return False
        if not self._contents.entries:
            return not self._is_active or can_improve(pool, segment)
        too_old = self._now() - self._contents.first_at >= self._age_seconds_max
        return too_old or self._is_full or can_improve(pool, segment)

    async def _roll_while_needed(self) -> None:
        pause, stalled_since, stalled_at = 0.0, self._now(), self._appender.end_offset
        while self._has_reason():
            try:
                async with self._one_at_a_time:
                    await self._roll_once()
                self.problem = ""
            except TierlogError as error:
                if not self.problem and not self._stopped:
                    log.warning("partition %s cannot roll: %s", self._owned_record.partition, error)
                self.problem = str(error)
            if self._appender.end_offset > stalled_at or not self._appender.busy:
                stalled_since, stalled_at = self._now(), self._appender.end_offset
            elif self._now() - stalled_since > STALL_SECONDS_MAX:
                self._give_up(self.problem or "no bookies take its writes")
            await asyncio.sleep(pause)
            pause = min(max(2 * pause, _PAUSE_SECONDS_MIN), _PAUSE_SECONDS_MAX)
        self._rolling, self.problem = False, ""

    async def _roll_once(self) -> None:
        await self._resolve()
        if (writer := self.writer) and writer.quorum.reachable and self._has_reason():
            if self._context.format.current >= 2 and self._is_active and await self._switch(writer):
                return
            # Sending the swap ends the segment, so first make sure that etcd is there to take it.
            await self._owned_record.refresh()
        if self._has_reason():
            await self._roll(reopen=True, insist=False)

    async def _switch(self, writer: SegmentWriter) -> bool:
        """Roll without a pause. False if the segment is still open, and needs the other way."""
        appender, successor = self._appender, self._new_segment()
        await appender.saved.make_room(appender.settled, appender.accepted)
        await self._owned_record.update(lambda record: replace(record, successor=successor))
        if self.writer and writer.quorum.reachable and appender.end_offset < self._sent_offset:
            self._draining = Signal()
            await self._draining.wait(DRAIN_SECONDS_MAX)
            self._draining = None
        is_whole = appender.end_offset == self._sent_offset
        if not self.writer or not is_whole or appender.settled.is_oversize:
            self._send_pending(self._sent_offset)
            return False
        opened = replace(successor, first_offset=appender.end_offset)
        self._close(opened)
        self._start_writing(opened)
        await self._resolve()
        return True

    async def _roll(self, reopen: bool, insist: bool) -> None:
        self._opens_ahead = False
        await self._appender.saved.make_room(self._appender.settled, self._appender.accepted)
        if self._stopped:
            raise Unavailable(f"partition {self._owned_record.partition} is closed")
        writer, opened = self.writer, None
        try:
            if reopen and self._is_active:
                opened = self._new_segment()
        except Unavailable:
            # A segment that takes no writes is closed anyway: its offload may be what frees space.
            if not insist and (writer is None or writer.quorum.reachable):
                raise
        if writer or opened:
            self._close(opened)
            await self._resolve()

    def _close(self, opened: Segment | None) -> None:
        """The writer acknowledges nothing from here on, whatever becomes of the swap."""
        appender, closed = self._appender, self._closed(self.writer) if self.writer else None
        self._end_writing()
        roll = Roll.at(appender.end_offset, appender.settled, closed, opened)
        self._owned_record.unresolved = roll

    async def _resolve(self) -> None:
        if (roll := self._owned_record.unresolved) is None:
            return
        await self._owned_record.update(roll.apply)
        self._owned_record.unresolved = None
        if roll.opened and not self.writer and not self._stopped:
            self._start_writing(roll.opened)

    def _start_writing(self, segment: Segment) -> None:
        partition, epoch = self._owned_record.partition, self._owned_record.epoch
        self.writer = SegmentWriter(
            self._context.sender, partition, segment, epoch, self._progressed, self._troubled
        )
        self._send_pending(segment.first_offset)

    def _send_pending(self, offset: int) -> None:
        self._sent_offset = offset
        for entry in self._appender.pending_entries():
            if self.writer and entry.first_offset >= offset:
                self._sent_offset = entry.end_offset
                self.writer.send(entry)

    def _troubled(self, writer: SegmentWriter) -> None:
        if writer is self.writer:
            self.review()
        elif len(writer.quorum.holders()) < len(writer.segment.replicas):
            self._context.tasks.attempt(self._unlist_short_replicas(writer))

    async def _unlist_short_replicas(self, writer: SegmentWriter) -> None:
        """One that was still catching up at the roll has failed. Unlisted, it gets repaired."""
        short = set(writer.segment.replicas) - set(writer.quorum.holders())
        async with self._one_at_a_time:
            await self._resolve()
            await self._owned_record.update(lambda old: unlisted(old, writer.segment.id, short))

    def _end_writing(self) -> None:
        if self.writer:
            self.writer.stop()
        if self._age_timer:
            self._age_timer.cancel()
        self.writer, self._contents = None, _Contents()

    def _closed(self, writer: SegmentWriter) -> Segment:
        return replace(
            writer.segment,
            end_offset=self._appender.end_offset,
            replicas=writer.quorum.holders(),
            sealed_ms=self._context.runtime.clock.earliest_ms(),
            size_bytes=self._contents.size_bytes,
            has_aborts=self._contents.has_aborts,
        )

    def _new_segment(self) -> Segment:
        context = self._context
        self._check_room(len(self._owned_record.record.segments))
        if self.ack_quorum > context.copies:
            raise NotEnoughBookies(f"min.insync.replicas exceeds the {context.copies} copies")
        return Segment(
            id=self._new_segment_id(),
            first_offset=self._appender.end_offset,
            ack_quorum=self.ack_quorum,
            copies=context.copies,
            replicas=place(context.pool, context.copies, self.ack_quorum),
            opened_ms=context.runtime.clock.earliest_ms(),
        )

    def _new_segment_id(self) -> str:
        unique = self._context.runtime.new_id()
        if self._context.format.current < 2:
            return unique
        self._segments_made += 1
        return ordered_segment_id(self._owned_record.epoch, self._segments_made, unique)

    def _check_room(self, segments: int) -> None:
        if segments >= SEGMENTS_MAX:
            raise Unavailable(
                f"partition {self._owned_record.partition} has {SEGMENTS_MAX} segments "
                "that wait for the offloader, and takes no more"
            )
