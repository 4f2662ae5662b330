"""Share groups, with real clients and Kafka's tools. A long run holds Apache Kafka to the same."""

import contextlib
from collections import Counter

import pytest
from confluent_kafka import AcknowledgeType, Producer, ShareConsumer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

import tierlog
from tests.brokers.mirrors.common import Mirror, write_transactions
from tests.clients.common import SECONDS, admin, new_topic, produce, settings, transactional, unique
from tests.clients.jvm import java, run_java
from tests.clients.members import Member
from tests.harness.cluster import Cluster, Standalone
from tests.harness.waiting import eventually

long = pytest.mark.long
VERDICTS = {"release": AcknowledgeType.RELEASE, "reject": AcknowledgeType.REJECT}


def new_group(address, **others):
    """It starts at the earliest offset, and reads only what is committed."""
    wanted = {"share_auto_offset_reset": "earliest", "share_isolation_level": "read_committed"}
    entries = [
        ConfigEntry(name.replace("_", "."), str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in (wanted | others).items()
    ]
    client, name = admin(address), unique("group")
    resource = ConfigResource(ResourceType.GROUP, name, incremental_configs=entries)
    client.incremental_alter_configs([resource])[resource].result(SECONDS)
    return name


def work_until_last(address, group, topic):
    """Each delivery's value and count, up to a record that is written once all has gone quiet."""
    explicit = settings(address, group_id=group, share_acknowledgement_mode="explicit")
    seen = []

    def step():
        for message in (messages := consumer.poll(0.5)):
            assert not message.error()
            seen.append((value := message.value().decode(), message.delivery_count()))
            consumer.acknowledge(message, VERDICTS.get(value, AcknowledgeType.ACCEPT))
        assert not any(consumer.commit_sync(SECONDS).values())
        return seen and not len(messages)

    with contextlib.closing(ShareConsumer(explicit)) as consumer:
        consumer.subscribe([topic])
        eventually(step, SECONDS)
        produce(address, topic, ["last"])
        eventually(lambda: step() and ("last", 1) in seen, SECONDS)
    seen.remove(("last", 1))
    return sorted(seen)


def test_librdkafka_accepts_releases_and_rejects(address):
    topic, group = new_topic(address, 2), new_group(address, share_delivery_count_limit=3)
    produce(address, topic, ["a", "release", "reject", "b"], 2)
    releases = [("release", count) for count in (1, 2, 3)]
    assert work_until_last(address, group, topic) == [("a", 1), ("b", 1), ("reject", 1), *releases]


def test_aborted_records_never_arrive(address):
    topic, group = new_topic(address), new_group(address)
    producer = transactional(address, unique("writer"), compression_type="lz4")
    for value in ("aborted", "committed", "aborted"):
        producer.begin_transaction()
        producer.produce(topic, value * 20)
        producer.flush(SECONDS)
        getattr(producer, "commit_transaction" if value == "committed" else "abort_transaction")()
    assert work_until_last(address, group, topic) == [("committed" * 20, 1)]


def test_the_group_is_a_subscription_with_a_lag(standalone):
    address = standalone.kafka_address
    topic, group = new_topic(address), new_group(address)
    produce(address, topic, ["first"])
    assert work_until_last(address, group, topic) == [("first", 1)]
    produce(address, topic, ["later"])
    assert group in standalone.cli("subscription", "list", topic).stdout
    lag = f'subscription="{group}",topic="{topic}"}} 1'
    eventually(lambda: lag in standalone.text("/metrics"), SECONDS)
    with tierlog.Client(standalone.http_url) as client, client.subscribe(topic, group) as own:
        assert own.receive(timeout=SECONDS).value == b"later"
    assert "share" in standalone.cli("group", "describe", group).stdout


@long
def test_a_mirrored_topic_is_worked_over_its_gaps_from_where_the_source_stood(standalone, tmp_path):
    with Standalone(tmp_path) as source:
        topic, group = new_topic(source.kafka_address), new_group(source.kafka_address)
        produce(source.kafka_address, topic, ["accepted there"])
        assert work_until_last(source.kafka_address, group, topic) == [("accepted there", 1)]
        write_transactions(source.kafka_address, topic, [True, False, True])
        with Mirror(standalone, source.http_url, topic) as mirror:
            mirror.wait_for(topic, 14)
            mirror.run("promote")
            seen = work_until_last(standalone.kafka_address, group, topic)
    assert seen == [("kept 0", 1)] * 3 + [("kept 2", 1)] * 3


def java_worker(address, group, topic, log_path, *more):
    return Member(java("ShareWorker", address, group, topic, *more), log_path)


@long
@pytest.mark.parametrize("mode", ["batch_optimized", "record_limit"])
def test_java_accepts_releases_rejects_and_renews(address, tmp_path, mode):
    topic, group = new_topic(address), new_group(address)
    values = [f"{index:0100}" for index in range(300)]
    produce(address, topic, ["release", "reject", "renew", *values])
    options = (f"share.acquire.mode={mode}", "max.poll.records=70")
    with java_worker(address, group, topic, tmp_path / "log", *options) as worker:
        eventually(lambda: len(worker.lines("done")) == 301 and "release 5" in worker.log, SECONDS)
        produce(address, topic, ["last"])
        eventually(lambda: "done last" in worker.log, SECONDS)
    once = [(value, "1") for value in (*values, "reject", "renew", "renew", "last")]
    releases = [("release", str(count)) for count in range(1, 6)]
    assert sorted(tuple(line[1:]) for line in worker.lines("got")) == sorted(once + releases)


@long
def test_kafkas_tools_read_describe_reset_and_delete(address):
    topic, group = new_topic(address), unique("group")

    def tool(main, *args):
        return run_java(main, "--bootstrap-server", address, *args)

    def groups(*args):
        main = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"
        return [line.split() for line in tool(main, *args).splitlines() if group in line]

    def consume(count):
        main = "org.apache.kafka.tools.consumer.ConsoleShareConsumer"
        return tool(main, "--group", group, "--topic", topic, "--max-messages", count).split()

    def configs(*args):
        return tool("org.apache.kafka.tools.ConfigCommand", "--group", group, *args)

    configs("--alter", "--add-config", "share.auto.offset.reset=earliest")
    assert "share.auto.offset.reset=earliest" in configs("--describe")
    produce(address, topic, "abc")
    assert consume(3) == ["a", "b", "c"]
    assert groups("--list", "--state") == [[group, "Empty"]]
    assert groups("--describe", "--group", group, "--state")[-1][-2:] == ["Empty", "0"]
    groups("--reset-offsets", "--group", group, "--topic", topic, "--to-earliest", "--execute")
    assert consume(3) == ["a", "b", "c"]
    produce(address, topic, "d")
    *place, _start_offset, lag = groups("--describe", "--group", group)[-1]  # Kafka's start lags.
    assert (place, lag) == ([group, topic, "0"], "1")
    groups("--delete-offsets", "--group", group, "--topic", topic)
    assert consume(4) == ["a", "b", "c", "d"]
    groups("--delete", "--group", group)
    assert groups("--list") == []
    assert "share.auto.offset.reset=earliest" in configs("--describe")


@long
def test_a_killed_worker_and_a_killed_owner_lose_and_repeat_nothing(tmp_path):
    with Cluster(tmp_path) as cluster, contextlib.ExitStack() as stack:
        address, sent = cluster.bootstrap, 0
        topic, group = new_topic(address, 2), new_group(address)
        producer = Producer(settings(address, enable_idempotence=True))
        workers = [
            stack.enter_context(java_worker(address, group, topic, tmp_path / f"worker-{n}.log"))
            for n in range(2)
        ]

        def told(kind):
            return Counter(int(line[1]) for worker in workers for line in worker.lines(kind))

        def send_until(count):
            def step():
                nonlocal sent
                for sent in range(sent + 1, sent + 6):  # noqa: B020
                    producer.produce(topic, str(sent), partition=sent % 2)
                producer.poll(0.05)
                return len(told("done")) >= count and all(each.lines("done") for each in workers)

            eventually(step, 2 * SECONDS)

        confirmed = {}
        for kill in (workers[0].kill, lambda: cluster.owner(topic).kill()):
            send_until(sent + 100)
            done, got = told("done"), told("got")
            confirmed = {value: got[value] for value in done} | confirmed
            kill()
        send_until(sent + 100)
        assert producer.flush(SECONDS) == 0
        path = f"/v1/topics/{topic}/subscriptions/{group}"
        eventually(lambda: {p["backlog"] for p in cluster.get(path)["partitions"]} == {0}, SECONDS)
        got = told("got")
        assert got.keys() == set(range(1, sent + 1))
        assert {value: got[value] for value in confirmed} == confirmed
        assert max(told("done").values()) == 1
        assert not [node.log_path.name for node in cluster.nodes if "Traceback" in node.log]
