"""The runbook's way out of etcd's NOSPACE alarm, run as it is written."""

import os
import re
import subprocess

import pytest

from tests.faults.watching import healthy
from tests.harness.processes import ROOT
from tests.harness.waiting import eventually
from tests.operations.steps import LEASE_SECONDS, PARTITIONS, SEGMENT_BYTES, etcdctl
from tierlog import Client, TierlogError

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def test_a_full_etcd_is_mended_without_a_restart_or_a_loss(start_cluster, start_load, monkeypatch):
    monkeypatch.setenv("ETCD_QUOTA_BACKEND_BYTES", str(16 << 20))
    cluster = start_cluster(LEASE_SECONDS, etcd_members=3)
    ledger = start_load(cluster, PARTITIONS, segment_bytes=SEGMENT_BYTES)
    members = cluster.etcd.members
    env = {**os.environ, "ETCDCTL_ENDPOINTS": members[0].address}

    def add_history():
        put = ["etcdctl", "put", "history"]
        return subprocess.run(put, input=b"x" * 1_000_000, env=env, capture_output=True).stderr

    eventually(lambda: b"space exceeded" in add_history(), 120)
    assert "NOSPACE" in etcdctl(members, "alarm", "list")
    with (
        Client(cluster.brokers[0].http_url, retry_seconds=0) as client,
        pytest.raises(TierlogError, match="database space exceeded"),
    ):
        client.create_topic("refused")
    ledger.wait_for_writes()

    section = (ROOT / "docs/reference/alerts.md").read_text().partition("## When etcd is full")[2]
    subprocess.run(["sh", "-ec", re.search("```\n(.*?)```", section, re.S)[1]], env=env, check=True)
    assert not etcdctl(members, "alarm", "list").strip()
    healthy(cluster)
    cluster.cli("topic", "create", "taken")
    ledger.verify()
