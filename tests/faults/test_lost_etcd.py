"""etcd is lost, or only an old copy is left, and the bookies survive. Real servers and clients."""

import json
import shutil

import pytest
from confluent_kafka import KafkaException, TopicPartition

from offloader.backup.restore import OFFSET_GAP
from tests.clients import common
from tests.clients.common import SECONDS, commit, committed, new_topic, read, transactional
from tests.faults.test_old_metadata import (
    assert_holds,
    assert_refused,
    cluster_with_an_old_copy,
    put_etcd_back,
    write,
)
from tests.faults.watching import healthy
from tests.harness.cluster import Cluster, Endpoint, Standalone
from tests.harness.processes import run_tierlog
from tests.harness.waiting import eventually

NOTHING_LOST = "No acknowledged record is lost."


def start_empty_etcd(cluster, bookies):
    """The bookies wait once this returns."""
    cluster.kill()
    shutil.rmtree(cluster.folder / "etcd-0")
    cluster.etcd.start()
    for bookie in [bookie.start() for bookie in bookies]:
        bookie.wait_until(lambda bookie=bookie: "waits for `tierlog restore`" in bookie.log)


def restore(cluster, *flags, **options):
    places = (*cluster.metadata_flags, "--store", cluster.store_url)
    return run_tierlog("restore", *places, *flags, **options)


def start_the_rest(cluster):
    for bookie in cluster.bookies:
        if bookie.running:
            bookie.wait_ready()
        else:
            shutil.rmtree(bookie.data_dir)
    cluster.start()


def begin(producer, topic, value):
    producer.begin_transaction()
    for number in (0, 1):
        producer.produce(topic, value, partition=number)
    assert producer.flush(SECONDS) == 0


@pytest.mark.long
def test_after_an_old_snapshot_a_restore_has_all_that_was_acknowledged(start_cluster):
    cluster, topic = cluster_with_an_old_copy(start_cluster)
    commit(cluster.bootstrap, "plain", topic, 180)
    output = new_topic(cluster.bootstrap, 2)
    producer = transactional(cluster.bootstrap, "copier")
    for value, position in (("committed", 170), ("aborted", 175), ("open", 190)):
        begin(producer, output, value)
        with common.consumer(cluster.bootstrap, "exact") as member:
            places, group = [TopicPartition(topic, 0, position)], member.consumer_group_metadata()
            producer.send_offsets_to_transaction(places, group, SECONDS)
        if value != "open":
            (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(
                SECONDS
            )
    cluster.kill()
    put_etcd_back(cluster, "old")
    assert_refused([bookie.start() for bookie in cluster.bookies])
    assert "restore into an empty one" in restore(cluster, check=False).stderr

    start_empty_etcd(cluster, [])
    forgotten = restore(cluster, check=False)
    assert forgotten.returncode == 1 and "no bookie is waiting" in forgotten.stderr

    start_empty_etcd(cluster, cluster.bookies)
    assert f"from 3 bookies. {NOTHING_LOST}" in restore(cluster).stdout
    start_the_rest(cluster)

    write(cluster, topic, [200])
    assert_holds(cluster, topic, 201)
    assert committed(cluster.bootstrap, "plain") == {(topic, 0): 180}
    assert committed(cluster.bootstrap, "exact") == {(topic, 0): 170}
    with pytest.raises(KafkaException, match="fenced"):
        producer.commit_transaction(SECONDS)
    begin(producer := transactional(cluster.bootstrap, "copier"), output, "next")
    producer.commit_transaction(SECONDS)
    assert read(cluster.bootstrap, output, 2) == ["committed", "committed", "next", "next"]
    run_tierlog("verify", *cluster.metadata_flags, "--store", cluster.store_url)
    healthy(cluster)


@pytest.mark.long
def test_standalone_gets_its_records_back_from_the_journal(tmp_path):
    with Standalone(tmp_path) as server:
        server.bootstrap = server.kafka_address
        topic = new_topic(server.bootstrap)
        write(server, topic, range(100))
        server.cli("topic", "offload", topic)
        write(server, topic, range(100, 200))
        commit(server.bootstrap, "group", topic, 150)
        server.kill()
        for file in server.data_dir.glob("metadata.db*"):
            file.unlink()
        assert server.start().wait() == 1
        assert f"tierlog restore --data-dir {server.data_dir}" in server.log.splitlines()[-1]

        assert NOTHING_LOST in run_tierlog("restore", "--data-dir", server.data_dir).stdout

        server.start().wait_ready()
        write(server, topic, [200])
        assert_holds(server, topic, 201)
        assert committed(server.bootstrap, "group") == {(topic, 0): 150}


@pytest.mark.long
def test_a_local_cluster_gets_its_records_back_from_its_bookies(tmp_path):
    folder = tmp_path / "data"
    flags = ("--data-dir", folder, "--brokers", 1)
    with Endpoint(tmp_path / "cluster.log", "cluster", *flags) as cluster:
        cluster.wait_ready().bootstrap = cluster.kafka_address
        topic = new_topic(cluster.bootstrap)
        write(cluster, topic, range(200))
        eventually((folder / "cold/public/default/names" / topic).exists)
        assert cluster.stop() == 0
        shutil.rmtree(folder / "etcd")
        assert cluster.start().wait() == 1 and "tierlog restore --data-dir" in cluster.log

        assert NOTHING_LOST in run_tierlog("restore", "--data-dir", folder).stdout

        assert_holds(cluster.start().wait_ready(), topic, 200)


@pytest.mark.long
def test_with_tls_and_a_missing_bookie_the_operator_must_say_so(tmp_path, s3):
    with Cluster(tmp_path, s3, brokers=1, secure=True) as cluster:
        cluster.cli("topic", "create", "orders")
        cluster.cli("topic", "offload", "orders")
        cluster.cli("produce", "orders", input="a\nb\n")
        start_empty_etcd(cluster, cluster.bookies[1:])
        refused = restore(cluster, check=False)
        assert refused.returncode == 1 and "pass --allow-missing" in refused.stderr

        report = json.loads(restore(cluster, "--allow-missing", "--json").stdout)

        assert (report["certain"], len(report["missing_bookies"])) == (True, 1)
        assert [each["next_offset"] for each in report["partitions"]] == [2]
        start_the_rest(cluster)
        state = cluster.get("/v1/topics/orders")["partition_states"][0]
        assert (state["end_offset"], state["hot_offset"]) == (2, 2)


@pytest.mark.long
def test_from_the_bucket_alone_no_part_of_a_transaction_is_shown(start_cluster):
    cluster = start_cluster(brokers=1)
    first, second = new_topic(cluster.bootstrap), new_topic(cluster.bootstrap)
    producer = transactional(cluster.bootstrap, "writer")
    for value, offloaded in (("whole", [first, second]), ("in part", [first])):
        producer.begin_transaction()
        for topic in (first, second):
            producer.produce(topic, value)
        producer.commit_transaction(SECONDS)
        for topic in offloaded:
            cluster.cli("topic", "offload", topic)
    start_empty_etcd(cluster, [])

    report = restore(cluster, "--bucket-only").stdout

    assert f"{first} gave up 1 record of transactions that had lost a part" in report
    start_the_rest(cluster)
    write(cluster, first, ["new"])
    assert read(cluster.bootstrap, second) == ["whole"]
    found = [
        (each.offset(), each.value()) for each in common.read_messages(cluster.bootstrap, first)
    ]
    assert found == [(0, b"whole"), (4 + OFFSET_GAP, b"new")]
