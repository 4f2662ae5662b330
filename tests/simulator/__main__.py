"""Run many seeds: `python -m tests.simulator --help`."""

import argparse
import contextlib
import os
import sys
import time
from functools import partial
from multiprocessing import get_context

from tests.simulator.mutants import MUTANTS
from tests.simulator.one_seed import run_seed
from tests.simulator.scenarios import SCENARIOS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator")
    parser.add_argument(
        "--scenario", choices=SCENARIOS, action="append", help="default: all in turn"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10_000, help="1 also prints the run's story")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--without", choices=MUTANTS, help="take this safety rule out")
    options = parser.parse_args()
    run = partial(
        run_seed, options.scenario or list(SCENARIOS), options.without, options.seeds == 1
    )
    seeds = range(options.first, options.first + options.seeds)
    began, failures, virtual_seconds = time.monotonic(), 0, 0.0
    with (
        get_context("spawn").Pool(options.jobs)
        if options.jobs > 1 < options.seeds
        else contextlib.nullcontext() as pool
    ):
        for failure, seconds in pool.imap_unordered(run, seeds, 8) if pool else map(run, seeds):
            virtual_seconds += seconds
            if failure:
                failures += 1
                print(failure[:300], flush=True)
    print(
        f"{len(seeds)} seeds, {failures} failed: {virtual_seconds / 3600:.1f} simulated hours "
        f"in {time.monotonic() - began:.0f} s"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
