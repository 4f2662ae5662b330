import asyncio

import aiokafka
import kafka
import pytest
from confluent_kafka import KafkaException, TopicPartition

from tests.clients.apache import ApacheKafka
from tests.clients.common import (
    SECONDS,
    committed,
    consumer,
    error_name,
    new_topic,
    produce,
    read,
    transactional,
    unique,
)
from tests.clients.jvm import run_java
from tests.harness.waiting import eventually


def write(producer, topic, *values):
    """Begin a transaction, with one value for each partition."""
    producer.begin_transaction()
    for number, value in enumerate(values):
        producer.produce(topic, value, partition=number)
    assert producer.flush(SECONDS) == 0


def test_records_and_offsets_commit_or_abort_together(address):
    topic, group = new_topic(address, 2), unique("group")
    producer = transactional(address, unique("writer"))
    with consumer(address, group) as reader:
        for offset, name in enumerate(["kept", "dropped"], 1):
            write(producer, topic, f"{name}-0", f"{name}-1")
            places = [TopicPartition(topic, 0, offset)]
            producer.send_offsets_to_transaction(places, reader.consumer_group_metadata(), SECONDS)
            (producer.commit_transaction if name == "kept" else producer.abort_transaction)(SECONDS)
    write(producer, topic, "last")
    producer.commit_transaction(SECONDS)
    eventually(lambda: read(address, topic, 2) == ["kept-0", "kept-1", "last"])
    assert len(read(address, topic, 2, "read_uncommitted")) == 5
    assert committed(address, group) == {(topic, 0): 1}


def test_an_open_transaction_holds_back_what_follows_it(address):
    topic, name = new_topic(address), unique("writer")
    producer = transactional(address, name)
    write(producer, topic, "open")
    produce(address, topic, ["plain"])
    assert read(address, topic) == []
    main = "org.apache.kafka.tools.TransactionsCommand"
    shown = run_java(main, "--bootstrap-server", address, "describe", "--transactional-id", name)
    assert {"Ongoing", f"{topic}-0"} <= set(shown.split())
    producer.commit_transaction(SECONDS)
    eventually(lambda: read(address, topic) == ["open", "plain"])


def test_a_new_producer_fences_the_old_one_and_aborts_its_transaction(address):
    topic, name = new_topic(address), unique("writer")
    old = transactional(address, name)
    write(old, topic, "old")
    new = transactional(address, name)
    write(new, topic, "new")
    with pytest.raises(KafkaException) as raised:
        old.commit_transaction(SECONDS)
    assert error_name(raised) == "_FENCED"
    new.commit_transaction(SECONDS)
    eventually(lambda: read(address, topic) == ["new"])


def test_a_transaction_that_times_out_is_aborted_and_cannot_commit(address):
    topic = new_topic(address)
    producer = transactional(address, unique("writer"), transaction_timeout_ms=3000)
    producer.list_topics(topic, SECONDS)
    write(producer, topic, "late")
    produce(address, topic, ["plain"])
    eventually(lambda: read(address, topic) == ["plain"])
    with pytest.raises(KafkaException) as raised:
        producer.commit_transaction(SECONDS)
    assert error_name(raised) == "_FENCED"


def test_a_timeout_over_the_brokers_maximum_is_refused(server, address):
    most_ms = 900_000 if isinstance(server, ApacheKafka) else 3_600_000
    transactional(address, unique("writer"), transaction_timeout_ms=most_ms)
    with pytest.raises(KafkaException) as raised:
        transactional(address, unique("writer"), transaction_timeout_ms=most_ms + 1)
    assert error_name(raised) == "INVALID_TRANSACTION_TIMEOUT"


def test_kafka_python_commits_and_aborts(address):
    topic = new_topic(address)
    producer = kafka.KafkaProducer(bootstrap_servers=address, transactional_id=unique("writer"))
    producer.init_transactions()
    for value, end in [
        (b"dropped", producer.abort_transaction),
        (b"kept", producer.commit_transaction),
    ]:
        producer.begin_transaction()
        producer.send(topic, value).get(SECONDS)
        end()
    producer.close()
    eventually(lambda: read(address, topic) == ["kept"])


def test_aiokafka_commits_and_aborts(address):
    topic, group = new_topic(address), unique("group")

    async def work():
        async with aiokafka.AIOKafkaProducer(
            bootstrap_servers=address, transactional_id=unique("writer")
        ) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(topic, b"dropped")
            await producer.abort_transaction()
            async with producer.transaction():
                await producer.send_and_wait(topic, b"kept")
                await producer.send_offsets_to_transaction(
                    {aiokafka.TopicPartition(topic, 0): 4}, group
                )

    asyncio.run(work())
    eventually(lambda: read(address, topic) == ["kept"])
    eventually(lambda: committed(address, group) == {(topic, 0): 4})
