"""Ties a cluster to one object store, so that a mistyped --store cannot split its history."""

from metadata.store import Put, Store
from tierlog import formats
from tierlog.cold.claim import check_claim, check_conditional_writes, claim_store
from tierlog.cold.objects import ObjectStore

ATTACHED_KEY = "bucket"


async def is_attached(store: Store) -> bool:
    return await store.get(ATTACHED_KEY) is not None


async def attach_bucket(store: Store, objects: ObjectStore, cluster_id: str) -> None:
    """Claim the store the first time, and from then on accept no other. Raises UnusableStore."""
    if await is_attached(store):
        await check_claim(objects, cluster_id)
        return
    await claim_store(objects, cluster_id)
    await check_conditional_writes(objects, cluster_id)
    await store.transact([], [Put(ATTACHED_KEY, formats.encode(formats.Stored()))])
