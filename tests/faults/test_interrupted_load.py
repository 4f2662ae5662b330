"""`tierlog produce` as a process that is killed, against servers that are killed."""

import gzip
import json
import signal
import subprocess
import sys

import pytest

from tests.harness.cluster import Cluster, Standalone
from tests.harness.processes import TIERLOG, run_tierlog
from tests.harness.relay import Relay
from tests.harness.waiting import eventually
from tierlog import Client
from tierlog.api.messages import NewRecord, Produce, Produced, Producer, ProducerId
from tierlog.client.connection import Connection

FORGETFUL = """
import brokers.broker, brokers.log.receipts, tierlog_cli.main
brokers.log.producers.PRODUCERS_MAX = 2
brokers.log.receipts.REMEMBERED_SECONDS = 0
tierlog_cli.main.main()
"""


def write(folder, files, each):
    folder.mkdir()
    for file in range(files):
        numbers = range(file * each, (file + 1) * each)
        text = "\n".join(json.dumps({"id": n % 50, "n": n}) for n in numbers)
        (folder / f"{file}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return ["produce", "t", str(folder), "--key-field", "id"]


def stored_count(server):
    return sum(each["end_offset"] for each in server.get("/v1/topics/t")["partition_states"])


def check(url, count):
    with Client(url) as client:
        found = [json.loads(record.value)["n"] for record in client.read("t") if record.value]
    assert sorted(found, key=lambda n: n % 50) == sorted(range(count), key=lambda n: n % 50)


def test_a_second_command_is_refused_until_the_first_is_killed(standalone, tmp_path):
    standalone.cli("topic", "create", "t", "--partitions", 3, "--config", "max.message.bytes=999")
    command = write(tmp_path / "in", 2, 300)
    with (
        Relay(standalone.http_url, lambda _, path: "/records" in path) as relay,
        subprocess.Popen([*TIERLOG, *command, "--url", relay.url]) as first,
    ):
        try:
            eventually(lambda: stored_count(standalone))
            assert "another command is loading" in standalone.cli(*command, check=False).stderr
        finally:
            first.kill()
    standalone.cli(*command)
    check(standalone.http_url, 600)


@pytest.mark.long
def test_kills_on_both_sides_leave_each_record_once_and_in_order(tmp_path):
    command = write(tmp_path / "in", 4, 15_000)
    with Cluster(tmp_path) as cluster:
        cluster.cli("topic", "create", "t", "--partitions", 4, "--config", "max.message.bytes=9000")
        for turn, victim in enumerate(["kill", "interrupt", "broker", "kill", "all"], 1):
            goal = 9_000 * turn
            arguments = [*TIERLOG, *command, "--url", cluster.url, "--retry-seconds", "0"]
            with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as load:
                eventually(lambda goal=goal: stored_count(cluster) >= goal, ignoring=OSError)
                if victim in ("kill", "interrupt"):
                    load.send_signal(signal.SIGKILL if victim == "kill" else signal.SIGINT)
                else:
                    for node in cluster.nodes if victim == "all" else cluster.brokers[:1]:
                        node.kill()
                said = load.communicate(timeout=90)[1]
            assert load.returncode and (victim == "kill" or "again goes on" in said), said
            cluster.start()
            eventually(lambda: cluster.get("/v1/topics/t/offsets"), ignoring=OSError)
        cluster.cli(*command)
        check(cluster.url, 60_000)


def lose_the_reply_to_a_batch(server, command):
    server.cli("topic", "create", "t", "--config", "max.message.bytes=999")
    with Relay(
        server.http_url, lambda *_: sum("/records" in r[1] for r in relay.requests) > 2
    ) as relay:
        said = run_tierlog(*command, "--url", relay.url, "--retry-seconds", 0, check=False).stderr
    assert "perhaps" in said


@pytest.mark.long
def test_a_restored_cluster_does_not_store_the_last_batch_again(tmp_path):
    command = write(tmp_path / "in", 1, 300)
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with Cluster(tmp_path / "old", tmp_path / "cold", brokers=1) as old:
        lose_the_reply_to_a_batch(old.brokers[0], command)
        old.cli("topic", "offload", "t")
    new = Cluster(tmp_path / "new", tmp_path / "cold", brokers=1)
    try:
        new.etcd.start()
        run_tierlog("restore", *new.metadata_flags, "--store", new.store_url, "--bucket-only")
        new.start().cli(*command)
        check(new.url, 300)
    finally:
        new.kill()


@pytest.mark.long
def test_a_partition_that_has_forgotten_the_producer_stores_nothing_twice(tmp_path):
    command = write(tmp_path / "in", 1, 300)
    server = Standalone(tmp_path)
    server.command[: len(TIERLOG)] = [sys.executable, "-c", FORGETFUL]
    with server, Connection(server.http_url) as connection:
        lose_the_reply_to_a_batch(server, command)

        def write_as_a_new_producer():
            producer = Producer(
                id=connection.call("POST", "/v1/producers", ProducerId).id, sequence=0
            )
            body = Produce(records=[NewRecord(value=None)], partition=0, producer=producer)
            return connection.call("POST", "/v1/topics/t/records", Produced, body=body)

        for _ in range(30):
            write_as_a_new_producer()
        with Relay(server.http_url) as relay:
            run_tierlog(*command, "--url", relay.url)
        assert any(method == "GET" and "/records" in path for method, path, _ in relay.requests)
        check(server.http_url, 300)
