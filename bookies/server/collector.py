"""Garbage collection: forget dropped segments, empty mostly dead files, and delete empty ones."""

import asyncio

from bookies.journal.index import ReplicaIndex
from bookies.journal.journal import Journal
from bookies.journal.space import Space
from bookies.protocol import READ_BYTES_MAX, SegmentRef
from bookies.server.dropping import find_dropped
from bookies.server.erasure_marks import ErasureMarks
from bookies.server.generation import Generation
from metadata.store import Store
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime

_SPARSE_SHARE = 0.25
_SPARSE_SHARE_WHEN_FULL = 0.75
_SPARSE_SECONDS = 120
"""A sparse file waits this long, since what is left in it is likely to be offloaded soon."""


class Collector:
    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        journal: Journal,
        space: Space,
        marks: ErasureMarks,
        generation: Generation,
    ) -> None:
        self.turn = asyncio.Lock()
        """Held by whoever moves entries or deletes files."""
        self._clock = runtime.clock
        self._store = store
        self._journal = journal
        self._space = space
        self._erasure_marks = marks
        self._generation = generation
        self._sparse_since: dict[int, float] = {}

    async def collect(self) -> None:
        async with self.turn:
            await self.forget_dropped()
            self._delete_empty()
            for file in self._due_for_copying():
                await self.empty(file)
                self._delete_empty()

    async def empty(self, file: int) -> None:
        """Copy the live entries out of a file that takes no more."""
        for replica in list(self._journal.index.values()):
            if file in replica.bytes_by_file:
                await self._copy_out(replica, file)

    async def forget_dropped(self) -> list[SegmentRef]:
        """Returns the segments that stay only because their partition's record is lost.

        Raises WentBack if the metadata is older than this bookie's data.
        """
        journal = self._journal
        dropped, undecided = await find_dropped(
            self._store, journal.state.cluster, journal.index, self._erasure_marks
        )
        if dropped:
            # Until now, these segments would have shown that an earlier snapshot of etcd is old.
            await self._generation.advance(journal.state.boot)
        for segment in dropped:
            del journal.index[segment]
        return undecided

    def _delete_empty(self) -> None:
        live = self._journal.index.bytes_by_file()
        sizes = self._journal.file_sizes
        last = max(sizes, default=0)
        if empty := [file for file in sizes if not live[file] and (sizes[file] or file != last)]:
            self._journal.delete_files(empty)

    def _due_for_copying(self) -> list[int]:
        live = self._journal.index.bytes_by_file()
        share = _SPARSE_SHARE_WHEN_FULL if self._space.full else _SPARSE_SHARE
        now = self._clock.monotonic()
        self._sparse_since = {
            file.number: self._sparse_since.get(file.number, now)
            for file in self._journal.state.files
            if file.sealed_bytes and 0 < live[file.number] < share * file.sealed_bytes
        }
        wait_seconds = 0 if self._space.full else _SPARSE_SECONDS
        due = [file for file, since in self._sparse_since.items() if now - since >= wait_seconds]
        return sorted(due, key=live.__getitem__)

    async def _copy_out(self, replica: ReplicaIndex, file: int) -> None:
        places = replica.in_file(file)
        while places:
            count, size_bytes = 0, 0
            while count < len(places) and size_bytes < READ_BYTES_MAX:
                count, size_bytes = count + 1, size_bytes + places[count].length
            entries = await self._journal.read(replica.segment, places[:count])
            self._journal.check_writable()
            if not self._space.admits_copy(size_bytes):
                raise Unavailable("no room to empty a journal file")
            if not await self._journal.write([(replica.segment, entry) for entry in entries]):
                raise Unavailable(f"cannot empty a journal file: {self._journal.problem}")
            places = places[len(entries) :]
