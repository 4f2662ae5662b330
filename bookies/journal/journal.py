"""The journal: one append-only store for all segments, with group commit."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from bookies.journal.commits import Entries, Layout, file_name, layout_of
from bookies.journal.disk import BLOCK_BYTES, Disk, File
from bookies.journal.group_commit import GroupCommit
from bookies.journal.index import Index, Place
from bookies.journal.reads import read_places, read_unchecked
from bookies.journal.reuse import cut_files, prepare_file
from bookies.journal.state import JournalFile, State, StateFile
from bookies.journal.trash import Trash
from bookies.protocol import SegmentRef
from tierlog.errors import Corrupt, Unavailable
from tierlog.records.entry import Entry
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal

QUEUED_BYTES_MAX = 256 << 20
_READ_THREADS = 8
_RETRY_SECONDS = 0.5
log = logging.getLogger(__name__)


class Journal:
    """`state` and `index` show only what is synced. `run` changes the files, between commits.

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
        cluster_format: Callable[[], int],
    ) -> None:
        self.state, self.index = scanned
        self.problem = "starting"
        """Why it takes no writes, if it does not."""
        self.corrupt_through = self.state.corrupt_through
        self.faults = 0
        self.changed = Signal()
        self.trash = Trash(runtime, disk, self.changed)
        self.commits = GroupCommit(runtime, self.index, file_bytes_max, self._stalled)
        self._random = runtime.random
        self._blocking = runtime.blocking
        self._reading = runtime.new_pool(_READ_THREADS)
        self._disk = disk
        self._state_file = state_file
        self._file_bytes_max = file_bytes_max
        self._cluster_format = cluster_format
        self._file: File | None = None
        self._listed = {file.number for file in self.state.files}
        self._doomed: Collection[int] = ()
        self._ended_file = 0
        self._finishing = False
        self._wake = asyncio.Event()
        self._turn = asyncio.Lock()
        """Held by whoever touches the last file, or begins the next."""

    @property
    def file_sizes(self) -> dict[int, int]:
        return {
            file.number: self.commits.position if file.sealed_bytes is None else file.sealed_bytes
            for file in self.state.files
        }

    def write(self, entries: Entries) -> asyncio.Future[bool]:
        """True once the entries are synced and in the index, False if that failed."""
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        size_bytes = sum(len(entry.encoded) for _, entry in entries)
        self.commits.add(entries, size_bytes, outcome.set_result)
        return asyncio.shield(outcome)

    def check_writable(self) -> None:
        if self.problem:
            raise Unavailable(f"the bookie takes no writes: {self.problem}")
        if self.commits.queued_bytes > QUEUED_BYTES_MAX:
            raise Unavailable("the bookie's disk is too far behind")

    async def settled(self) -> None:
        """Wait for the outcome of every write so far."""
        await self.commits.settled()

    def start_new_boot(self, problem: str) -> None:
        self.problem = problem
        self.changed.set()
        self._interrupt()

    def end_file(self, number: int) -> None:
        """No later commit goes to that file."""
        self._ended_file = number
        self._interrupt()

    def delete_files(self, numbers: Collection[int]) -> None:
        """Soon, and only those in which nothing is live by then."""
        self._doomed = numbers
        self._interrupt()

    async def cut_tails(self) -> None:
        """Destroy what reused files hold of their earlier lives. Raises OSError."""
        if not self.state.reusable_from:
            return
        async with self._turn:
            self._interrupt()
            await self.commits.hold()
            # A failure can leave the next file prepared, and not listed.
            ends = {self.state.next_file: BLOCK_BYTES}
            if self.state.files and self.state.files[-1].sealed_bytes is None:
                ends[self.state.files[-1].number] = self.commits.position + BLOCK_BYTES
            await self._blocking(cut_files, self._disk, ends)
            sealed = {n: size for n, size in self.file_sizes.items() if n not in ends}
        await self._blocking(cut_files, self._disk, sealed)

    async def read(self, segment: SegmentRef, places: Sequence[Place]) -> list[Entry]:
        """The entries up to the first that cannot be read. There is at least one."""
        try:
            entries = await self._reading(read_places, self._disk, places)
        except OSError as error:
            self.faults += 1
            raise Unavailable(f"cannot read the journal: {error}") from error
        self._check_listed(places)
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

    async def read_unchecked(self, places: Sequence[Place]) -> list[memoryview]:
        """For a caller that checks the entries itself. After a failure, `read` tells the cause."""
        found = await self._reading(read_unchecked, self._disk, places)
        self._check_listed(places)
        return found

    def _check_listed(self, places: Sequence[Place]) -> None:
        """A file may have been reused during the read, and another segment's entry would pass."""
        if not self._listed.issuperset(place.file for place in places):
            raise Unavailable(f"offset {places[0].first_offset} has moved in the journal")

    async def boot(self) -> None:
        """Take a new boot number and a new file. Raises OSError."""
        corrupt_through = self.corrupt_through
        state = replace(self.state, boot=self.state.boot + 1, corrupt_through=corrupt_through)
        await self._next_file(state)
        if self.corrupt_through == corrupt_through and not self._finishing:
            self.problem = ""
        self.changed.set()
        self._wake.set()

    async def run(self) -> None:
        """Until `finish`."""
        try:
            while not self._finishing:
                await self._wake.wait()
                try:
                    async with self._turn:
                        await self._work()
                except OSError as error:
                    self.faults += 1
                    log.error("cannot write the journal: %s", error)
                    self.start_new_boot(_disk_problem(error))
                    self.commits.fail_queued()
                    await asyncio.sleep(_RETRY_SECONDS)
            await self.commits.hold()
            self.commits.fail_queued()
        finally:
            if self.commits.sync_began is None:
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

    def _stalled(self) -> None:
        if isinstance(error := self.commits.error, OSError):
            self.problem = _disk_problem(error)
        self._interrupt()

    def _interrupt(self) -> None:
        self.commits.held = True
        self._wake.set()

    async def _work(self) -> None:
        commits = self.commits
        await commits.hold()
        error, commits.error = commits.error, None
        if error:
            raise error
        while not self._finishing:
            if self.problem:
                commits.fail_queued()
            if self._doomed:
                await self._unlist_doomed()
            elif self.problem:
                await self.boot()
            elif commits.is_full or self.state.files[-1].number == self._ended_file:
                await self._next_file(self.state)
            else:
                self._wake.clear()
                commits.resume()
                return

    def _sealed(self, state: State) -> tuple[JournalFile, ...]:
        sizes = self.file_sizes
        return tuple(replace(file, sealed_bytes=sizes[file.number]) for file in state.files)

    async def _next_file(self, state: State) -> None:
        """The file exists before the state lists it, and is listed before it is written."""
        number, sealed = state.next_file, self._sealed(state)
        if not state.reusable_from and self._cluster_format() >= 2:
            state = replace(state, reusable_from=number, salt=self._random.getrandbits(63))
        layout = layout_of(state, number)
        # Only a busy bookie: an idle one would keep the old bytes, or the room, for long.
        if self.commits.is_full and self.trash.spares_max:
            await self._prepare(layout)
        files = (*sealed, JournalFile(number, state.boot, None))
        file = await self._blocking(self._disk.open, file_name(number))
        try:
            await self._save(replace(state, files=files, next_file=number + 1))
        except BaseException:
            file.close()
            raise
        was_full = self.commits.is_full
        self._close_file()
        self._file = file
        self.commits.begin(file, layout)
        if sealed and not was_full and 0 < state.reusable_from <= sealed[-1].number:
            with contextlib.suppress(OSError):  # This is only to free the room.
                end = {sealed[-1].number: sealed[-1].sealed_bytes or 0}
                await self._blocking(cut_files, self._disk, end)

    async def _prepare(self, layout: Layout) -> None:
        spare = self.trash.take_spare()
        try:
            await self._blocking(prepare_file, self._disk, layout, spare, self._file_bytes_max)
        except OSError:
            if spare is not None:
                self.trash.add(spare, self._file_bytes_max)
            raise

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
            self.trash.add(number, sizes[number], is_full=sizes[number] >= self._file_bytes_max)

    async def _save(self, state: State) -> None:
        await self._blocking(self._state_file.save, state)
        self.state, self._listed = state, {file.number for file in state.files}


def _disk_problem(error: OSError) -> str:
    return f"its disk fails: {error.strerror}"
