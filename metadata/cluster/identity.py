"""The cluster's identity and format, and the counter behind its producer ids."""

from metadata.store import Put, Store, Unchanged
from metadata.store.watch_cache import WatchCache, stored
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

CLUSTER_KEY = "cluster"
PRODUCER_IDS_KEY = "producer-ids"
_ATTEMPTS_MAX = 16


class Cluster(formats.Stored, frozen=True, kw_only=True):
    """Its `format` is the newest that servers may write. So a release that cannot read that
    format cannot read this record either, and does not start."""

    id: str
    created_ms: int


class ClusterFormat:
    """Follows the cluster's format, which only rises. A lagging view merely writes an older one."""

    def __init__(self, store: Store) -> None:
        self.cache = WatchCache(store, CLUSTER_KEY, stored(Cluster))

    async def start(self, tasks: Tasks) -> None:
        await self.cache.start(tasks)

    @property
    def current(self) -> int:
        cluster = self.cache.values.get("")
        return cluster.format if cluster else 1


class ProducerIds(formats.Stored, frozen=True, kw_only=True):
    next: int = 0


async def load_cluster(store: Store) -> Cluster | None:
    item = await store.get(CLUSTER_KEY)
    return formats.decode(item.value, Cluster, item.key) if item else None


async def join_cluster(store: Store, runtime: Runtime) -> Cluster:
    """The cluster that this store describes. The first node to ask founds it."""
    for _ in range(_ATTEMPTS_MAX):
        if cluster := await load_cluster(store):
            return cluster
        now_ms = runtime.clock.now_ms()
        founded = Cluster(format=formats.FORMAT, id=runtime.new_id(), created_ms=now_ms)
        put = Put(CLUSTER_KEY, formats.encode(founded))
        await store.transact([Unchanged(CLUSTER_KEY, 0)], [put])
    raise Unavailable("the cluster's record keeps changing")


async def next_producer_id(store: Store) -> int:
    """No producer has this id or a higher one yet."""
    return (await _load_producer_ids(store))[0]


async def allocate_producer_ids(store: Store, count: int) -> range:
    for _ in range(_ATTEMPTS_MAX):
        first, revision = await _load_producer_ids(store)
        put = Put(PRODUCER_IDS_KEY, formats.encode(ProducerIds(next=first + count)))
        if await store.transact([Unchanged(PRODUCER_IDS_KEY, revision)], [put]):
            return range(first, first + count)
    raise Unavailable("other brokers keep taking producer ids; try again")


async def _load_producer_ids(store: Store) -> tuple[int, int]:
    item = await store.get(PRODUCER_IDS_KEY)
    if item is None:
        return 0, 0
    return formats.decode(item.value, ProducerIds, item.key).next, item.revision
