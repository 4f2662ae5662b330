"""A coordinator's state, kept as changes in an internal partition.

State changes in memory first, and no answer leaves before its changes are durable. One write is in
flight at a time and the first failure closes the log, so the partition always holds a prefix of
the changes. The coordinator then drops its state and replays that prefix.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic

from brokers.log.partition import Partition
from brokers.state.frames import C, FrameReader, encode_frames
from tierlog.errors import (
    Invalid,
    NotOwner,
    OutcomeUnknown,
    TierlogError,
    Unavailable,
)
from tierlog.records.batch import split
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime import Clock
from tierlog.runtime.tasks import Signal, Tasks

SNAPSHOT_AFTER_BYTES = 1 << 20
SNAPSHOT_AFTER_MS = 10 * 60_000
"""Each takeover and each roll adds a segment, so a quiet log needs snapshots too."""
_READ_BYTES_MAX = 1 << 20


@dataclass(slots=True)
class _Write(Generic[C]):
    changes: list[C] = field(default_factory=list)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    durable: bool = False


class StateLog(Generic[C]):
    def __init__(self, partition: Partition, clock: Clock, tasks: Tasks) -> None:
        self.partition = partition
        self.wake = Signal()
        """For the coordinator's timer. It is also set when the log closes."""
        self._clock = clock
        self._tasks = tasks
        self._problem = ""
        self._queued: _Write[C] | None = None
        self._writing = False
        self._snapshot_bytes = 0
        self._tail_bytes = 0
        self._oldest_ms = clock.now_ms()
        partition.on_close(self.wake.set)

    @property
    def closed(self) -> bool:
        return bool(self._problem) or self.partition.closed

    async def replay(self, reader: FrameReader[C], apply: Callable[[C], None]) -> None:
        # Behind a write of our own, no earlier write's outcome can still be open.
        await self.flush()
        offset, _, end = self.partition.offsets
        while offset < end:
            read = await self.partition.read(offset, _READ_BYTES_MAX)
            if not read.batches:
                raise Unavailable(f"log {self.partition.id} cannot be read at offset {offset}")
            for header, batch in split(b"".join(read.batches)):
                for change in reader.read_batches(batch, f"log {self.partition.id}"):
                    apply(change)
                offset = header.base_offset + header.span
                self._tail_bytes += header.size
                self._oldest_ms = min(self._oldest_ms, header.max_timestamp)

    def add(self, change: C) -> None:
        self._next_write().changes.append(change)

    async def flush(self) -> None:
        """Wait for a write that starts after this call, even an empty one.

        It proves that all earlier changes are durable and that nobody had taken over.
        """
        write = self._next_write()
        await write.ended.wait()
        if not write.durable:
            raise OutcomeUnknown(f"log {self.partition.id} was closed: {self._problem}")

    @contextlib.asynccontextmanager
    async def answering(self) -> AsyncIterator[None]:
        """Hold back the block's answer, or its refusal, until the state behind it is certain."""
        self.check_open()
        try:
            yield
        except Invalid:
            await self.flush()
            raise
        await self.flush()

    async def confirm(self) -> None:
        """A check of ownership that writes nothing, for answers that commit nobody to anything."""
        if self.partition.sure_offsets() is None:
            await self.partition.confirmed_offsets()
        self.check_open()

    def check_open(self) -> None:
        if self.closed:
            raise NotOwner(f"this broker no longer coordinates log {self.partition.id}")

    def close(self, problem: str) -> None:
        """Nothing more goes to the partition."""
        self._problem = self._problem or problem
        self.wake.set()

    async def compact_if_due(self, snapshot: Callable[[], Iterable[C]]) -> None:
        large = self._tail_bytes >= max(SNAPSHOT_AFTER_BYTES, self._snapshot_bytes)
        old = self._clock.now_ms() - self._oldest_ms >= SNAPSHOT_AFTER_MS
        if large or (old and self._tail_bytes):
            await self.compact(snapshot)

    async def compact(self, snapshot: Callable[[], Iterable[C]]) -> None:
        """Write a snapshot, then drop what lies before it."""
        start, before_bytes = self.partition.offsets.end, self._tail_bytes
        self._next_write().changes.extend(snapshot())
        await self.flush()
        self._snapshot_bytes, self._tail_bytes = self._tail_bytes - before_bytes, 0
        self._oldest_ms = self._clock.now_ms()
        await self.partition.seal()
        await self.partition.trim(start)

    async def rewrite(self, snapshot: Callable[[], Iterable[C]]) -> int:
        """Drop every segment with a change from before this call. Returns where those ended."""
        await self.flush()
        end_offset = await self.partition.seal()
        await self.compact(snapshot)
        return end_offset

    def _next_write(self) -> _Write[C]:
        if self._queued is None:
            self._queued = _Write()
        if not self._writing:
            self._writing = True
            self._tasks.spawn(self._write_queued())
        return self._queued

    async def _write_queued(self) -> None:
        while write := self._queued:
            self._queued = None
            try:
                await self._write(write.changes)
                write.durable = True
            except TierlogError as error:
                self.close(str(error) or error.code)
            finally:
                write.ended.set()
        self._writing = False

    async def _write(self, changes: list[C]) -> None:
        for frame in encode_frames(changes):
            self.check_open()
            batch = encode_batch([Record(value=frame, timestamp=self._clock.now_ms())])
            await self.partition.append(batch)
            self._tail_bytes += batch.header.size
