"""Bringing back the tenants, namespaces, users, token hashes and grants. It may be repeated."""

from collections.abc import Iterable

from msgspec.structs import replace

from metadata.cluster.identity import load_cluster
from metadata.store import Delete, Put, Store, list_records
from metadata.tenancy.audit import OK, SERVER, new_entry, put_entry
from metadata.tenancy.tenants import SCOPES, Scope, decode_scope, put_scope, tenant_of
from metadata.topics.topic import TOPICS, Topic
from offloader.backup.tenancy_copy import (
    COPIES_KEY,
    TenancyCopy,
    copies_begun,
    load_tenancy,
    put_copies,
)
from offloader.context import Superseded
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import fetch_document, swap_document
from tierlog.cold.layout import TENANCY_KEY
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Invalid
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import in_parallel


async def restore_tenancy(
    runtime: Runtime, store: Store, objects: ObjectStore, cluster_id: str, used: Iterable[str]
) -> int | None:
    """For a new cluster, whose topics are restored. Returns when the copy was made, if ever.

    `used` are the namespaces that have topics, deleted or not.
    """
    old = await fetch_document(objects, TENANCY_KEY, TenancyCopy)
    empty = TenancyCopy(cluster_id=cluster_id, number=0, copied_ms=0, records={})
    copy = replace(old.document, cluster_id=cluster_id) if old else empty
    # An offloader of the old cluster that is about to write it now fails.
    if not await swap_document(objects, TENANCY_KEY, old, copy):
        raise Superseded(f"the old cluster still writes to {objects.url}: stop it")
    await _load(runtime, store, copy, used, "restore")
    return copy.copied_ms or None


async def catch_up_tenancy(runtime: Runtime, store: Store, objects: ObjectStore) -> int:
    """For a metadata store that comes from a snapshot. Returns when the copy was made."""
    cluster = await load_cluster(store)
    if cluster is None:
        raise Invalid("this metadata store is empty: restore without --tenancy-only")
    await check_claim(objects, cluster.id)
    found = await fetch_document(objects, TENANCY_KEY, TenancyCopy)
    if not found or found.document.number <= copies_begun(await store.get(COPIES_KEY)):
        raise Invalid(f"the metadata store is not behind {objects.url}: nothing to restore")
    await _load(runtime, store, found.document, (), "restore_tenancy")
    return found.document.copied_ms


async def _load(
    runtime: Runtime, store: Store, copy: TenancyCopy, used: Iterable[str], action: str
) -> None:
    present = await load_tenancy(store)
    await in_parallel(store.transact([], [Delete(k)]) for k in present if k not in copy.records)
    await in_parallel(
        store.transact([], [Put(key, value)])
        for key, value in copy.records.items()
        if present.get(key) != value
    )
    live = {topic.namespace for topic in await list_records(store, TOPICS, Topic)}
    for namespace in sorted({*live, *used}):
        for name in (tenant_of(namespace), namespace):
            # The copy and the topics are of different moments. In doubt, keep the topics, and
            # under a new id, so that no grant reaches them by accident.
            known = decode_scope(name, await store.get(SCOPES + name))
            if known is None or (known.scope.deleting and namespace in live):
                scope = Scope(name=name, id=runtime.new_id(), created_ms=runtime.clock.now_ms())
                await store.transact([], [put_scope(scope)])
    entry = new_entry(runtime, SERVER, action, target=copy.cluster_id, outcome=OK)
    await store.transact([], [put_copies(copy.number), put_entry(entry)])
