"""Topics, subscriptions and messages, beside a client that is attached to them."""

import base64
import json

import pulsar
import pytest

from tests.brokers.protocols.pulsar_admin.conftest import Admin
from tests.harness.cluster import Cluster
from tests.harness.pulsar import from_start, pulsar_client, receive, send_all
from tests.harness.waiting import eventually

EARLIEST = {"ledgerId": -1, "entryId": -1}
BATCHING = {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000}


def fill(admin, client, topic="t"):
    """A lone message, a batch of three, and another lone one."""
    admin.on("PUT", f"{topic}/subscription/s", EARLIEST)
    lone = client.create_producer(admin.name(topic), producer_name="lone")
    lone.send(b"a", properties={"é": "1\r\n2"}, partition_key="k\n", event_timestamp=5000)
    send_all(client.create_producer(admin.name(topic), **BATCHING), [b"b", b"c", b"d"])
    lone.send(b"e", partition_key="plain key")


def test_plain_and_partitioned_topics_stay_apart(admin):
    admin.on("PUT", "plain"), admin.on("PUT", "one/partitions", 1)
    assert admin.on("GET", "") == [admin.name("one-partition-0"), admin.name("plain")]
    assert admin.on("GET", "partitioned") == [admin.name("one")]
    admin.on("POST", "one/partitions", 3)
    names = ("plain", "one", "one-partition-2")
    assert [admin.on("GET", f"{name}/partitions")["partitions"] for name in names] == [0, 3, 0]
    assert admin.on("GET", "new/partitions?checkAllowAutoCreation=true") == {"partitions": 0}
    for status, *asked in (
        (404, "GET", "new/partitions"),
        (409, "PUT", "plain/partitions", 2),
        (409, "PUT", "one-partition-0"),
        (409, "POST", "plain/partitions", 2),
        (422, "POST", "one/partitions", 2),
        (404, "GET", "one/stats"),
        (404, "GET", "plain/partitioned-stats"),
        (409, "DELETE", "one"),
        (409, "DELETE", "plain/partitions"),
        (405, "DELETE", "one-partition-1"),
        (405, "POST", "one/terminate"),
        (405, "POST", "one-partition-1/terminate"),
    ):
        assert admin.refused(*asked).startswith(str(status)), asked
    admin.on("DELETE", "one/partitions"), admin.on("DELETE", "plain")
    assert admin.on_namespace("GET", "/topics?mode=PERSISTENT") == []


def test_a_client_finds_its_way_over_http(admin):
    admin.on("PUT", "t/partitions", 2)
    with pulsar_client(admin.server.http_url) as client:
        consumer = from_start(client, [admin.name("t"), admin.name("new")])
        for topic in ("t", "new"):
            client.create_producer(admin.name(topic)).send(topic.encode())
        assert sorted(message.data() for message in receive(consumer, 2)) == [b"new", b"t"]


def test_stats_show_who_is_attached_and_what_is_left(admin, client):
    options = {"consumer_name": "first", "properties": {"team": "b"}}
    consumer = from_start(client, admin.name("t"), kind=pulsar.ConsumerType.Failover, **options)
    producer = client.create_producer(admin.name("t"), "writer", properties={"team": "a"})
    reader = client.create_reader(admin.name("t"), pulsar.MessageId.latest, reader_name="r")
    send_all(producer, [b"x" * 1000] * 3)
    consumer.acknowledge(receive(consumer, 3)[0])
    eventually(lambda: admin.backlog("t") == 2)

    stats = admin.on("GET", "t/stats")
    (publisher,), own = stats["publishers"], stats["subscriptions"].pop("s")
    assert (publisher["producerName"], publisher["metadata"]) == ("writer", {"team": "a"})
    assert publisher["clientVersion"].startswith("Pulsar-CPP") and stats["storageSize"] > 3000
    assert (own["type"], own["activeConsumerName"]) == ("Failover", "first")
    (shown,) = own["consumers"]
    assert (shown["metadata"], shown["unackedMessages"]) == ({"team": "b"}, 2)
    assert (shown["msgOutCounter"], shown["availablePermits"]) == (3, 997)
    assert [each["isDurable"] for each in stats["subscriptions"].values()] == [False]
    inner = admin.on("GET", "t/internalStats")
    assert inner["lastConfirmedEntry"] == "0:2"
    assert inner["cursors"]["s"]["markDeletePosition"] == "0:0"

    assert admin.refused("DELETE", "t") == "412 topic 't' has 3 producers and consumers"
    assert admin.refused("DELETE", "t/subscription/s").startswith("412")
    for each in (producer, consumer, reader):
        each.close()
    admin.on("DELETE", "t/subscription/s")
    assert admin.on("GET", "t/stats")["subscriptions"] == {}


@pytest.mark.parametrize("tier", ["hot", "cold"])
def test_a_message_is_read_by_its_id_or_its_place(admin, client, tier):
    def read(rest):
        reply = admin.request("GET", admin.path(f"t/{rest}"))
        assert reply.status == 200, reply.data
        return reply.data, {k.removeprefix("X-Pulsar-"): v for k, v in reply.headers.items()}

    fill(admin, client)
    if tier == "cold":
        admin.native("POST", "topics/t/offload", {"evict": True})
    body, headers = read("ledger/0/entry/0")
    assert (body, json.loads(headers["PROPERTY"])) == (b"a", {"é": "1\r\n2"})
    assert (headers["producer-name"], headers["event-time"]) == ("lone", "1970-01-01T00:00:05.000Z")
    assert base64.b64decode(headers["partition-key"]) == b"k\n"
    assert read("ledger/0/entry/1")[1]["num-batch-message"] == "3"
    assert read("subscription/s/position/3")[1]["partition-key"] == "plain key"
    for rest, entry in (
        ("subscription/s/position/2", "0:1"),
        ("examinemessage?initialPosition=earliest&messagePosition=3", "0:4"),
        ("examinemessage?initialPosition=latest&messagePosition=3", "0:0"),
    ):
        assert read(rest)[1]["Message-ID"] == entry
    for rest in ("ledger/0/entry/2", "ledger/0/entry/5", "ledger/1/entry/0", "ledger/0/entry/-1"):
        assert admin.refused("GET", f"t/{rest}").startswith("404")
    assert admin.refused("GET", "t/subscription/s/position/4").startswith("404")
    assert admin.on("GET", "t/lastMessageId")["entryId"] == 4
    assert [admin.on("GET", f"t/messageid/{at}")["entryId"] for at in (0, 2**62)] == [0, 5]


def test_a_subscription_is_moved(admin, client):
    def backlog_after(rest, body=None):
        admin.on("POST", f"t/subscription/s/{rest}", body)
        return admin.backlog("t")

    fill(admin, client)
    batch = {"ledgerId": 0, "entryId": 1}
    assert admin.refused("PUT", "t/subscription/s").startswith("409")
    assert backlog_after("expireMessages/3600") == 5
    assert backlog_after("skip/2") == 1
    assert backlog_after("resetcursor", batch) == 4
    assert backlog_after("resetcursor", batch | {"batchIndex": 1}) == 3
    assert backlog_after("resetcursor", batch | {"excluded": True}) == 1
    assert backlog_after("skip/9") == 0
    assert backlog_after("resetcursor/0") == 5
    assert backlog_after("skip_all") == 0
    admin.on("PUT", "t/subscription/late"), admin.on("PUT", "t/subscription/middle", batch)
    assert [admin.backlog("t", name) for name in ("late", "middle")] == [0, 4]
    assert admin.on("GET", "t/subscriptions") == ["late", "middle", "s"]


def test_a_terminated_topic_takes_nothing_more_and_can_be_read(admin, client):
    producer = client.create_producer(admin.name("t"))
    producer.send(b"last")
    assert admin.on("POST", "t/terminate")["entryId"] == 0
    with pytest.raises(pulsar.TopicTerminated):
        producer.send(b"more")
    with pytest.raises(pulsar.TopicTerminated):
        client.create_producer(admin.name("t"))
    path = f"/v1/topics/t/records?namespace={admin.namespace}"
    refused = admin.request("POST", path, {"records": [{"value": "more"}]})
    assert refused.json()["error"]["code"] == "terminated"
    assert receive(from_start(client, admin.name("t")), 1)[0].data() == b"last"
    assert admin.on("GET", "t/lastMessageId")["entryId"] == 0


def test_compaction_needs_the_topics_consent(admin, client):
    producer = client.create_producer(admin.name("t"))
    send_all(producer, [{"content": value, "partition_key": "k"} for value in (b"old", b"new")])
    assert "cleanup.policy=compact" in admin.refused("PUT", "t/compaction")
    assert admin.on("GET", "t/compaction")["status"] == "NOT_RUN"
    admin.native("PATCH", "topics/t", {"config": {"cleanup.policy": "compact"}})
    admin.on("PUT", "t/compaction")
    assert admin.refused("PUT", "t/compaction").startswith("409")
    eventually(lambda: admin.on("GET", "t/compaction")["status"] == "SUCCESS")
    assert receive(from_start(client, admin.name("t")), 1)[0].data() == b"new"


@pytest.mark.long
def test_any_broker_answers_for_all(tmp_path):
    with Cluster(tmp_path, pulsar=True) as cluster, pulsar_client(cluster.pulsar_url) as client:
        admin, count = Admin(cluster.brokers[0]), 12
        admin.on("PUT", "t/partitions", count)
        consumer = from_start(client, admin.name("t"))
        producer = client.create_producer(admin.name("t"))
        send_all(producer, [b"x" * 1000] * count)
        receive(consumer, count)

        def partitions():
            return admin.on("GET", "t/partitioned-stats")["partitions"].values()

        def since():
            return [p["publishers"][0]["connectedSince"] for p in partitions() if p["publishers"]]

        assert len({each["ownerBroker"] for each in partitions()}) == 2
        assert all(each["storageSize"] > 1000 for each in partitions())
        before = since()
        admin.on("PUT", "t/unload")
        assert len(receive(consumer, count)) == count
        eventually(lambda: len(after := since()) == count and min(after) > max(before))

        admin.on("PUT", "t/offload", {"ledgerId": 0, "entryId": 0})
        admin.server = cluster.brokers[1]
        eventually(lambda: admin.on("GET", "t/offload")["status"] == "SUCCESS")
        producer.close()
        producers = [client.create_producer(name) for name in admin.on("GET", "")]
        last = admin.on("POST", "t/terminate/partitions")
        assert [(each["partitionIndex"], each["entryId"]) for each in last.values()] == [
            (number, 0) for number in range(count)
        ]
        for each in producers:
            with pytest.raises(pulsar.TopicTerminated):
                each.send(b"more")
        # The client drops such a producer just after it fails the send, and cannot close before.
        with pytest.raises(pulsar.TopicTerminated):
            client.create_producer(producers[0].topic())
