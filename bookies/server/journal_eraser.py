"""A bookie's part in an erasure: no journal file may keep a byte from before a partition's floor.

The index forgets dead entries, and never knew torn ones, so this reads the files themselves.
"""

import asyncio
import contextlib

from bookies.journal.commits import Layout, file_name, file_number, layout_of
from bookies.journal.disk import Disk, read_unless_bad
from bookies.journal.journal import Journal
from bookies.protocol import SegmentRef
from bookies.server.collector import Collector
from bookies.server.erasure_marks import ErasureMarks
from metadata.topics.partitions import LostRecord
from tierlog.errors import Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

_ANSWER_SECONDS_MAX = 3
_DELETE_SECONDS_MAX = 10
_POLL_SECONDS = 0.02


class JournalEraser:
    def __init__(
        self,
        runtime: Runtime,
        tasks: Tasks,
        disk: Disk,
        journal: Journal,
        collector: Collector,
        marks: ErasureMarks,
    ) -> None:
        self._blocking = runtime.blocking
        self._tasks = tasks
        self._disk = disk
        self._journal = journal
        self._collector = collector
        self._erasure_marks = marks
        self._has_old_marks = bool(marks.offsets)
        self._clean_revision = 0
        self._running: asyncio.Future[None] | None = None
        self._sealed: dict[int, set[SegmentRef] | None] = {}
        """What is in the files that no longer change, so that each is read once."""

    async def erase(self, revision: int) -> int:
        """The revision, at least this one, up to which every mark has been carried out."""
        await self._erasure_marks.cache.reach(revision)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS_MAX):
                while self._clean_revision < revision:
                    if self._running is None or self._running.done():
                        self._running = self._tasks.attempt(self._run())
                    await asyncio.shield(self._running)
        if self._clean_revision < revision:
            raise Unavailable("it is still emptying journal files")
        return self._clean_revision

    async def catch_up(self) -> None:
        """Once after a start: the folder may be a copy from before an erasure that is done."""
        if self._has_old_marks and not self._clean_revision:
            await self._run()

    async def _run(self) -> None:
        journal, collector = self._journal, self._collector
        async with collector.turn:
            # In this order: the marks bar new entries, and those let in before reach the index.
            revision = self._erasure_marks.cache.revision
            await journal.settled()
            undecided = await collector.forget_dropped()
            if segment := next(filter(self._erasure_marks.reaches, undecided), None):
                raise LostRecord.of(PartitionId(*segment.partition))
            try:
                # A spare holds anyone's bytes, and would pass them on to a new file.
                with journal.trash.without_spares():
                    await journal.cut_tails()
                    await self._delete_tainted()
                    await self._delete_unlisted()
            except OSError as error:
                raise Unavailable(f"its disk fails: {error.strerror}") from error
            self._clean_revision = revision

    async def _delete_tainted(self) -> None:
        files = await self._tainted_files()
        self._journal.end_file(max(files, default=0))
        await self._journal.settled()
        for file in files:
            await self._collector.empty(file)
            await self._delete(file)

    async def _tainted_files(self) -> list[int]:
        journal = self._journal
        state, live = journal.state, journal.index.bytes_by_file()
        # Bytes past its end are a later write, or after a failure maybe an earlier one.
        growing = {} if journal.problem else journal.file_sizes
        sizes = await self._blocking(self._disk.sizes)
        self._sealed = {n: found for n, found in self._sealed.items() if live[n]}
        tainted = []
        for file in state.files:
            number, size_bytes = file.number, sizes.get(file_name(file.number), 0)
            if file.sealed_bytes is None:
                size_bytes = growing.get(number, size_bytes)
            if not size_bytes:
                continue
            segments = self._sealed.get(number)
            if live[number] and number not in self._sealed:
                read = (self._disk, layout_of(state, number), size_bytes)
                segments = await self._blocking(_segments_in, *read)
                if file.sealed_bytes is not None:
                    self._sealed[number] = segments
            if segments is None or any(map(self._is_erased, segments)):
                tainted.append(number)
        return tainted

    def _is_erased(self, segment: SegmentRef) -> bool:
        return self._erasure_marks.reaches(segment) and segment.id not in self._journal.index

    async def _delete(self, file: int) -> None:
        self._journal.delete_files([file])
        for _ in range(int(_DELETE_SECONDS_MAX / _POLL_SECONDS)):
            if file not in self._journal.file_sizes:
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise Unavailable(f"it cannot drop journal file {file_name(file)}")

    async def _delete_unlisted(self) -> None:
        """The journal unlists a file first. Its deletion may be still to come, or have failed."""
        for name in await self._blocking(self._disk.sizes):
            number, journal = file_number(name), self._journal
            if number and number < journal.state.next_file and number not in journal.file_sizes:
                await self._blocking(self._disk.delete, name)


def _segments_in(disk: Disk, layout: Layout, size_bytes: int) -> set[SegmentRef] | None:
    """Dead ones too. None if some bytes are damaged or torn, and so may be anyone's."""
    data = read_unless_bad(disk, file_name(layout.file), 0, size_bytes)
    if data is None:
        return None
    segments: set[SegmentRef] = set()
    end = 0
    for commit in layout.commits(memoryview(data)):
        if commit.position != end or not commit.whole:
            return None
        segments.update(segment for segment, _, _ in commit.entries)
        end = commit.end
    return None if data[end:].removeprefix(layout.end_mark).strip(b"\0") else segments
