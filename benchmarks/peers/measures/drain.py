"""Consumers share a new subscription, and acknowledge a backlog from the servers' disks."""

from typing import Any

from benchmarks.peers.generator import Tally
from benchmarks.peers.shapes import DRAIN
from benchmarks.peers.stage import Stage

TOPIC_BYTES = 400_000_000
TOPIC = "drain"
CONSUMERS = 4
WARM_UP_RUNS = 2
"""No other measure uses a subscription, so the JIT compilers have yet to see one."""


def measure(stage: Stage) -> dict[str, Any]:
    written, runs = stage.fill(TOPIC, TOPIC_BYTES, DRAIN), []
    for number in range(WARM_UP_RUNS + stage.effort.runs):
        subscription = f"run-{number}"
        runs.append(_run(stage, subscription, written))
        written += _check_acknowledged(stage, subscription)
    stage.system.delete(TOPIC)
    return {"runs": runs[WARM_UP_RUNS:], "read_back": written.records}


def _run(stage: Stage, subscription: str, written: Tally) -> dict[str, Any]:
    """It ends when the brokers have closed the consumers, behind the last acknowledgement."""
    before = stage.cpu_seconds()
    read = stage.generator.drain(TOPIC, subscription, CONSUMERS, written)
    spent = {role: count - before[role] for role, count in stage.cpu_seconds().items()}
    seconds = (read.closed_nanos - read.began_nanos) / 1e9
    return {"seconds": seconds, "bytes": written.bytes, "cpu_seconds": spent}


def _check_acknowledged(stage: Stage, subscription: str) -> Tally:
    """Adds a short record to each partition. Whatever was not acknowledged would come before it."""
    added = stage.generator.touch(TOPIC, DRAIN.partitions)
    stage.generator.drain(TOPIC, subscription, 1, added)
    return added
