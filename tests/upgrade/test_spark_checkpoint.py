"""A stream that the release of format 1 began goes on under the current code."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.harness.cluster import Standalone
from tests.harness.processes import ROOT
from tests.upgrade.released import VENV, use_current, use_release

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def run_job(server, folder, packages):
    job = [sys.executable, "-P", Path(__file__).with_name("stream_job.py")]
    done = subprocess.run(
        [*job, server.store_url, server.http_url, "events", folder],
        cwd=folder,  # Spark's workers import from there first.
        env={**os.environ, "PYTHONPATH": str(packages)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stdout.splitlines()[-1].startswith(str(packages))
    return sorted(pq.read_table(folder / "rows")["offset"].to_pylist())


def test_a_checkpoint_of_the_release_neither_skips_nor_repeats(tmp_path):
    server = Standalone(tmp_path)
    use_release(server)
    with server:
        server.cli("topic", "create", "events")
        server.cli("produce", "events", input="a\nb\n")
        server.cli("topic", "offload", "events", "--evict")
        server.cli("produce", "events", input="c\n")
        [released_packages] = VENV.glob("lib/*/site-packages")
        assert run_job(server, tmp_path, released_packages) == [0, 1, 2]
        server.cli("produce", "events", input="d\n")
        server.stop()

        use_current(server)
        server.start().wait_ready()
        server.cli("topic", "offload", "events", "--evict")
        server.cli("produce", "events", input="e\n")
        assert run_job(server, tmp_path, released_packages) == [0, 1, 2, 3, 4]
        server.cli("produce", "events", input="f\n")
        assert run_job(server, tmp_path, ROOT) == [0, 1, 2, 3, 4, 5]
