"""Manifests that are lost or rolled back: readers fail, nothing is swept, and they are rebuilt."""

from contextlib import suppress
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from metadata.topics.topic import deleted_key
from offloader.backup.rebuild import Loss
from offloader.backup.rebuild_files import is_intact
from offloader.backup.store_admin import StoreAdmin
from offloader.backup.verify import Verifier
from offloader.context import Superseded
from offloader.deletion.sweep import sweep
from offloader.files.eviction import evict
from offloader.scheduling.manifest_checks import LOOKS_PER_ROUND, ManifestChecks
from offloader.view import View
from spark_tiered_reader.view import load_cold
from tests.harness.traces import decoded_object, holding
from tests.harness.waiting import soon
from tests.offloader.erasure.test_erasure import ADA, BOB, erase
from tests.offloader.rig import DAY_MS, becomes, in_memory, on_both_stores
from tierlog.cold.catalog import read_topic
from tierlog.cold.layout import names_key
from tierlog.errors import Corrupt, NotFound
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.runtime.tasks import Tasks


class SparksStore:
    def __init__(self, rig):
        self.url, self._backend = rig.objects.url_of, rig.backend

    def get(self, keys):
        return {key: found.data for key in keys if (found := self._backend.get(key))}


def spark_rows(rig):
    view = load_cold(SparksStore(rig), DEFAULT_NAMESPACE, "events", None)
    return sum(file.rows for part in view.partitions.values() for file in part.files)


async def rebuild(rig, *names, accept_loss=False):
    admin = await StoreAdmin.open(rig.runtime, rig.store, rig.objects)
    return await admin.rebuild(DEFAULT_NAMESPACE, names, accept_loss)


def back_up(rig, prefix=""):
    """Returns a function that puts it back, and takes away what came later."""
    backend = rig.backend
    saved = {key: backend.get(key).data for key in backend.list_keys("") if key.startswith(prefix)}

    def put_back():
        backend.delete([key for key in backend.list_keys("") if key.startswith(prefix)])
        for key, data in saved.items():
            backend.put(key, data)

    return put_back


async def assert_readers_fail(log, cause):
    with pytest.raises(Corrupt, match=cause):
        await log.values()

    def spark_fails():
        with pytest.raises(Corrupt, match=cause):
            spark_rows(log.rig)
        return True

    await soon(spark_fails, ignoring=pytest.fail.Exception)


async def verify(rig, store=None):
    verifier = Verifier(rig.objects, rig.runtime.blocking, store)
    await verifier.survey_store()
    await verifier.check_files()
    return verifier.problems


@on_both_stores
async def test_a_deleted_manifest_fails_every_reader_until_it_is_rebuilt(rig):
    await rig.pass_time(0, check_seconds=0.1)
    log = await rig.create(partitions=2)
    await log.partition(1).offload(b"other", evict=True)
    for value in (b"a", b"b", b"c"):
        await log.offload(value, evict=True)
    rig.backend.delete([log.cold.manifest_key])
    await assert_readers_fail(log, "manifest.json is missing.*tierlog store rebuild")
    await rig.problem_with("public/default/events partition 0")
    with pytest.raises(Corrupt, match="is missing"):
        await log.offload(b"d")
    stored = log.stored_files()
    with pytest.raises(Corrupt, match="is missing"):
        await sweep(rig.context(), log.cold, log.topic)
    assert log.stored_files() == stored and [name[19] for name in stored[:3]] == ["0", "1", "2"]

    [rebuilt] = (await rebuild(rig)).partitions
    assert (rebuilt.partition, rebuilt.written, rebuilt.records, rebuilt.losses) == (0, True, 3, [])
    await log.offload(evict=True)
    assert await log.values() == [b"a", b"b", b"c", b"d"]
    assert spark_rows(rig) == 5
    await becomes(rig.problem, "")
    assert await verify(rig, rig.store) == []
    assert (await rebuild(rig, "events")).partitions == []


@in_memory
async def test_a_deleted_folder_is_counted_and_given_up_only_on_request(rig):
    log = await rig.create(local_retention_ms=DAY_MS)
    await log.offload(b"a", b"b", evict=True)
    await log.offload(b"c", evict=True)
    await log.offload(b"still hot")
    rig.backend.delete(rig.backend.list_keys(log.cold.prefix))
    await assert_readers_fail(log, "is missing")
    assert "is missing" in (await verify(rig))[0]
    with pytest.raises(Corrupt, match="is missing"):
        await log.offload(evict=True)

    [refused] = (await rebuild(rig)).partitions
    assert not refused.written and refused.losses == [Loss(0, 2, 2), Loss(2, 3, None)]
    assert rig.backend.list_keys(log.cold.prefix) == []
    await rebuild(rig, accept_loss=True)
    await becomes(lambda: log.rows("value"), [b"still hot"])
    assert await log.values() == [b"still hot"]
    assert [(gap.first_offset, gap.end_offset) for gap in log.manifest.gaps] == [(0, 2), (2, 3)]


@in_memory
async def test_an_old_manifest_with_the_same_end_does_not_get_the_merged_file_swept(rig):
    log = await rig.create()
    for value in (b"a", b"b"):
        await log.offload(value, evict=True)
    put_back = back_up(rig, log.cold.manifest_key)
    await log.offload(compact=True)
    await rig.pass_time(2 * DAY_MS)
    await becomes(lambda: len(log.stored_files()), 1)
    await log.offload()
    put_back()
    await assert_readers_fail(log, "was rolled back from version")
    with pytest.raises(Corrupt, match="was rolled back"):
        await sweep(rig.context(grace_seconds=0), log.cold, log.topic)
    await rebuild(rig)
    assert await log.values() == log.rows("value") == [b"a", b"b"]


@in_memory
async def test_segments_that_a_rolled_back_manifest_lacks_are_not_evicted(rig):
    log = await rig.create(local_retention_ms=DAY_MS)
    await log.offload(b"a")
    put_back = back_up(rig, log.cold.prefix)
    await log.offload(b"b")
    put_back()
    await log.alter(local_retention_ms=0)
    await rig.problem_with("ends at 1")
    assert (await log.record()).hot_offset == 0
    assert (await rebuild(rig)).partitions[0].losses == []
    await log.offload(evict=True)
    assert log.rows("value") == [b"a", b"b"]


@in_memory
@pytest.mark.parametrize("copy", ["kept", "deleted too"])
async def test_replaced_expired_compacted_and_erased_rows_stay_gone(rig, copy):
    log = await rig.create(cleanup_policy="compact,delete", key_index="true", delete_retention_ms=0)
    await log.offload((b"expired", b"0"), (ADA, b"1"), (b"kept", b"2"), evict=True)
    await erase(log, ADA)
    await log.offload((BOB, b"3"), (b"deleted", b"4"), evict=True)
    await rig.broker.core.partitions.trim(log.topic, 0, 1)
    await log.offload((BOB, b"5"), (b"deleted", None), compact=True)
    await rig.stop_offloaders()
    assert log.rows("offset") == [2, 5] and len(log.stored_files()) > len(log.listed_files())
    rig.backend.delete([log.cold.manifest_key, *([] if copy == "kept" else [log.cold.copy_key])])
    [rebuilt] = (await rebuild(rig)).partitions
    assert rebuilt.written and log.rows("offset") == [2, 5]
    assert await verify(rig, rig.store) == []


@in_memory
async def test_a_damaged_file_is_made_again_from_the_files_that_it_replaced(rig):
    log = await rig.create()
    for value in (b"a", b"b"):
        await log.offload(value, evict=True)
    await log.offload(compact=True)
    key = log.cold.file_key(*log.listed_files())
    rig.backend.put(key, rig.backend.get(key).data[::-1])
    rig.backend.put(log.cold.file_key("stranger.parquet"), b"no Parquet at all")
    assert (await rebuild(rig, "events")).partitions[0].losses == []
    assert await log.values() == [b"a", b"b"]
    with pytest.raises(NotFound, match="typo"):
        await rebuild(rig, "typo")


@in_memory
async def test_a_store_that_is_put_back_stops_the_offloader_and_brings_no_erased_key_back(rig):
    log = await rig.create(key_index="true")
    await log.offload((ADA, b"secret"), (BOB, b"a"), evict=True)
    put_back = back_up(rig)
    await erase(log, ADA)
    await log.offload((BOB, b"lost"), evict=True)
    await rig.stop_offloaders()
    put_back()
    await rig.start_offloader()
    await rig.problem_with("was put back to an earlier time")
    await assert_readers_fail(log, "ends at 2")
    other = await rig.create("other")
    with pytest.raises(Corrupt, match="was put back"):
        await other.offload(b"x", evict=True)

    report = await rebuild(rig)
    assert report.is_behind and report.partitions[0].losses == [Loss(2, 3, None)]
    assert not (await rebuild(rig, accept_loss=True)).is_behind
    assert await log.values() == [b"a"]
    objects = {key: decoded_object(data) for key, data in rig.backend.objects.copy().items()}
    assert not holding(objects, ADA, b"secret")
    await becomes(lambda: other.rows("value"), [b"x"])
    await becomes(rig.problem, "")


@in_memory
async def test_a_rolled_back_names_record_hides_no_partition(rig):
    log = await rig.create()
    await log.offload(b"a")
    put_back = back_up(rig, names_key(DEFAULT_NAMESPACE, "events"))
    await rig.broker.topics.update(DEFAULT_NAMESPACE, "events", lambda t: replace(t, partitions=2))
    log.topic = rig.broker.topics.get(DEFAULT_NAMESPACE, "events")
    await log.partition(1).offload(b"b")
    put_back()
    with pytest.raises(Corrupt, match="lacks partition 1"):
        spark_rows(rig)
    await rebuild(rig)
    assert spark_rows(rig) == 2


@in_memory
async def test_an_offload_writes_no_copy_and_a_round_of_the_patrol_has_a_fixed_cost(rig):
    logs = [await rig.create(f"topic-{number}") for number in range(LOOKS_PER_ROUND + 3)]
    for log in logs:
        await log.offload(b"a")
    rig.calls.clear()
    await logs[0].offload(b"b")
    assert ("put", logs[0].cold.copy_key) not in rig.calls
    await rig.stop_offloaders()
    view, tasks = View(rig.store, lambda *_: None), Tasks()
    await view.start(tasks)
    checks = ManifestChecks(rig.context(), view, lambda _: True)
    rig.calls.clear()
    await checks.round()
    assert len(rig.calls) == LOOKS_PER_ROUND
    await checks.round()
    assert sorted(rig.calls) == sorted(("get", log.cold.manifest_key) for log in logs)
    await tasks.cancel()


@in_memory
async def test_a_store_that_is_put_back_brings_no_purged_topic_back(rig):
    log = await rig.create()
    await log.offload(b"secret", evict=True)
    put_back = back_up(rig)
    await rig.broker.topics.delete(DEFAULT_NAMESPACE, "events")
    await rig.pass_time(DAY_MS)
    await becomes(log.stored_files, [])
    await becomes(lambda: rig.store.get(deleted_key(log.topic)), None)
    await rig.stop_offloaders()
    put_back()
    assert not (await rebuild(rig)).is_behind
    assert read_topic(rig.backend, DEFAULT_NAMESPACE, "events") is None
    await rig.start_offloader()
    await becomes(log.stored_files, [])
    await becomes(lambda: rig.store.get(deleted_key(log.topic)), None)
    assert await verify(rig, rig.store) == []


@in_memory
async def test_an_eviction_during_a_rebuild_costs_no_record(rig):
    log = await rig.create(local_retention_ms=DAY_MS)
    for value in (b"a", b"b"):
        await log.offload(value, evict=True)
    await log.offload(compact=True)
    [merged] = log.listed_files()
    await log.offload(b"c")
    await rig.stop_offloaders()
    rig.backend.delete([log.cold.file_key(merged)])

    async def evict_once_it_has_begun(*args):
        await evict(rig.context(), log.cold.id, 3)
        return await is_intact(*args)

    with patch("offloader.backup.rebuild.is_intact", evict_once_it_has_begun), suppress(Superseded):
        await rebuild(rig)
    assert [each.losses for each in (await rebuild(rig)).partitions] == [[]]
    assert await log.values() == [b"a", b"b", b"c"]
