"""Group commit: one write and sync at a time, of all that came during the one before."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from bookies.journal.commits import Entries, Layout
from bookies.journal.disk import File, whole_blocks
from bookies.journal.index import Index
from bookies.protocol import SegmentRef
from tierlog.monitoring.families import Latencies
from tierlog.records.entry import Entry
from tierlog.runtime import Runtime
from tierlog.runtime.network import Buffer

COMMIT_BYTES_MAX = 8 << 20


class _Queued(msgspec.Struct):
    entries: Entries
    size_bytes: int
    done: Callable[[bool], None]
    settled: asyncio.Future[None] | None = None


class GroupCommit:
    """It runs in callbacks, since a task would add turns of the event loop to every commit.

    When its file is full, or a commit has failed, it calls `stalled`, which must hold it.
    The journal's task then does what is needed, and resumes it.
    """

    _file: File
    _layout: Layout

    def __init__(
        self, runtime: Runtime, index: Index, file_bytes_max: int, stalled: Callable[[], None]
    ) -> None:
        self.position = 0
        self.held = True
        """No commit starts."""
        self.error: Exception | None = None
        """What has stopped the last commit."""
        self.queued_bytes = 0
        self.written_bytes = 0
        self.syncs = Latencies()
        self.sync_began: float | None = None
        self._now = runtime.clock.monotonic
        self._blocking = runtime.blocking
        self._index = index
        self._file_bytes_max = file_bytes_max
        self._stalled = stalled
        self._queue: deque[_Queued] = deque()
        self._writing: deque[_Queued] = deque()

    @property
    def is_full(self) -> bool:
        return self.position >= self._file_bytes_max

    def begin(self, file: File, layout: Layout) -> None:
        """While it is held."""
        self._file, self._layout, self.position = file, layout, 0

    def add(self, entries: Entries, size_bytes: int, done: Callable[[bool], None]) -> None:
        """`done` gets True once the entries are synced and in the index, False if that failed."""
        self._queue.append(_Queued(entries, size_bytes, done))
        self.queued_bytes += size_bytes
        self._start()

    async def settled(self) -> None:
        """Wait for the outcome of every write so far."""
        await _outcome_of_last(self._queue or self._writing)

    async def hold(self) -> None:
        """Returns once the file is at rest."""
        self.held = True
        await _outcome_of_last(self._writing)

    def resume(self) -> None:
        self.held = False
        self._start()

    def fail_queued(self) -> None:
        while self._queue:
            self._finish(self._queue.popleft(), synced=False)

    def _start(self) -> None:
        queue = self._queue
        if self._writing or not queue:
            return
        if self.held or self.is_full:
            self._stalled()
            return
        group: deque[_Queued] = deque()
        entries: list[tuple[SegmentRef, Entry]] = []
        size_bytes = 0
        while queue and (not group or size_bytes + queue[0].size_bytes <= COMMIT_BYTES_MAX):
            group.append(queued := queue.popleft())
            entries += queued.entries
            size_bytes += queued.size_bytes
        parts = self._layout.encode(self.position, entries)
        written = partial(self._written, entries, self.position + len(parts[0]))
        self._writing, self.sync_began = group, self._now()
        if not self._file.submit(self.position, parts, written):
            working = asyncio.ensure_future(self._blocking(self._write_and_sync, parts))
            working.add_done_callback(lambda _: written(working.exception()))

    def _write_and_sync(self, parts: Sequence[Buffer]) -> None:
        self._file.write(self.position, parts)
        self._file.sync()

    def _written(self, entries: Entries, position: int, error: BaseException | None) -> None:
        group, self._writing = self._writing, deque()
        began, self.sync_began = self.sync_began, None
        try:
            if error:
                raise error
            self.syncs.add(self._now() - (began or 0))
            end = whole_blocks(self._index.add_all(entries, self._layout.file, position))
            self.written_bytes += end - self.position
            self.position = end
            while group:
                self._finish(group.popleft(), synced=True)
            self._start()
        except Exception as raised:
            self.error = raised
            self._stalled()
            for queued in group:
                self._finish(queued, synced=False)

    def _finish(self, queued: _Queued, synced: bool) -> None:
        self.queued_bytes -= queued.size_bytes
        queued.done(synced)
        if queued.settled:
            queued.settled.set_result(None)


async def _outcome_of_last(writes: Sequence[_Queued]) -> None:
    if writes:
        last = writes[-1]
        last.settled = last.settled or asyncio.get_running_loop().create_future()
        await asyncio.shield(last.settled)
