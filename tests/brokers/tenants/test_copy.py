"""The bucket's copy of the tenants and users: who may replace it, and what a restore does."""

import asyncio

import pytest

from metadata.cluster.bucket import attach_bucket
from metadata.store import Delete, Put
from metadata.tenancy.tenants import load_scope
from offloader.backup.tenancy_copy import TenancyCopy, copy_tenancy, load_tenancy
from offloader.backup.tenancy_restore import catch_up_tenancy
from offloader.backup.verify import Verifier
from offloader.context import Superseded
from tests.brokers.tenants.steps import SHOP, before_next_transaction, create, new_log
from tests.offloader.backup.test_restore import restore
from tests.offloader.rig import becomes
from tierlog.cold.backend import UnusableStore
from tierlog.cold.documents import read_document
from tierlog.cold.layout import TENANCY_KEY
from tierlog.cold.objects import open_objects
from tierlog.errors import Corrupt, Invalid

TOKEN = "tenancy/tokens/ada"


def copied(rig):
    copy = read_document(rig.backend, TENANCY_KEY, TenancyCopy)
    return copy.records if copy else {}


async def issue(rig):
    await rig.store.transact([], [Put(TOKEN, b"hash")])
    await becomes(lambda: TOKEN in copied(rig), True)


async def revoke(rig):
    await rig.store.transact([], [Delete(TOKEN)])


async def snapshot(rig, prefix):
    return {
        item.key: item.value for item in (await rig.store.range(prefix)).items if not item.lease
    }


async def roll_back(rig, records, prefix=""):
    for key in await snapshot(rig, prefix):
        await rig.store.transact([], [Delete(key)])
    for key, value in records.items():
        await rig.store.transact([], [Put(key, value)])


async def test_a_restore_brings_back_what_was_there_and_not_what_was_revoked(rig, new_rig):
    await create(rig, quotas={"topics": 3}, defaults={"segment.ms": "9000"})
    await issue(rig)
    await revoke(rig)
    records = await load_tenancy(rig.store)
    await becomes(lambda: copied(rig), records)
    await rig.stop()

    await (new := new_rig()).store.transact([], [Put(TOKEN, b"left by a first start")])
    assert (await restore(new)).tenancy_ms
    assert await load_tenancy(new.store) == records
    await new.start()
    await new.start_offloader()
    await issue(new)


async def test_topics_that_the_copy_does_not_know_get_a_namespace(rig, new_rig):
    await rig.stop_offloaders()
    rig.trap("put_if", TENANCY_KEY)
    await rig.start_offloader()
    await (await new_log(rig)).offload(b"a")
    await rig.stop()
    assert (await restore(new := new_rig())).tenancy_ms is None
    assert (await load_scope(new.store, SHOP)).scope.name == SHOP


async def test_a_paused_offloader_cannot_put_a_revoked_token_back(rig):
    await issue(rig)
    await rig.stop_offloaders()
    await create(rig)
    trap = rig.trap("put_if", TENANCY_KEY)
    paused = asyncio.ensure_future(copy_tenancy(rig.context()))
    await trap.reached.wait()
    await revoke(rig)
    await copy_tenancy(rig.context())
    trap.released.set()
    with pytest.raises(Superseded):
        await paused
    assert TOKEN not in copied(rig)


async def test_the_old_cluster_cannot_write_the_copy_after_a_restore(rig, new_rig):
    await issue(rig)
    await rig.stop_offloaders()
    await revoke(rig)
    trap = rig.trap("put_if", TENANCY_KEY)
    paused = asyncio.ensure_future(copy_tenancy(rig.context()))
    await trap.reached.wait()
    await restore(new_rig())
    trap.released.set()
    with pytest.raises(Superseded):
        await paused
    with pytest.raises(UnusableStore, match="another cluster"):
        await copy_tenancy(rig.context())
    assert TOKEN in copied(rig)


async def test_a_metadata_store_that_is_wiped_under_an_offloader_leaves_the_copy(rig, monkeypatch):
    await issue(rig)
    context = rig.context()
    await rig.stop()
    await revoke(rig)
    before_next_transaction(rig.store, monkeypatch, "tenancy-copies", lambda: roll_back(rig, {}))
    with pytest.raises(Superseded):
        await copy_tenancy(context)
    with pytest.raises(UnusableStore, match="no longer this cluster's"):
        await copy_tenancy(context)
    assert TOKEN in copied(rig)


async def test_an_old_snapshot_cannot_replace_the_copy_and_is_brought_up_to_date(rig):
    await issue(rig)
    with pytest.raises(Invalid, match="not behind"):
        await catch_up_tenancy(rig.runtime, rig.store, rig.objects)
    old = await snapshot(rig, "tenancy")  # If all of etcd went back, no server would run.
    await revoke(rig)
    await becomes(lambda: TOKEN in copied(rig), False)
    await rig.stop_offloaders()

    await roll_back(rig, old, "tenancy")
    await rig.start_offloader()
    await rig.problem_with("tierlog restore --tenancy-only")
    assert TOKEN not in copied(rig)
    await catch_up_tenancy(rig.runtime, rig.store, rig.objects)
    assert await rig.store.get(TOKEN) is None
    await rig.pass_time(0)
    await issue(rig)


async def test_a_damaged_copy_is_reported_stops_a_restore_and_is_written_again(rig, new_rig):
    await issue(rig)
    await rig.stop_offloaders()
    rig.backend.put(TENANCY_KEY, rig.backend.get(TENANCY_KEY).data.replace(b"ada", b"eve"))
    await (verifier := Verifier(rig.objects, rig.runtime.blocking, None)).survey_store()
    assert [problem for problem in verifier.problems if TENANCY_KEY in problem]
    with pytest.raises(Corrupt, match=TENANCY_KEY):
        await restore(new_rig())
    await copy_tenancy(rig.context())
    assert TOKEN in copied(rig)


async def test_of_two_stores_that_are_claimed_at_once_only_one_is_ever_used(
    bare_rig, tmp_path, monkeypatch
):
    store = bare_rig.store
    first, second = (open_objects(str(tmp_path / name)) for name in ("first", "second"))
    before_next_transaction(store, monkeypatch, "bucket", lambda: attach_bucket(store, first, "c"))
    for _ in range(2):
        with pytest.raises(UnusableStore, match="second is not the store that this cluster took"):
            await attach_bucket(store, second, "c")
    await attach_bucket(store, first, "c")
