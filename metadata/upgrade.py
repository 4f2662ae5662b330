"""Raising a cluster to the newest format. Until then its servers write only what old ones read."""

from msgspec.structs import replace

from metadata.cluster.halt import check_not_halted
from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.cluster.nodes import Nodes
from metadata.store import Put, Store, Unchanged
from metadata.store.watch_cache import stored
from metadata.topics.lost_partitions import mark_all_used
from tierlog import formats
from tierlog.errors import Invalid, NotFound, Unavailable


def old_servers(nodes: Nodes) -> list[str]:
    """The live ones that cannot read the newest format."""
    return [
        f"{role} {name}"
        for role, live in nodes.live_by_role().items()
        for name, node in live.items()
        if (node.reads_format or 1) < formats.FORMAT
    ]


async def upgrade_cluster(store: Store) -> int:
    """Returns the format that it had.

    An old server that this misses, because it has no lease just now, does no harm: it refuses each
    record of the new format, and rewrites only those that it can hold whole.
    """
    nodes = Nodes(store)
    await nodes.load()
    if old := old_servers(nodes):
        raise Invalid(
            f"these servers run a release that cannot read format {formats.FORMAT}: "
            f"{', '.join(old)}. Upgrade or stop them first"
        )
    if before := await raise_format(store):
        return before
    raise NotFound("no tierlog server has used this metadata store yet")


async def raise_format(store: Store) -> int:
    """The caller knows that no old server runs. Returns the format before, or 0 for no cluster."""
    item = await store.get(CLUSTER_KEY)
    if item is None:
        return 0
    cluster = stored(Cluster)(item)
    if cluster.format < formats.FORMAT:
        await check_not_halted(store)
        await mark_all_used(store)
        put = Put(CLUSTER_KEY, formats.encode(replace(cluster, format=formats.FORMAT)))
        if not await store.transact([Unchanged(CLUSTER_KEY, item.revision)], [put]):
            raise Unavailable("the cluster's record changed meanwhile: try again")
    return cluster.format
