"""Latency at a fixed rate, with a consumer at the tail."""

from collections.abc import Sequence
from typing import Any

from benchmarks.peers.arithmetic import latencies_ms, percentile
from benchmarks.peers.shapes import LATENCY, SEAL_BYTES
from benchmarks.peers.stage import Stage

WARM_UP_SECONDS = 15
RUN_SECONDS = 4


def measure(stage: Stage, rate: int) -> dict[str, Any]:
    """`rate` is in records a second."""
    figures = _measure(stage, rate, "latency", sealing=True)
    if "offload" in figures:
        # Compared with nothing. It shows how much of the figure is sealing and offload.
        figures["unsealed"] = _measure(stage, rate, "latency-unsealed", sealing=False)
    return figures


def _measure(stage: Stage, rate: int, topic: str, sealing: bool) -> dict[str, Any]:
    system, generator = stage.warm()
    skipped, run = (
        max(1, round(rate * seconds * stage.effort.scale))
        for seconds in (WARM_UP_SECONDS, RUN_SECONDS)
    )
    records = skipped + stage.effort.runs * run
    # Every run must see an offload, or the median could pass over it.
    seal_bytes = min(SEAL_BYTES, run * LATENCY.record_bytes) if sealing else None
    system.create(topic, LATENCY.partitions, seal_bytes)
    generator.read(topic, LATENCY.partitions, generator.touch(topic, LATENCY.partitions), True)
    generator.follow(topic, LATENCY.partitions, resume=True, timed=records)
    background = system.background(generator, topic, LATENCY)
    with background.during_runs():
        written = generator.write(topic, LATENCY, records, rate)
    read = generator.finish(written.tally)

    def by_run(done_nanos: Sequence[int]) -> dict[str, list[float]]:
        spans_ms = latencies_ms(written.began_nanos, rate, done_nanos)
        runs = [spans_ms[first : first + run] for first in range(skipped, records, run)]
        return {f"p{n}_ms": [percentile(each, n) for each in runs] for n in (50, 99)}

    figures = {"produce": by_run(written.nanos), "end_to_end": by_run(read.nanos)}
    figures |= {"rate": rate, "read_back": read.tally.records, **background.finish()}
    system.delete(topic)
    return figures
