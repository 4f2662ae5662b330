"""A counter that a bookie keeps both in etcd and on its disk, to tell when either has gone back.

It rises in etcd first, and on the disk second, so etcd is ahead by one at most.

- If the disk is ahead, etcd is an old snapshot. The cluster halts.
- If etcd is further ahead, the disk is a copy or an old snapshot. The bookie serves what it has,
  and counts as damaged for all that it may have missed.

It has files of its own, which a release that does not know them leaves alone.
"""

import asyncio
import logging

from bookies.journal.disk import Disk
from bookies.journal.state import SavedGeneration, State, TwinFile
from metadata.cluster.halt import halt
from metadata.store import Item, Put, Store, Unchanged
from metadata.store.watch_cache import stored
from tierlog import formats
from tierlog.errors import Fenced, Unavailable
from tierlog.runtime import Runtime

GENERATIONS = "generations/"
COPIES = ("generation-a", "generation-b")
ADVANCE_SECONDS = 5.0
"""Every bookie notices a snapshot of etcd that is this much older than its last run."""
log = logging.getLogger(__name__)


class GenerationRecord(formats.Stored, frozen=True, kw_only=True):
    number: int = 0
    boot: int = 0
    """No segment names a later boot of this bookie."""
    process: str = ""


class Generation:
    def __init__(self, runtime: Runtime, store: Store, disk: Disk, state: State) -> None:
        self._key = GENERATIONS + state.bookie
        self.boot = 0
        """The latest that etcd is known to hold."""
        self._blocking = runtime.blocking
        self._store = store
        self._file = TwinFile(disk, SavedGeneration, COPIES)
        self._bookie, self._cluster = state.bookie, state.cluster
        self._process = runtime.new_id()
        self._number = self._floor = self._first_floor = 0
        self._disowned = self._has_evidence = False
        self._found = GenerationRecord()
        """At the start."""
        self._turn = asyncio.Lock()

    async def resume(self, boot: int) -> int:
        """Compare the disk, whose latest boot is `boot`, with etcd.

        Returns the boot up to which the disk may lack writes, or 0. That must be on the disk
        before the first `advance`, which removes the evidence.
        """
        saved = await self._blocking(self._file.load)
        if saved and saved.cluster == self._cluster:
            self._number = saved.number
            self._floor = self._first_floor = saved.floor
        found = self._found = await self._not_behind(await self._store.get(self._key))
        if found.number <= self._number + 1 and found.boot <= boot:
            self._number = min(self._number, found.number)
            return 0
        log.error(
            "the data folder is a copy or an old snapshot: it lacks this bookie's last writes"
        )
        self._number = found.number
        return max(found.boot, boot)

    async def advance(self, boot: int) -> None:
        """Raises WentBack or Fenced if this bookie must stop."""
        async with self._turn:
            if self._disowned:
                raise Unavailable("the cluster is halted")
            item = await self._store.get(self._key)
            found = await self._not_behind(item)
            if found.process != self._process and found != self._found:
                raise Fenced(
                    f"another process has started as bookie {self._bookie}, on a copy of its folder"
                )
            new = GenerationRecord(number=self._number + 1, boot=boot, process=self._process)
            unchanged = Unchanged(self._key, item.revision if item else 0)
            if not await self._store.transact([unchanged], [Put(self._key, formats.encode(new))]):
                raise Unavailable(f"the generation of bookie {self._bookie} has just changed")
            self.boot = boot
            await self._save(new.number, new.number)

    async def leap(self, boot: int) -> None:
        """Advance so far that no earlier copy of the disk passes for one that has just crashed."""
        await self.advance(boot)
        await self.advance(boot)

    async def disown(self) -> None:
        """Another server has found this etcd to be old, which this bookie had no way to tell.

        What it has counted since its start must not make the newer etcd look old in turn.
        """
        async with self._turn:
            self._disowned = True
            if self._floor > self._first_floor and not self._has_evidence:
                await self._save(self._number, self._first_floor)

    async def _save(self, number: int, floor: int) -> None:
        """A full disk must not stop the deletions that free it, so a failure is only logged."""
        try:
            saved = SavedGeneration(cluster=self._cluster, number=number, floor=floor)
            await self._blocking(self._file.save, saved)
        except OSError as error:
            log.warning("cannot save the bookie's generation: %s", error)
        else:
            self._number, self._floor = number, floor

    async def _not_behind(self, item: Item | None) -> GenerationRecord:
        found = stored(GenerationRecord)(item) if item else GenerationRecord()
        if found.number < self._floor:
            self._has_evidence = True
            raise await halt(self._store, f"bookie {self._bookie} has seen a later state of it")
        return found
