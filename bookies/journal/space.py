"""How much room a bookie has, and when it counts as full."""

from bookies.journal.disk import Disk
from bookies.journal.journal import Journal
from tierlog.runtime import Runtime

FILE_BYTES_MAX = 64 << 20
_FILES_IN_CAPACITY_MIN = 16
SPARE_FILES_MAX = 16


def file_bytes_max(capacity_bytes: int) -> int:
    return min(FILE_BYTES_MAX, capacity_bytes // _FILES_IN_CAPACITY_MIN or FILE_BYTES_MAX)


class Space:
    """Appends stop while a reserve is left, for the copies that recovery and collection need."""

    def __init__(self, runtime: Runtime, disk: Disk, journal: Journal, capacity_bytes: int) -> None:
        self.full = False
        self.used_bytes = 0
        self.free_bytes = 0
        self._blocking = runtime.blocking
        self._disk = disk
        self._journal = journal
        self._commits = journal.commits
        self._capacity_bytes = capacity_bytes
        self._reserve_bytes = 2 * file_bytes_max(capacity_bytes)
        self._written_bytes = 0

    async def measure(self) -> None:
        trash = self._journal.trash
        written_bytes, spare_bytes = self._commits.written_bytes, trash.spare_bytes
        try:
            free_bytes = await self._blocking(self._disk.free_bytes) + spare_bytes
        except OSError:
            free_bytes = 0
        sizes = self._journal.file_sizes | trash.file_sizes
        self.used_bytes = sum(sizes.values())
        if self._capacity_bytes:
            free_bytes = min(free_bytes, self._capacity_bytes - self.used_bytes)
        self.free_bytes, self._written_bytes = max(free_bytes, 0), written_bytes
        # A full bookie waits for more than the reserve, so that it does not flap.
        self.full = self._left_bytes() < self._reserve_bytes * (1.25 if self.full else 1)
        # Spares count as free, and are gone well before their room is needed.
        ample_files = (self._left_bytes() - 2 * self._reserve_bytes) // self._reserve_bytes
        may_reuse = self._journal.state.reusable_from and ample_files > 0
        trash.limit_spares(min(ample_files, SPARE_FILES_MAX) if may_reuse else 0)

    def admits_append(self, size_bytes: int) -> bool:
        if self._left_bytes() - size_bytes < self._reserve_bytes and not self.full:
            self.full = True
            self._journal.changed.set()
        return not self.full

    def admits_copy(self, size_bytes: int) -> bool:
        return size_bytes < self._left_bytes()

    def _left_bytes(self) -> int:
        since = self._commits.written_bytes - self._written_bytes
        return self.free_bytes - since - self._commits.queued_bytes
