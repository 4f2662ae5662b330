import asyncio
import random
import sys

import pytest

from metadata.store import Delete
from metadata.topics.upkeep import UPKEEP
from offloader.context import Superseded
from offloader.files.limits import FileLimits
from offloader.files.merge import plan_merge
from offloader.scheduling.upkeep import tend
from offloader.view import View
from tests.offloader.rig import DAY_MS, becomes, in_memory
from tierlog.cold.manifest import ColdFile

LIMITS = FileLimits(size_bytes=64 << 20, span_ms=sys.maxsize)


def file_of(size_bytes, first_ms=0, last_ms=0):
    zeros = ("first_offset", "end_offset", "rows", "crc32c", "footer_bytes", "footer_crc32c")
    return ColdFile(
        name="",
        size_bytes=size_bytes,
        min_arrival_ms=first_ms,
        max_arrival_ms=last_ms,
        min_timestamp_ms=None,
        max_timestamp_ms=None,
        **dict.fromkeys(zeros, 0),
    )


def grow(sizes, limits):
    """One file arrives each millisecond. Returns the files left, and the bytes rewritten."""
    files, rewritten_bytes = [], 0
    for now_ms, size_bytes in enumerate(sizes):
        files.append(file_of(size_bytes, now_ms, now_ms))
        while run := plan_merge(files, limits, 8):
            start, total_bytes = files.index(run[0]), sum(file.size_bytes for file in run)
            merged = file_of(total_bytes, run[0].min_arrival_ms, run[-1].max_arrival_ms)
            files[start : start + len(run)] = [merged]
            rewritten_bytes += total_bytes
    return files, rewritten_bytes


@pytest.mark.parametrize("largest_bytes", [4000, 400_000, 10_000_000])
def test_a_slow_topic_keeps_few_files_and_rewrites_each_byte_few_times(largest_bytes):
    noise = random.Random(largest_bytes)
    sizes = [noise.randint(2000, largest_bytes) for _ in range(2000)]
    files, rewritten_bytes = grow(sizes, LIMITS)
    assert sum(file.size_bytes for file in files) == sum(sizes)
    assert len(files) <= 20 + sum(sizes) / (LIMITS.size_bytes / 4)
    assert rewritten_bytes <= 7 * sum(sizes)
    assert max(file.size_bytes for file in files) <= LIMITS.size_bytes


def test_a_merged_file_spans_no_more_than_a_step_of_the_retention():
    files, _ = grow([3000] * 500, LIMITS._replace(span_ms=50))
    assert max(file.max_arrival_ms - file.min_arrival_ms for file in files) <= 50
    assert len(files) <= 30


@in_memory
async def test_200_segments_merge_although_the_first_attempt_is_killed(bare_rig):
    rig = bare_rig
    await rig.start()
    await rig.start_offloader(merge_files_min=1000, page_files=1000)
    log = await rig.create(local_retention_ms=0)
    values = [b"%d" % number for number in range(200)]
    for value in values:
        end_offset = await log.seal(value)
        await becomes(lambda: log.manifest.end_offset, end_offset)
    assert len(log.manifest.files) == 200

    await rig.stop_offloaders()
    await rig.store.transact([], [Delete(f"{UPKEEP}{log.cold.id}")])
    killed = rig.trap("finish_upload", ".parquet", after=True)
    await rig.start_offloader(page_files=1000)
    await killed.reached.wait()
    await rig.pass_time(0, page_files=1000)
    await becomes(lambda: len(log.manifest.files), 1)
    assert log.rows("value") == await log.values() == values
    await rig.pass_time(2 * DAY_MS)
    await becomes(log.stored_files, log.listed_files())


async def test_two_offloaders_that_merge_the_same_files_list_each_record_once(rig):
    log = await rig.create()
    for value in (b"a", b"b", b"c"):
        await log.offload(value)
    view = View(rig.store, lambda *_: None)
    await view.start(rig.offloaders[0].tasks)
    paused = rig.trap("finish_upload", ".parquet", after=True)
    rival = asyncio.ensure_future(tend(rig.context(), view, log.cold.id, eager_offset=3))
    await paused.reached.wait()
    await log.offload(compact=True)
    paused.released.set()
    with pytest.raises(Superseded):
        await rival
    assert log.rows("value") == [b"a", b"b", b"c"]
