"""Restore, step by step. test_disaster.py does it with processes and real clients."""

import pytest

from brokers.admin.restoring import RestoredState
from metadata.cluster.bucket import attach_bucket
from metadata.cluster.identity import allocate_producer_ids, join_cluster
from metadata.tenancy.undeleting import undelete_topic
from metadata.topics.topic import delete_topic
from offloader.backup.restore import OFFSET_GAP, Restorer
from offloader.backup.restore.survivors import Consent
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, HOUR_MS, Log, Rig, becomes
from tierlog.cold.backend import UnusableStore
from tierlog.cold.catalog import read_topic
from tierlog.errors import Corrupt, Invalid, OutcomeUnknown


@pytest.fixture
async def new_rig(rig, tmp_path):
    """Makes clusters on `rig`'s bucket, with empty metadata and no node running."""
    rigs = []

    def make():
        rigs.append(Rig(tmp_path / f"restored-{len(rigs)}", rig.backend))
        rigs[-1].clock.shift_ms = rig.clock.shift_ms
        return rigs[-1]

    yield make
    for each in rigs:
        await each.stop()
        await each.store.close()


async def restore(rig, allow_missing=False):
    return await Restorer(rig.runtime, rig.store, rig.objects, RestoredState()).run(
        Consent(allow_missing, hot_tier=True)
    )


async def reopen(rig, log):
    await rig.start()
    await rig.start_offloader()
    return Log(rig, log.topic, log.number)


async def test_the_report_says_up_to_when_each_partition_is_complete(rig, new_rig):
    busy = await rig.create(partitions=2)
    before_ms = rig.clock.now_ms()
    await busy.offload(b"a", b"b")
    await busy.append(b"lost")
    lost_ms = rig.clock.now_ms()
    await rig.pass_time(60_000)
    await busy.partition(1).offload(b"c", evict=True)
    await rig.stop_offloaders()

    first, second = (await restore(new_rig())).partitions

    assert (first.end_offset, first.next_offset) == (2, 2 + OFFSET_GAP)
    assert before_ms <= first.complete_ms <= lost_ms
    assert (second.end_offset, second.next_offset) == (1, 1 + OFFSET_GAP)
    assert second.complete_ms >= lost_ms + 60_000


async def test_no_offset_and_no_producer_id_is_reissued_by_restore_after_restore(rig, new_rig):
    log = await rig.create()
    await log.offload(b"kept")
    offsets, ids = [await log.append(b"lost")], [*await allocate_producer_ids(rig.store, 1)]
    for keeps in (False, True, False):
        await log.rig.stop()
        await restore(new := new_rig())
        log = await reopen(new, log)
        if keeps:
            await log.offload(b"kept too")
        offsets.append(await log.append(b"lost"))
        ids += await allocate_producer_ids(new.store, 1)
    assert offsets == [1, OFFSET_GAP + 1, 2 * OFFSET_GAP + 2, 3 * OFFSET_GAP + 2]
    assert ids == sorted(set(ids))
    assert await log.values() == [b"kept", b"kept too", b"lost"]
    assert [log.manifest.clamp(offset + 1) for offset in offsets[:3]] == [1, 1, offsets[2]]


async def test_what_was_deleted_stays_deleted_and_a_topic_can_still_be_brought_back(rig, new_rig):
    log = await rig.create()
    await log.offload(b"deleted", b"kept")
    await rig.broker.core.partitions.trim(log.topic, 0, 1)
    await becomes(lambda: log.manifest.start_offset, 1)
    await delete_topic(rig.store, "public/default", "events", rig.clock.now_ms())
    await becomes(lambda: read_topic(rig.backend, "public/default", "events"), None)
    await rig.stop()

    [partition] = (await restore(new := new_rig())).partitions

    assert (partition.deleted, partition.start_offset) == (True, 1)
    await undelete_topic(new.store, "public/default", "events")
    assert await (await reopen(new, log)).values() == [b"kept"]


async def test_the_sweep_and_retention_go_on_for_an_idle_partition(rig, new_rig):
    log = await rig.create(retention_ms=10 * DAY_MS)
    await log.offload(b"a")
    await log.offload(b"b", compact=True)
    await rig.stop()
    assert len(log.stored_files()) == 3

    await restore(new := new_rig())
    log = await reopen(new, log)
    await new.pass_time(DAY_MS + HOUR_MS)
    await becomes(log.stored_files, log.listed_files())
    assert await log.values() == [b"a", b"b"]
    await new.pass_time(10 * DAY_MS)
    await becomes(log.listed_files, [])


@pytest.mark.parametrize("key", ["cluster", "/1/manifest.json"])
async def test_an_interrupted_restore_keeps_servers_out_until_it_is_run_again(rig, new_rig, key):
    log = await rig.create(partitions=2)
    await log.offload(b"a")
    await rig.stop()
    new = new_rig()
    new.trap("put_if", key, after=True, error=OutcomeUnknown("the reply is lost"))
    with pytest.raises(OutcomeUnknown):
        await restore(new)
    with pytest.raises(UnusableStore, match="half restored"):
        await attach_bucket(new.store, new.objects, (await join_cluster(new.store, new.runtime)).id)

    ends = [each.next_offset for each in (await restore(new)).partitions]

    assert ends == [1 + OFFSET_GAP, OFFSET_GAP]
    assert await (await reopen(new, log)).values() == [b"a"]


async def test_a_damaged_manifest_stops_the_restore_until_it_is_put_back(rig, new_rig):
    log = await rig.create()
    await log.offload(b"a")
    await rig.stop()
    new, key = new_rig(), log.cold.manifest_key
    manifest = rig.backend.get(key).data
    for harm in (lambda: rig.backend.put(key, manifest[:-9]), lambda: rig.backend.delete([key])):
        harm()
        with pytest.raises(Corrupt, match=key):
            await restore(new)
    rig.backend.put(key, manifest)
    assert (await restore(new)).partitions[0].end_offset == 1


@pytest.mark.parametrize("has_written", [False, True])
async def test_an_old_offloader_that_wakes_up_changes_nothing(rig, new_rig, has_written):
    log = await rig.create()
    await log.offload(b"a")
    paused = rig.trap("put_if", ".parquet", after=has_written)
    await log.seal(b"late")
    await paused.reached.wait()
    await restore(new_rig())
    manifest, files = log.manifest, log.stored_files()

    paused.released.set()

    await rig.problem_with("belongs to another cluster")
    assert (log.manifest, log.stored_files()) == (manifest, files)
    assert await log.values() == [b"a", b"late"]


async def test_a_restore_that_makes_no_sense_is_refused_and_changes_nothing(rig, new_rig, tmp_path):
    await (await rig.create()).offload(b"a")
    await soon(lambda: rig.backend.get("public/default/progress"))
    await rig.stop_offloaders()
    claim = rig.backend.get("cluster")
    with pytest.raises(Invalid, match="already belongs to this cluster"):
        await restore(rig)
    used = new_rig()
    await used.start()
    await used.create("other")
    with pytest.raises(Invalid, match="restore into an empty one"):
        await restore(used)
    assert rig.backend.get("cluster") == claim
    rig.backend.delete(["cluster"])
    with pytest.raises(UnusableStore, match="nothing to restore"):
        await restore(new_rig())


async def test_a_manifest_that_was_rolled_back_stops_the_restore_or_leaves_a_gap(rig, new_rig):
    log = await rig.create()
    await log.offload(b"a")
    old = rig.backend.get(log.cold.manifest_key).data
    await log.offload(b"b")
    await rig.pass_time(60_000)
    await soon(lambda: b",2]" in rig.backend.get("public/default/progress").data)
    await rig.stop()
    rig.backend.put(log.cold.manifest_key, old)
    new = new_rig()
    with pytest.raises(Corrupt, match="was rolled back"):
        await restore(new)

    [partition] = (await restore(new, allow_missing=True)).partitions

    assert (partition.end_offset, partition.next_offset) == (1, 2 + OFFSET_GAP)
