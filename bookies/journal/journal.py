"""The journal: one append-only store for all segments, with group commit."""

import asyncio
import contextlib
import errno
import logging
from collections import deque
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from bookies.journal.commits import encode_commit, file_name
from bookies.journal.disk import Disk, File, whole_blocks
from bookies.journal.index import Index, Place
from bookies.journal.reads import read_places
from bookies.journal.state import JournalFile, State, StateFile
from bookies.journal.trash import Trash
from bookies.protocol import SegmentRef
from tierlog.errors import Corrupt, Unavailable
from tierlog.monitoring.families import Latencies
from tierlog.records.entry import Entry
from tierlog.runtime import Runtime
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import Signal

COMMIT_BYTES_MAX = 8 << 20
QUEUED_BYTES_MAX = 256 << 20
_RETRY_SECONDS = 0.5
log = logging.getLogger(__name__)


class _Queued(msgspec.Struct, frozen=True):
    entries: Sequence[tuple[SegmentRef, Entry]]
    size_bytes: int
    synced: asyncio.Future[bool]


class Journal:
    """`state` and `index` show only what is synced. `run` alone writes to the disk.

    After a failed write or damage the journal takes nothing until it has begun a new boot. That
    ends every open segment here, so no writer can append past a hole.
    """

    def __init__(
        self,
        runtime: Runtime,
        disk: Disk,
        state_file: StateFile,
        scanned: tuple[State, Index],
        file_bytes_max: int,
    ) -> None:
        self.state, self.index = scanned
        self.problem = "starting"
        """Why it takes no writes, if it does not."""
        self.corrupt_through = self.state.corrupt_through
        self.queued_bytes = 0
        self.written_bytes = 0
        self.syncs = Latencies()
        self.sync_began: float | None = None
        self.faults = 0
        self.changed = Signal()
        self.trash = Trash(runtime, disk, self.changed)
        self._now = runtime.clock.monotonic
        self._blocking = runtime.blocking
        self._disk = disk
        self._state_file = state_file
        self._file_bytes_max = file_bytes_max
        self._file: File | None = None
        self._position = 0
        self._queue: deque[_Queued] = deque()
        self._last: asyncio.Future[bool] | None = None
        self._doomed: Collection[int] = ()
        self._ended_file = 0
        self._finishing = False
        self._wake = asyncio.Event()

    @property
    def file_sizes(self) -> dict[int, int]:
        return {
            file.number: self._position if file.sealed_bytes is None else file.sealed_bytes
            for file in self.state.files
        }

    def write(self, entries: Sequence[tuple[SegmentRef, Entry]]) -> asyncio.Future[bool]:
        """True once the entries are synced and in the index, False if that failed."""
        size_bytes = sum(len(entry.encoded) for _, entry in entries)
        self._last = asyncio.get_running_loop().create_future()
        self._queue.append(_Queued(entries, size_bytes, self._last))
        self.queued_bytes += size_bytes
        self._wake.set()
        return self._last

    def check_writable(self) -> None:
        if self.problem:
            raise Unavailable(f"the bookie takes no writes: {self.problem}")
        if self.queued_bytes > QUEUED_BYTES_MAX:
            raise Unavailable("the bookie's disk is too far behind")

    async def settled(self) -> None:
        """Wait for the outcome of every write so far."""
        if self._last:
            await asyncio.shield(self._last)

    def start_new_boot(self, problem: str) -> None:
        self.problem = problem
        self.changed.set()
        self._wake.set()

    def end_file(self, number: int) -> None:
        """No later commit goes to that file."""
        self._ended_file = number

    def delete_files(self, numbers: Collection[int]) -> None:
        """Soon, and only those in which nothing is live by then."""
        self._doomed = numbers
        self._wake.set()

    async def read(self, segment: SegmentRef, places: Sequence[Place]) -> list[Entry]:
        """The entries up to the first that cannot be read. There is at least one."""
        try:
            entries = await self._blocking(read_places, self._disk, places)
        except OSError as error:
            self.faults += 1
            raise Unavailable(f"cannot read the journal: {error}") from error
        stopped_at = places[len(entries)] if len(entries) < len(places) else None
        damaged = stopped_at is not None and self.index.of(segment).remove(stopped_at)
        if damaged:
            self.faults += 1
            log.error("journal file %s is damaged", file_name(places[len(entries)].file))
            self.corrupt_through = self.state.boot
            self.start_new_boot("it has found damage")
        if not entries and not damaged:
            raise Unavailable(f"offset {places[0].first_offset} has moved in the journal")
        if not entries:
            raise Corrupt(f"offset {places[0].first_offset} is unreadable on this bookie")
        return entries

    async def boot(self) -> None:
        """Take a new boot number and a new file. Raises OSError."""
        corrupt_through = self.corrupt_through
        state = replace(self.state, boot=self.state.boot + 1, corrupt_through=corrupt_through)
        await self._next_file(state)
        if self.corrupt_through == corrupt_through and not self._finishing:
            self.problem = ""
        self.changed.set()

    async def run(self) -> None:
        """Until `finish`."""
        while not self._finishing:
            await self._wake.wait()
            self._wake.clear()
            try:
                await self._work()
            except OSError as error:
                self.faults, self.sync_began = self.faults + 1, None
                log.error("cannot write the journal: %s", error)
                self.start_new_boot(f"its disk fails: {error.strerror}")
                self._fail_queued()
                await asyncio.sleep(_RETRY_SECONDS)
        self._fail_queued()
        self._close_file()
        # With the last file sealed, the next start can tell any damage from a torn write.
        with contextlib.suppress(OSError):
            state = replace(self.state, corrupt_through=self.corrupt_through)
            await self._save(replace(state, files=self._sealed(state)))

    def finish(self) -> None:
        self._finishing = True
        self.start_new_boot("it is stopping")

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):
                file.close()

    async def _work(self) -> None:
        while (self._queue or self._doomed or self.problem) and not self._finishing:
            if self.problem:
                self._fail_queued()
            if self._doomed:
                await self._unlist_doomed()
            elif self.problem:
                await self.boot()
            elif (
                self._position >= self._file_bytes_max
                or self.state.files[-1].number == self._ended_file
            ):
                await self._next_file(self.state)
            else:
                await self._commit()

    async def _commit(self) -> None:
        group: list[_Queued] = []
        size_bytes = 0
        for queued in self._queue:
            if group and size_bytes + queued.size_bytes > COMMIT_BYTES_MAX:
                break
            group.append(queued)
            size_bytes += queued.size_bytes
        entries = [pair for queued in group for pair in queued.entries]
        number = self.state.files[-1].number
        parts = encode_commit(self.state.bookie, number, self._position, entries)
        began = self.sync_began = self._now()
        await self._blocking(self._write_and_sync, self._position, parts)
        self.syncs.add(self._now() - began)
        self.sync_began = None
        position = self._position + len(parts[0])
        for segment, entry in entries:
            self.index.add(segment, entry, number, position)
            position += len(entry.encoded)
        self.written_bytes += whole_blocks(position) - self._position
        self._position = whole_blocks(position)
        for _ in group:
            self._finish(synced=True)

    def _write_and_sync(self, position: int, parts: Sequence[Buffer]) -> None:
        if self._file is None:
            raise OSError(errno.EBADF, "the journal is closed")
        self._file.write(position, parts)
        self._file.sync()

    def _fail_queued(self) -> None:
        while self._queue:
            self._finish(synced=False)

    def _finish(self, synced: bool) -> None:
        queued = self._queue.popleft()
        self.queued_bytes -= queued.size_bytes
        if not queued.synced.done():
            queued.synced.set_result(synced)

    def _sealed(self, state: State) -> tuple[JournalFile, ...]:
        sizes = self.file_sizes
        return tuple(replace(file, sealed_bytes=sizes[file.number]) for file in state.files)

    async def _next_file(self, state: State) -> None:
        """The file exists before the state lists it, and is listed before it is written."""
        files = (*self._sealed(state), JournalFile(state.next_file, state.boot, None))
        file = await self._blocking(self._disk.open, file_name(state.next_file))
        try:
            await self._save(replace(state, files=files, next_file=state.next_file + 1))
        except BaseException:
            file.close()
            raise
        self._close_file()
        self._file, self._position = file, 0

    async def _unlist_doomed(self) -> None:
        live = self.index.bytes_by_file()
        doomed, self._doomed = [number for number in self._doomed if not live[number]], ()
        if not self.problem and self.state.files[-1].number in doomed:
            await self._next_file(self.state)
        # With a problem, the last file is never written again, so it may go as well.
        kept = tuple(file for file in self.state.files if file.number not in doomed)
        sizes = self.file_sizes
        await self._save(replace(self.state, files=kept))
        for number in sorted(sizes.keys() & doomed):
            self.trash.add(number, sizes[number])

    async def _save(self, state: State) -> None:
        await self._blocking(self._state_file.save, state)
        self.state = state
