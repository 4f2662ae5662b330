"""A new consumer reads a topic from its start: from the servers' disks, and from the cold tier."""

from typing import Any

from benchmarks.peers.generator import Tally
from benchmarks.peers.shapes import BULK
from benchmarks.peers.stage import Stage

TOPIC_BYTES = 1_500_000_000
"""Over five times what tierlog's two brokers keep in memory of either tier."""
TOPIC = "catch-up"


def measure(stage: Stage) -> dict[str, Any]:
    written = stage.fill(TOPIC, TOPIC_BYTES)
    figures: dict[str, Any] = {"hot": _runs(stage, written), "read_back": written.records}
    if stage.system.offload(TOPIC):
        figures["cold"] = _runs(stage, written)
    stage.system.delete(TOPIC)
    return figures


def read_once(stage: Stage, written: Tally) -> dict[str, Any]:
    before = stage.cpu_seconds()
    read = stage.generator.read(TOPIC, BULK.partitions, written)
    spent = {role: count - before[role] for role, count in stage.cpu_seconds().items()}
    seconds = (read.ended_nanos - read.began_nanos) / 1e9
    return {"seconds": seconds, "bytes": written.bytes, "cpu_seconds": spent}


def _runs(stage: Stage, written: Tally) -> list[dict[str, Any]]:
    return [read_once(stage, written) for _ in range(1 + stage.effort.runs)][1:]
