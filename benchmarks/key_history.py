"""The requests that a key's history, and the first append to a new key, take at 10,000 files.

The servers run in this process, on a folder. Each search starts with empty caches.
"""

import asyncio
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import Bench, Result
from benchmarks.long_history import MeteredRig
from tests.events.test_tiers import append, forget_everything, history
from tests.harness.waiting import soon
from tests.offloader.rig import Log
from tests.tierlog.cold.building import make_rows
from tierlog import NO_EVENTS
from tierlog.cold.documents import encode_document
from tierlog.cold.encoder import FileEncoder
from tierlog.cold.layout import file_name, offset_of
from tierlog.cold.manifest import ColdFile
from tierlog.cold.objects import open_backend

FILES, FILE_ROWS = 10_000, 200
EVENTS = 5
REQUESTS_MAX = 30


def run(bench: Bench) -> Iterator[Result]:
    yield from asyncio.run(_measure(bench.folder, max(bench.scaled(FILES), 10)))


async def _measure(folder: Path, count: int) -> list[Result]:
    rig = MeteredRig(folder, open_backend(str(folder / "cold")))
    try:
        await rig.start()
        await rig.start_offloader()
        log = await rig.create(key_index="true")
        for _ in range(count // 10):
            await log.append(*[(b"filler", b"")] * 10 * FILE_ROWS)
        await log.offload(evict=True)
        await rig.stop_offloaders()
        old, end = log.stored_manifest, log.stored_manifest.end_offset
        writes = (_write(log, first, end) for first in range(0, end, FILE_ROWS))
        files = await asyncio.to_thread(tuple, writes)
        new = replace(old, version=old.version + 1, files=files, key_runs=())
        rig.backend.put(log.cold.manifest_key, encode_document(new))

        began = time.perf_counter()
        await rig.start_offloader(file_bytes=1)
        await log.offload((b"last", b""), evict=True, seconds=3600)
        await soon(lambda: sum(run.rows for run in log.stored_manifest.key_runs) >= end, 3600)
        results = [Result(f"indexing {count:,} older files", time.perf_counter() - began, "s")]
        await rig.stop_offloaders()

        async def requests(key: bytes) -> int:
            await forget_everything(log)
            rig.moved_bytes, began = 0, time.perf_counter()
            found = await history(log, key)
            results.append(
                Result(
                    f"history of {len(found)} events", 1000 * (time.perf_counter() - began), "ms"
                )
            )
            results.append(Result("  read from the store", rig.moved_bytes / 1024, "KiB"))
            assert len(found) == (EVENTS if key == b"probe" else 0)
            return sum(
                not target.endswith(".parquet") or not _holds(target, end)
                for _, target in rig.calls
            )

        for key in (b"probe", b"absent"):
            others = await requests(key)
            results.append(Result("  requests", len(rig.calls)))
            results.append(Result("  but for the key's own files", others, at_most=REQUESTS_MAX))
        await forget_everything(log)
        await append(log, NO_EVENTS)
        return [
            *results,
            Result("requests of a new key's first append", len(rig.calls), at_most=REQUESTS_MAX),
        ]
    finally:
        await rig.stop()
        await rig.store.close()


def _holds(file_key: str, end: int) -> bool:
    return offset_of(file_key.rpartition("/")[2]) % (end // EVENTS) == 0


def _write(log: Log, first: int, end: int) -> ColdFile:
    offsets = range(first, first + FILE_ROWS)
    keys = [b"%d" % n if n % (end // EVENTS) else b"probe" for n in offsets]
    encoder = FileEncoder(indexes_keys=True)
    encoder.add(make_rows(offsets, key=keys))
    file = encoder.finish(file_name(first, uuid.uuid4(), 0))
    log.rig.backend.put(log.cold.file_key(file.name), b"".join(encoder.take()))
    return file
