import json
import shutil

import pytest
from msgspec.structs import replace

from brokers.schemas.messages import Proposal
from metadata.store.sqlite import SqliteStore
from offloader.backup.verify import Verifier
from offloader.typed_offloader import TypedOffloader
from tests.harness.processes import ROOT, run_tierlog
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, becomes
from tests.tierlog.cold.building import write_manifest
from tierlog.cold.backend import UnusableStore
from tierlog.errors import NotFound

GOLDEN = ROOT / "tests/tierlog/cold/format-1"


async def verify(rig, store=None):
    verifier = Verifier(rig.objects, rig.runtime.blocking, store)
    await verifier.survey_store()
    await verifier.check_files()
    return verifier


@pytest.fixture
async def log(rig):
    """Two files, of which only the bucket has the records."""
    log = await rig.create(partitions=2)
    await log.offload(b"a", b"b", evict=True)
    await log.offload(b"c", evict=True)
    await rig.stop_offloaders()
    return log


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


async def test_a_sound_store_has_no_problem_and_is_only_read(rig, log):
    rig.calls.clear()
    verifier = await verify(rig, rig.store)
    assert (verifier.problems, verifier.partitions, len(verifier.files)) == ([], 2, 2)
    assert {call for call, _ in rig.calls} == {"get", "get_range", "list_keys", "list_folders"}


async def test_harm_to_any_object_is_a_problem_that_names_it(bare_rig):
    rig = bare_rig
    await rig.start()
    rig.offloaders.append(TypedOffloader(rig.runtime, rig.store, rig.objects, rig.context().config))
    await rig.offloaders[0].start()
    schema = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}})
    registrar = rig.broker.schemas.registrar
    await registrar.register("public/default", "events-value", Proposal(schema, "JSON", None))
    await (await rig.create()).offload(b'{"n":1}', evict=True)
    await soon(lambda: rig.backend.get("public/default/schemas/registry"))
    await rig.stop_offloaders()
    keys = [key for key in rig.backend.list_keys("") if "/iceberg/" not in key]
    assert len(keys) == 10

    for key in keys:
        data = rig.backend.get(key).data
        for harmed in (flip(data), data[:-1], data + b"\0", b""):
            rig.backend.put(key, harmed)
            assert rig.objects.url_of(key) in "".join((await verify(rig)).problems)
        rig.backend.delete([key])
        problems = "".join((await verify(rig)).problems)
        if "/names/" in key:
            assert "has files, and no name" in problems
        elif not key.endswith(("/progress", "/registry", "/stamp", "/copies/0")):
            assert f"{rig.objects.url_of(key)} is missing" in problems
        rig.backend.put(key, data)
    assert (await verify(rig)).problems == []


async def test_every_bad_file_is_named_and_not_only_the_first(rig, log):
    rig.backend.delete([log.cold.file_key(name) for name in log.listed_files()])
    problems = sorted((await verify(rig)).problems)
    assert [problem.rpartition("/")[2] for problem in problems] == [
        f"{name} is missing" for name in log.listed_files()
    ]


async def test_a_manifest_that_misstates_its_files_is_a_problem(rig, log):
    first, second = log.manifest.files
    write_manifest(rig.backend, log.cold, [replace(first, rows=1), second])
    assert "does not hold the rows" in "".join((await verify(rig)).problems)
    write_manifest(rig.backend, log.cold, [first, first, second])
    assert "overlap" in "".join((await verify(rig)).problems)


async def test_the_metadata_shows_a_manifest_that_was_rolled_back(rig, log):
    write_manifest(rig.backend, log.cold, log.manifest.files[:1])
    [problem] = (await verify(rig, rig.store)).problems
    assert "manifest.json ends at 2, but offsets before 3 were offloaded" in problem


async def test_the_metadata_shows_a_topic_that_was_lost_whole(rig, log, tmp_path):
    shutil.rmtree(tmp_path / "cold" / "public")
    [problem] = (await verify(rig, rig.store)).problems
    assert f"{log.cold.manifest_key} is missing" in problem


async def test_a_file_that_is_merged_and_swept_meanwhile_is_no_problem(rig, log):
    verifier = Verifier(rig.objects, rig.runtime.blocking, None)
    await verifier.survey_topics("public/default", ["events"])
    await rig.start_offloader()
    await log.offload(compact=True)
    await rig.pass_time(2 * DAY_MS)
    await becomes(lambda: len(log.stored_files()), 1)
    await verifier.check_files()
    assert (verifier.problems, len(verifier.files)) == ([], 2)


async def test_nothing_passes_for_want_of_something_to_check(rig, log, tmp_path):
    with pytest.raises(NotFound, match="no topic 'evnets'"):
        await Verifier(rig.objects, None, None).survey_topics("public/default", ["evnets"])
    other = SqliteStore(rig.runtime, ":memory:")
    with pytest.raises(UnusableStore, match="not the store of that metadata"):
        await verify(rig, other)
    await other.close()
    shutil.rmtree(tmp_path / "cold")
    with pytest.raises(UnusableStore, match="holds no cluster"):
        await verify(rig)


def test_the_command_shows_a_progress_bar_on_a_terminal():
    done = run_tierlog("verify", "--store", GOLDEN, env={"TTY_COMPATIBLE": "1", "TERM": "xterm"})
    assert done.stdout.startswith("Checked 8 partitions: 1 file, 3 records")
    assert "Verifying" in done.stderr
    assert "100%" in done.stderr
