"""Runs benchmarks, and prints each figure beside its target."""

import importlib
import sys
import tempfile
import traceback
from pathlib import Path

import click

from benchmarks.harness import Bench, Result
from tests.harness.processes import TOOLS
from tests.harness.s3 import isolate_environment

BENCHMARKS: list[str] = [
    # Each is a module here with `run(bench: Bench) -> Iterator[Result]`.
    "produce",
    "failover",
    "scale",
    "offload",
    "replay",
    "history",
    "append",
    "spark",
    "subscriptions",
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS))
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies the amount of work. The targets are set for 1.",
)
def main(names: tuple[str, ...], scale: float) -> None:
    """Run the named benchmarks, or all. Exits with 1 if one fails or misses a target."""
    isolate_environment()
    outcomes = [_run(name, scale) for name in names or BENCHMARKS]
    sys.exit(0 if all(outcomes) else 1)


def _run(name: str, scale: float) -> bool:
    click.echo(f"\n{name:<68}{'figure':>12} {'':<16}target")
    all_met = True
    # Beside the checkout, since /tmp is often in memory, where a sync costs nothing.
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TOOLS) as folder:
        try:
            module = importlib.import_module(f"benchmarks.{name}")
            for result in module.run(Bench(Path(folder), scale)):
                click.echo(_line(result))
                all_met &= result.met
        except Exception:
            traceback.print_exc()
            return False
    return all_met


def _line(result: Result) -> str:
    bounds = ((">=", result.at_least), ("<=", result.at_most))
    target = " ".join(f"{sign} {_number(bound)}" for sign, bound in bounds if bound is not None)
    verdict = ("met" if result.met else "MISSED") if target else ""
    figure = f"{_number(result.figure):>12} {result.unit:<15}"
    return f"  {result.measure:<66}{figure} {target:<14}{verdict}".rstrip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    main()
