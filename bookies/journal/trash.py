"""Journal files that the state no longer lists. Deleting many takes seconds, so no commit waits."""

import asyncio
import logging

from bookies.journal.commits import file_name
from bookies.journal.disk import Disk
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal

_RETRY_SECONDS = 5
log = logging.getLogger(__name__)


class Trash:
    """What is still here when the bookie stops is deleted by its next start."""

    def __init__(self, runtime: Runtime, disk: Disk, freed: Signal) -> None:
        self.file_sizes: dict[int, int] = {}
        self.faults = 0
        self._blocking = runtime.blocking
        self._disk = disk
        self._freed = freed
        self._wake = Signal()

    def add(self, number: int, size_bytes: int) -> None:
        self.file_sizes[number] = size_bytes
        self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            for number in list(self.file_sizes):
                try:
                    await self._blocking(self._disk.delete, file_name(number))
                except OSError as error:
                    self.faults += 1
                    log.error("cannot delete journal file %s: %s", file_name(number), error)
                    await asyncio.sleep(_RETRY_SECONDS)
                    self._wake.set()
                else:
                    del self.file_sizes[number]
                    self._freed.set()
