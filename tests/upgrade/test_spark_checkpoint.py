"""A stream that the release of format 1 began goes on under the current code."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.harness.cluster import Cluster
from tests.harness.processes import ROOT, run_tierlog
from tests.upgrade.released import VENV, use_current, use_release

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def run_job(cluster, folder, packages):
    job = [sys.executable, "-P", Path(__file__).with_name("stream_job.py")]
    done = subprocess.run(
        [*job, cluster.store_url, cluster.url, "events", folder],
        cwd=folder,  # Spark's workers import from there first.
        env={**os.environ, "PYTHONPATH": str(packages)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stdout.splitlines()[-1].startswith(str(packages))
    return sorted(pq.read_table(folder / "rows")["offset"].to_pylist())


def test_a_checkpoint_of_the_release_neither_skips_nor_repeats(tmp_path):
    cluster = Cluster(tmp_path, brokers=1)
    for node in cluster.nodes:
        use_release(node)
    with cluster:
        cluster.cli("topic", "create", "events")
        cluster.cli("produce", "events", input="a\nb\n")
        cluster.cli("topic", "offload", "events", "--evict")
        cluster.cli("produce", "events", input="c\n")
        [released_packages] = VENV.glob("lib/*/site-packages")
        assert run_job(cluster, tmp_path, released_packages) == [0, 1, 2]
        cluster.cli("produce", "events", input="d\n")

        for node in cluster.nodes:
            node.stop()
            use_current(node)
            node.start().wait_ready()
        assert run_job(cluster, tmp_path, released_packages) == [0, 1, 2, 3]
        cluster.cli("produce", "events", input="e\n")

        run_tierlog("upgrade", *cluster.metadata_flags)
        cluster.cli("topic", "offload", "events", "--evict")
        cluster.cli("produce", "events", input="f\n")
        assert run_job(cluster, tmp_path, ROOT) == [0, 1, 2, 3, 4, 5]
