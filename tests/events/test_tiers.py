"""One key's history through all that rewrites, checks and restores the bucket."""

import pytest

from brokers.admin.restoring import RestoredState
from brokers.log.keyed import Condition
from offloader.backup.restore import OFFSET_GAP, Restorer
from offloader.backup.restore.survivors import Consent
from offloader.backup.verify import Verifier
from tests.offloader.rig import Log, Rig, becomes, in_memory
from tierlog import NO_EVENTS
from tierlog.errors import Corrupt
from tierlog.records.plain import Record, encode_batch

KEY = b"acct-1"


async def history(log, key=KEY):
    return (await log.rig.broker.logs.history(log.topic, key, 0, 1000)).records


async def append(log, expected):
    condition = Condition(KEY, expected, log.rig.runtime.random.randbytes(12), False)
    batch = encode_batch([Record(KEY, b"appended")])
    return await log.rig.broker.logs.append_if(log.topic, 0, condition, batch)


async def forget_everything(log):
    """The next owner starts with no pages, and no cached part of a file."""
    log.rig.broker.owners.close_all("")
    await log.rig.broker.cold.drop(log.cold.id)
    log.rig.calls.clear()


async def problems(log):
    verifier = Verifier(log.rig.objects, log.rig.runtime.blocking, None)
    await verifier.survey_store()
    await verifier.check_files()
    return verifier.problems


@in_memory
async def test_five_events_among_100_000_in_50_files_and_the_tail_come_from_few_files(rig):
    await rig.pass_time(0, merge_files_min=1000)
    log, offsets = await rig.create(key_index="true"), [0, 17_000, 17_001, 99_999, 100_500]
    for first in range(0, 102_000, 2000):
        keys = (KEY if n in offsets else b"%d" % n for n in range(first, first + 2000))
        await log.append(*((key, b"") for key in keys))
        if first < 100_000:
            await log.offload(evict=True)
    await rig.stop_offloaders()
    await forget_everything(log)

    assert [record.offset for record in await history(log)] == offsets

    files = log.manifest.files
    reads = [key for call, key in rig.calls if call == "get_range"]
    opened = [file for file in files if reads.count(log.cold.file_key(file.name)) > 1]
    assert (len(files), opened) == (50, [files[0], files[8], files[49]])
    assert len(reads) <= 16


@pytest.mark.parametrize(
    "store_url", ["folder", pytest.param("s3", marks=pytest.mark.long)], indirect=True
)
async def test_the_index_follows_merge_trim_compaction_sweep_and_restore(rig, tmp_path):
    await rig.pass_time(0, row_group_bytes=500, grace_seconds=0)
    log = await rig.create(key_index="true")
    for step in range(3):
        own = Record(KEY, [b"v", b"", None][step], (("h", None), ("h", b"\xff")), step - 1)
        await log.offload(*((b"%d" % n, b"x") for n in range(20)), own, evict=True)
    await log.offload((KEY, b"last"), evict=True)

    async def check(count):
        await becomes(log.stored_files, log.listed_files())
        await forget_everything(log)
        records = await history(log)
        assert records == [record for record in await log.consume() if record.key == KEY]
        assert len(records) == count and all(file.key_index for file in log.manifest.files)
        assert await append(log, NO_EVENTS) == (False, 63)

    await check(4)
    await log.offload(compact=True)
    assert len(log.manifest.files) == 1
    await check(4)
    await rig.broker.core.partitions.trim(log.topic, 0, 21)
    await becomes(lambda: log.manifest.start_offset, 21)
    await check(3)
    await log.alter(cleanup_policy="compact")
    await log.offload(compact=True)
    await check(1)
    assert await problems(log) == []

    await rig.stop()
    new = Rig(tmp_path / "restored", rig.backend)
    try:
        await Restorer(new.runtime, new.store, new.objects, RestoredState()).run(
            Consent(hot_tier=True)
        )
        await new.start()
        log = Log(new, await new.broker.topics.find(log.topic.namespace, log.topic.name))
        assert await append(log, 63) == (True, 64 + OFFSET_GAP)
        assert [record.value for record in await history(log)] == [b"last", b"appended"]
    finally:
        await new.stop()
        await new.store.close()


@in_memory
async def test_a_damaged_index_is_an_error_and_never_a_key_without_events(rig):
    log = await rig.create(key_index="true")
    await log.offload((KEY, b"a"), evict=True)
    (file,) = log.manifest.files
    whole = rig.backend.objects[name := log.cold.file_key(file.name)]
    damaged = bytearray(whole)
    damaged[-file.footer_bytes - 1] ^= 1
    rig.backend.put(name, damaged)
    await forget_everything(log)
    for call in (history(log), append(log, NO_EVENTS)):
        with pytest.raises(Corrupt, match="its key index fails its checksum"):
            await call
    assert len(await problems(log)) == 1
    rig.backend.put(name, whole)
    assert await append(log, 0) == (True, 1)
