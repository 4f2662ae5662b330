"""Erasure in the bucket: files, indexes, replaced files, uploads and old versions."""

import asyncio
from functools import partial

import pytest

from metadata.jobs import erasures
from offloader.context import Superseded
from offloader.files.editor import editing
from offloader.files.rewrite import rewrite
from tests.harness.traces import decoded_object, holding
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, becomes, in_memory
from tierlog import formats
from tierlog.cold.key_index import find_groups, read_checked
from tierlog.errors import NewerFormat, Unavailable

ADA, BOB = b"<ada>", b"<bob>"
pytestmark = in_memory


async def begin(log, key):
    return (await log.rig.broker.erasures.erase_key(log.topic, key))[0]


async def job(log, erasure_id):
    return await erasures.load_erasure(log.rig.store, log.topic.namespace, erasure_id)


async def finish(log, *ids):
    for erasure_id in ids:

        async def stage(erasure_id=erasure_id):
            return (await job(log, erasure_id)).stage

        await becomes(stage, "done")


async def erase(log, key):
    await finish(log, await begin(log, key))


async def waits_for(log, erasure_id, text):
    async def shown():
        return text in (await job(log, erasure_id)).problem

    await soon(shown)
    assert (await job(log, erasure_id)).ended_ms is None


def traces(rig, text):
    bucket = rig.backend
    uploads = {upload: b"".join(parts.values()) for upload, parts in bucket.uploads.items()}
    stored = (bucket.objects | bucket.deleted | uploads).items()
    return holding({str(name): decoded_object(data) for name, data in stored}, text)


async def indexed(log, key):
    reads = ((partial(read_checked, log.rig.objects, log.cold, f), f) for f in log.manifest.files)
    return [file.name for read, file in reads if await find_groups(read, file, key)]


async def test_only_the_files_with_the_key_are_read_and_other_records_keep_their_offsets(rig):
    log = await rig.create(key_index="true")
    for records in ([ADA, BOB], [BOB, b""], [ADA], [BOB, ADA, BOB]):
        await log.offload(*((key, b"v") for key in records))
    untouched = log.listed_files()[1]
    assert len(traces(rig, ADA)) == len(await indexed(log, ADA)) == 3
    erasure_id = await begin(log, ADA)
    await finish(log, erasure_id)
    assert log.rows("offset", "key") == [(1, BOB), (2, BOB), (3, b""), (5, BOB), (7, BOB)]
    assert [record.offset for record in await log.consume()] == [1, 2, 3, 5, 7]
    assert len(log.listed_files()) == 3 and untouched in log.listed_files()
    assert not traces(rig, ADA) and not await indexed(log, ADA)
    assert await rig.broker.logs.version(log.topic, ADA) == -1
    assert await log.append((ADA, b"anew")) == 8


async def test_an_empty_key_is_a_key(rig):
    log = await rig.create(key_index="true")
    await log.append((b"", b"1"), (ADA, b"2"))
    await erase(log, b"")
    assert await log.values() == [b"2"]


async def test_a_key_that_only_replaced_files_and_old_versions_hold_is_erased(rig):
    rig.backend.versioned = True
    log = await rig.create(key_index="true", cleanup_policy="compact", delete_retention_ms=0)
    await log.offload((ADA, b"1"), (BOB, b"2"))
    await log.offload((ADA, None), compact=True)
    await becomes(lambda: log.rows("key"), [BOB])
    rig.backend.delete([log.cold.file_key(log.manifest.replaced[0].name)])
    assert {"OldVersion" in name for name in traces(rig, ADA)} == {True, False}
    await erase(log, ADA)
    assert not traces(rig, ADA) and await log.values() == [b"2"]


async def test_rows_before_the_start_go_though_the_key_has_no_version(rig):
    log = await rig.create(key_index="true")
    await log.offload((BOB, b"0"), (ADA, b"1"), (BOB, b"2"))
    # After one cut, only the erasure makes another so soon.
    await rig.broker.core.partitions.trim(log.topic, 0, 1)
    await becomes(lambda: log.manifest.start_offset, 1)
    await rig.stop_offloaders()
    await rig.broker.core.partitions.trim(log.topic, 0, 2)
    erasure_id = await begin(log, ADA)
    assert (await job(log, erasure_id)).last_offset == -1
    await rig.start_offloader()
    await finish(log, erasure_id)
    assert not traces(rig, ADA)


async def test_many_erasures_share_one_rewrite(bare_rig):
    await bare_rig.start()
    log = await bare_rig.create(key_index="true")
    keys = [b"<key %d>" % number for number in range(80)]
    await log.append(*((key, b"v") for key in keys))
    ids = [await begin(log, key) for key in keys[1:]]
    await bare_rig.start_offloader()
    await finish(log, *ids)
    assert log.rows("key") == keys[:1]
    assert sum(call == "finish_upload" for call, _ in bare_rig.calls) == 1


@pytest.mark.parametrize("call", ["start_upload", "put_part", "finish_upload"])
@pytest.mark.parametrize("key_index", ["true", "false"])
async def test_an_offloader_that_slept_through_the_erasure_uploads_no_copy(rig, call, key_index):
    log = await rig.create(key_index=key_index)
    await log.offload((ADA, b"1"), (BOB, b"2"))
    trap = rig.trap(call)

    async def rewrite_all():
        async with editing(rig.context(), log.topic, 0) as editor:
            await rewrite(editor, editor.manifest.files)

    sleeper = asyncio.create_task(rewrite_all())
    await trap.reached.wait()
    await erase(log, ADA)
    assert not traces(rig, ADA)
    rig.calls.clear()
    trap.released.set()
    with pytest.raises(Superseded if call == "start_upload" else Unavailable):
        await sleeper
    assert not traces(rig, ADA) and "put_part" not in dict(rig.calls)


@pytest.mark.parametrize("has_written", [False, True])
@pytest.mark.parametrize("key_index", ["true", "false"])
async def test_an_offload_that_slept_through_the_erasure_puts_no_copy(rig, has_written, key_index):
    rig.backend.versioned = True
    log = await rig.create(key_index=key_index)
    await rig.stop_offloaders()
    await log.seal((ADA, b"1"), (BOB, b"2"))
    trap = rig.trap("put_if", ".parquet", after=has_written)
    sleeper = asyncio.create_task(log.offload_by_hand())
    await trap.reached.wait()
    await rig.start_offloader()
    await erase(log, ADA)
    assert not traces(rig, ADA)
    await log.offload((BOB, b"3"), compact=True)
    await rig.pass_time(2 * DAY_MS)
    await becomes(log.stored_files, log.listed_files())
    trap.released.set()
    with pytest.raises(Superseded):
        await sleeper
    assert not traces(rig, ADA) and await log.values() == [b"2", b"3"]


async def test_a_listed_file_that_was_deleted_by_mistake_keeps_its_old_version(rig):
    rig.backend.versioned = True
    log = await rig.create(key_index="true")
    await log.offload((ADA, b"1"))
    await log.offload((BOB, b"2"))
    erasure_id, key = await begin(log, ADA), log.cold.file_key(log.listed_files()[-1])
    rig.backend.delete([key])
    await finish(log, erasure_id)
    kept = [version.key for version in rig.backend.deleted]
    assert [each for each in kept if each.startswith(log.cold.prefix)] == [key]


async def test_an_erasure_says_what_the_bucket_refuses_and_goes_on_later(rig):
    rig.backend.versioned = True
    log = await rig.create(key_index="true")
    await log.append((ADA, b"1"))
    rig.refused = "OldVersion"
    erasure_id = await begin(log, ADA)
    await waits_for(log, erasure_id, "the store refuses")
    assert traces(rig, ADA)
    rig.refused = None
    await finish(log, erasure_id)
    assert not traces(rig, ADA)


async def test_an_erasure_waits_for_an_open_transaction_and_no_longer(rig):
    log = await rig.create(key_index="true", segment_ms=3_600_000)
    await log.append((ADA, b"1"))
    producer = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0, "transactional": True}
    await log.append((BOB, b"2"), **producer)
    erasure_id = await begin(log, ADA)
    await waits_for(log, erasure_id, "transaction")
    await (await rig.broker.owners.take(log.topic, 0)).append_marker(7, 0, commit=True)
    await finish(log, erasure_id)
    assert log.rows("key") == [BOB]


async def test_a_key_that_was_never_written_is_erased_at_once(rig):
    await erase(await rig.create(key_index="true"), ADA)


async def test_too_many_erasures_are_refused(bare_rig, monkeypatch):
    await bare_rig.start()
    monkeypatch.setattr(erasures, "PENDING_MAX", 2)
    log = await bare_rig.create(key_index="true")
    await begin(log, ADA)
    await begin(log, BOB)
    with pytest.raises(Unavailable, match="already has 2 erasures"):
        await begin(log, ADA)


@pytest.mark.parametrize(
    ("record", "stored"),
    [
        (
            erasures.Erasure(
                namespace="a/b", topic="t", last_offset=7, end_offset=9, requested_ms=1
            ),
            b'{"format":1,"namespace":"a/b","topic":"t","last_offset":7,"end_offset":9,'
            b'"requested_ms":1,"stage":"bucket","mark_revision":0,"problem":"","ended_ms":null}',
        ),
        (erasures.Mark(end_offset=9, marked_ms=2), b'{"format":1,"end_offset":9,"marked_ms":2}'),
    ],
)
def test_the_stored_form_stays(record, stored, store_url):
    assert formats.encode(record) == stored
    assert formats.decode(stored, type(record), "it") == record
    with pytest.raises(NewerFormat):
        formats.decode(stored.replace(b'"format":1', b'"format":3'), type(record), "it")
