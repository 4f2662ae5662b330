"""Real clients and Spark over offsets that hold no records: after compaction, and a restore."""

import asyncio

import aiokafka
import kafka
import pytest
from confluent_kafka import Producer

import spark_tiered_reader as tiered
from offloader.backup.restore import OFFSET_GAP
from tests.clients.common import new_topic, read_messages, settings
from tests.clients.jvm import run, run_java
from tests.harness.cluster import Standalone
from tests.harness.processes import program, run_tierlog
from tests.harness.waiting import eventually

PARTITIONS = [
    # The log's last records go.
    [(b"a", b"1"), (b"b", b""), (b"a", None)],
    # A whole file goes.
    [(b"c", b"1"), (b"c", None)],
    # The first and the middle ones go.
    [(b"d", b"1"), (b"e", b"1"), (b"d", b"2"), (b"d", b"3")],
]
LEFT = [(0, 1, b"b", b""), (2, 1, b"e", b"1"), (2, 3, b"d", b"3")]
PLACES = [row[:2] for row in LEFT]


def send(server, topic, partitions):
    producer = Producer(settings(server.kafka_address))
    for number, records in enumerate(partitions):
        for key, value in records:
            producer.produce(topic, value, key, number)
    assert producer.flush(60) == 0


def compacted_topic(server):
    topic = new_topic(server.kafka_address, 3, cleanup_policy="compact", delete_retention_ms=0)
    send(server, topic, PARTITIONS)
    server.cli("topic", "compact", topic)
    return topic


@pytest.fixture(scope="module")
def compacted(standalone):
    return standalone, compacted_topic(standalone)


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    """One partition has a record after the gap, and the others end in it."""
    with Standalone(tmp_path_factory.mktemp("old")) as old:
        topic = compacted_topic(old)
    new = Standalone(tmp_path_factory.mktemp("new"), old.store_url)
    new.data_dir.mkdir()
    metadata = f"sqlite://{new.data_dir}/metadata.db"
    run_tierlog("restore", "--bucket-only", "--metadata", metadata, "--store", old.store_url)
    with new:
        send(new, topic, [[], [], [(b"f", b"1")]])
        yield new, topic


def by_confluent_kafka(address, topic):
    return [(each.partition(), each.offset()) for each in read_messages(address, topic, 3)]


def by_kafka_python(address, topic):
    reader, places = kafka.KafkaConsumer(bootstrap_servers=address), []
    partitions = [kafka.TopicPartition(topic, number) for number in range(3)]
    reader.assign(partitions)
    reader.seek_to_beginning()
    ends = reader.end_offsets(partitions)

    def poll():
        for records in reader.poll(100).values():
            places.extend((record.partition, record.offset) for record in records)
        return {each: reader.position(each) for each in partitions} == ends

    try:
        eventually(poll, 60)
    finally:
        reader.close()
    return places


def by_aiokafka(address, topic):
    async def read():
        reader, places = aiokafka.AIOKafkaConsumer(bootstrap_servers=address), []
        partitions = [aiokafka.TopicPartition(topic, number) for number in range(3)]
        async with asyncio.timeout(60), reader:
            reader.assign(partitions)
            await reader.seek_to_beginning()
            ends = await reader.end_offsets(partitions)
            while {each: await reader.position(each) for each in partitions} != ends:
                for records in (await reader.getmany(timeout_ms=100)).values():
                    places += [(record.partition, record.offset) for record in records]
        return places

    return asyncio.run(read())


def by_kcat(address, topic):
    flags = ["-C", "-e", "-q", "-o", "beginning", "-f", r"%p %o\n"]
    return parse(run([program("kcat"), "-b", address, "-t", topic, *flags]))


def by_java(address, topic):
    return parse(run_java("ReadToEnd", address, topic, 3))


def parse(output):
    return [tuple(map(int, line.split())) for line in output.splitlines()]


CLIENTS = [by_confluent_kafka, by_kafka_python, by_aiokafka, by_kcat]
CLIENTS += [pytest.param(by_java, marks=pytest.mark.long)]


@pytest.mark.parametrize("read_to_end", CLIENTS)
def test_a_client_reaches_the_end_of_a_compacted_topic(compacted, read_to_end):
    server, topic = compacted
    assert sorted(read_to_end(server.kafka_address, topic)) == PLACES


@pytest.mark.long
@pytest.mark.parametrize("read_to_end", CLIENTS)
def test_a_client_crosses_the_gap_of_a_restore(restored, read_to_end):
    server, topic = restored
    assert sorted(read_to_end(server.kafka_address, topic)) == [*PLACES, (2, 4 + OFFSET_GAP)]


def test_consumers_and_spark_see_the_same_rows_after_compaction(compacted, spark):
    server, topic = compacted
    messages = read_messages(server.kafka_address, topic, 3)
    assert sorted((m.partition(), m.offset(), m.key(), m.value()) for m in messages) == LEFT
    rows = tiered.read(spark, topic, store=server.store_url).collect()
    assert sorted((row.partition, row.offset, row.key, row.value) for row in rows) == LEFT
