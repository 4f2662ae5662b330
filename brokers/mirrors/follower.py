"""The copying of one partition, on its owner.

The partition's end is the only checkpoint. A takeover finds that end whatever has crashed, and a
deposed owner can append nothing, so no record is skipped or stored twice.
"""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from brokers.log.context import LogContext
from brokers.log.partition import Appended, Offsets, Partition
from brokers.memory.decoding import decode, inspect
from brokers.memory.pool import Reservation
from brokers.mirrors.batches import Copy, check_placement, gap
from brokers.mirrors.overlap import OVERLAP, Removals, first_difference, removes
from brokers.mirrors.source import Page, SourceTopic, Want
from metadata.topics.mirror_tracks import Loss, Track, update_track
from metadata.topics.partitions import OFFSET_GAP
from tierlog.api.mirrors import MirroredPartition
from tierlog.errors import Fenced, NotFound, TierlogError, Unavailable
from tierlog.records.errors import InvalidBatch

RETRY_SECONDS = 0.5
DOUBT_SECONDS = 5
"""For so long a source may seem to lack what it has, as a new leader or a new topic does."""
log = logging.getLogger(__name__)


class Follower:
    """`source_erases` if it is another tierlog."""

    def __init__(
        self,
        context: LogContext,
        partition: Partition,
        track: Track | None,
        source_erases: bool = False,
    ) -> None:
        self.partition = partition
        self.track = track
        self.source_topic: SourceTopic | None = None
        self.storing: asyncio.Future[Appended] | None = None
        self.served_at = 0.0
        """When it last got records."""
        self.problem = ""
        self._context = context
        self._source_erases = source_erases
        self._clock = context.runtime.clock
        self._offset = 0
        """The next to fetch. It lies before the partition's end until the overlap is compared."""
        self._breaks = 0
        """How often it has gone back. A page that was loading meanwhile is dropped."""
        self._epoch = -1
        self._is_probing = False
        self._retry_at = 0.0
        self._doubted_at: float | None = None
        self._source_end: int | None = None
        self._goal: tuple[int, int] | None = None
        """An end that the source had, and a time before it said so."""
        self._current_ms: int | None = None
        self._go_back()

    @property
    def want(self) -> Want | None:
        if self.source_topic is None or self.is_stopped or self._retry_at > self._clock.monotonic():
            return None
        return Want(self.source_topic, self.partition.id.number, self._offset, self._epoch)

    @property
    def is_stopped(self) -> bool:
        return bool(self.track and self.track.stopped)

    def progress(self) -> MirroredPartition:
        return MirroredPartition(
            topic=self.partition.topic.name,
            partition=self.partition.id.number,
            end_offset=self.partition.offsets.end,
            source_end_offset=self._source_end,
            current_ms=self._current_ms,
            stopped=self.is_stopped,
            problem=(self.track and self.track.stopped) or self.problem,
        )

    async def see(self, found: SourceTopic | TierlogError) -> None:
        """What the source says of the topic's name."""
        origins, self.source_topic = self.partition.topic.origins, None
        if isinstance(found, NotFound) and self._excuses("deleted"):
            self._current_ms, self.problem = self._clock.now_ms(), ""
        elif isinstance(found, NotFound):
            await self._doubt("deleted", "the source has deleted the topic")
        elif isinstance(found, TierlogError):
            self.fail(found)
        elif origins and found.ids and found.ids[0] != origins[0]:
            await self._stop("other", "the source has deleted the topic, and made it anew")
        elif self.partition.id.number >= found.partitions:
            await self._doubt("other", "the source's topic no longer has this partition")
        else:
            self.source_topic = found

    def led_in(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch = epoch
            self._go_back()

    def heed(self, track: Track) -> None:
        """Somebody else has stopped or resumed the partition."""
        self.track, self.problem, self._doubted_at = track, "", None
        self._go_back()

    def fail(self, error: TierlogError) -> None:
        self.problem, self._retry_at = str(error), self._clock.monotonic() + RETRY_SECONDS
        self._go_back()

    async def take(self, want: Want, page: Page, asked_ms: int, memory: Reservation) -> None:
        try:
            if want == self.want:
                await self._take(page, memory)
                if not self.problem and not self.is_stopped:
                    self._reached(asked_ms, page.offsets.stable)
        except TierlogError as error:
            self.fail(error)

    def _excuses(self, loss: Loss) -> bool:
        """The operator has accepted such a loss where the partition stands."""
        track, here = self.track, (loss, self.partition.next_offset)
        return bool(track and not track.stopped and (track.loss, track.stop_offset) == here)

    async def _take(self, page: Page, memory: Reservation) -> None:
        start, self._source_end, source_end = page.offsets
        if self.storing and not self.storing.done():
            raise Unavailable("the bookies have not acknowledged the last records yet")
        first_offset = (self.track or await self._begin(start)).first_offset
        own_end = self.partition.next_offset
        if self.partition.offsets.start < first_offset:
            await self._start_at(first_offset)
        elif self._is_probing or (source_end < own_end and not self._excuses("truncated")):
            await self._probe(page)
            return
        elif self._offset < start:
            await self._move_to_start(page.offsets)
        elif page.load:
            self.served_at = self._clock.monotonic()
            await self._take_records(page, memory)
        elif source_end < own_end:
            self._retry_at = self._clock.monotonic() + RETRY_SECONDS
        elif self._offset >= page.offsets.stable:
            self.served_at = self._clock.monotonic()
        self.problem, self._doubted_at = "", None

    async def _take_records(self, page: Page, memory: Reservation) -> None:
        offset, breaks = self._offset, self._breaks
        copy = await self._load(page, memory)
        if copy and self.partition.keys and self.partition.topic.partitions > 1:
            place = self.partition.id.number, self.partition.topic.partitions
            await inspect(self._context.runtime.blocking, memory, check_placement, copy, *place)
        if copy and offset < self.partition.next_offset:
            end_offset = await self._compare(offset, copy, memory)
            self._offset = end_offset if breaks == self._breaks else self._offset
        elif copy and breaks == self._breaks:
            await self._append(copy)

    async def _probe(self, page: Page) -> None:
        """A new leader may show too early an end for a long time, and yet have the records.

        It refuses a fetch at our end only if it has not.
        """
        ends = f"it ends at {page.offsets.end}, and had reached {self.partition.next_offset}"
        if page.is_outside and page.offsets.end < self.partition.next_offset:
            await self._doubt("truncated", f"the source was truncated: {ends}")
        elif self._is_probing:
            self._doubted_at = None
            self.fail(Unavailable(f"the source's leader is catching up: {ends}"))
        else:
            self._offset, self._is_probing = self.partition.next_offset, True
            self.problem = self.problem or f"the source may be truncated: {ends}"

    async def _begin(self, first_offset: int) -> Track:
        new = Track(mirror=self.partition.topic.mirror, first_offset=first_offset)
        if self.partition.next_offset:
            new = replace(new, first_offset=0)
        self.track = await update_track(self._context.store, self.partition.id, lambda t: t or new)
        return self.track

    async def _start_at(self, offset: int) -> None:
        """A crash between the two steps leaves the start behind the track's, so both are redone."""
        if self.partition.next_offset < offset:
            await self.partition.copy(gap(self.partition.next_offset, offset).batches)
        await self.partition.trim(offset)
        self._go_back()

    async def _move_to_start(self, source: Offsets) -> None:
        if (own_end := self.partition.next_offset) >= source.start:
            self._offset = source.start
        elif self._excuses("expired"):
            await self._append(gap(own_end, source.start))
        else:
            lost = f"offsets {own_end} to {source.start - 1}"
            await self._stop("expired", f"the source has deleted {lost} before they were copied")

    async def _load(self, page: Page, memory: Reservation) -> Copy | None:
        offset, own_end = self._offset, self.partition.next_offset
        try:
            return page.load and await decode(self._context.runtime.blocking, memory, page.load)
        except InvalidBatch as error:
            if offset < own_end:
                self._offset = own_end
            elif self._excuses("unfit"):
                return gap(own_end, max(own_end + 1, page.first_end))
            else:
                reason = f"the source's batch at {own_end} cannot be stored: {error}"
                await self._stop("unfit", reason)
            return None

    async def _append(self, copy: Copy) -> None:
        if not self.partition.takes_copies:
            raise Fenced("the mirror is being promoted")
        if copy.batches:
            self.storing = self.partition.copy(copy.batches)
            self.storing.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._offset = copy.end_offset

    async def _compare(self, first_offset: int, copy: Copy, memory: Reservation) -> int:
        """Returns how far it has."""
        partition, topic = self.partition, self.partition.topic
        end = min(copy.end_offset, partition.next_offset)
        offsets = range(max(first_offset, partition.offsets.start), end)
        own, reached = [], offsets.start
        while reached < end and (read := await partition.read(reached, 1)).batches:
            own += read.batches
            reached = read.end_offset
        # A tierlog that has lost records goes on after a gap. Without one, they were erased.
        has_gap = (self._source_end or 0) > partition.next_offset + OFFSET_GAP // 2
        at_source = removes(topic.source_config) or (self._source_erases and not has_gap)
        removals = Removals(not partition.is_hot(offsets.start), at_source)
        theirs = [batch.data for batch in copy.batches]
        work = partial(first_difference, own, theirs, offsets, removals)
        if (offset := await inspect(self._context.runtime.blocking, memory, work)) is not None:
            reason = f"the source was truncated: its offset {offset} is no longer the same"
            await self._stop("truncated", reason)
        return end

    def _go_back(self) -> None:
        own_end, track = self.partition.next_offset, self.track
        accepted = track.stop_offset if track else 0
        earliest = max(own_end - OVERLAP, self.partition.offsets.start, accepted)
        self._offset, self._goal = min(own_end, earliest), None
        self._is_probing, self._breaks = False, self._breaks + 1

    def _reached(self, asked_ms: int, source_end: int) -> None:
        """Under steady writes it never has the latest end, but passes an earlier one."""
        end = min(self.partition.offsets.end, self._offset)
        if self._goal and end >= self._goal[0]:
            self._current_ms, self._goal = self._goal[1], None
        if end >= source_end:
            self._current_ms, self._goal = asked_ms, None
        elif self._goal is None:
            self._goal = source_end, asked_ms

    async def _doubt(self, loss: Loss, reason: str) -> None:
        self.fail(Unavailable(reason))
        if self._doubted_at is None:
            self._doubted_at = self._clock.monotonic()
        elif self._clock.monotonic() - self._doubted_at >= DOUBT_SECONDS:
            await self._stop(loss, reason)

    async def _stop(self, loss: Loss, reason: str) -> None:
        if self.is_stopped:
            return
        topic, own_end = self.partition.topic, self.partition.next_offset
        await self.partition.confirmed_offsets()  # A deposed owner's end is no ground for a stop.
        self.track = await update_track(
            self._context.store,
            self.partition.id,
            lambda old: replace(
                old or Track(mirror=topic.mirror), stopped=reason, stop_offset=own_end, loss=loss
            ),
        )
        where = f"partition {self.partition.id.number} of {topic.name!r}"
        log.error("mirror %r has stopped %s: %s", topic.mirror, where, reason)
