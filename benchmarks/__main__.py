"""Runs benchmarks, and prints each figure beside its target."""

import importlib
import sys
import traceback

import click

from benchmarks.harness import Bench, scratch_folder, show
from tests.harness.s3 import isolate_environment

BENCHMARKS: list[str] = [
    # Each is a module here with `run(bench: Bench) -> Iterator[Result]`.
    "produce",
    "small_batches",
    "seals",
    "failover",
    "scale",
    "memory",
    "offload",
    "replay",
    "catch_up",
    "history",
    "key_history",
    "long_history",
    "compaction",
    "quiet_seals",
    "append",
    "spark",
    "backfill",
    "mirror",
    "subscriptions",
    "quick",
    "peers",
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
    with scratch_folder() as folder:
        try:
            module = importlib.import_module(f"benchmarks.{name}")
            return show(name, module.run(Bench(folder, scale)))
        except Exception:
            traceback.print_exc()
            return False


if __name__ == "__main__":
    main()
