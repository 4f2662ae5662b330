import asyncio

import pytest

from metadata.store import Delete
from metadata.topics.partitions import partition_key
from metadata.topics.upkeep import SWEEPS
from offloader.context import Superseded
from offloader.deletion import sweep as sweep_module
from offloader.deletion.sweep import sweep
from tests.offloader.rig import DAY_MS, HOUR_MS, becomes, on_both_stores
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import StoreClaim
from tierlog.cold.documents import encode_document
from tierlog.cold.layout import CLAIM_KEY
from tierlog.errors import Corrupt, OutcomeUnknown, TierlogError, Unavailable


async def planned_sweeps(rig):
    return len((await rig.store.range(SWEEPS)).items)


async def test_replaced_files_stay_for_the_grace_period(rig):
    log = await rig.create()
    await log.offload(b"a")
    await rig.pass_time(DAY_MS - HOUR_MS)
    await log.offload(b"b", compact=True)
    await rig.pass_time(HOUR_MS)
    await becomes(lambda: log.manifest.sweeps, 1)
    assert len(log.stored_files()) == 3
    await rig.pass_time(DAY_MS)
    await becomes(log.stored_files, log.listed_files())
    assert log.manifest.replaced == ()
    await becomes(lambda: planned_sweeps(rig), 0)


@on_both_stores
async def test_a_crashed_upload_leaves_nothing_behind(rig):
    await rig.pass_time(0, part_bytes=1, row_group_bytes=1)
    log = await rig.create()
    killed = rig.trap("put_part", after=True)
    await log.seal(b"a")
    await killed.reached.wait()
    await rig.pass_time(0)
    await log.offload()
    assert rig.backend.list_uploads(log.cold.prefix)
    await rig.pass_time(DAY_MS)
    await becomes(lambda: rig.backend.list_uploads(log.cold.prefix), [])
    assert log.rows("value") == [b"a"]


async def sweep_past_a_paused_upload(rig):
    log = await rig.create()
    # The second try of an offload has a fresh name.
    rig.trap("put_if", ".parquet", error=Unavailable("the first try fails"))
    paused = rig.trap("finish_upload", ".parquet", after=True)
    job = asyncio.ensure_future(log.offload(b"a", evict=True))
    await paused.reached.wait()
    await sweep(rig.context(), log.cold, log.topic)
    assert log.stored_files() == []
    paused.released.set()
    await job
    return await log.values()


@on_both_stores
async def test_an_upload_that_was_swept_cannot_be_committed(rig):
    assert await sweep_past_a_paused_upload(rig) == [b"a"]


async def test_a_file_under_the_name_that_an_offload_could_still_get_is_not_swept(rig):
    log = await rig.create()
    paused = rig.trap("put_if", ".parquet", after=True)
    await log.seal(b"a")
    await paused.reached.wait()
    await sweep(rig.context(), log.cold, log.topic)
    [stray] = log.stored_files()
    paused.released.set()
    await log.offload()
    await sweep(rig.context(), log.cold, log.topic)
    assert log.stored_files() == log.listed_files() != [stray]


async def test_without_the_raise_that_upload_would_be_lost(rig, monkeypatch):
    async def no_raise(context, partition, old, over_ms):
        return old

    monkeypatch.setattr(sweep_module, "raise_version", no_raise)
    with pytest.raises(Corrupt, match="is missing"):
        await sweep_past_a_paused_upload(rig)


@pytest.mark.parametrize(
    "doubt", ["raise unconfirmed", "old manifest", "no manifest", "no record", "other cluster"]
)
async def test_in_doubt_nothing_is_deleted(rig, doubt):
    log = await rig.create()
    await log.offload(b"a")
    old_manifest = rig.backend.get(log.cold.manifest_key).data
    await log.offload(b"b", evict=True)
    await rig.stop_offloaders()
    rig.backend.put(log.cold.file_key("stray.parquet"), b"x")
    before = log.stored_files()
    expected: type[TierlogError] = Superseded
    if doubt == "raise unconfirmed":
        rig.trap("put_if", "manifest", after=True, error=(expected := OutcomeUnknown)("lost"))
    elif doubt == "old manifest":
        rig.backend.put(log.cold.manifest_key, old_manifest)
        expected = Corrupt
    elif doubt == "no manifest":
        rig.backend.delete([log.cold.manifest_key])
        expected = Corrupt
    elif doubt == "no record":
        await rig.store.transact([], [Delete(partition_key(log.cold.id))])
        expected = Corrupt
    else:
        rig.backend.put(CLAIM_KEY, encode_document(StoreClaim(cluster_id="another")))
        expected = UnusableStore
    with pytest.raises(expected):
        await sweep(rig.context(), log.cold, log.topic)
    assert log.stored_files() == before
