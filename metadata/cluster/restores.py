"""How the bookies of a lost cluster and `tierlog restore` find each other in an empty store."""

from metadata.store import Put, Store, Unchanged
from metadata.store.watch_cache import stored
from tierlog import formats
from tierlog.errors import Unavailable

WAITING_BOOKIES = "waiting-bookies/"
RESTORE_KEY = "restore"
LEAST_QUORUM_KEY = "least-quorum"
_ATTEMPTS_MAX = 8


class WaitingBookie(formats.Stored, frozen=True, kw_only=True):
    """Lives under the bookie's lease."""

    id: str
    cluster_id: str
    address: str = ""
    """Empty until it has read its journal."""
    damaged: bool = False
    """It may have lost entries that it had confirmed."""
    peers: dict[str, bool]
    """Its cluster's bookies, and whether each was declared lost. Empty if it does not know."""
    least_quorum: int
    """0 if it does not know."""


class Restore(formats.Stored, frozen=True, kw_only=True):
    done: bool = False
    lost_cluster_id: str = ""
    bookies: tuple[str, ...] = ()
    """The bucket has all that counts of their data, so they may drop it and join."""


class LeastQuorum(formats.Stored, frozen=True, kw_only=True):
    """No segment of the cluster has ever had a smaller ack quorum."""

    bookies: int


async def load_restore(store: Store) -> Restore | None:
    item = await store.get(RESTORE_KEY)
    return stored(Restore)(item) if item else None


async def save_restore(store: Store, restore: Restore) -> None:
    await store.transact([], [Put(RESTORE_KEY, formats.encode(restore))])


async def note_quorum(store: Store, bookies: int) -> None:
    """Before a broker writes. By this a restore tells how many bookies it can do without."""
    put = Put(LEAST_QUORUM_KEY, formats.encode(LeastQuorum(bookies=bookies)))
    for _ in range(_ATTEMPTS_MAX):
        item = await store.get(LEAST_QUORUM_KEY)
        if item and stored(LeastQuorum)(item).bookies <= bookies:
            return
        if await store.transact([Unchanged(put.key, item.revision if item else 0)], [put]):
            return
    raise Unavailable(f"{LEAST_QUORUM_KEY} keeps changing")
