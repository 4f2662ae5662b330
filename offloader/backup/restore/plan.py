"""Taking the bucket over, and fixing what the restore will go by, so that a rerun does the same."""

import contextlib

from msgspec.structs import replace

from metadata.cluster.bucket import is_attached
from metadata.cluster.halt import HALT_KEY
from metadata.cluster.identity import PRODUCER_ID_GAP, join_cluster
from metadata.cluster.nodes import BROKERS
from metadata.cluster.restores import Restore, load_restore, save_restore
from metadata.store import Delete, Store
from metadata.topics.partitions import PARTITIONS
from metadata.topics.topic import TOPICS
from offloader.backup.restore.survivors import Attendance, Consent, gather_bookies
from offloader.backup.tenancy_copy import TenancyCopy
from offloader.context import Superseded
from tierlog import formats
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import StoreClaim
from tierlog.cold.documents import Fetched, encode_document, fetch_document, swap_document
from tierlog.cold.layout import CLAIM_KEY, TENANCY_KEY
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Invalid, OutcomeUnknown, Unavailable
from tierlog.runtime import Runtime

PLAN_KEY = "@admin/restore"
_REPEATS_MAX = 4


class Plan(formats.Stored, frozen=True, kw_only=True):
    lost_cluster_id: str
    began_ms: int
    bookies: tuple[str, ...]
    missing_bookies: tuple[str, ...]
    certain: bool
    """The bucket and these bookies hold all that was acknowledged."""


async def take_over(
    runtime: Runtime, store: Store, objects: ObjectStore, consent: Consent
) -> tuple[Fetched[StoreClaim], Plan, Attendance]:
    """A refusal leaves the bucket as it was."""
    old = await fetch_document(objects, CLAIM_KEY, StoreClaim)
    if old is None:
        raise UnusableStore(f"{objects.url} holds no cluster, so there is nothing to restore")
    await _check_tenancy(objects)
    cluster_id, claim = (await join_cluster(store, runtime)).id, old.document
    is_ours = claim.cluster_id == cluster_id
    if not is_ours:
        await _check_empty(store)
    elif not claim.restoring:
        await _check_unfinished(store, objects)
    plan, bookies = await _plan(runtime, store, objects, claim, is_ours, consent)
    # A server that ran on while its etcd was wiped has halted the empty one.
    await store.transact([], [Delete(HALT_KEY)])
    await save_restore(store, Restore())
    await objects.put(PLAN_KEY, encode_document(plan))
    if is_ours:
        return old, plan, bookies
    new = StoreClaim(
        cluster_id=cluster_id,
        restores=claim.restores + 1,
        restoring=True,
        producer_floor=claim.producer_floor + PRODUCER_ID_GAP,
        store_id=claim.store_id,
    )
    if taken := await swap_document(objects, CLAIM_KEY, old, new):
        return taken, plan, bookies
    raise Superseded(f"another restore has taken {objects.url} over")


async def open_cluster(
    store: Store, objects: ObjectStore, claim: Fetched[StoreClaim], plan: Plan
) -> None:
    """The bookies go last: they drop their data, after which no step could be repeated."""
    if not await swap_document(objects, CLAIM_KEY, claim, replace(claim.document, restoring=False)):
        raise Superseded(f"another restore has taken {objects.url} over")
    await _release_bookies(store, plan)


async def _release_bookies(store: Store, plan: Plan) -> None:
    """A lost reply is settled here: a second run could not print the report any more."""
    done = Restore(done=True, lost_cluster_id=plan.lost_cluster_id, bookies=plan.bookies)
    for _ in range(_REPEATS_MAX):
        with contextlib.suppress(OutcomeUnknown, Unavailable):
            await save_restore(store, done)
            return
    await save_restore(store, done)


async def _check_unfinished(store: Store, objects: ObjectStore) -> None:
    """A run that stopped before its last write is repeated, unless servers have since started."""
    if (noted := await load_restore(store)) and not noted.done:
        if not await is_attached(store):
            return
        if plan := await fetch_document(objects, PLAN_KEY, Plan):
            await _release_bookies(store, plan.document)
    done = ", whose restore is done" if noted else ""
    raise Invalid(
        f"{objects.url} already belongs to this cluster{done}. If its metadata store is an old "
        "snapshot or has lost a key, restore into an empty one"
    )


async def _plan(
    runtime: Runtime,
    store: Store,
    objects: ObjectStore,
    claim: StoreClaim,
    is_ours: bool,
    consent: Consent,
) -> tuple[Plan, Attendance]:
    """A rerun may do with fewer bookies, but not with more: it may have skipped their offsets."""
    began = await fetch_document(objects, PLAN_KEY, Plan) if claim.restoring or is_ours else None
    old = began.document if began else None
    lost_id, planned = (old.lost_cluster_id, old.bookies) if old else (claim.cluster_id, None)
    found = await gather_bookies(runtime, store, lost_id, planned, consent)
    return Plan(
        lost_cluster_id=lost_id,
        began_ms=old.began_ms if old else runtime.clock.now_ms(),
        bookies=tuple(bookie.id for bookie in found.present),
        missing_bookies=tuple(found.missing),
        certain=found.certain and (old is None or old.certain),
    ), found


async def _check_tenancy(objects: ObjectStore) -> None:
    """While the old cluster, if it is alive after all, can still replace a damaged copy."""
    try:
        await fetch_document(objects, TENANCY_KEY, TenancyCopy)
    except Corrupt as error:
        raise Corrupt(
            f"{error}. Put back an earlier version, or delete it and lose the users and quotas"
        ) from None


async def _check_empty(store: Store) -> None:
    pages = [await store.range(prefix, limit=1) for prefix in (TOPICS, PARTITIONS, BROKERS)]
    if await is_attached(store) or any(page.items for page in pages):
        raise Invalid("this metadata store is in use by a cluster: restore into an empty one")
