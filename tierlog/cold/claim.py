"""Which cluster owns a store. Two clusters in one store would sweep away each other's files."""

from tierlog import formats
from tierlog.cold.backend import UnusableStore
from tierlog.cold.documents import encode_document, fetch_document, swap_document
from tierlog.cold.layout import CLAIM_KEY
from tierlog.cold.objects import ObjectStore

_NO_SUCH_VERSION = '"00000000000000000000000000000000"'


class StoreClaim(formats.Stored, frozen=True, kw_only=True):
    cluster_id: str
    restores: int = 0
    restoring: bool = False
    producer_floor: int = 0
    """Every producer id that this cluster issues is at least this."""
    store_id: str = ""
    """Tells two stores apart that one cluster has claimed."""


async def claim_store(objects: ObjectStore, cluster_id: str, store_id: str = "") -> StoreClaim:
    """Take an unclaimed store, or check that it is this cluster's."""
    if await objects.get(CLAIM_KEY) is None:
        claim = StoreClaim(cluster_id=cluster_id, store_id=store_id)
        await swap_document(objects, CLAIM_KEY, None, claim)
    return await check_claim(objects, cluster_id)


async def check_claim(objects: ObjectStore, cluster_id: str) -> StoreClaim:
    found = await fetch_document(objects, CLAIM_KEY, StoreClaim)
    if found is None:
        raise UnusableStore(
            f"{objects.url} is not the store that this cluster has been using: check --store"
        )
    claim = found.document
    if claim.cluster_id != cluster_id:
        raise UnusableStore(
            f"{objects.url} belongs to another cluster ({claim.cluster_id}): choose another "
            "--store or, if that cluster is lost, run `tierlog restore`"
        )
    if claim.restoring:
        raise UnusableStore(f"{objects.url} is half restored: run `tierlog restore` again")
    return claim


async def check_conditional_writes(objects: ObjectStore, cluster_id: str) -> None:
    """Try two writes that must fail. They change nothing if the store lets them through."""
    same = encode_document(await check_claim(objects, cluster_id))
    for version in (None, _NO_SUCH_VERSION):
        if await objects.put_if(CLAIM_KEY, same, version) is not None:
            raise UnusableStore(
                f"{objects.url} has no conditional writes (If-Match and If-None-Match), and "
                "without them offloaders would overwrite each other"
            )
