"""The procedures for etcd, under load."""

import json
import re
import shutil

import pytest

from tests.faults.ledger import Ledger
from tests.faults.test_outages import ELECTION_SECONDS, write_for
from tests.faults.watching import healthy
from tests.harness.etcd import Etcd, EtcdMember
from tests.harness.processes import free_port, run_tierlog
from tests.operations.steps import (
    LEASE_SECONDS,
    PARTITIONS,
    SEGMENT_BYTES,
    etcdctl,
    flag_of,
    member_ids,
    restart_servers,
    restore_snapshot,
    set_flags,
)

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(LEASE_SECONDS, etcd_members=3)


@pytest.fixture
def ledger(cluster, start_load):
    return start_load(cluster, PARTITIONS, segment_bytes=SEGMENT_BYTES)


def join(cluster, member):
    voters = [each for each in cluster.etcd.members if each is not member]
    url = flag_of(member, "listen-peer-urls")
    add = ("member", "add", flag_of(member, "name"), "--learner", f"--peer-urls={url}")
    peers = re.search('ETCD_INITIAL_CLUSTER="(.*)"', etcdctl(voters, *add))[1]
    name = member_ids(cluster)[url]
    set_flags(member, initial_cluster=peers, initial_cluster_state="existing")
    member.start()
    etcdctl(voters, "member", "promote", name)
    member.wait_ready()


def remove(cluster, member):
    name = member_ids(cluster)[flag_of(member, "listen-peer-urls")]
    etcdctl([m for m in cluster.etcd.members if m is not member], "member", "remove", name)


def kill_and_await_a_leader(cluster, member):
    """During an election, the cluster rightly refuses admin commands."""
    member.kill()
    cluster.etcd.leader()


def point_servers_at(members, cluster, ledger):
    cluster.etcd.url = "etcd://" + ",".join(member.address for member in members)
    for node in cluster.nodes:
        set_flags(node, metadata=cluster.etcd.url)
    restart_servers(cluster, ledger)


def test_a_member_whose_disk_is_lost_is_replaced(cluster, ledger):
    lost = cluster.etcd.leader()
    lost.kill()
    shutil.rmtree(flag_of(lost, "data-dir"))
    ledger.wait_for_writes()
    remove(cluster, lost)
    join(cluster, lost)
    kill_and_await_a_leader(cluster, next(m for m in cluster.etcd.members if m is not lost))
    ledger.verify()  # Its offload needs a quorum, and so the new member.


def test_a_member_is_added_and_another_removed(cluster, ledger):
    members = cluster.etcd.members
    new = EtcdMember(cluster.folder, "etcd-3", {"etcd-3": f"http://127.0.0.1:{free_port()}"})
    members.append(new)
    join(cluster, new)
    assert len(member_ids(cluster)) == 4
    point_servers_at(members[1:], cluster, ledger)

    remove(cluster, members[0])
    members.pop(0).kill()
    assert len(member_ids(cluster)) == 3
    kill_and_await_a_leader(cluster, members[0])
    ledger.verify()


def test_a_final_snapshot_is_restored_without_loss(cluster, ledger, tmp_path):
    """The producer goes on trying throughout."""
    for node in (*cluster.brokers, *cluster.offloaders, *cluster.bookies):
        assert node.stop() == 0
    assert "found 0 leases" in etcdctl(cluster.etcd.members, "lease", "list")
    etcdctl([cluster.etcd.leader()], "snapshot", "save", tmp_path / "final.db")
    cluster.etcd.kill()
    for member in cluster.etcd.members:
        shutil.rmtree(flag_of(member, "data-dir"))
        restore_snapshot(tmp_path / "final.db", member, "restored")
    cluster.start()
    healthy(cluster)
    ledger.verify()


def test_etcd_is_lost_and_only_an_old_snapshot_is_left(cluster, ledger, tmp_path):
    old_cluster = healthy(cluster)["cluster_id"]
    etcdctl([cluster.etcd.leader()], "snapshot", "save", tmp_path / "old.db")
    ledger.wait_for_writes()
    counts = [len(records) for records in ledger.acknowledged]
    cluster.cli("topic", "offload", ledger.topic)
    ledger.finish()
    cluster.kill()

    scratch = Etcd(tmp_path / "scratch")
    restore_snapshot(tmp_path / "old.db", scratch.members[0], "scratch")
    with scratch:
        seen = json.loads(run_tierlog("status", "--json", "--metadata", scratch.url).stdout)
    assert (seen["cluster_id"], len(seen["bookies"])) == (old_cluster, 3)

    for member in cluster.etcd.members:
        shutil.rmtree(flag_of(member, "data-dir"))
    cluster.etcd.start()
    run_tierlog(
        "restore", "--bucket-only", "--metadata", cluster.etcd.url, "--store", cluster.store_url
    )
    assert cluster.bookies[0].start().wait() == 1
    assert "its data is untouched" in cluster.bookies[0].log
    for bookie in cluster.bookies:
        shutil.rmtree(bookie.data_dir)
    cluster.start()

    with Ledger(cluster, ledger.topic, PARTITIONS) as later:
        later.wait_for_writes()
    for number, found in enumerate(later.consumed()):
        before, after = ledger.acknowledged[number], later.acknowledged[number]
        kept = [record for record in found if record[0] < after[0][0]]
        assert len(kept) >= counts[number] and kept == before[: len(kept)]
        assert found[len(kept) :][: len(after)] == after
        assert after[0][0] > before[-1][0]


def test_a_frozen_leader_that_wakes_costs_no_record(start_cluster, start_load):
    """It may cost every lease: etcd 3.5.21 still revokes them at times as such a leader wakes."""
    cluster = start_cluster(LEASE_SECONDS, etcd_members=3, offloaders=0)
    ledger = start_load(cluster, PARTITIONS)
    for _ in range(3):
        leader = cluster.etcd.leader()
        leader.pause()
        write_for(ledger, LEASE_SECONDS + ELECTION_SECONDS)
        leader.resume()
        leader.wait_ready()
        write_for(ledger, ELECTION_SECONDS)
    ledger.finish()
    assert ledger.consumed() == ledger.acknowledged
