import random

import pytest

from tests.offloader.rig import DAY_MS, HOUR_MS, becomes, in_memory, on_both_stores
from tierlog.errors import Unavailable


async def both_views(log):
    """What consumers get, which must be what is in the files."""
    consumed = [(r.offset, r.key, r.value) for r in await log.consume()]
    assert consumed == log.rows("offset", "key", "value")
    return consumed


@on_both_stores
async def test_a_null_value_deletes_its_key_and_an_empty_one_does_not(rig):
    log = await rig.create(cleanup_policy="compact", delete_retention_ms=0)
    await log.offload((b"a", b"1"), (b"b", b"1"), (b"", b"1"), (b"", b"2"))
    await log.offload((b"a", None), (b"b", b""), compact=True)
    assert await both_views(log) == [(3, b"", b"2"), (5, b"b", b"")]


async def test_a_tombstone_ages_from_its_first_compaction(rig):
    log = await rig.create(delete_retention_ms=HOUR_MS)
    await log.offload((b"a", b"1"), (b"a", None), (b"b", b"1"))
    await rig.pass_time(10 * DAY_MS)
    await log.alter(cleanup_policy="compact")
    await log.offload(compact=True)
    assert await both_views(log) == [(1, b"a", None), (2, b"b", b"1")]
    await rig.pass_time(HOUR_MS // 2)
    await log.offload((b"c", None), compact=True)
    await rig.pass_time(HOUR_MS // 2)
    await becomes(lambda: log.rows("key"), [b"b", b"c"])
    await rig.pass_time(HOUR_MS // 2)
    await becomes(lambda: log.rows("key"), [b"b"])


async def test_the_position_reaches_the_end_when_the_last_rows_or_all_are_gone(rig):
    log = await rig.create(cleanup_policy="compact", delete_retention_ms=0)
    await log.offload((b"a", b"1"), (b"b", b"1"), (b"b", None), compact=True)
    assert await both_views(log) == [(0, b"a", b"1")]
    await log.offload((b"a", None), compact=True)
    assert await both_views(log) == []
    assert await log.offsets() == (0, 4)


async def test_records_without_a_key_stay(rig):
    log = await rig.create(delete_retention_ms=0)
    await log.offload((None, b"1"), (None, None), (None, b"1"))
    await log.alter(cleanup_policy="compact")
    await log.offload(compact=True)
    assert len(await both_views(log)) == 3


async def test_young_records_wait_for_the_compaction_lag(rig):
    log = await rig.create(cleanup_policy="compact", min_compaction_lag_ms=HOUR_MS)
    await log.offload((b"a", b"1"), (b"a", b"2"), compact=True)
    assert log.rows("value") == [b"1", b"2"]
    await rig.pass_time(HOUR_MS)
    await becomes(lambda: log.rows("value"), [b"2"])


@pytest.mark.parametrize(
    ("config", "wait_ms"),
    [
        ({}, DAY_MS),
        ({"max_compaction_lag_ms": 7 * DAY_MS}, DAY_MS),
        ({"max_compaction_lag_ms": 2 * HOUR_MS}, HOUR_MS),
    ],
)
async def test_a_few_new_records_wait_for_more_up_to_a_day_or_the_maximum_lag(rig, config, wait_ms):
    log = await rig.create(cleanup_policy="compact", **config)
    noise = random.Random(1)
    await log.offload(*((b"%d" % n, noise.randbytes(500)) for n in range(100)), compact=True)
    await log.offload((b"0", b"new"))
    await rig.pass_time(HOUR_MS)
    assert len(log.rows("key")) == 101
    await rig.pass_time(wait_ms)
    await becomes(lambda: len(log.rows("key")), 100)


@pytest.mark.parametrize("seed", range(3))
@in_memory
@pytest.mark.parametrize("bytes_max", [2000, 60], ids=["on the disk", "in shares"])
async def test_more_keys_than_fit_in_memory_take_one_pass(rig, seed, bytes_max):
    await rig.pass_time(0, key_index_bytes=bytes_max, row_group_bytes=1000, file_bytes=6000)
    log = await rig.create(delete_retention_ms=0)
    noise, latest = random.Random(seed), {}
    for _ in range(4):
        pairs = [
            (b"key %d" % noise.randrange(150), noise.choice([None, b"", noise.randbytes(9)]))
            for _ in range(100)
        ]
        for offset, (key, value) in enumerate(pairs, await log.append(*pairs)):
            latest[key] = (offset, key, value)
        await log.offload()
    version = log.manifest.version
    rig.trap("put_if", "manifest", after=True, error=Unavailable("lost"))
    await log.alter(cleanup_policy="compact")
    await log.offload(compact=True)
    assert await both_views(log) == sorted(row for row in latest.values() if row[2] is not None)
    assert log.manifest.version <= version + 5


async def test_a_compaction_under_way_stops_when_the_policy_is_taken_back(rig):
    log = await rig.create()
    await log.offload((b"a", b"1"), (b"a", b"2"))
    paused = rig.trap("finish_upload", ".parquet")
    await log.alter(cleanup_policy="compact")
    await paused.reached.wait()
    await log.alter(cleanup_policy="delete")
    paused.released.set()
    await log.offload(compact=True)
    assert log.rows("value") == [b"1", b"2"]
