"""Servers are killed and frozen under load, and every acknowledged record must still be there."""

import contextlib
import os
from random import Random

import pytest

from metadata.cluster.nodes import BROKERS, LIVE_BOOKIES, OFFLOADERS
from tests.faults.ledger import SECONDS
from tests.faults.watching import healthy, keys
from tests.harness.waiting import eventually

LEASE_KEYS = {"broker": BROKERS, "bookie": LIVE_BOOKIES, "offloader": OFFLOADERS}
ROLES = (*LEASE_KEYS, "etcd")
PARTITIONS = 4
BUSY_TIERS = {"segment_bytes": 64 << 10, "local_retention_ms": 0}
"""Segments roll, are offloaded and are evicted while the faults strike."""


def victim_of(cluster, ledger, role, random):
    if role == "broker":
        return cluster.owner(ledger.topic, random.randrange(PARTITIONS))
    if role == "etcd":
        return cluster.etcd.leader()
    return random.choice(cluster.bookies if role == "bookie" else cluster.offloaders)


@contextlib.contextmanager
def killed(cluster, role, node):
    node.kill()
    yield
    node.start()


@contextlib.contextmanager
def frozen(cluster, role, node):
    """For longer than its lease, so that it wakes up deposed."""
    node.pause()
    yield
    if role in LEASE_KEYS:
        count = len(getattr(cluster, f"{role}s"))
        eventually(lambda: len(keys(cluster, LEASE_KEYS[role])) < count, SECONDS)
    node.resume()


def strike(cluster, ledger, random, faults):
    """One server of each role at most, which the cluster must write through."""
    victims = [(fault, role, victim_of(cluster, ledger, role, random)) for fault, role in faults]
    with contextlib.ExitStack() as stack:
        for fault, role, node in victims:
            stack.enter_context(fault(cluster, role, node))
        ledger.wait_for_writes()
    for _, _, node in victims:
        node.wait_ready()
    ledger.wait_for_writes()


def test_each_kind_of_server_is_killed_and_frozen(start_cluster, start_load, s3):
    random = Random(1)
    cluster = start_cluster(store_url=s3, etcd_members=3)
    ledger = start_load(cluster, PARTITIONS, **BUSY_TIERS)
    for fault in (killed, frozen):
        strike(cluster, ledger, random, [(fault, role) for role in random.sample(ROLES, 4)])
        healthy(cluster)
    ledger.verify()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_random_faults_and_then_the_death_of_everything(start_cluster, start_load, s3):
    random = Random(2)
    cluster = start_cluster(store_url=s3, etcd_members=3, bookies=random.choice([3, 4]))
    ledger = start_load(cluster, PARTITIONS, **BUSY_TIERS)
    for _ in range(10):
        roles = random.sample(ROLES, random.randint(1, 3))
        strike(cluster, ledger, random, [(random.choice([killed, frozen]), r) for r in roles])
        healthy(cluster)
    cluster.kill()
    cluster.start()
    ledger.verify()
    healthy(cluster)


def wait_for_reuse(bookie):
    """Of a journal file under a new name. While a file is open, no other can get its inode."""
    first_names, seen = {}, set()

    def is_renamed(path):
        inode = os.fstat(opened.enter_context(path.open("rb")).fileno()).st_ino
        return first_names.setdefault(inode, path.name) != path.name

    def has_reused():
        new = set(bookie.data_dir.glob("*.journal")) - seen
        seen.update(new)
        return any(map(is_renamed, sorted(new)))

    with contextlib.ExitStack() as opened:
        eventually(has_reused, SECONDS, ignoring=FileNotFoundError)


@pytest.mark.long
def test_bookies_are_killed_while_they_write_into_reused_files(start_cluster, start_load):
    cluster = start_cluster(brokers=1, bookies=0)
    for _ in range(3):
        cluster.add_bookie("--capacity-bytes", 16 << 20).start().wait_ready()
    ledger = start_load(cluster, PARTITIONS, **BUSY_TIERS)
    for _ in range(2):
        wait_for_reuse(cluster.bookies[0])
        for bookie in cluster.bookies:
            bookie.kill()
        cluster.start()
        ledger.wait_for_writes()
    ledger.verify()
    assert not any("is damaged" in bookie.log for bookie in cluster.bookies)
