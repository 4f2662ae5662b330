"""`tierlog node drain` and `declare-lost`, under load."""

import re
import shutil

import pytest

from tests.faults.watching import bookie_status, healthy, status_when

PARTITIONS = 4


@pytest.mark.long
def test_servers_are_drained_and_removed(start_cluster, start_load):
    cluster = start_cluster(brokers=1)
    ledger = start_load(cluster, PARTITIONS, segment_bytes=32 << 10)
    bookie, broker = cluster.bookies[0], cluster.brokers[0]
    status_when(cluster, lambda status: status["sealed_segments"])

    for address, blocker in (
        (bookie.address, "3 copies need 3 other bookies, and 2 take writes"),
        (broker.kafka_address, "no other broker can take its partitions"),
    ):
        refused = cluster.cli("node", "drain", address, check=False)
        assert (refused.returncode, blocker in refused.stderr) == (1, True), refused.stderr
    ledger.wait_for_writes()

    cluster.add_bookie()
    cluster.add_broker()
    cluster.start()
    for node, address in ((bookie, bookie.address), (broker, broker.kafka_address)):
        *progress, last = cluster.cli("node", "drain", address).stdout.splitlines()
        assert last.endswith("is safe to remove")
        assert all(re.search(r"has \d+ (segment|partition)s? left$", line) for line in progress)
        ledger.wait_for_writes()
        node.kill()
    shutil.rmtree(bookie.data_dir)
    status = healthy(cluster)
    assert bookie_status(status, bookie)["segments"] == 0
    ledger.verify()


@pytest.mark.long
def test_recovery_waits_for_a_dead_bookie_until_it_is_declared_lost(start_cluster, start_load):
    cluster = start_cluster(brokers=1)
    ledger = start_load(cluster, 1)
    dead, damaged, _ = cluster.bookies
    alive = cluster.cli("node", "declare-lost", dead.address, check=False)
    assert (alive.returncode, "is alive" in alive.stderr) == (1, True), alive.stderr

    # One sure answer of three cannot choose the end: the dead bookie may hold more.
    for node in (cluster.brokers[0], dead, damaged):
        node.kill()
    with max(damaged.data_dir.glob("*.journal")).open("ab") as journal:
        journal.write(b"the start of a write")
    for node in [node.start() for node in (damaged, cluster.brokers[0])]:
        node.wait_ready()
    name = bookie_status(status_when(cluster, lambda s: is_down(s, dead)), dead)["id"]
    status_when(cluster, lambda s: any(f"waits for bookie {name}" in p for p in s["problems"]))

    assert "is declared lost" in cluster.cli("node", "declare-lost", name).stdout
    ledger.verify()
    assert dead.start().wait() == 1
    assert "was declared lost" in dead.log.splitlines()[-1]


@pytest.mark.long
def test_a_drain_shows_its_progress_and_needs_an_offloader(start_cluster, start_load):
    cluster = start_cluster(brokers=1, bookies=4, offloaders=0)
    ledger = start_load(cluster, PARTITIONS, segment_bytes=16 << 10)
    bookie = cluster.bookies[0]
    status_when(cluster, lambda status: bookie_status(status, bookie)["segments"] > 2 * PARTITIONS)
    refused = cluster.cli("node", "drain", bookie.address, check=False)
    assert "no offloader is alive" in refused.stderr

    assert "back at work" in cluster.cli("node", "drain", bookie.address, "--cancel").stdout
    assert bookie_status(cluster.get("/v1/status"), bookie)["state"] == "active"

    offloader = cluster.add_offloader("--lease-seconds", 60).start().wait_ready()
    offloader.pause()
    waited = cluster.cli("node", "drain", bookie.address, "--timeout-seconds", 2, check=False)
    assert re.search(r"has \d+ segments left", waited.stdout) and "still has" in waited.stderr
    offloader.resume()
    assert "safe to remove" in cluster.cli("node", "drain", bookie.address).stdout
    bookie.kill()
    ledger.verify()


def is_down(status, bookie):
    return not bookie_status(status, bookie)["alive"]
