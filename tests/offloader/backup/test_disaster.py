"""etcd and every bookie are lost. Separate processes, on a real etcd and an S3 server."""

import json
import re

from offloader.backup.restore import OFFSET_GAP, PRODUCER_ID_GAP
from tests.clients.common import commit, committed, consumer, new_topic, produce, read_messages
from tests.harness.cluster import Cluster
from tests.harness.processes import free_port, run_tierlog
from tests.harness.s3_proxy import S3Proxy
from tests.harness.waiting import eventually
from tierlog.client.connection import Connection
from tierlog.cold.objects import open_backend

ONE_OF_EACH = {"brokers": 1, "bookies": 1, "broker_flags": ["--copies", 1]}


def refusal(*args):
    done = run_tierlog(*args, check=False)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def records(address, topic):
    messages = read_messages(address, topic, 2)
    return sorted((m.partition(), m.offset(), m.value(), m.timestamp()) for m in messages)


def test_a_cluster_is_restored_from_its_bucket(tmp_path, s3):
    with Cluster(tmp_path / "old", s3, **ONE_OF_EACH) as old:
        topic = new_topic(old.bootstrap, 2, deletion_protection="true")
        produce(old.bootstrap, topic, range(10), partitions=2)
        kept = records(old.bootstrap, topic)
        commit(old.bootstrap, "behind", topic, 2, 3)
        with Connection(old.url) as connection:
            connection.request("POST", f"/v1/topics/{topic}/offload", body=b"{}")
            produce(old.bootstrap, topic, range(10, 14), partitions=2)
            commit(old.bootstrap, "ahead", topic, 7, 6)
            # Any offload also copies the positions, and this one leaves the first topic's tail hot.
            unused = new_topic(old.bootstrap)
            connection.request("POST", f"/v1/topics/{unused}/offload", body=b"{}")
    old_disk = contents(old.bookies[0].data_dir)

    new = Cluster(tmp_path / "new", s3, **ONE_OF_EACH)
    places = ["--metadata", new.etcd.url, "--store", s3]
    with new.etcd:
        for server in (["offloader"], ["broker", "--kafka-port", 0, "--http-port", 0]):
            assert "run `tierlog restore`" in refusal(*server, *places)

        report = run_tierlog("restore", "--bucket-only", *places).stdout
        for number in (0, 1):
            assert re.search(rf"{topic} +{number} +0 +5 +1,?000,?000,?000,?005 +20\d\d-", report)
        assert re.search("Restored 3 partitions and the positions of 2 groups, as of .*Z", report)

        old_bookie = ["--data-dir", old.bookies[0].data_dir, "--port", free_port()]
        assert "its data is untouched" in refusal("bookie", *places[:2], *old_bookie)
        assert contents(old.bookies[0].data_dir) == old_disk

        with new:
            assert new.get(f"/v1/topics/{topic}")["config"] == {"deletion.protection": "true"}
            assert records(new.bootstrap, topic) == kept
            assert committed(new.bootstrap, "behind") == {(topic, 0): 2, (topic, 1): 3}
            assert committed(new.bootstrap, "ahead") == {(topic, 0): 5, (topic, 1): 5}

            produce(new.bootstrap, topic, ["new"])
            with consumer(new.bootstrap, "ahead") as reader:
                reader.subscribe([topic])
                message = eventually(lambda: reader.poll(0.1), 60)
            assert (message.offset(), message.value()) == (5 + OFFSET_GAP, b"new")
            with Connection(new.url) as connection:
                assert (
                    json.loads(connection.request("POST", "/v1/producers"))["id"] >= PRODUCER_ID_GAP
                )
                connection.request("POST", f"/v1/topics/{topic}/offload", body=b'{"evict":true}')
            assert len(records(new.bootstrap, topic)) == 11

            checked = json.loads(run_tierlog("verify", *places, "--json").stdout)
            assert (checked["records"], checked["problems"]) == (11, [])

    backend = open_backend(s3)
    lost = next(key for key in backend.list_keys("") if key.endswith(".parquet"))
    backend.delete([lost])
    done = run_tierlog("verify", topic, "--store", s3, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        f"{s3}/{lost} is missing\nError: found 1 problem\n",
    )


def test_a_store_without_conditional_writes_is_refused_at_start(etcd, s3, s3_server, monkeypatch):
    with S3Proxy(s3_server, dropped_headers=["if-match"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        assert "has no conditional writes" in refusal(
            "offloader", "--metadata", etcd, "--store", s3
        )
