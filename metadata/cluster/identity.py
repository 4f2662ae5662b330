"""The cluster's identity and format, and the counter behind its producer ids."""

from metadata.cluster.nodes import stable_hash
from metadata.store import Put, Store, Unchanged, update_record
from metadata.store.watch_cache import WatchCache, stored
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

CLUSTER_KEY = "cluster"
PRODUCER_IDS_KEY = "producer-ids"
PRODUCER_ID_GAP = 2**40
"""A restore skips so many, which is more than a cluster gives out."""
_FOREIGN_IDS = 2**32
"""More than a Kafka cluster gives out."""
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


async def avoid_foreign_producer_ids(store: Store) -> None:
    """A producer that moves here keeps its id. One of ours with the same id would lose batches,
    which a partition takes for the other's retries."""
    first = await _first_own_id(store)

    def raised(old: ProducerIds | None) -> ProducerIds:
        current = old.next if old else 0
        return ProducerIds(next=max(current, current - current % PRODUCER_ID_GAP + first))

    await update_record(store, PRODUCER_IDS_KEY, ProducerIds, raised)


async def _load_producer_ids(store: Store) -> tuple[int, int]:
    item = await store.get(PRODUCER_IDS_KEY)
    if item is None:
        return await _first_own_id(store), 0
    return formats.decode(item.value, ProducerIds, item.key).next, item.revision


async def _first_own_id(store: Store) -> int:
    """Far from Kafka's, and from those of any other cluster."""
    cluster = await load_cluster(store)
    if cluster is None or cluster.format < 2:
        return 0
    return _FOREIGN_IDS + stable_hash(cluster.id) % (PRODUCER_ID_GAP // 4)
