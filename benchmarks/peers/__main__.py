"""Runs a part of the comparison. Results that are not measured again are kept."""

import fnmatch
import signal
import sys
from pathlib import Path

import click

from benchmarks.harness import scratch_folder, show
from benchmarks.peers.plan import MEASURES, SYSTEMS, Plan
from benchmarks.peers.report import report
from benchmarks.peers.results import FOLDER, Results
from benchmarks.peers.shapes import PRODUCE
from benchmarks.peers.stage import Effort
from tests.harness.s3 import isolate_environment


@click.command()
@click.option("--system", "-s", "systems", multiple=True, type=click.Choice(list(SYSTEMS)))
@click.option("--measure", "-m", "measures", multiple=True, type=click.Choice(list(MEASURES)))
@click.option(
    "--row",
    "-r",
    "patterns",
    multiple=True,
    help="Produce rows, such as 1KiB-16p-1MiB or '100B-*'. Alone, it implies -m produce.",
)
@click.option("--runs", type=click.IntRange(1), default=Effort.runs, show_default=True)
@click.option(
    "--warm-up-rounds",
    type=click.IntRange(1),
    default=Effort.warm_up_rounds_max,
    show_default=True,
    help="At most. Fewer are enough for a profile, but are unfair to a JVM.",
)
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies each length of time and amount of data. The targets are set for 1.",
)
@click.option(
    "--latency-rate",
    type=click.IntRange(1),
    help="Records a second, in place of half the slowest system's peak.",
)
@click.option("--results", "folder", type=click.Path(path_type=Path), default=FOLDER)
@click.option("--report-only", is_flag=True, help="Measure nothing.")
def main(
    systems: tuple[str, ...],
    measures: tuple[str, ...],
    patterns: tuple[str, ...],
    runs: int,
    warm_up_rounds: int,
    scale: float,
    latency_rate: int | None,
    folder: Path,
    report_only: bool,
) -> None:
    """Measure the chosen systems, measures and rows, or all. Then report on all kept results."""
    names = [shape.name for shape in PRODUCE]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise click.BadParameter(f"{pattern} matches none of {', '.join(names)}")
    rows = [s for s in PRODUCE if any(fnmatch.fnmatch(s.name, p) for p in patterns or ["*"])]
    measures = measures or (("produce",) if patterns else tuple(MEASURES))
    results = Results(folder)
    if not report_only:
        isolate_environment()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        effort = Effort(runs, scale, warm_up_rounds_max=warm_up_rounds)
        plan = Plan(results, systems or tuple(SYSTEMS), measures, rows, effort, latency_rate)
        with scratch_folder() as scratch:
            plan.carry_out(scratch)
    sys.exit(0 if show("peers", report(results)) else 1)


if __name__ == "__main__":
    main()
