import random

import pytest

from bookies.client.pool import BookiePool
from metadata.store import Delete, Put
from metadata.topics.topic import topic_key
from metadata.topics.upkeep import UPKEEP, Upkeep
from offloader.files.editor import editing
from offloader.files.offload import offload_next
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, HOUR_MS, becomes
from tierlog import formats
from tierlog.errors import OffsetOutOfRange
from tierlog.records.plain import Record


async def tended(log, start_offset, end_offset):
    async def upkeep():
        item = await log.rig.store.get(f"{UPKEEP}{log.cold.id}")
        done = item and formats.decode(item.value, Upkeep, item.key)
        return done and (done.start_offset, done.end_offset) == (start_offset, end_offset) and done

    return await soon(upkeep)


async def test_an_idle_topic_expires_and_keeps_its_offsets_over_a_restart(rig):
    log = await rig.create(retention_ms=200)
    await log.append(*[b"x"] * 10)
    await becomes(lambda: log.manifest.start_offset, 10)
    assert log.manifest.files == ()
    await rig.stop()
    await rig.start()
    assert await log.offsets() == (10, 10)
    assert await log.append(b"next") == 10


async def test_records_expire_by_arrival_whatever_their_date(rig):
    log = await rig.create(retention_ms=HOUR_MS, local_retention_ms=DAY_MS)
    await log.offload(Record(timestamp=31_536_000_000), Record(timestamp=4_102_444_800_000))
    await rig.pass_time(HOUR_MS - 120_000)
    await log.offload(compact=True)
    assert await log.offsets() == (0, 2)
    await rig.pass_time(120_000)
    await becomes(log.offsets, (2, 2))
    await becomes(lambda: log.rows("offset"), [])
    assert (await log.record()).sealed_segments == ()
    with pytest.raises(OffsetOutOfRange):
        await log.consume(0)


async def test_a_shorter_retention_cuts_into_a_file(rig):
    log = await rig.create()
    await log.offload(b"old", b"old")
    await rig.pass_time(10 * DAY_MS)
    await log.offload(b"new", compact=True)
    assert len(log.manifest.files) == 1
    await log.alter(retention_ms=DAY_MS)
    await becomes(lambda: log.rows("offset", "value"), [(2, b"new")])
    await becomes(log.offsets, (2, 3))


async def test_size_retention_drops_the_oldest_and_keeps_at_least_the_limit(rig):
    log = await rig.create(retention_bytes=50_000)
    for number in range(12):
        await log.offload(random.Random(number).randbytes(10_000))
    await log.offload(compact=True)
    sizes = [file.size_bytes for file in log.manifest.files]
    assert sum(sizes[1:]) < 50_000 <= sum(sizes)
    assert log.rows("offset") == list(range(12 - len(sizes), 12))
    await becomes(log.offsets, (12 - len(sizes), 12))


async def test_a_topic_that_only_compacts_does_not_expire(rig):
    log = await rig.create(cleanup_policy="compact", retention_ms=HOUR_MS, retention_bytes=1)
    await log.offload((b"k", b"v"))
    await rig.pass_time(DAY_MS)
    await log.offload(compact=True)
    assert log.rows("value") == [b"v"]
    await log.alter(cleanup_policy="compact,delete")
    await becomes(lambda: log.rows("value"), [])


async def test_nothing_expires_while_the_settings_cannot_be_read(rig):
    log = await rig.create(retention_ms=HOUR_MS)
    await log.offload(b"a", evict=True)
    key = topic_key(log.topic.namespace, log.topic.name)
    good = (await rig.store.get(key)).value
    await rig.store.transact([], [Put(key, b'{"format": 3}')])
    await rig.pass_time(2 * DAY_MS)
    await rig.problem_with("format version 3")
    assert log.rows("value") == [b"a"]
    assert (await log.record()).start_offset == 0
    await rig.store.transact([], [Put(key, good)])
    await becomes(lambda: log.rows("value"), [])


async def test_a_longer_retention_wins_over_an_expiry_that_is_under_way(rig):
    log = await rig.create(retention_ms=HOUR_MS)
    await log.offload(b"a", evict=True, compact=True)
    await rig.stop_offloaders()
    trap = rig.trap("get", "manifest")
    await rig.pass_time(2 * HOUR_MS)
    await trap.reached.wait()
    await log.alter(retention_ms=DAY_MS)
    trap.released.set()
    await log.offload(compact=True)
    assert log.rows("value") == await log.values() == [b"a"]


@pytest.mark.parametrize("offloaded", [False, True])
async def test_deleted_records_leave_the_files(rig, offloaded):
    log = await rig.create(local_retention_ms=DAY_MS)
    await log.offload(b"0", b"1")
    await log.append(b"2", b"3", b"4")
    if offloaded:
        await log.offload()
    await rig.stop_offloaders()
    await rig.broker.core.partitions.trim(log.topic, 0, 3)
    await rig.start_offloader()
    await log.offload()
    await becomes(lambda: log.rows("value"), [b"3", b"4"])
    assert await log.values() == [b"3", b"4"]
    assert log.manifest.start_offset == 3
    await rig.pass_time(DAY_MS)
    await soon(lambda: log.stored_files() == log.listed_files())


async def test_an_offload_that_skips_deleted_records_drops_the_files_before_them(rig):
    log = await rig.create()
    await log.offload((b"a", b"old"))
    await rig.stop_offloaders()
    await log.seal((b"a", b"new"), (b"b", b"kept"))
    await rig.broker.core.partitions.trim(log.topic, 0, 2)
    broker = rig.broker
    async with editing(rig.context(), log.topic, 0) as editor:
        await offload_next(
            editor, BookiePool(rig.runtime, broker.tasks, broker.peers, broker.nodes)
        )
    assert (log.manifest.start_offset, log.rows("value")) == (2, [b"kept"])


async def test_a_start_that_keeps_rising_cuts_a_file_only_once_an_hour(rig):
    log = await rig.create()
    await log.offload(*[b"x"] * 5)
    await log.offload(*[b"x"] * 5)
    for start_offset, first_row in [(1, 1), (2, 1), (3, 1), (7, 5)]:
        await rig.broker.core.partitions.trim(log.topic, 0, start_offset)
        await tended(log, start_offset, 10)
        assert log.rows("offset") == list(range(first_row, 10))
        assert (await log.consume())[0].offset == start_offset
    assert len(log.stored_files()) == 3
    await rig.pass_time(HOUR_MS)
    await becomes(lambda: log.rows("offset"), [7, 8, 9])
    await rig.broker.core.partitions.trim(log.topic, 0, 8)
    await log.offload(compact=True)
    assert log.rows("offset") == [8, 9]


async def test_a_record_from_a_clock_that_ran_ahead_causes_no_busy_loop(bare_rig):
    rig = bare_rig
    await rig.start()
    log = await rig.create(segment_ms=100 * DAY_MS)
    rig.clock.shift_ms = 10 * DAY_MS
    await log.append(b"ahead")
    rig.clock.shift_ms = 0
    await log.seal(b"on time")
    await rig.pass_time(2 * DAY_MS)
    await log.offload(evict=True)
    await rig.stop_offloaders()
    await log.alter(retention_ms=DAY_MS)
    await rig.store.transact([], [Delete(f"{UPKEEP}{log.cold.id}")])
    await rig.start_offloader()
    assert (await tended(log, 0, 2)).due_ms > rig.clock.now_ms()
    await rig.pass_time(10 * DAY_MS)
    await becomes(lambda: log.rows("value"), [])
