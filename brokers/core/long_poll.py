"""A long poll over many of this broker's partitions, in which no partition waits for another.

The log bridges offsets that hold no record with empty batches. A poll leaves those out, and goes
straight on to the next record.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from brokers.core.slow_reads import FetchPoint, SlowReads
from brokers.log.partition import Offsets, Partition, Read
from brokers.memory.pool import Reservation
from brokers.ownership.owners import Owners
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, NotOwner, TierlogError
from tierlog.records.batch import is_empty
from tierlog.records.entry import Aborted
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import Signal

SLOW_READ_BYTES_MIN = 64 << 10
POLLS_AHEAD = 4
AHEAD_BYTES_MAX = 4 << 20
"""A call to a bookie costs as much as moving a megabyte, so one reads for several polls."""
GAP_WAIT_SECONDS_MAX = 1
"""A gap at the end is not told at once, since some clients cross it one offset for each poll."""


class Terms(NamedTuple):
    bytes_min: int
    bytes_max: int
    wait_seconds: float
    committed_only: bool


@dataclass(slots=True)
class Share:
    """What is asked of one partition, and what it gave."""

    topic: str
    number: int
    offset: int
    bytes_max: int
    error: TierlogError | None = None
    offsets: Offsets | None = None
    aborted: dict[Aborted, None] = field(default_factory=dict)
    batches: list[Buffer] = field(default_factory=list)
    size: int = 0
    final_gap: range | None = None
    """Up to the end of the log, if no record lies there."""


class _Want:
    def __init__(self, share: Share, topic: Topic, position: FetchPoint) -> None:
        self.share = share
        self.topic = topic
        self.position = position
        self.partition: Partition | None = None

    def end_of(self, offsets: Offsets) -> int:
        return offsets.stable if self.position.committed_only else offsets.end


class LongPoll:
    def __init__(self, owners: Owners, slow: SlowReads, reply: Reservation, terms: Terms) -> None:
        self._owners = owners
        self._slow = slow
        self._reply = reply
        self._bytes_min, self._bytes_max, self._wait_seconds, self._committed_only = terms
        self._bytes = 0
        self._full = False
        self._urgent = False
        self._wake = Signal()
        self._watches: list[tuple[Partition, Callable[[], None]]] = []
        self._wanted = 0
        self._due: dict[_Want, None] = {}
        """Those to look at in the next round."""
        self._lagging: dict[FetchPoint, _Want] = {}
        """Those that memory cannot serve."""
        self._gaps: dict[_Want, int] = {}
        """Those that began in a gap, with the offset that they asked for."""

    def add(self, share: Share, topic: Topic) -> None:
        position = FetchPoint(topic.partition(share.number), share.offset, self._committed_only)
        self._due[_Want(share, topic, position)] = None
        self._wanted += 1

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        self._slow.listen({want.position for want in self._due}, self._read_ended)
        try:
            while True:
                self._round()
                enough = self._bytes >= max(self._bytes_min, bool(self._lagging))
                deadline = began + self._wait_seconds
                if enough or self._full or self._urgent or loop.time() >= deadline:
                    self._add_final_gaps()
                    return
                if self._reply.size_bytes:
                    self._reply.watch(lambda: 0, self._hurry)
                await self._wake.wait(deadline - loop.time())
        finally:
            self._reply.unwatch()
            self._slow.stop_listening()
            for partition, moved in self._watches:
                partition.unwatch(moved)
            self._watches.clear()  # They refer to this, which would keep the records alive.

    def _round(self) -> None:
        due, self._due = self._due, {}
        # Slow reads come first, or a busy tail could fill every reply before them.
        for want in sorted(due, key=lambda want: want.position not in self._slow):
            self._lagging.pop(want.position, None)
            try:
                if not want.share.error and not self._serve(want):
                    self._lagging[want.position] = want
            except TierlogError as error:
                self.fail(want.share, error)
        for position, want in self._lagging.items():
            if self._slow.full:
                break
            if position not in self._slow:
                bytes_max = self._portion_bytes(want, len(self._lagging))
                self._slow.begin(position, partial(self._read, want.topic, position, bytes_max))

    def _portion_bytes(self, want: _Want, sharers: int) -> int:
        return min(want.share.bytes_max, max(self._bytes_max // sharers, SLOW_READ_BYTES_MIN))

    def _serve(self, want: _Want) -> bool:
        """Add what can be had without waiting. False if a slow read is needed."""
        while (is_served := self._serve_here(want)) is None:
            pass
        return is_served

    def _serve_here(self, want: _Want) -> bool | None:
        """None if it has only moved over a gap."""
        share, position = want.share, want.position
        partition = self._owners.owned(position.partition)
        if partition and partition is not want.partition:
            want.partition = partition
            self._watches.append((partition, moved := partial(self._moved, want)))
            partition.watch(moved)
        share.offsets = (partition and partition.sure_offsets()) or share.offsets
        if self._full:
            return True
        slow, held_bytes = self._slow.collect(position)
        read = slow
        if read and read.entries:
            first_offset = max(position.offset, read.entries[0].first_offset)
            read = read if partition and partition.is_hot(first_offset) else None
        if partition and not (read and read.batches) and position not in self._slow:
            # An empty result may be older than records that have come since.
            room = min(share.bytes_max - share.size, self._bytes_max - self._bytes)
            still_empty = read if read and read.offsets == partition.offsets else None
            read = still_empty or partition.read_memory(
                position.offset, room, position.committed_only
            )
        if read is None:
            return False
        share.offsets = share.offsets or read.offsets
        if (end := _gap_end(read)) is not None:
            self._gaps.setdefault(want, position.offset)
            self._wait_seconds = min(self._wait_seconds, GAP_WAIT_SECONDS_MAX)
            want.position = position._replace(offset=end)
            return None
        count = self._accept(want, read) if read.batches else 0
        if read is slow and count < len(read.entries):
            offset = max(position.offset, read.entries[count].first_offset)
            self._slow.put_back(position._replace(offset=offset), _rest(read, count), held_bytes)
        elif read is slow and read.entries:
            self._read_ahead(want, read)
        return True

    def _read_ahead(self, want: _Want, read: Read) -> None:
        """From the bookies, while the consumer works on this reply. The cold tier has its own."""
        position = want.position._replace(offset=read.entries[-1].end_offset)
        if position.offset >= read.offsets.stable or self._slow.full or position in self._slow:
            return
        portion_bytes = self._portion_bytes(want, self._wanted)
        spare_bytes = min(self._slow.spare_bytes // self._wanted, AHEAD_BYTES_MAX)
        bytes_max = max(portion_bytes, min(POLLS_AHEAD * portion_bytes, spare_bytes))
        self._slow.begin(position, partial(self._read, want.topic, position, bytes_max), ahead=True)

    def _accept(self, want: _Want, read: Read) -> int:
        """Returns how many of its batches had room."""
        share, count = want.share, 0
        for batches in read.batches:
            if is_empty(batches):
                count += 1
                continue
            # The first batch is sent whatever its size, so that the consumer can move on.
            if self._bytes and self._bytes + len(batches) > self._bytes_max:
                self._full = True
                break
            if share.size and share.size + len(batches) > share.bytes_max:
                break
            count += 1
            share.batches.append(batches)
            share.size += len(batches)
            self._bytes += len(batches)
        if share.batches:
            share.aborted.update(dict.fromkeys(read.aborted))
        taken, end = read.entries[:count], want.end_of(read.offsets)
        if taken and taken[-1].end_offset >= end and share.size < share.bytes_max:
            want.position = want.position._replace(offset=taken[-1].end_offset)
        else:
            self._urgent = True  # Waiting for `min_bytes` would hold back a consumer that lags.
        return count

    def _add_final_gaps(self) -> None:
        for want, offset in self._gaps.items():
            share, end = want.share, want.position.offset
            if share.offsets and not share.batches and end == want.end_of(share.offsets):
                share.final_gap = range(offset, end)

    def _read_ended(self, position: FetchPoint) -> None:
        if want := self._lagging.get(position):
            self._due[want] = None
        self._wake.set()

    def _hurry(self) -> None:
        """Another reader needs the memory that this holds while it waits for `min_bytes`."""
        self._urgent = True
        self._wake.set()

    def _moved(self, want: _Want) -> None:
        self._due[want] = None
        self._wake.set()

    def fail(self, share: Share, error: TierlogError) -> None:
        share.error = error.with_traceback(None)
        # The client can act on these. For the others it would only ask again at once.
        self._urgent |= isinstance(error, Invalid | NotOwner)

    async def _read(self, topic: Topic, position: FetchPoint, bytes_max: int) -> Read:
        """It has nothing but empty batches only if no record follows."""
        (_, number), offset, committed_only = position
        partition = await self._owners.take(topic, number)
        while True:
            read = await partition.fetch(offset, bytes_max, committed_only)
            end = _gap_end(read)
            if end is None or end >= (read.offsets.stable if committed_only else read.offsets.end):
                return read
            offset = end


def _rest(read: Read, count: int) -> Read:
    """A client that is told of an abort, and never meets its marker, drops committed records."""
    offset = read.entries[count].first_offset
    aborted = [each for each in read.aborted if each.marker_offset >= offset]
    return Read(read.batches[count:], read.offsets, aborted, read.entries[count:])


def _gap_end(read: Read) -> int | None:
    """Where the read ends, if it has only empty batches. None shares a buffer with records."""
    return read.end_offset if read.batches and all(map(is_empty, read.batches)) else None
