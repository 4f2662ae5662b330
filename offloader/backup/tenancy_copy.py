"""The bucket's copy of the tenants, namespaces, users, token hashes and grants.

Copies are numbered, and the metadata store notes each number before the bucket gets it. A store
that is behind the bucket has been wiped or rolled back, and may hold tokens that were revoked.
"""

import contextlib

from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.store import Item, Put, Store, Unchanged, list_items
from metadata.tenancy.tenants import TENANCY
from offloader.context import Context, Superseded
from tierlog import formats
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import decode_document, encode_document
from tierlog.cold.layout import TENANCY_KEY
from tierlog.errors import Corrupt

COPIES_KEY = "tenancy-copies"


class TenancyCopy(formats.Stored, frozen=True, kw_only=True):
    cluster_id: str
    number: int
    copied_ms: int
    records: dict[str, bytes]
    """By their keys in the metadata store."""

    def __repr__(self) -> str:
        return f"TenancyCopy(number={self.number})"


class Copies(formats.Stored, frozen=True, kw_only=True):
    number: int


def copies_begun(item: Item | None) -> int:
    return formats.decode(item.value, Copies, item.key).number if item else 0


def put_copies(number: int) -> Put:
    return Put(COPIES_KEY, formats.encode(Copies(number=number)))


async def load_tenancy(store: Store) -> dict[str, bytes]:
    return {item.key: item.value for item in await list_items(store, TENANCY)}


async def copy_tenancy(context: Context) -> None:
    store, objects, url = context.store, context.objects, context.objects.url_of(TENANCY_KEY)
    # The bucket is read before the metadata, so that an older copy cannot replace a newer one.
    found, old = await objects.get(TENANCY_KEY), None
    with contextlib.suppress(Corrupt):
        old = decode_document(found.data, TenancyCopy, url) if found else None
    cluster, copies = await store.get_many([CLUSTER_KEY, COPIES_KEY])
    if not cluster or formats.decode(cluster.value, Cluster, cluster.key).id != context.cluster_id:
        raise UnusableStore(f"the metadata store is no longer this cluster's, so {url} is kept")
    copied_ms, records = context.now_ms(), await load_tenancy(store)
    if not found and not records:
        return
    if old and old.cluster_id != context.cluster_id:
        raise UnusableStore(f"{url} belongs to another cluster ({old.cluster_id})")
    number = copies_begun(copies)
    if old and old.records == records and old.number <= number:
        return
    if old and old.records != records and old.number > number:
        raise UnusableStore(
            f"{url} is newer than the metadata store, whose users and tokens may be outdated: run "
            "`tierlog restore --tenancy-only`, or delete that object to keep the store's"
        )
    await check_claim(objects, context.cluster_id)
    number = max(number, old.number if old else 0) + 1
    same = [
        Unchanged(CLUSTER_KEY, cluster.revision),
        Unchanged(COPIES_KEY, copies.revision if copies else 0),
    ]
    new = TenancyCopy(
        cluster_id=context.cluster_id, number=number, copied_ms=copied_ms, records=records
    )
    data = await context.runtime.blocking(encode_document, new)
    if not await store.transact(same, [put_copies(number)]) or not await objects.put_if(
        TENANCY_KEY, data, found.version if found else None
    ):
        raise Superseded(f"another offloader is writing {url}")
