"""Peak throughput. One unbroken stream is cut into runs, so no run has a ramp or a drain."""

import statistics
import time
from typing import Any

from benchmarks.peers.arithmetic import has_stalled
from benchmarks.peers.generator import Tally
from benchmarks.peers.machine import disk_written_bytes
from benchmarks.peers.shapes import BULK, Shape
from benchmarks.peers.stage import Stage

WARM_UP_SECONDS = 1.5
RAMP_SECONDS = 0.5
RUN_SECONDS = 2
RUN_BYTES_MAX = 650_000_000
"""Bounds the disk: the four rows on 1,000 partitions share a topic, which has three copies."""
_SAMPLE_SECONDS = 0.1


def measure(stage: Stage, shape: Shape) -> dict[str, Any]:
    """A stall is no peak, so such a row is measured once more, and that counts whatever it is."""
    figures = _measure(stage, shape)
    if has_stalled(figures["runs"]):
        return _measure(stage, shape) | {"stalled_runs": figures["runs"]}
    return figures


def _measure(stage: Stage, shape: Shape) -> dict[str, Any]:
    system, generator = stage.warm()
    shared = shape.partitions > BULK.partitions
    topic = f"produce-{shape.partitions}p" if shared else f"produce-{len(stage.topics)}"
    written = Tally()
    if topic not in stage.topics:
        system.create(topic, shape.partitions, None if shared else shape.seal_bytes)
        written += generator.touch(topic, shape.partitions)
        stage.topics.add(topic)

    background = system.background(generator, topic, shape)
    generator.open(topic, shape)
    generator.start(topic)
    warm_up = _run(stage, topic, shape, WARM_UP_SECONDS)
    generator.join(topic, stop=True)
    background.prepare(int(stage.effort.runs * warm_up["bytes"] * RUN_SECONDS / WARM_UP_SECONDS))
    generator.start(topic)
    _run(stage, topic, shape, RAMP_SECONDS)
    with background.during_runs():
        runs = [_run(stage, topic, shape, RUN_SECONDS) for _ in range(stage.effort.runs)]
    generator.join(topic, stop=True)
    batch_bytes = generator.mean_batch_bytes(topic)
    written += generator.close(topic).tally

    figures = {"runs": runs, "batch_bytes": batch_bytes, **background.finish()}
    figures["read_back"] = generator.read(topic, shape.partitions, written, True).tally.records
    if not shared:
        system.delete(topic)
    return figures


def _run(stage: Stage, topic: str, shape: Shape, seconds: float) -> dict[str, Any]:
    share = stage.effort.scale * seconds / RUN_SECONDS
    before, disk_bytes = stage.cpu_seconds(), disk_written_bytes()
    compiling_seconds = stage.compiling_seconds()
    first, waiting = stage.generator.mark(topic), []
    done_bytes = spent_seconds = 0
    while spent_seconds < share * RUN_SECONDS and done_bytes < share * RUN_BYTES_MAX:
        time.sleep(_SAMPLE_SECONDS)
        mark = stage.generator.mark(topic)
        waiting.append((mark["sent"] - mark["acknowledged"]) * shape.record_bytes)
        done_bytes = (mark["acknowledged"] - first["acknowledged"]) * shape.record_bytes
        spent_seconds = (mark["nanos"] - first["nanos"]) / 1e9
    return {
        "seconds": spent_seconds,
        "bytes": done_bytes,
        "window_share": statistics.median(waiting) / shape.window_bytes,
        "cpu_seconds": {role: count - before[role] for role, count in stage.cpu_seconds().items()},
        "compiling_seconds": stage.compiling_seconds() - compiling_seconds,
        "disk_bytes": disk_written_bytes() - disk_bytes,
    }
