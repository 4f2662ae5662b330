"""tierlog as a user installs it: outside the checkout, and without the spark extra."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.processes import ROOT

UV = Path(sys.executable).with_name("uv")
LOCK = ROOT / "requirements.lock"

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def run(*command, cwd):
    environment = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The checkout as it is now, less what git ignores."""
    copy = tmp_path / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=copy)
    return copy


def wheel(repository):
    """Built from the source archive, so that a file missing from either one shows."""
    run(UV, "build", "--python", sys.executable, "--build-constraints", LOCK, cwd=repository)
    (built,) = repository.glob("dist/*.whl")
    return built


def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_after_an_install(source, repository, tmp_path):
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    install = ("pip", "install", "--python", "env", "--constraints", LOCK, source(repository))
    run(UV, *install, cwd=tmp_path)
    shutil.rmtree(repository)
    (tmp_path / "metadata.py").write_text("raise SystemExit('not a module of tierlog')")

    tierlog = tmp_path / "env" / "bin" / "tierlog"
    shown = run(tierlog, "demo", "--records", "20000", cwd=tmp_path)
    assert "because PySpark is not installed" in shown
    assert "Arrow's totals match" in shown
    for line in run(tierlog, "--help", cwd=tmp_path).partition("Commands:\n")[2].splitlines():
        assert "Usage:" in run(tierlog, line.split()[0], "--help", cwd=tmp_path)
