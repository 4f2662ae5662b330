"""The storage server."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from bookies.journal.disk import Disk
from bookies.journal.journal import Journal
from bookies.journal.scan import check_unused, scan
from bookies.journal.space import Space, file_bytes_max
from bookies.journal.state import State, StateFile
from bookies.server.collector import Collector
from bookies.server.duplicate_check import outlast_predecessor
from bookies.server.erasure_marks import ErasureMarks
from bookies.server.generation import ADVANCE_SECONDS, Generation
from bookies.server.journal_eraser import JournalEraser
from bookies.server.monitor import BookieMonitor
from bookies.server.peers import KnownPeers
from bookies.server.restore_mode import Waiting, adopted
from bookies.server.service import Service
from metadata.cluster.halt import obey_halt
from metadata.cluster.identity import ClusterFormat, join_cluster, load_cluster
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BOOKIES, LIVE_BOOKIES, BookieNode, BookieRecord, update_bookie
from metadata.cluster.reachability import REACHES_METADATA, reaches_metadata
from metadata.store import Store, WentBack
from metadata.store.watch_cache import WatchCache, stored
from tierlog.errors import Fenced, Invalid, TierlogError, Unavailable
from tierlog.formats import FORMAT
from tierlog.runtime import Runtime
from tierlog.runtime.network import join_address
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.tasks import Signal, Tasks

_REPORT_SECONDS = 1.0
_STOP_SECONDS_MAX = 5.0
_LEAP_SECONDS_MAX = 2.0


@dataclass(frozen=True, kw_only=True)
class BookieConfig:
    host: str = "127.0.0.1"
    advertise: str = ""
    port: int = 3181
    zone: str = ""
    capacity_bytes: int = 0
    """0 for all that the disk has."""
    lease_seconds: int = 4
    collect_seconds: float = 3.0
    restore_advice: str = ""
    """If given, a bookie whose metadata is lost fails with this, in place of waiting."""


class Bookie:
    """`stop` is safe after a failed `start`, and closes the disk."""

    id: str
    address: str
    _generation: Generation

    def __init__(self, runtime: Runtime, store: Store, disk: Disk, config: BookieConfig) -> None:
        self.tasks = Tasks()
        self.monitor = BookieMonitor(runtime.clock, self._declared_lost)
        self._runtime = runtime
        self._store = store
        self._disk = disk
        self._config = config
        self._server = RpcServer(runtime, self.tasks)
        self._records = WatchCache(store, BOOKIES, stored(BookieRecord))
        self._format = ClusterFormat(store)
        self._collect_now = Signal()
        self._journal: Journal | None = None
        self._membership: Membership[BookieNode] | None = None

    async def start(self) -> None:
        config = self._config
        try:
            journal = self._journal = await self._open_journal()
        except OSError as error:
            raise Unavailable(f"cannot use the data folder: {error}") from error
        self._writing = self.tasks.spawn(journal.run())
        self.tasks.spawn(journal.trash.run())
        space = Space(self._runtime, self._disk, journal, config.capacity_bytes)
        await space.measure()
        marks = ErasureMarks(self._store)
        await marks.cache.start(self.tasks)
        collector = Collector(self._runtime, self._store, journal, space, marks, self._generation)
        # First, so that a start on an old etcd leaves the generation fit for the newer one.
        await collector.forget_dropped()
        await self._generation.leap(journal.state.boot)
        eraser = JournalEraser(self._runtime, self.tasks, self._disk, journal, collector, marks)
        Service(journal, space, marks, self._declared_lost).serve(self._server, eraser)
        self._server.handle(REACHES_METADATA, functools.partial(reaches_metadata, self._store))
        port = await self._server.listen(config.host, config.port)
        self.address = join_address(config.advertise or config.host, port)
        await self._unlist_predecessors()
        await update_bookie(self._store, self.id, self._registered)
        cluster_id = journal.state.cluster
        peers = KnownPeers(self._runtime, self._store, self._disk, cluster_id, self._records)
        await peers.start(self.tasks)
        node = self._describe(journal, space)
        membership = self._membership = Membership(
            self._runtime, self._store, self.tasks, node, config.lease_seconds
        )
        await membership.join(LIVE_BOOKIES + self.id)
        self._every(
            _REPORT_SECONDS, lambda: self._report(journal, space, membership), journal.changed
        )
        self._every(config.collect_seconds, eraser.catch_up)
        self._every(config.collect_seconds, collector.collect, self._collect_now)
        self._every(ADVANCE_SECONDS, lambda: self._generation.advance(journal.state.boot))
        self.monitor.started = (journal, space, membership)

    async def stop(self) -> None:
        self._server.close()
        if self._membership:
            await self._membership.leave()
        if self._journal:
            self._journal.finish()
            await asyncio.wait([self._writing], timeout=_STOP_SECONDS_MAX)
        if self._journal and self._membership:
            with contextlib.suppress(TierlogError, TimeoutError):
                async with asyncio.timeout(_LEAP_SECONDS_MAX):
                    await self._generation.leap(self._journal.state.boot)
        await self.tasks.cancel()
        self._disk.close()

    def _every(
        self, seconds: float, step: Callable[[], Awaitable[None]], wake: Signal | None = None
    ) -> None:
        """A step that finds the metadata old, or this bookie replaced, stops the bookie."""

        @functools.wraps(step)
        async def guarded() -> None:
            try:
                await step()
            except (WentBack, Fenced) as error:
                self.tasks.fail(error)

        self.tasks.every(seconds, guarded, wake)

    async def _open_journal(self) -> Journal:
        state_file = StateFile(self._disk)
        state = await self._runtime.blocking(state_file.load)
        if state is None:
            await self._runtime.blocking(check_unused, self._disk)
            founded = await join_cluster(self._store, self._runtime)
            state = State(bookie=self._runtime.new_id(), cluster=founded.id)
        self.id = state.bookie
        cluster = await load_cluster(self._store)
        if cluster is None or cluster.id != state.cluster:
            state = await adopted(self._store, state) or await self._await_restore(state)
            await self._runtime.blocking(state_file.save, state)
        await self._records.start(self.tasks)
        if self._declared_lost():
            raise Invalid(f"bookie {self.id} was declared lost: start with an empty data folder")
        self._generation = Generation(self._runtime, self._store, self._disk, state)
        await obey_halt(self._store, self.tasks, self._generation.disown)
        state = await self._resume(state)
        scanned = await self._runtime.blocking(scan, self._disk, state)
        file_bytes = file_bytes_max(self._config.capacity_bytes)
        await self._format.start(self.tasks)
        format_now = functools.partial(self._format_of, state.cluster)
        journal = Journal(self._runtime, self._disk, state_file, scanned, file_bytes, format_now)
        await journal.boot()
        return journal

    def _format_of(self, cluster_id: str) -> int:
        """The metadata may have been replaced by that of a newer cluster."""
        cluster = self._format.cache.values.get("")
        return cluster.format if cluster and cluster.id == cluster_id else 1

    async def _await_restore(self, state: State) -> State:
        config = self._config
        if config.restore_advice:
            raise Invalid(
                f"the journal belongs to cluster {state.cluster}, whose metadata is gone; its data "
                f"is untouched. {config.restore_advice}"
            )
        waiting = Waiting(self._runtime, self._store, self._disk, state)
        try:
            await waiting.start(config.host, config.port, config.advertise)
            self.monitor.starting = "the bookie waits for `tierlog restore`"
            return await waiting.until_adopted()
        finally:
            await waiting.stop()

    async def _resume(self, state: State) -> State:
        """Make sure that this folder is the bookie's only one, and note what it may have missed."""
        runtime, store, config = self._runtime, self._store, self._config
        host = config.advertise or config.host
        await outlast_predecessor(runtime, store, self.tasks, self.id, host, config.lease_seconds)
        if missed := await self._generation.resume(state.boot):
            return replace(state, boot=missed, corrupt_through=missed)
        return state

    async def _unlist_predecessors(self) -> None:
        """A wiped bookie's lease outlives it, and one segment could get both its identities."""
        for record in list(self._records.values.values()):
            if record.address == self.address and record.id != self.id:
                item = await self._store.get(LIVE_BOOKIES + record.id)
                if item:
                    await self._store.revoke_lease(item.lease)

    def _declared_lost(self) -> bool:
        record = self._records.values.get(self.id)
        return record is not None and record.state == "lost"

    def _registered(self, old: BookieRecord | None) -> BookieRecord:
        new = BookieRecord(id=self.id, address=self.address, zone=self._config.zone)
        return replace(new, state=old.state) if old else new

    def _describe(self, journal: Journal, space: Space) -> BookieNode:
        problem = journal.problem or ("its disk is full" if space.full else "")
        return BookieNode(
            reads_format=FORMAT,
            id=self.id,
            address=self.address,
            zone=self._config.zone,
            boot=journal.state.boot,
            used_bytes=_rounded(space.used_bytes),
            free_bytes=_rounded(space.free_bytes),
            read_only=bool(problem),
            damaged_through=max(journal.state.torn_through, journal.corrupt_through),
            problem=problem,
        )

    async def _report(
        self, journal: Journal, space: Space, membership: Membership[BookieNode]
    ) -> None:
        await space.measure()
        if space.full:
            self._collect_now.set()
        while self._generation.boot != journal.state.boot:
            await self._generation.advance(journal.state.boot)
        membership.publish(self._describe(journal, space))


def _rounded(count: int) -> int:
    """To about one per cent, so that not every write to the disk is one to etcd."""
    dropped_bits = max(count.bit_length() - 8, 0)
    return count >> dropped_bits << dropped_bits
