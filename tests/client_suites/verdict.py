"""Holds a suite's outcomes to the list of its expected failures."""

import tomllib
from collections import Counter
from pathlib import Path

PASS, FAIL, SKIP = "PASS", "FAIL", "SKIP"
_LISTS = tomllib.loads((Path(__file__).parent / "expected.toml").read_text())


def listed(suite, kind):
    """The reason for each test that `fails`, or that is `not_run`."""
    groups = _LISTS.get(suite, ())
    return {name: group["reason"] for group in groups for name in group.get(kind, ())}


def surprises(outcomes, failures, is_whole=True):
    """`outcomes` are by test. If they are of the whole suite, each of `failures` must be there."""
    found = []
    for name in sorted({*outcomes, *failures} if is_whole else outcomes):
        outcome = outcomes.get(name, "no such test")
        if (outcome == FAIL) != (name in failures):
            found.append(f"{name}: {outcome}, and is{'' if name in failures else ' not'} listed")
    return found if PASS in outcomes.values() or not is_whole else [*found, "no test passed"]


def summary(outcomes, not_run):
    counts = Counter(outcomes.values())
    return (
        f"{counts[PASS]} passed, {counts[FAIL]} failed, {counts[SKIP]} skipped, {not_run} not run"
    )
