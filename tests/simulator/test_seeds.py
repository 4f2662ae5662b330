"""The random scenarios: they pass, they repeat exactly, and they fail when a rule is taken out."""

import inspect
import subprocess
import sys
import textwrap

import pytest

from tests.harness.processes import ROOT
from tests.simulator.mutants import MUTANTS, without
from tests.simulator.runner import require_success, simulate
from tests.simulator.scenarios import SCENARIOS

SEEDS = 500
QUICK_SEEDS = 40
SEEDS_PER_TEST = 10
SEARCHED_SEEDS_MAX = 300


def long_if(condition, value):
    return pytest.param(value, marks=[pytest.mark.long] if condition else [])


@pytest.mark.parametrize(
    "first", [long_if(first >= QUICK_SEEDS, first) for first in range(0, SEEDS, SEEDS_PER_TEST)]
)
def test_the_guarantees_hold(first):
    scenarios = list(SCENARIOS.values())
    for seed in range(first, first + SEEDS_PER_TEST):
        require_success(scenarios[seed % len(scenarios)], seed)


@pytest.mark.parametrize("name", SCENARIOS)
def test_one_seed_gives_one_trace(name):
    first, again, other = (simulate(SCENARIOS[name], seed) for seed in (1, 1, 2))
    assert first == again
    assert first.trace != other.trace


@pytest.mark.parametrize("rule", MUTANTS)
def test_a_mutant_still_fits_the_source(rule):
    source = textwrap.dedent(inspect.getsource(MUTANTS[rule].function))
    assert source.count(MUTANTS[rule].old) == 1


@pytest.mark.parametrize("rule", [long_if(not MUTANTS[rule].story, rule) for rule in MUTANTS])
def test_taking_a_safety_rule_out_is_noticed(rule):
    async def scenario(world):
        world.only_fault = MUTANTS[rule].fault
        await (MUTANTS[rule].story or SCENARIOS[MUTANTS[rule].scenario])(world)

    with without(rule):
        failing = (seed for seed in range(SEARCHED_SEEDS_MAX) if simulate(scenario, seed).failure)
        seed = next(failing, None)
    assert seed is not None
    require_success(scenario, seed)


def test_the_command_runs_seeds_on_several_processes():
    command = [sys.executable, "-m", "tests.simulator", "--seeds", "2", "--jobs", "2"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True, timeout=120)
    assert printed.startswith("2 seeds, 0 failed")
