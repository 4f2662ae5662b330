"""What each piece of work costs in a partition of 1,000 files, and in one of 1,000,000.

A broker, a bookie and the offloader run in this process, on a folder, with a clock that can jump.
Most files are only listed, in place of 61 TiB. Every piece of work starts with empty caches.
"""

import asyncio
import statistics
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchmarks.harness import Bench, Result
from offloader.deletion.sweep import sweep
from spark_tiered_reader import plan
from spark_tiered_reader.view import load_cold
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, Log, Rig
from tests.offloader.typed_rig import start_typed_offloader
from tests.tierlog.cold.building import make_rows, write_file
from tierlog.cold.documents import encode_document
from tierlog.cold.layout import file_name
from tierlog.cold.manifest import ColdFile
from tierlog.cold.objects import ObjectStore, open_backend
from tierlog.cold.reader import ColdReader
from tierlog.runtime.tasks import Tasks

FEW, MANY = 1000, 1_000_000
FILE_MS = 300_000
"""So a million files are nine and a half years."""
ROUNDS = 5
GROWTH_MAX = 2
UNITS = ("ms", "KiB of memory", "requests", "KiB moved")


class Cost(NamedTuple):
    time_ms: float
    memory_kibibytes: float
    requests: float
    moved_kibibytes: float


class MeteredRig(Rig):
    moved_bytes = 0

    async def _call(self, work: Any, *args: Any) -> Any:
        result = await super()._call(work, *args)
        parts = (*args, getattr(result, "data", result))
        self.moved_bytes += sum(len(part) for part in parts if isinstance(part, bytes))
        return result

    def url(self, key: str) -> str:
        """This and `get` make it a store for Spark's planner."""
        return self.objects.url_of(key)

    def get(self, keys: list[str]) -> dict[str, bytes]:
        self.calls += [("get", key) for key in keys]
        found = {key: each.data for key in keys if (each := self.backend.get(key))}
        self.moved_bytes += sum(map(len, found.values()))
        return found

    async def cost(self, work: Callable[[], Awaitable[object]]) -> Cost:
        """The medians. Tracing slows it down, so the memory is that of one more round."""
        rounds = []
        for _ in range(ROUNDS):
            self.calls.clear()
            self.moved_bytes, began = 0, time.perf_counter()
            await work()
            rounds.append((time.perf_counter() - began, len(self.calls), self.moved_bytes))
        seconds, requests, moved_bytes = map(statistics.median, zip(*rounds, strict=True))
        tracemalloc.start()
        await work()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return Cost(1000 * seconds, peak_bytes / 1024, requests, moved_bytes / 1024)


def run(bench: Bench) -> Iterator[Result]:
    many = max(bench.scaled(MANY), 2 * FEW)
    (few_costs, _), (many_costs, migration_seconds) = (
        asyncio.run(_measure(bench.folder / str(files), files)) for files in (FEW, many)
    )
    yield Result(f"{many:,} files of format 1 get pages and a table", migration_seconds, "s")
    for work, costs in many_costs.items():
        for unit, few, cost in zip(UNITS, few_costs[work], costs, strict=True):
            yield Result(f"{work}, {FEW:,} files", few, unit)
            yield Result(f"  with {many:,}", cost / few, "times", at_most=GROWTH_MAX)


async def _measure(folder: Path, files: int) -> tuple[dict[str, Cost], float]:
    rig = MeteredRig(folder, open_backend(str(folder / "cold")))
    try:
        await rig.start()
        await start_typed_offloader(rig)
        log = await rig.create()
        for first in range(0, files, FEW):
            await log.append(*[b""] * min(FEW, files - first))
        await log.offload(evict=True)
        await rig.stop_offloaders()
        middle, oldest_ms = await asyncio.to_thread(_list_files, log, files)
        began = time.perf_counter()
        await start_typed_offloader(rig)
        await log.offload(b"", seconds=3600)
        seconds = time.perf_counter() - began
        return await _costs(rig, log, middle, oldest_ms), seconds
    finally:
        await rig.stop()
        await rig.store.close()


def _list_files(log: Log, count: int) -> tuple[ColdFile, int]:
    """As a cluster of format 1 would have left them. The middle one is real."""
    backend, old = log.rig.backend, log.stored_manifest
    oldest_ms = log.rig.clock.now_ms() - count * FILE_MS
    times = {name: [oldest_ms + count // 2 * FILE_MS] for name in ("timestamp", "arrival")}
    middle = write_file(backend, log.cold, make_rows([count // 2], **times))
    bounds = [f"{end}_{name}_ms" for name in times for end in ("min", "max")]

    def listed(offset: int) -> ColdFile:
        name = file_name(offset, log.topic.id)
        place = {"first_offset": offset, "end_offset": offset + 1, "size_bytes": 64 << 20}
        if min(offset, count - offset) < FEW // 4:
            backend.put(log.cold.file_key(name), b"The sweep looks whether it is there.")
        own_times = dict.fromkeys(bounds, oldest_ms + offset * FILE_MS)
        return replace(middle, name=name, **place, **own_times)

    files = tuple(middle if n == count // 2 else listed(n) for n in range(count))
    new = replace(old, version=old.version + 1, files=files, changes=(), changes_from=0)
    backend.put(log.cold.manifest_key, encode_document(new))
    return middle, oldest_ms


async def _costs(rig: MeteredRig, log: Log, middle: ColdFile, oldest_ms: int) -> dict[str, Cost]:
    def reader() -> ColdReader:
        return ColdReader(rig.runtime, Tasks(), ObjectStore(rig.backend, rig._call), 1 << 20)

    async def seek_offset() -> None:
        assert await reader().read(log.cold, middle.first_offset, 1)

    async def seek_time() -> None:
        found = await reader().find_time(log.cold, middle.min_timestamp_ms, 0, middle.end_offset)
        assert found == (middle.first_offset, middle.min_timestamp_ms)

    async def plan_a_day() -> None:
        day = plan.Period(middle.min_timestamp_ms * 1000, (middle.min_timestamp_ms + DAY_MS) * 1000)
        view = load_cold(rig, log.topic.namespace, log.topic.name, None)
        ranges = plan.choose_ranges(view, log.topic.name, None, None)
        pieces = plan.cut_pieces(view, ranges, lambda _, listed: day.may_overlap(listed))
        assert len(pieces) == DAY_MS // FILE_MS

    async def merge() -> None:
        await log.offload(b"", compact=True)

    async def expire() -> None:
        """The oldest file."""
        start = log.stored_manifest.start_offset
        age_ms = rig.clock.now_ms() - oldest_ms - start * FILE_MS
        await log.alter(retention_ms=age_ms - FILE_MS // 2)
        await soon(lambda: log.stored_manifest.start_offset > start)
        await log.offload()

    async def sweep_ends() -> None:
        manifest = log.stored_manifest
        ranges = [range(manifest.start_offset + 1), range(manifest.end_offset - 20, 2**62)]
        await sweep(rig.context(), log.cold, log.topic, ranges=ranges)

    works = {
        "offload of one record": partial(log.offload, b""),
        "seek by offset": seek_offset,
        "seek by time": seek_time,
        "Spark's plan of a day": plan_a_day,
        "offload and merge": merge,
        "retention of a file": expire,
        "sweep of both ends": sweep_ends,
    }
    costs = {}
    for name, work in works.items():
        await start_typed_offloader(rig)
        await log.offload()
        costs[name] = await rig.cost(work)
    return costs
