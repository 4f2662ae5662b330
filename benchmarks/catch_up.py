"""A Kafka consumer that catches up from either tier, against Kafka and the released commit.

The systems run side by side and take turns, so that a busy spell of the machine falls on all alike.
"""

import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.harness import Bench, Result
from benchmarks.peers import arithmetic
from benchmarks.peers.measures.catch_up import TOPIC, TOPIC_BYTES, read_once
from benchmarks.peers.stage import Effort, Stage
from benchmarks.peers.systems.kafka import Kafka
from benchmarks.peers.systems.tierlog import Released, Tierlog

TARGETS = {"hot": 0.9, "cold": 0.5}
WARM_UP_ROUNDS = 3
ROUNDS = 5

Runs = Sequence[Mapping[str, Any]]


def run(bench: Bench) -> Iterator[Result]:
    effort = Effort(scale=bench.scale, warm_up_rounds_max=1)
    stages = [Stage(kind, bench.folder, effort) for kind in (Tierlog, Released, Kafka)]
    with contextlib.ExitStack() as stack:
        for stage in stages:
            stack.callback(stage.clear)
        filled = [(stage, stage.fill(TOPIC, TOPIC_BYTES)) for stage in stages]
        for tier in TARGETS:
            for stage in stages if tier == "cold" else ():
                stage.system.offload(TOPIC)
            rounds = [[read_once(*each) for each in filled] for _ in range(WARM_UP_ROUNDS + ROUNDS)]
            yield from _compare(tier, *zip(*rounds[WARM_UP_ROUNDS:], strict=True))


def _compare(tier: str, ours: Runs, released: Runs, kafka: Runs) -> Iterator[Result]:
    rate = arithmetic.megabytes_per_second(ours).median
    yield Result(f"Catch-up from {tier}", rate, "MB/s")
    for name, runs, target in (
        ("the released commit", released, 1),
        ("Kafka", kafka, TARGETS[tier]),
    ):
        theirs = arithmetic.megabytes_per_second(runs).median
        yield Result(f"  against {name} ({theirs:.0f} MB/s)", rate / theirs, "x", at_least=target)
    for role in ("client", "brokers", "bookies" if tier == "hot" else "S3 stand-in"):
        before = _cpu_us(released, role)
        yield Result(f"  CPU for a MB: {role} (released: {before:.0f})", _cpu_us(ours, role), "µs")


def _cpu_us(runs: Runs, role: str) -> float:
    return float(statistics.median(run["cpu_seconds"][role] / run["bytes"] * 1e12 for run in runs))
