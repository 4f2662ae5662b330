"""Ties a cluster to one object store, so that a mistyped --store cannot split its history."""

import secrets

from metadata.store import Put, Store, Unchanged
from tierlog import formats
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import StoreClaim, check_claim, check_conditional_writes, claim_store
from tierlog.cold.objects import ObjectStore

ATTACHED_KEY = "bucket"


class Attached(formats.Stored, frozen=True, kw_only=True):
    store_id: str = ""


async def is_attached(store: Store) -> bool:
    return await store.get(ATTACHED_KEY) is not None


async def attach_bucket(
    store: Store, objects: ObjectStore, cluster_id: str, fresh_id: str = ""
) -> StoreClaim:
    """Claim the store the first time, and from then on accept no other. Raises UnusableStore.

    Servers that start together may each claim another store. The first to record its own wins.
    """
    if not await is_attached(store):
        claim = await claim_store(objects, cluster_id, fresh_id or secrets.token_hex(16))
        await check_conditional_writes(objects, cluster_id)
        put = Put(ATTACHED_KEY, formats.encode(Attached(store_id=claim.store_id)))
        if await store.transact([Unchanged(ATTACHED_KEY, 0)], [put]):
            return claim
    claim, item = await check_claim(objects, cluster_id), await store.get(ATTACHED_KEY)
    if not item or formats.decode(item.value, Attached, item.key).store_id != claim.store_id:
        raise UnusableStore(
            f"{objects.url} is not the store that this cluster took first: check --store"
        )
    return claim
