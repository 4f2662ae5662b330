"""Jobs: how a broker asks the offloaders for cold work, and waits for it.

A job is one record for each partition. The partition's offloader deletes it when it is done.
"""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from metadata.cluster.nodes import OFFLOADERS
from metadata.store import OPERATIONS_MAX, Delete, Operation, Put, Store, list_records
from tierlog import formats
from tierlog.cold.manifest import TRUSTED_SECONDS
from tierlog.errors import TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Runtime

JOBS = "jobs/"
_POLL_SECONDS_MIN = 0.02
_POLL_SECONDS_MAX = 0.5
_NO_OFFLOADER_SECONDS_MAX = 10
_EXPIRY_MARGIN_MS = 3_600_000


class Job(formats.Stored, frozen=True, kw_only=True):
    kind: Literal["offload", "compact", "publish"]
    """To publish is to bring the names and the progress of the partition's namespace up to date."""
    end_offset: int = 0
    """Everything before it must be in the bucket."""
    evict: bool = False
    expires_ms: int
    """By then nobody waits any more, and the offloader drops the job."""
    problem: str = ""
    """Why the last attempt failed, or what it waits for."""
    error_code: str = ""
    """Set if trying again cannot help."""


def job_partition(suffix: str) -> PartitionId:
    """`suffix` is a job's key without `JOBS`."""
    return PartitionId.parse(suffix.partition("/")[2])


async def run_jobs(
    store: Store,
    runtime: Runtime,
    end_offsets: Mapping[PartitionId, int],
    *,
    evict: bool = False,
    compact: bool = False,
    seconds: float = 3600,
) -> None:
    """Return once each partition is offloaded up to its offset, which the caller has sealed.

    `compact` also merges, compacts and applies retention. After `seconds`, or soon if no offloader
    runs, this raises Unavailable with the cause.
    """
    # The margin lets the caller give up first, so that it never takes a dropped job for done.
    expires_ms = runtime.clock.now_ms() + int(seconds * 1000) + _EXPIRY_MARGIN_MS
    deadline = runtime.clock.monotonic() + seconds
    job = Job(kind="compact" if compact else "offload", evict=evict, expires_ms=expires_ms)
    jobs = {partition: replace(job, end_offset=end) for partition, end in end_offsets.items()}
    await _run(store, runtime, jobs, deadline)
    one_per_topic = {partition.topic_id: partition for partition in end_offsets}.values()
    publish = Job(kind="publish", expires_ms=expires_ms)
    await _run(store, runtime, dict.fromkeys(one_per_topic, publish), deadline)
    if compact:
        await asyncio.sleep(TRUSTED_SECONDS)  # Now no broker replays from an older manifest.


async def _run(
    store: Store, runtime: Runtime, jobs: Mapping[PartitionId, Job], deadline: float
) -> None:
    prefix = f"{JOBS}{runtime.new_id()}/"
    puts = [Put(f"{prefix}{partition}", formats.encode(job)) for partition, job in jobs.items()]
    try:
        await _apply(store, puts)
        await _wait(store, runtime, prefix, deadline)
    except BaseException:
        with contextlib.suppress(TierlogError):
            await _apply(store, [Delete(put.key) for put in puts])
        raise


async def _apply(store: Store, operations: Sequence[Operation]) -> None:
    for start in range(0, len(operations), OPERATIONS_MAX):
        await store.transact([], operations[start : start + OPERATIONS_MAX])


async def _wait(store: Store, runtime: Runtime, prefix: str, deadline: float) -> None:
    began = attended = runtime.clock.monotonic()
    while jobs := await list_records(store, prefix, Job):
        now = runtime.clock.monotonic()
        for job in jobs:
            if job.error_code:
                raise TierlogError.from_code(job.error_code, job.problem)
        if now >= deadline:
            cause = next((job.problem for job in jobs if job.problem), "the offloader is busy")
            raise Unavailable(f"not done after {now - began:.0f} s: {cause}")
        if (await store.range(OFFLOADERS, limit=1)).items:
            attended = now
        elif now - attended >= _NO_OFFLOADER_SECONDS_MAX:
            raise Unavailable("no offloader is running: start `tierlog offloader`")
        await asyncio.sleep(min(max((now - began) / 10, _POLL_SECONDS_MIN), _POLL_SECONDS_MAX))
