"""A bookie's own copy of who its peers are. Without etcd, nothing else says that one is missing."""

from msgspec.structs import replace

from bookies.journal.disk import Disk
from bookies.journal.state import SavedPeers, TwinFile
from metadata.cluster.nodes import BookieRecord
from metadata.cluster.restores import LEAST_QUORUM_KEY, LeastQuorum
from metadata.store import Store
from metadata.store.watch_cache import WatchCache, stored
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal, Tasks

COPIES = ("roster-a", "roster-b")
_RETRY_SECONDS = 30.0


def load_peers(disk: Disk, cluster_id: str) -> SavedPeers | None:
    saved = TwinFile(disk, SavedPeers, COPIES).load()
    return saved if saved and saved.cluster == cluster_id else None


class KnownPeers:
    """It forgets nothing, so an etcd that has gone back takes nothing out of it."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        disk: Disk,
        cluster_id: str,
        records: WatchCache[BookieRecord],
    ) -> None:
        self._blocking = runtime.blocking
        self._file = TwinFile(disk, SavedPeers, COPIES)
        self._saved = SavedPeers(cluster=cluster_id, peers={})
        self._records = records
        self._quorum = WatchCache(store, LEAST_QUORUM_KEY, stored(LeastQuorum))
        self._changed = Signal()

    async def start(self, tasks: Tasks) -> None:
        saved = await self._blocking(self._file.load)
        if saved and saved.cluster == self._saved.cluster:
            self._saved = saved
        await self._quorum.start(tasks)
        for cache in (self._records, self._quorum):
            cache.listeners.append(lambda *_: self._changed.set())
        tasks.every(_RETRY_SECONDS, self._save, self._changed)

    async def _save(self) -> None:
        old = self._saved
        lost = {bookie: record.state == "lost" for bookie, record in self._records.values.items()}
        quorums = [old.least_quorum, *(each.bookies for each in self._quorum.values.values())]
        new = replace(
            old,
            peers=old.peers | lost | {bookie: True for bookie in old.peers if old.peers[bookie]},
            least_quorum=min(filter(None, quorums), default=0),
        )
        if new != old:
            try:
                await self._blocking(self._file.save, new)
            except OSError as error:
                raise Unavailable(f"cannot save the list of bookies: {error}") from error
            self._saved = new
