"""tierlog against Apache Kafka and Apache Pulsar, in turn on this machine.

`python -m benchmarks.peers --help` shows how to measure a part of it.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Result
from benchmarks.peers.plan import Plan
from benchmarks.peers.report import report
from benchmarks.peers.results import FOLDER, Results
from benchmarks.peers.stage import Effort


def run(bench: Bench) -> Iterator[Result]:
    # A trial at another scale must not replace results that took an hour.
    results = Results(FOLDER if bench.scale == 1 else FOLDER / "scaled")
    Plan(results, effort=Effort(scale=bench.scale)).carry_out(bench.folder)
    yield from report(results)
