"""The sets of jars that `make tools` fetches, one for each file in scripts/jars."""

import os

from tests.harness.processes import TOOLS


def jars(name):
    found = sorted((TOOLS / "jars" / name).glob("*.jar"))
    if not found:
        raise RuntimeError(f"the {name} jars are missing: run `make tools`")
    return found


def classpath(name):
    return os.pathsep.join(map(str, jars(name)))
