"""A bookie whose cluster has lost its metadata. It takes no writes, and lets a restore read it.

Once a restore has put all that counts of its data in the bucket, it joins the new cluster, empty.
"""

import asyncio
import contextlib
import logging
from bisect import bisect_right

from msgspec.structs import replace

from bookies import protocol
from bookies.journal.disk import Disk
from bookies.journal.index import Index
from bookies.journal.reads import read_places
from bookies.journal.scan import scan
from bookies.journal.state import State
from bookies.protocol import Holding, ListSegments, Read, Request
from bookies.server.peers import load_peers
from metadata.cluster.bucket import is_attached
from metadata.cluster.identity import load_cluster
from metadata.cluster.membership import Membership
from metadata.cluster.restores import WAITING_BOOKIES, WaitingBookie, load_restore
from metadata.store import Store
from tierlog.errors import Corrupt, Invalid, Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.network import join_address
from tierlog.runtime.rpc import Pieces
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.tasks import Tasks

_POLL_SECONDS = 0.25
_LEASE_SECONDS = 10
_HOLDINGS_MAX = 5000
log = logging.getLogger(__name__)


async def adopted(store: Store, state: State) -> State | None:
    """The folder's state in the cluster that `store` describes, or None until it is restored.

    Raises Invalid if that cluster has not taken this bookie's data, and never will.
    """
    # In this order, since a restore notes its start before any server can attach.
    in_use, restore = await is_attached(store), await load_restore(store)
    if not (restore.done if restore else in_use) or not (cluster := await load_cluster(store)):
        return None
    if restore and restore.lost_cluster_id == state.cluster and state.bookie in restore.bookies:
        # The next scan deletes the journal files, which this no longer lists.
        return replace(state, cluster=cluster.id, files=(), torn_through=0, corrupt_through=0)
    raise Invalid(
        f"the data folder belongs to cluster {state.cluster}, and the metadata to cluster "
        f"{cluster.id}; its data is untouched"
    )


class Waiting:
    """`stop` is safe after a failed `start`."""

    def __init__(self, runtime: Runtime, store: Store, disk: Disk, state: State) -> None:
        self._runtime = runtime
        self._store = store
        self._disk = disk
        self._state = state
        self._index = Index()
        self._ids: list[str] = []
        self._tasks = Tasks()
        self._server = RpcServer(runtime, self._tasks)
        self._membership: Membership[WaitingBookie] | None = None

    async def start(self, host: str, port: int, advertise: str = "") -> None:
        """It shows itself before the long scan, so that no restore goes ahead without it."""
        runtime, disk, state = self._runtime, self._disk, self._state
        saved = await runtime.blocking(load_peers, disk, state.cluster)
        record = WaitingBookie(
            id=state.bookie,
            cluster_id=state.cluster,
            peers=saved.peers if saved else {},
            least_quorum=saved.least_quorum if saved else 0,
        )
        self._membership = Membership(runtime, self._store, self._tasks, record, _LEASE_SECONDS)
        await self._membership.join(WAITING_BOOKIES + state.bookie)
        state, self._index = await runtime.blocking(scan, disk, state)
        self._ids = sorted(self._index)
        self._server.handle(protocol.LIST_SEGMENTS, self._list)
        self._server.handle(protocol.READ, self._read)
        address = join_address(advertise or host, await self._server.listen(host, port))
        self._membership.publish(
            replace(record, address=address, damaged=state.corrupt_through > 0)
        )

    async def until_adopted(self) -> State:
        log.warning(
            "the metadata does not know this bookie's cluster %s. It takes no writes, and waits "
            "for `tierlog restore`. If --metadata is wrong, correct that: its data is untouched",
            self._state.cluster,
        )
        while True:
            with contextlib.suppress(Unavailable):
                if state := await adopted(self._store, self._state):
                    return state
            await asyncio.sleep(_POLL_SECONDS)

    async def stop(self) -> None:
        self._server.close()
        if self._membership:
            await self._membership.leave()
        await self._tasks.cancel()

    async def _list(self, request: ListSegments) -> list[Holding]:
        self._check(request)
        first = bisect_right(self._ids, request.after)
        replicas = (self._index[each] for each in self._ids[first : first + _HOLDINGS_MAX])
        return [Holding(replica.segment, replica.ranges()) for replica in replicas]

    async def _read(self, request: Read) -> Pieces:
        self._check(request)
        bytes_max = min(request.bytes_max, protocol.READ_BYTES_MAX)
        places = self._index.of(request.segment).run(request.offset, request.end_offset, bytes_max)
        try:
            entries = (
                await self._runtime.blocking(read_places, self._disk, places) if places else []
            )
        except OSError as error:
            raise Unavailable(f"cannot read the journal: {error}") from error
        if not entries:
            raise Corrupt(f"offset {request.offset} is unreadable on this bookie: restart it")
        return Pieces([memoryview(b"".join(entry.encoded for entry in entries))])

    def _check(self, request: Request) -> None:
        if request.bookie != self._state.bookie:
            raise Unavailable(f"another bookie now has the address of {request.bookie}")
