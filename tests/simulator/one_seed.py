"""The work of one seed. A spawned worker cannot import it from `__main__`."""

import contextlib
import traceback

from tests.simulator.mutants import without
from tests.simulator.runner import simulate
from tests.simulator.scenarios import SCENARIOS


def run_seed(names, rule, verbose, seed):
    name = names[seed % len(names)]
    with without(rule) if rule else contextlib.nullcontext():
        outcome = simulate(SCENARIOS[name], seed)
    if verbose:
        print("\n".join(outcome.notes))
        if outcome.failure:
            traceback.print_exception(outcome.failure)
    failure = outcome.failure and f"--scenario {name} --first {seed}: {outcome.failure!r}"
    return failure, outcome.seconds
