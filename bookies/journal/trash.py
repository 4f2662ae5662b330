"""Journal files that the state no longer lists. Deleting many takes seconds, so no commit waits."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from bookies.journal.commits import file_name
from bookies.journal.disk import Disk
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal

_RETRY_SECONDS = 5
SPARE_SECONDS_MAX = 60
log = logging.getLogger(__name__)


class _Spare(NamedTuple):
    number: int
    size_bytes: int
    since: float


class Trash:
    """It keeps a few as spares. What is still here at a stop is deleted by the next start."""

    def __init__(self, runtime: Runtime, disk: Disk, freed: Signal) -> None:
        self.file_sizes: dict[int, int] = {}
        """Of those that are to be deleted."""
        self.faults = 0
        self._now = runtime.clock.monotonic
        self._blocking = runtime.blocking
        self._disk = disk
        self._freed = freed
        self._wake = Signal()
        self._spares: deque[_Spare] = deque()
        self._spares_max = 0
        self._is_barred = False

    @property
    def spare_bytes(self) -> int:
        return sum(spare.size_bytes for spare in self._spares)

    @property
    def spares_max(self) -> int:
        return 0 if self._is_barred else self._spares_max

    def add(self, number: int, size_bytes: int, is_full: bool = False) -> None:
        if is_full and len(self._spares) < self.spares_max:
            self._spares.append(_Spare(number, size_bytes, self._now()))
        else:
            self.file_sizes[number] = size_bytes
            self._wake.set()

    def take_spare(self) -> int | None:
        return self._spares.popleft().number if self._spares else None

    def limit_spares(self, count: int) -> None:
        """Those that have long been of no use go as well."""
        self._spares_max, spares = count, self._spares
        expired = self._now() - SPARE_SECONDS_MAX
        while spares and (len(spares) > self.spares_max or spares[0].since < expired):
            spare = spares.popleft()
            self.add(spare.number, spare.size_bytes)

    @contextlib.contextmanager
    def without_spares(self) -> Iterator[None]:
        self._is_barred = True
        self.limit_spares(self._spares_max)
        try:
            yield
        finally:
            self._is_barred = False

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
