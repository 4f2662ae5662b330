"""etcd and S3 fail, in part or wholly, under load."""

import threading
import time

import pytest

from metadata.cluster.nodes import BROKERS
from metadata.topics.partitions import OWNERS
from tests.faults.ledger import SECONDS
from tests.faults.watching import healthy, keys, status_when
from tests.harness.s3_proxy import S3Proxy
from tests.harness.waiting import eventually

LEASE_SECONDS = 4
ELECTION_SECONDS = 4
"""After an election, etcd gives each lease its full time again."""
PARTITIONS = 4


def ownership(cluster):
    return {
        key: (item.created, item.lease)
        for prefix in (BROKERS, OWNERS)
        for key, item in keys(cluster, prefix).items()
    }


def write_for(ledger, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        ledger.wait_for_writes()


def test_a_frozen_etcd_member_costs_no_ownership(start_cluster, start_load):
    cluster = start_cluster(LEASE_SECONDS, etcd_members=3, brokers=1, offloaders=0)
    ledger = start_load(cluster, PARTITIONS)
    before = ownership(cluster)
    assert len(before) == 1 + PARTITIONS
    cluster.etcd.members[0].pause()  # The servers begin with the first member.
    write_for(ledger, LEASE_SECONDS + ELECTION_SECONDS)
    assert ownership(cluster) == before


@pytest.mark.long
@pytest.mark.parametrize("fail", ["pause", "kill"])
def test_losing_etcds_leader_costs_no_ownership(start_cluster, start_load, fail):
    """A frozen leader is restarted. One that wakes up may revoke every lease, and
    test_crashes.py shows that this loses no record."""
    cluster = start_cluster(LEASE_SECONDS, etcd_members=3, offloaders=0)
    ledger = start_load(cluster, PARTITIONS)
    before = ownership(cluster)
    for _ in range(3):
        leader = cluster.etcd.leader()
        getattr(leader, fail)()
        write_for(ledger, LEASE_SECONDS + ELECTION_SECONDS)
        leader.restart().wait_ready()
        write_for(ledger, LEASE_SECONDS)
        assert ownership(cluster) == before
    ledger.finish()
    assert ledger.consumed() == ledger.acknowledged


@pytest.mark.long
@pytest.mark.timeout(600)
def test_writes_and_reads_go_on_for_a_minute_without_etcd(start_cluster, start_load):
    cluster = start_cluster(etcd_members=3)
    ledger = start_load(cluster, PARTITIONS, segment_bytes=256 << 10)
    cluster.etcd.kill()
    write_for(ledger, 60)
    acknowledged = [list(records) for records in ledger.acknowledged]
    for found, expected in zip(ledger.consumed(), acknowledged, strict=True):
        assert found[: len(expected)] == expected
    cluster.etcd.start()
    healthy(cluster)
    ledger.verify()


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("how", ["hangs up", "stays silent"])
def test_status_names_an_s3_outage_and_offload_resumes(
    start_cluster, start_load, s3_server, monkeypatch, how
):
    back = threading.Event()

    def fail(request):
        if not back.is_set():
            back.wait(None if how == "stays silent" else 0)
            raise ConnectionResetError

    with S3Proxy(s3_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        cluster = start_cluster(store_url=s3_server.new_store(), brokers=1)
        ledger = start_load(cluster, 1, segment_bytes=16 << 10, local_retention_ms=0)

        def state():
            return cluster.get(f"/v1/topics/{ledger.topic}")["partition_states"][0]

        eventually(lambda: state()["hot_offset"], SECONDS)
        proxy.before = fail
        status_when(cluster, lambda status: "s3://" in str(status["problems"]), 2 * SECONDS)
        shown = cluster.cli("status").stdout
        assert "Problem: offloader" in shown and cluster.store_url in shown, shown
        ledger.wait_for_writes()
        backlog_end = state()["end_offset"]
        back.set()
        eventually(lambda: state()["hot_offset"] >= backlog_end, SECONDS)
        healthy(cluster)
        ledger.verify()
