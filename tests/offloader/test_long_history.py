"""A partition with far more files than its manifest lists, through real servers."""

import sys

import pytest

from offloader.deletion.sweep import sweep
from tests.offloader.backup.test_rebuild import rebuild
from tests.offloader.backup.test_verify import flip, verify
from tests.offloader.erasure.test_erasure import begin, erase, finish
from tests.offloader.rig import DAY_MS, becomes, in_memory
from tests.tierlog.cold.building import unfolded, walk, write_manifest
from tierlog.cold.backend import MissingObject
from tierlog.cold.key_runs import SLOT_BITS
from tierlog.cold.manifest import Page
from tierlog.errors import Corrupt
from tierlog.records.keys import hash_key
from tierlog.records.plain import Record

UNMERGED = {"page_files": 2, "file_bytes": 1}
FILES = 24


async def long_log(rig, config=UNMERGED, **settings):
    await rig.pass_time(0, **config)
    log = await rig.create(**settings)
    for n in range(FILES):
        await log.offload(Record(b"%d" % (n % 10), b"%d" % n, timestamp=1000 + n), evict=True)
    return log


def named(log):
    manifest = log.stored_manifest
    listed = [*walk(log.rig.backend, log.cold, manifest.files), *manifest.key_runs]
    return sorted([log.cold.manifest_key, *(log.cold.file_key(each.name) for each in listed)])


def stored(log):
    return sorted(log.rig.backend.list_keys(log.cold.prefix))


@in_memory
async def test_reads_seeks_and_retention_go_through_pages(rig):
    log = await long_log(rig)
    assert len(log.stored_manifest.files) <= 6
    assert await log.values() == [b"%d" % n for n in range(FILES)]
    assert [record.offset for record in await log.consume(13, 14)] == [13]
    await log.alter(retention_bytes=sum(file.size_bytes for file in log.manifest.files[-9:]))
    await becomes(lambda: log.rows("offset"), list(range(FILES - 9, FILES)))
    await rig.pass_time(DAY_MS + 1000, **UNMERGED)
    await becomes(lambda: stored(log), named(log))
    assert await log.values() == [b"%d" % n for n in range(FILES - 9, FILES)]


@in_memory
async def test_a_sweep_lists_only_where_something_changed(rig):
    log = await long_log(rig)
    await rig.pass_time(DAY_MS + 1000, **UNMERGED)
    await becomes(lambda: log.stored_manifest.sweeps, 1)
    before = stored(log)
    killed = rig.trap("put_if", ".parquet", after=True)
    await log.seal(b"last")
    await killed.reached.wait()
    (orphan,) = set(stored(log)) - set(before)
    await rig.pass_time(0, **UNMERGED)
    await log.offload(evict=True)
    rig.calls.clear()
    await rig.pass_time(DAY_MS + 1000, **UNMERGED)
    await becomes(lambda: orphan in stored(log), False)
    assert stored(log) == named(log)
    assert ("list_keys", log.cold.prefix) not in rig.calls
    assert sum(target.endswith(".page") for _, target in rig.calls) <= 2


@in_memory
async def test_a_sweep_deletes_nothing_while_a_page_is_lost(rig):
    log = await long_log(rig)
    await rig.stop_offloaders()
    page = log.stored_manifest.files[0]
    rig.backend.delete([log.cold.file_key(page.name)])
    before = stored(log)
    with pytest.raises(MissingObject, match=page.name):
        await sweep(rig.context(), log.cold, log.topic)
    assert stored(log) == before


@in_memory
async def test_a_lost_page_fails_its_readers_and_is_rebuilt_from_the_files(rig):
    log = await long_log(rig)
    await rig.stop_offloaders()
    rows, page = log.rows("offset", "value"), log.stored_manifest.files[0]
    rig.backend.delete([log.cold.file_key(page.name)])
    with pytest.raises(Corrupt, match=page.name):
        await log.values()
    assert page.name in str((await verify(rig, rig.store)).problems)
    await rebuild(rig)
    assert log.rows("offset", "value") == rows
    assert not (await verify(rig, rig.store)).problems
    assert len(await log.values()) == FILES


def runs_with(log, key):
    top = (hash_key(key) >> SLOT_BITS).to_bytes(5, sys.byteorder)
    everything = (log.rig.backend.objects | log.rig.backend.deleted).keys()
    runs = [name for name in everything if name.endswith(".keys")]
    data = {name: log.rig.backend.get(name) for name in runs}
    assert all(data.values()), "a deleted run is still to be had"
    return [name for name, found in data.items() if top in found.data]


@in_memory
async def test_an_erasure_reaches_pages_and_key_runs(rig):
    log = await long_log(rig, key_index="true")
    await becomes(lambda: log.manifest.key_runs[-1].end_offset > FILES - 6, True)
    assert runs_with(log, b"3")
    await erase(log, b"3")
    assert log.rows("offset") == [n for n in range(FILES) if n % 10 != 3]
    assert not runs_with(log, b"3")
    assert runs_with(log, b"4")


@in_memory
async def test_a_search_goes_through_pages_and_sweeps_a_stretch_at_a_time(rig):
    rig.backend.versioned = True
    log = await long_log(rig, UNMERGED | {"stretch_files": 5, "step_bytes": 1})
    needed = log.cold.file_key(log.listed_files()[9])
    rig.calls.clear()
    last_sweep = rig.trap("list_deleted", log.cold.prefix)
    erasure_id = await begin(log, b"3")
    await last_sweep.reached.wait()
    assert log.rows("offset") == [n for n in range(FILES) if n % 10 != 3]
    assert stored(log) == named(log)
    assert ("list_keys", log.cold.prefix) not in rig.calls
    rig.backend.delete([needed])
    last_sweep.released.set()
    await finish(log, erasure_id)
    assert [each.key for each in rig.backend.list_deleted(log.cold.prefix)] == [needed]


@in_memory
async def test_verify_finds_a_damaged_key_run(rig):
    log = await long_log(rig, key_index="true")
    await rig.stop_offloaders()
    key = log.cold.file_key(log.manifest.key_runs[0].name)
    rig.backend.put(key, flip(rig.backend.get(key).data))
    assert key in str((await verify(rig, rig.store)).problems)


@in_memory
async def test_compaction_and_merging_reach_into_pages(rig):
    log = await long_log(rig)
    await log.alter(cleanup_policy="compact")
    await rig.pass_time(0, page_files=2)
    await log.offload(compact=True)
    assert log.rows("offset") == list(range(FILES - 10, FILES))
    assert len(log.manifest.files) < 5
    await rig.pass_time(DAY_MS + 1000)
    await becomes(lambda: stored(log), named(log))


@in_memory
async def test_a_manifest_of_format_1_gets_pages_and_keeps_its_files(rig):
    log = await long_log(rig, {"file_bytes": 1})
    await rig.stop_offloaders()
    old = log.stored_manifest
    fields = {"cluster_id": old.cluster_id, "version": old.version + 1}
    write_manifest(rig.backend, log.cold, old.files, **fields)
    assert rig.backend.get(log.cold.manifest_key).data.count(b'"format":1') == 1
    await rig.pass_time(0, **UNMERGED)
    await log.offload(b"next")
    assert isinstance(log.stored_manifest.files[0], Page)
    assert unfolded(rig.backend, log.cold, log.stored_manifest).files[:FILES] == old.files
    assert log.stored_files() == log.listed_files()


@in_memory
async def test_the_parts_of_an_upload_are_equal_but_for_the_last(rig, monkeypatch):
    sizes, put_part = [], rig.backend.put_part

    def noting(upload, number, data):
        sizes.append(len(data))
        return put_part(upload, number, data)

    monkeypatch.setattr(rig.backend, "put_part", noting)
    await rig.pass_time(0, part_bytes=1000, row_group_bytes=300)
    log = await rig.create()
    values = [bytes(range(n)) for n in range(200)]
    for first in range(0, len(values), 10):
        await log.append(*values[first : first + 10])
    await log.offload()
    assert log.rows("value") == values
    assert len(sizes) > 3
    assert set(sizes[:-1]) == {1000}
    assert 0 < sizes[-1] <= 1000
