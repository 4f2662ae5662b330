"""Servers that are pointed at a copy of the store, or at the same store by another name."""

import shutil

import pytest

from brokers.ownership import store_check
from brokers.ownership.store_check import StoreCheck
from metadata.cluster.store_location import load_place
from offloader.backup.store_admin import StoreAdmin
from offloader.catalog import store_stamps
from offloader.context import StoreGuard, Superseded
from offloader.files.eviction import evict
from tests.offloader.rig import DAY_MS, in_memory
from tests.tierlog.cold.memory import MemoryBackend
from tierlog.cold.backend import UnusableStore
from tierlog.cold.objects import ObjectStore, open_backend
from tierlog.errors import Invalid
from tierlog.runtime.tasks import Tasks


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(store_stamps, "BROKER_WAIT_SECONDS", 0)
    monkeypatch.setattr(store_check, "OFFLOADER_WAIT_SECONDS", 0)


def in_memory_at(location, objects):
    backend = MemoryBackend()
    backend.location, backend.objects = location, objects
    return backend


def point_at(rig, backend):
    """For the servers that start from now on."""
    rig.backend, rig.objects = backend, ObjectStore(backend, rig.runtime.blocking)


async def check_as_a_broker(rig):
    check, tasks = StoreCheck(rig.runtime, rig.store, rig.objects), Tasks()
    try:
        await check.start(tasks)
    finally:
        await tasks.cancel()
    return check.problem


async def move(rig, even_if_incomplete=False):
    admin = await StoreAdmin.open(rig.runtime, rig.store, rig.objects)
    return await admin.move(even_if_incomplete)


@in_memory
@pytest.mark.parametrize("location", ["memory://copy", MemoryBackend.location])
async def test_an_offloader_refuses_a_copy_even_under_the_same_name(rig, location):
    log = await rig.create()
    await log.offload(b"a", evict=True)
    await rig.stop_offloaders()
    point_at(rig, in_memory_at(location, dict(rig.backend.objects)))
    with pytest.raises(UnusableStore, match=r"does not see what is written .* one is a copy"):
        await rig.start_offloader()
    assert rig.backend.list_keys("@probes/") == []


@in_memory
async def test_with_nobody_to_ask_only_a_known_location_is_taken(rig):
    await rig.stop()
    original = rig.backend
    point_at(rig, in_memory_at("memory://copy", dict(original.objects)))
    for start in (rig.start_offloader, lambda: check_as_a_broker(rig)):
        with pytest.raises(UnusableStore, match=r"may be a copy.*tierlog store move"):
            await start()
    point_at(rig, original)
    await rig.start_offloader()


@in_memory
async def test_a_broker_refuses_a_copy_that_the_next_stamp_does_not_reach(rig):
    point_at(rig, in_memory_at("memory://copy", dict(rig.backend.objects)))
    with pytest.raises(UnusableStore, match="may be a copy"):
        await check_as_a_broker(rig)


@in_memory
async def test_the_same_store_by_other_names_is_taken_and_remembered(rig):
    log, objects = await rig.create(), rig.backend.objects
    await rig.broker.store_check.start(rig.broker.tasks)
    point_at(rig, in_memory_at("memory://for-brokers", objects))
    assert await check_as_a_broker(rig) == ""
    await rig.stop_offloaders()
    point_at(rig, in_memory_at("memory://for-offloaders", objects))
    await rig.start_offloader()
    await log.offload(b"a", evict=True)
    assert await log.values() == [b"a"]
    assert len((await load_place(rig.store))[0].locations) == 3


async def test_a_link_to_the_folder_needs_nobody_to_vouch_for_it(rig, tmp_path):
    await rig.stop()
    (tmp_path / "link").symlink_to(tmp_path / "cold")
    point_at(rig, open_backend(f"file://{tmp_path}/link/../link/"))
    await rig.start_offloader()
    assert await check_as_a_broker(rig) == ""


def test_one_url_behind_two_endpoints_is_two_locations(s3, monkeypatch):
    first = open_backend(s3)
    assert open_backend(s3 + "/").is_at([first.location])
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://name:secret@127.0.0.1:1")
    second = open_backend(s3)
    assert not second.is_at([first.location]) and "secret" not in second.location


async def test_a_move_takes_only_a_whole_copy_and_fences_the_old_place(rig, tmp_path):
    log = await rig.create(local_retention_ms=DAY_MS)
    await log.offload(b"a", evict=True)
    old, old_context = rig.backend, rig.context()
    shutil.copytree(tmp_path / "cold", tmp_path / "new")
    await log.offload(b"b")
    point_at(rig, open_backend(str(tmp_path / "new")))
    with pytest.raises(Invalid, match="an offloader is running"):
        await move(rig)
    await rig.stop_offloaders()
    ends_early, is_old = await move(rig)
    assert "ends at 1" in ends_early and "before the offloaders' last writes" in is_old

    shutil.copytree(tmp_path / "cold", tmp_path / "new", dirs_exist_ok=True)
    key = log.cold.file_key(log.listed_files()[0])
    rig.backend.delete([key])
    assert await move(rig) == [f"{rig.objects.url_of(key)} is missing"]
    rig.backend.put(key, old.get(key).data)
    assert await move(rig) == []
    assert old_context.guard == StoreGuard()
    with pytest.raises(Superseded, match="has been moved"):
        await evict(old_context, log.cold.id, 2)
    with pytest.raises(UnusableStore, match="one is a copy"):
        await rig.start_offloader()

    await rig.stop()
    await rig.start()
    await rig.start_offloader()
    await log.offload(b"c", evict=True)
    assert await log.values() == [b"a", b"b", b"c"]
    point_at(rig, old)
    with pytest.raises(UnusableStore, match="may be a copy"):
        await check_as_a_broker(rig)
