"""Three produce rows against Kafka and the released commit, in about eight minutes.

Run it before and after a change. The machine's speed drifts, so compare the ratios.
"""

from collections.abc import Iterator, Mapping

from benchmarks.harness import Bench, Result
from benchmarks.peers import arithmetic
from benchmarks.peers.comparison import produce_target
from benchmarks.peers.machine import disk_bytes_per_second
from benchmarks.peers.measures import produce
from benchmarks.peers.results import Row
from benchmarks.peers.shapes import BULK, KIB, Shape
from benchmarks.peers.stage import Effort, Stage
from benchmarks.peers.systems.base import System
from benchmarks.peers.systems.kafka import Kafka
from benchmarks.peers.systems.tierlog import Released, Tierlog

ROWS = (Shape(KIB, 1, 16 * KIB), Shape(KIB, 16, 16 * KIB), BULK)
_WARM_UP_ROUNDS_MAX = 6
"""Kafka's compilers are then not quite at rest, so the whole comparison is fairer to it."""
_DISK_SECONDS = 4


def run(bench: Bench) -> Iterator[Result]:
    disk = disk_bytes_per_second(bench.folder, _DISK_SECONDS * bench.scale)
    ours, released, kafka = (_measure(bench, kind) for kind in (Tierlog, Released, Kafka))
    for shape in ROWS:
        row = ours[shape] | {"disk_bytes_per_second": disk}
        yield from compare(shape, row, released[shape], kafka[shape])


def compare(shape: Shape, ours: Row, released: Row, kafka: Row) -> Iterator[Result]:
    rate = arithmetic.sustained(ours).median
    yield Result(f"Produce {shape.title}, sustained", rate, "MB/s")
    for name, row, target in (
        ("the released commit", released, 1),
        ("Kafka", kafka, produce_target(ours)),
    ):
        theirs = arithmetic.sustained(row).median
        yield Result(f"  against {name} ({theirs:.1f} MB/s)", rate / theirs, "x", at_least=target)


def _measure(bench: Bench, kind: type[System]) -> Mapping[Shape, Row]:
    effort = Effort(scale=bench.scale, warm_up_rounds_max=_WARM_UP_ROUNDS_MAX)
    stage = Stage(kind, bench.folder, effort)
    try:
        return {shape: produce.measure(stage, shape) for shape in ROWS}
    finally:
        stage.clear()
