"""The contracts in pyproject.toml refuse what they are there to refuse."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = "No modules import one another in a circle"
FOLDERS = "No folders import one another in a circle"
CASES = {
    "through a package's own file": (
        {"cursor/__init__.py": "cursor.a", "cursor/a.py": "cursor"},
        {MODULES},
    ),
    "between folders alone": (
        {"cursor/groups/a.py": "cursor.subscriptions.acks"},
        {FOLDERS},
    ),
    "upwards, with no circle yet": (
        {"brokers/schemas/a.py": "brokers.transactions.errors"},
        {"The rooms of brokers stand on those below them"},
    ),
}


@pytest.mark.parametrize(("imports", "expected"), CASES.values(), ids=CASES)
def test_an_import_for_typing_alone_breaks_a_contract(tmp_path, imports, expected):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    others = shutil.ignore_patterns("__pycache__", "*.so", "*.c", "jars")
    for folder in (*project["tool"]["importlinter"]["root_packages"], "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=others)
    for path, module in imports.items():
        (tmp_path / path).write_text(f"if TYPE_CHECKING:\n    import {module}\n")
    linter = Path(sys.executable).with_name("lint-imports")
    run = subprocess.run([linter, "--no-cache"], cwd=tmp_path, capture_output=True, text=True)
    broken = {line.partition(" BROKEN")[0] for line in run.stdout.splitlines() if " BROKEN" in line}
    assert (run.returncode, broken) == (1, expected)
