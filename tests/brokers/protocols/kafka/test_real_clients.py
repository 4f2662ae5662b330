"""Unmodified clients against a server in a process of its own."""

import asyncio
import subprocess
import uuid
from random import Random

import confluent_kafka as confluent
import kafka
import pytest

from tests.brokers.protocols.kafka.wire import connect
from tests.harness.processes import program
from tests.harness.waiting import eventually
from tests.tierlog.records.samples import random_records
from tierlog.records.batch import split
from tierlog.records.plain import Record

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@pytest.fixture
def topic():
    return uuid.uuid4().hex


def seeded_records(seed):
    """With a time that the clients will not replace by their clock's."""
    random = Random(seed)
    records = [record for _ in range(5) for record in random_records(random)]
    return [
        record._replace(
            # librdkafka keeps header names as C strings, and kafka-python sends no null value.
            headers=tuple((k.rstrip("\0"), value or b"") for k, value in record.headers),
            timestamp=max(record.timestamp, 1),
            offset=offset,
        )
        for offset, record in enumerate(records)
    ]


def stored_codecs(server, topic):
    async def fetch():
        async with connect(server.kafka_address) as wire:
            return await wire.fetch(topic, 0, partition_max_bytes=8 << 20)

    return {CODECS[header.codec] for header, _ in split(asyncio.run(fetch()).records)}


def confluent_produce(server, topic, records, **settings):
    producer = confluent.Producer({"bootstrap.servers": server.kafka_address, **settings})
    errors = []
    for record in records:
        producer.produce(
            topic,
            record.value,
            record.key,
            timestamp=record.timestamp,
            headers=list(record.headers),
            on_delivery=lambda error, _: errors.append(error and error.code()),
        )
    assert producer.flush(60) == 0
    return errors


def confluent_consumer(server):
    return confluent.Consumer(
        {
            "bootstrap.servers": server.kafka_address,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.wait.max.ms": 20,
        }
    )


def confluent_consume(server, topic):
    consumer, records = confluent_consumer(server), []
    consumer.assign([confluent.TopicPartition(topic, 0, confluent.OFFSET_BEGINNING)])
    while not (got := consumer.poll(60)).error():
        headers = tuple(got.headers() or ())
        records.append(Record(got.key(), got.value(), headers, got.timestamp()[1], got.offset()))
    assert got.error().code() == confluent.KafkaError._PARTITION_EOF
    consumer.close()
    return records


def kafka_python_consume(server, topic):
    consumer = kafka.KafkaConsumer(bootstrap_servers=server.kafka_address, fetch_max_wait_ms=20)
    partition, records = kafka.TopicPartition(topic, 0), []
    consumer.assign([partition])
    consumer.seek_to_beginning()
    end = consumer.end_offsets([partition])[partition]
    while consumer.position(partition) < end:
        for got in consumer.poll(1000).get(partition, []):
            records.append(
                Record(got.key, got.value, tuple(got.headers), got.timestamp, got.offset)
            )
    consumer.close()
    return records


def kcat(server, *args, text=""):
    command = [program("kcat"), "-b", server.kafka_address, *args]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def test_records_of_every_codec_come_back_the_same_across_the_seam(standalone, topic):
    written = []

    def write_with_every_codec():
        for codec in CODECS:
            records = [*seeded_records(len(written)), Record(None, bytes(200_000), (), 1)]
            settings = {"compression.type": codec, "enable.idempotence": codec != "none"}
            assert not any(confluent_produce(standalone, topic, records, **settings))
            written.extend(records)

    write_with_every_codec()
    assert stored_codecs(standalone, topic) == set(CODECS)
    standalone.cli("topic", "offload", topic, "--evict")
    write_with_every_codec()

    expected = [record._replace(offset=offset) for offset, record in enumerate(written)]
    assert confluent_consume(standalone, topic) == expected
    assert kafka_python_consume(standalone, topic) == expected


@pytest.mark.parametrize("codec", CODECS)
def test_kafka_python_produces(standalone, topic, codec):
    records = [r._replace(value=r.value or bytes(500)) for r in seeded_records(1)]
    producer = kafka.KafkaProducer(
        bootstrap_servers=standalone.kafka_address,
        compression_type=None if codec == "none" else codec,
    )
    sent = [producer.send(topic, r.value, r.key, list(r.headers), 0, r.timestamp) for r in records]
    assert [each.get(60).offset for each in sent] == [record.offset for record in records]
    producer.close()
    assert codec in stored_codecs(standalone, topic)
    assert confluent_consume(standalone, topic) == records


@pytest.mark.parametrize("codec", CODECS)
def test_the_batches_of_an_old_librdkafka_arrive_compressed(standalone, topic, codec):
    lines = "".join(f"{index} {'x' * 500}\n" for index in range(100))
    kcat(standalone, "-P", "-t", topic, "-z", codec, text=lines)
    assert stored_codecs(standalone, topic) == {codec}
    assert kcat(standalone, "-C", "-t", topic, "-e", "-X", "fetch.wait.max.ms=20") == lines


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_every_acks_is_accepted(standalone, topic, acks):
    records = seeded_records(2)
    assert not any(confluent_produce(standalone, topic, records, acks=acks))
    assert eventually(lambda: confluent_consume(standalone, topic) == records)


def test_a_client_looks_up_times_and_watermarks(standalone, topic):
    confluent_produce(standalone, topic, [Record(timestamp=time) for time in (2, 4, 6, 8)])
    consumer = confluent_consumer(standalone)
    for time, offset in [(3, 1), (9, confluent.OFFSET_END)]:
        [found] = consumer.offsets_for_times([confluent.TopicPartition(topic, 0, time)], 60)
        assert found.offset == offset
    assert consumer.get_watermark_offsets(confluent.TopicPartition(topic, 0), 60) == (0, 4)
    consumer.close()


def test_a_client_is_told_why_a_record_is_refused(standalone, topic):
    large, settings = Record(value=bytes(2 << 20), timestamp=1), {"message.max.bytes": 4 << 20}
    assert confluent_produce(standalone, topic, [large], **settings) == [
        confluent.KafkaError.MSG_SIZE_TOO_LARGE
    ]
    assert confluent_produce(standalone, topic, [Record(timestamp=2**60)]) == [
        confluent.KafkaError.INVALID_TIMESTAMP
    ]
    assert confluent_consume(standalone, topic) == []
