"""Fetches a Go module, builds its tests, and runs them."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.client_suites.verdict import FAIL
from tests.harness.processes import program

SECONDS_MAX = 600
_OUTCOME = re.compile(r"^\s*--- (PASS|FAIL|SKIP): (\S+)", re.MULTILINE)
_FUNCTION = re.compile(r"^func (?:\([^)]*\) )?(\w+).*?^}", re.MULTILINE | re.DOTALL)


def go(*args, cwd, **env):
    env = {**os.environ, "CGO_ENABLED": "0", **env}
    command = [program("go"), *map(str, args)]
    return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE).stdout


class GoTests:
    """Each test has a process of its own, since one that panics ends all the others."""

    def __init__(self, folder, module, package=".", tags="", seconds_max=SECONDS_MAX):
        source = Path(json.loads(go("mod", "download", "-json", module, cwd=folder))["Dir"])
        self.package, self._seconds_max = source / package, seconds_max
        self._folder, self._binary = folder, folder / "tests"
        go("test", "-c", "-tags", tags, "-o", self._binary, cwd=self.package)

    def calling(self, *helpers):
        """The names of the tests that call one of them, by any way."""
        sources = (path.read_text() for path in sorted(self.package.glob("*_test.go")))
        calls = {
            function[1]: set(re.findall(r"(\w+)\(", function[0]))
            for source in sources
            for function in _FUNCTION.finditer(source)
        }
        callers = set(helpers)
        while more := {name for name in calls if calls[name] & callers} - callers:
            callers |= more
        return [name for name in calls if name in callers and name.startswith("Test")]

    def run(self, name, env, *more_flags):
        """The outcomes of its subtests, or else its own. It can start no other program."""
        flags = ["-test.v", f"-test.run=^{name}$", f"-test.timeout={self._seconds_max}s"]
        with (log := self._folder / f"{name}.log").open("wb") as out:
            done = subprocess.run(
                [self._binary, *flags, *more_flags],
                cwd=self._folder,
                env={**env, "PATH": ""},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                timeout=self._seconds_max + 120,
            )
        return outcomes_in(log.read_text(errors="replace"), name, done.returncode)


def outcomes_in(output, name, exit_code):
    """A test with subtests counts only if it failed and none of them did."""
    found = {test: outcome for outcome, test in _OUTCOME.findall(output)}
    if name not in found or (exit_code and FAIL not in found.values()):
        found[name] = FAIL

    def counts(test):
        below = [found[other] for other in found if other.startswith(f"{test}/")]
        return not below or (found[test] == FAIL and FAIL not in below)

    return {test: outcome for test, outcome in found.items() if counts(test)}
