"""Groups and transactions on a cluster of processes, whose brokers are killed."""

import itertools
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet
import pytest
from confluent_kafka import KafkaException, TopicPartition
from kafka.protocol.consumer import OffsetFetchRequest
from kafka.protocol.metadata import FindCoordinatorRequest
from kafka.protocol.producer import ProduceRequest

from tests.brokers.protocols.kafka.wire import produced
from tests.clients.common import (
    SECONDS,
    commit,
    committed,
    consumer,
    new_topic,
    produce,
    read,
    read_messages,
    transactional,
    unique,
)
from tests.clients.jvm import java
from tests.clients.wire import ask
from tests.harness.cluster import Cluster
from tests.harness.processes import ROOT, Process
from tests.harness.waiting import eventually
from tierlog.records.plain import Record, encode_batch

NOT_COORDINATOR = 16


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(processes):
    """Whole at the start of each test. No test ends with a server that stopped by itself."""
    yield processes.start()
    assert not [node.log_path.name for node in processes.nodes if "Traceback" in node.log]


def coordinator(cluster, name, key_type=0, asking=None):
    asking = asking or next(broker for broker in cluster.brokers if broker.running)
    found = ask(asking.kafka_address, FindCoordinatorRequest, 2, key=name, key_type=key_type)
    [broker] = [
        each for each in cluster.brokers if each.kafka_address == f"{found.host}:{found.port}"
    ]
    return broker


def fetch_offsets(broker, group):
    reply = ask(broker.kafka_address, OffsetFetchRequest, 7, group_id=group, topics=None)
    places = [place for each in reply.topics for place in each.partitions]
    return reply.error_code, [place.committed_offset for place in places]


def test_a_member_and_its_offsets_outlive_the_coordinator(cluster):
    topic, group, assigned = new_topic(cluster.bootstrap), unique("group"), []
    produce(cluster.bootstrap, topic, range(3))
    with consumer(cluster.bootstrap, group) as member:
        member.subscribe([topic], on_assign=lambda _, places: assigned.append(places))
        first, second, _ = member.consume(3, SECONDS)
        member.commit(first, asynchronous=False)
        coordinator(cluster, group).kill()
        assert committed(cluster.bootstrap, group) == {(topic, 0): 1}
        eventually(lambda: member.commit(second, asynchronous=False), ignoring=KafkaException)
        member.poll(0)
        assert (committed(cluster.bootstrap, group), len(assigned)) == ({(topic, 0): 2}, 1)


def test_every_broker_gives_a_groups_offsets(cluster):
    topic, group = new_topic(cluster.bootstrap), unique("group")
    commit(cluster.bootstrap, group, topic, 1)
    for broker in cluster.brokers:
        assert fetch_offsets(broker, group) == (0, [1])


def test_a_frozen_coordinator_does_not_answer_with_an_old_offset(cluster):
    topic, group = new_topic(cluster.bootstrap), unique("group")
    commit(cluster.bootstrap, group, topic, 1)
    frozen = coordinator(cluster, group)
    [other] = [broker for broker in cluster.brokers if broker is not frozen]
    frozen.pause()
    with ThreadPoolExecutor() as threads:
        try:
            eventually(lambda: coordinator(cluster, group, asking=other) is other)
            commit(other.kafka_address, group, topic, 2)
            late = threads.submit(fetch_offsets, frozen, group)
        finally:
            frozen.resume()
        assert late.result() in [(NOT_COORDINATOR, []), (0, [2])]


@pytest.mark.long
def test_offsets_join_a_transaction_after_the_client_has_dropped_their_coordinator(cluster):
    stays, leaves = cluster.brokers
    topic, names = new_topic(cluster.bootstrap), (unique("name") for _ in itertools.count())
    eventually(lambda: len(cluster.get("/v1/status")["brokers"]) == 2)
    group = next(name for name in names if coordinator(cluster, name) is leaves)
    name = next(name for name in names if coordinator(cluster, name, key_type=1) is stays)
    writer = transactional(stays.kafka_address, name)
    with consumer(cluster.bootstrap, group) as member:
        metadata = member.consumer_group_metadata()

    def commit_offset(offset):
        writer.begin_transaction()
        writer.send_offsets_to_transaction([TopicPartition(topic, 0, offset)], metadata)
        writer.commit_transaction()

    commit_offset(1)
    leaves.kill()
    eventually(lambda: len(writer.list_topics(topic, SECONDS).brokers) == 1)
    # It might never return.
    threading.Thread(target=commit_offset, args=[2], daemon=True).start()
    eventually(lambda: committed(stays.kafka_address, group) == {(topic, 0): 2})


def test_a_retry_is_stored_once_after_a_takeover_and_again_after_an_offload(cluster):
    topic = new_topic(cluster.bootstrap)

    def send(value, sequence):
        batch = encode_batch(
            [Record(value=value)], producer_id=1 << 40, producer_epoch=0, base_sequence=sequence
        )
        data = [(topic, [(0, batch.data)])]

        def stored():
            for broker in (each for each in cluster.brokers if each.running):
                fields = {"acks": -1, "timeout_ms": 30_000, "topic_data": data}
                result = produced(ask(broker.kafka_address, ProduceRequest, 8, **fields))
                if not result.error_code:
                    return result
            return None

        return eventually(stored, SECONDS).base_offset

    produce(cluster.bootstrap, topic, ["first"])
    assert send(b"once", 0) == 1
    cluster.owner(topic).kill()
    assert send(b"once", 0) == 1
    cluster.start().cli("topic", "offload", topic, "--evict")
    assert send(b"once", 0) == 1
    cluster.owner(topic).kill()
    assert [send(b"once", 0), send(b"then", 1)] == [1, 2]
    assert read(cluster.bootstrap, topic) == ["first", "once", "then"]


def test_a_transaction_that_is_open_over_a_roll_and_a_takeover_aborts_unseen(cluster):
    address = cluster.bootstrap
    topic = new_topic(address, segment_bytes=1024)
    producer = transactional(address, unique("writer"))
    produce(address, topic, ["before"])
    producer.begin_transaction()

    def write_more():
        producer.produce(topic, "doomed" * 200)
        assert producer.flush(SECONDS) == 0
        return cluster.get(f"/v1/topics/{topic}")["partition_states"][0]["hot_segments"]

    eventually(lambda: write_more() >= 3)
    produce(address, topic, ["between"])
    cluster.owner(topic).kill()
    eventually(write_more, ignoring=OSError)
    assert read(address, topic) == ["before"]
    producer.abort_transaction(SECONDS)
    produce(address, topic, ["last"])

    kept = ["before", "between", "last"]
    eventually(lambda: read(address, topic) == kept)
    cluster.cli("topic", "offload", topic, "--evict")
    assert read(address, topic) == read(address, topic, isolation="read_uncommitted") == kept
    files = (cluster.folder / "cold").glob(
        f"*/*/{cluster.get(f'/v1/topics/{topic}')['id']}/0/*.parquet"
    )
    tables = (pyarrow.parquet.read_table(file) for file in files if file.stat().st_size)
    values = {each for table in tables for each in table["value"].to_pylist()}
    assert values == {value.encode() for value in kept}


@pytest.mark.parametrize("rounds", [2, pytest.param(12, marks=pytest.mark.long)])
def test_each_output_appears_once_while_brokers_and_workers_are_killed(cluster, tmp_path, rounds):
    address, per_round = cluster.bootstrap, 200
    source, output = new_topic(address, 4), new_topic(address, 3)
    command = [sys.executable, "-m", "tests.clients.transformer", address, source, output]
    workers = [
        Process([*command, f"{source}-{n}"], tmp_path / f"{n}.log", {"PYTHONPATH": str(ROOT)})
        for n in range(2)
    ]

    def consumed():
        return sum(committed(address, f"group-{source}").values())

    def wait_for_more(before):
        eventually(lambda: consumed() > before, SECONDS)

    with workers[0], workers[1]:
        for number, broker, worker in zip(
            range(rounds), itertools.cycle(cluster.brokers), itertools.cycle(workers)
        ):
            before = consumed()
            produce(address, source, range(number * per_round, (number + 1) * per_round), 4)
            wait_for_more(before)
            broker.kill()
            worker.restart()
            broker.start().wait_ready()
        while (before := consumed()) < rounds * per_round:
            wait_for_more(before)
        expected = sorted(f"out-{n}" for n in range(rounds * per_round))
        eventually(lambda: len(read(address, output, 3)) >= len(expected))
    assert read(address, output, 3) == expected


@pytest.mark.long
def test_kafka_streams_counts_words_exactly_once_while_brokers_are_killed(cluster, tmp_path):
    address, choose = cluster.bootstrap, random.Random(1)
    source, output = new_topic(address, 2), new_topic(address)
    expected = Counter()

    def say_more():
        lines = [choose.choices("abcdefgh", k=5) for _ in range(200)]
        produce(address, source, [" ".join(words) for words in lines], 2)
        expected.update(word for words in lines for word in words)

    def counts():
        return {each.key().decode(): int(each.value()) for each in read_messages(address, output)}

    with Process(java("WordCount", address, source, output, tmp_path), tmp_path / "log") as app:
        say_more()
        app.wait_until(counts)
        for broker in cluster.brokers:
            say_more()
            broker.restart().wait_ready()
        say_more()
        app.wait_until(lambda: sum(counts().values()) >= expected.total(), 3 * SECONDS)
        assert counts() == expected
