"""`standalone`, `cluster` and `demo`, which run everything on one machine."""

import json
import os
import re

import pytest

from tests.harness.cluster import Endpoint, Standalone
from tests.harness.processes import run_tierlog
from tests.harness.spark import jars_environment
from tests.harness.waiting import eventually


def values(server):
    return server.cli("consume", "orders", "--until-end").stdout.split()


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_standalone_keeps_both_tiers_over_sigterm_and_kill(tmp_path):
    with Standalone(tmp_path) as server:
        server.cli("topic", "create", "orders")
        server.cli("produce", "orders", input="cold\n")
        server.cli("topic", "offload", "orders", "--evict")
        server.cli("produce", "orders", input="stopped\n")
        second = run_tierlog("standalone", "--data-dir", server.data_dir, check=False)
        assert second.stderr == (
            f"Error: the data folder {server.data_dir} is in use by another process\n"
        )
        assert server.stop() == 0
        server.start().wait_ready()
        server.cli("produce", "orders", input="killed\n")
        server.restart().wait_ready()
        assert values(server) == ["cold", "stopped", "killed"]
        assert "Traceback" not in server.log


@pytest.mark.long
def test_cluster_keeps_its_data_and_leaves_no_process_behind(tmp_path):
    def children():
        return [int(pid) for pid in re.findall(r"^\S+ +([0-9]+) ", cluster.log, re.MULTILINE)]

    flags = ("--data-dir", tmp_path / "data", "--brokers", 1)
    with Endpoint(tmp_path / "cluster.log", "cluster", *flags) as cluster:
        cluster.wait_ready()
        status = json.loads(cluster.cli("status", "--json").stdout)
        assert [len(status[role]) for role in ("brokers", "bookies", "offloaders")] == [1, 3, 1]
        cluster.cli("topic", "create", "orders")
        cluster.cli("produce", "orders", input="stopped\n")
        assert cluster.stop() == 0
        assert list(map(is_gone, children())) == [True] * 6

        cluster.start().wait_ready()
        cluster.cli("produce", "orders", input="killed\n")
        cluster.kill()
        eventually(lambda: all(map(is_gone, children())))

        cluster.start().wait_ready()
        assert values(cluster) == ["stopped", "killed"]


@pytest.mark.long
def test_without_java_the_demo_uses_arrow_and_says_so(tmp_path):
    hidden = {"JAVA_HOME": str(tmp_path / "none"), "TMPDIR": str(tmp_path)}
    shown = run_tierlog("demo", "--records", 5000, env=hidden).stdout
    assert "with Arrow in place of Spark, because Java is not installed" in shown
    assert re.search(r"before +5,000 records +0 records in 0 files", shown)
    assert re.search(r"after +0 records +5,000 records in 4 files", shown)
    assert "Arrow's totals match" in shown
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_the_demo_sums_up_a_million_orders_with_spark():
    shown = run_tierlog("demo", seconds=280).stdout
    assert re.search(r"after +0 records +1,000,000 records", shown)
    assert "Spark's totals match" in shown


@pytest.mark.long
def test_the_cluster_demo_survives_a_killed_broker():
    shown = run_tierlog(
        "demo", "--cluster", "--records", 50_000, env=jars_environment(), seconds=280
    )
    assert "kill -9 of broker" in shown.stdout
    assert "Spark's totals match" in shown.stdout
