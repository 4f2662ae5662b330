"""Pulsar's Python client, with its default settings."""

import random
import re
import time
from datetime import timedelta

import pulsar
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from pulsar import CompressionType, ConsumerType, MessageId

from tests.harness.pulsar import from_start, place_of, receive, send_all
from tests.harness.waiting import eventually
from tierlog import NewRecord

BATCHING = {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000}


def values(count):
    return [b"value %d" % number for number in range(count)]


def evict(server, topic):
    assert server.cli("topic", "offload", topic, "--evict").returncode == 0


@pytest.mark.parametrize("batching", [{}, BATCHING], ids=["alone", "batched"])
@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_a_message_comes_back_whole_under_its_id(client, topic, codec, batching):
    producer = client.create_producer(
        topic, "maker", compression_type=getattr(CompressionType, codec), **batching
    )
    full = {"partition_key": "kü", "ordering_key": "o", "properties": {"a": "1", "pulsar": ""}}
    sent = [b"", {"content": b"x" * 300_000, "event_timestamp": 1234, **full}, b"last"]
    ids = send_all(producer, sent)
    empty, large, last = got = receive(from_start(client, topic), 3)
    assert [place_of(each.message_id()) for each in got] == ids
    assert [each.data() for each in got] == [b"", b"x" * 300_000, b"last"]
    assert (large.partition_key(), large.ordering_key()) == ("kü", "o")
    assert (large.properties(), large.event_timestamp()) == (full["properties"], 1234)
    assert (last.properties(), last.partition_key(), last.event_timestamp()) == ({}, "", 0)
    assert empty.producer_name() == "maker"
    assert abs(empty.publish_timestamp() - 1000 * time.time()) < 60_000


def test_ids_outlive_offload_though_replay_cuts_batches_elsewhere(pulsar_server, client, topic):
    producer = client.create_producer(topic, block_if_queue_full=True, **BATCHING)
    noise = random.Random(1)
    sent = [noise.randbytes(1100) for _ in range(3000)]
    ids = send_all(producer, sent)
    evict(pulsar_server, topic)
    for source in (from_start(client, topic), client.create_reader(topic, MessageId.earliest)):
        got = receive(source, len(sent))
        assert [(place_of(each.message_id()), each.data()) for each in got] == [
            *zip(ids, sent, strict=True)
        ]
    ledger, entry, index = ids[1500]
    assert index > 0
    reader = client.create_reader(topic, MessageId(-1, ledger, entry, index))
    assert receive(reader, 1)[0].data() == sent[1501]


def test_a_chunked_message_is_one_row_and_is_cut_again_for_consumers(
    pulsar_server, client, native, topic
):
    large = random.Random(2).randbytes(12 << 20)
    producer = client.create_producer(topic, chunking_enabled=True)
    send_all(producer, [b"before", large, b"after"])
    assert [len(each.value) for each in native.read(topic)] == [6, 12 << 20, 5]
    consumer = from_start(client, topic)
    got = receive(consumer, 3)
    assert [each.data() for each in got] == [b"before", large, b"after"]
    for message in got:
        consumer.acknowledge(message)
    eventually(lambda: pulsar_server.get(f"/v1/topics/{topic}/subscriptions/s")["backlog"] == 0)


def test_what_compaction_leaves_of_a_batch_can_be_read_and_acknowledged(
    pulsar_server, client, native, topic
):
    native.create_topic(topic, config={"cleanup.policy": "compact"})
    sent = [{"content": b"%d" % n, "partition_key": key} for n, key in enumerate("abac")]
    ids = send_all(client.create_producer(topic, **BATCHING), sent)
    pulsar_server.cli("topic", "offload", topic, "--evict")
    pulsar_server.cli("topic", "compact", topic)
    reader, consumer = client.create_reader(topic, MessageId.earliest), from_start(client, topic)
    assert [place_of(each.message_id()) for each in receive(reader, 3)] == ids[1:]
    assert not reader.has_message_available()
    for message in receive(consumer, 3):
        consumer.acknowledge(message)
    eventually(lambda: pulsar_server.get(f"/v1/topics/{topic}/subscriptions/s")["backlog"] == 0)


def test_a_refused_message_fails_alone(pulsar_server, client, native, topic):
    native.create_topic(topic, config={"max.message.bytes": "1000"})
    producer = client.create_producer(topic)
    with pytest.raises(pulsar.PulsarException):
        producer.send(b"x" * 2000)
    producer.send(b"fits")
    assert [each.value for each in native.read(topic)] == [b"fits"]
    assert "exceeds max.message.bytes" in pulsar_server.log


def test_kafka_and_parquet_see_ordinary_records(pulsar_server, client, topic):
    fields = {"partition_key": "k", "properties": {"p": "v"}, "event_timestamp": 5}
    send_all(client.create_producer(topic, **BATCHING), [{"content": b"a", **fields}, b"b"])
    consumer = Consumer({"bootstrap.servers": pulsar_server.kafka_address, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    first, second = consumer.consume(2, 30)
    consumer.close()
    assert (first.key(), first.value(), second.key(), second.value()) == (b"k", b"a", None, b"b")
    assert first.headers()[:-1] == [("p", b"v"), ("pulsar.event-time-ms", b"5")]
    evict(pulsar_server, topic)
    topic_id = pulsar_server.get(f"/v1/topics/{topic}")["id"]
    [file] = pulsar_server.data_dir.glob(f"cold/public/default/{topic_id}/0/**/*.parquet")
    assert pq.read_table(file, partitioning=None)["value"].to_pylist() == [b"a", b"b"]


def test_kafkas_committed_records_are_ordinary_messages(pulsar_server, client, native, topic):
    native.create_topic(topic)
    settings = {"transactional.id": topic, "compression.type": "zstd"}
    producer = Producer({"bootstrap.servers": pulsar_server.kafka_address, **settings})
    producer.init_transactions()
    for value, end in ((b"kept", producer.commit_transaction), (b"no", producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(topic, value, b"k", headers=[("t", b"x"), ("raw", b"\xff")], timestamp=7)
        producer.flush()
        end()
    reader = client.create_reader(topic, MessageId.earliest)
    assert reader.has_message_available()
    [got] = receive(reader, 1)
    assert (got.data(), got.partition_key(), got.publish_timestamp()) == (b"kept", "k", 7)
    assert got.properties() == {"t": "x", "raw.base64": "/w=="}
    assert not reader.has_message_available()


def test_a_copied_record_does_not_keep_its_id(client, native, topic):
    send_all(client.create_producer(topic, **BATCHING), values(3))
    copies = [NewRecord(r.value, headers=r.headers) for r in native.read(topic)]
    native.produce_many(topic, copies[1:])
    got = receive(from_start(client, topic), 5)
    assert [place_of(each.message_id())[1:] for each in got[2:]] == [(0, 2), (3, -1), (4, -1)]


def test_partitions_patterns_and_failover(pulsar_server, client, native, topic):
    native.create_topic(topic, partitions=4)
    assert len(client.get_topic_partitions(topic)) == 4
    pattern = re.compile(f"persistent://public/default/{topic[:-1]}.*")
    everything = from_start(client, pattern, "all")
    pair = [from_start(client, topic, "f", ConsumerType.Failover, consumer_name=n) for n in "ab"]
    for number in range(4):
        client.create_producer(f"{topic}-partition-{number}").send(b"%d" % number)
    assert sorted(each.data() for each in receive(everything, 4)) == [b"0", b"1", b"2", b"3"]
    assert [sorted(m.data() for m in receive(c, 2)) for c in pair] == [[b"0", b"2"], [b"1", b"3"]]
    pair[0].close()
    assert sorted(each.data() for each in receive(pair[1], 2)) == [b"0", b"2"]
    everything.unsubscribe()
    left = pulsar_server.get(f"/v1/topics/{topic}/subscriptions")["subscriptions"]
    assert [each["name"] for each in left] == ["f"]


def test_a_subscription_has_one_type_while_it_has_consumers(client, topic):
    send_all(client.create_producer(topic), values(3))
    first = from_start(client, topic, kind=ConsumerType.Exclusive)
    for kind in (ConsumerType.Exclusive, ConsumerType.Shared):
        with pytest.raises(pulsar.ConsumerBusy):
            from_start(client, topic, kind=kind)
    first.acknowledge_cumulative(receive(first, 2)[1])
    first.close()
    assert (
        receive(from_start(client, topic, kind=ConsumerType.KeyShared), 1)[0].data() == b"value 2"
    )


def test_shared_consumers_take_turns(client, topic):
    consumers, producer = (
        [from_start(client, topic) for _ in range(2)],
        client.create_producer(topic),
    )
    send_all(producer, values(40))
    assert all(receive(consumer, 5) for consumer in consumers)


def test_key_shared_keeps_each_key_with_one_consumer_even_out_of_mixed_batches(client, topic):
    got = [[], []]
    for own in got:
        listener = lambda consumer, message, own=own: own.append(message.data().split())  # noqa: E731
        from_start(client, topic, kind=ConsumerType.KeyShared, message_listener=listener)
    sent = [
        {"content": b"%d %d" % (n % 40, n), "partition_key": "same", "ordering_key": str(n % 40)}
        for n in range(400)
    ]
    send_all(client.create_producer(topic, **BATCHING), sent)
    eventually(lambda: len(got[0]) + len(got[1]) == 400)
    keys = [{key for key, _ in own} for own in got]
    assert all(keys) and not keys[0] & keys[1]
    assert all([int(n) for _, n in own] == sorted(int(n) for _, n in own) for own in got)


def test_a_delay_holds_in_a_shared_subscription_alone(client, topic):
    producer = client.create_producer(topic)
    send_all(producer, [{"content": b"later", "deliver_after": timedelta(seconds=2)}, b"now"])
    assert [each.data() for each in receive(from_start(client, topic), 2)] == [b"now", b"later"]
    producer.send(b"much later", deliver_after=timedelta(hours=1))
    ordered = from_start(client, topic, "e", ConsumerType.Exclusive)
    assert [each.data() for each in receive(ordered, 3)] == [b"later", b"now", b"much later"]


def test_a_message_that_keeps_failing_becomes_a_dead_letter(client, topic):
    policy = pulsar.ConsumerDeadLetterPolicy(2, f"{topic}-dead")
    consumer = from_start(
        client, topic, dead_letter_policy=policy, negative_ack_redelivery_delay_ms=100
    )
    client.create_producer(topic).send(b"poison")
    for count in range(3):
        [message] = receive(consumer, 1)
        assert message.redelivery_count() == count
        consumer.negative_acknowledge(message)
    assert receive(from_start(client, f"{topic}-dead"), 1)[0].data() == b"poison"


@pytest.mark.parametrize("durable", [True, False], ids=["consumer", "reader"])
def test_seeking_by_id_and_by_time(client, native, topic, durable):
    native.create_topic(topic)
    native.produce_many(topic, [NewRecord(b"%d" % n, timestamp=1000 * n) for n in range(1, 6)])
    if durable:
        source = from_start(
            client, topic, kind=ConsumerType.Exclusive, start_message_id_inclusive=True
        )
    else:
        source = client.create_reader(topic, MessageId.earliest, start_message_id_inclusive=True)
    got = receive(source, 5)
    source.seek(got[1].message_id())
    assert [each.data() for each in receive(source, 4)] == [b"2", b"3", b"4", b"5"]
    source.seek(3500)
    assert [each.data() for each in receive(source, 2)] == [b"4", b"5"]


def test_a_table_view_has_each_keys_last_value(client, topic):
    pairs = [("a", b"1"), ("b", b"2"), ("a", b"3"), ("b", b"")]
    sent = [{"content": value, "partition_key": key} for key, value in pairs]
    send_all(client.create_producer(topic, **BATCHING), sent)
    view = client.create_table_view(topic)
    assert (len(view), view.get("a")) == (1, b"3")


def test_deduplication_goes_by_the_producers_name(client, native, topic):
    native.create_topic(topic, config={"deduplication": "true"})
    producer = client.create_producer(topic, "one")
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer(topic, "one")
    for number in (5, 2**62, 5, 2**62):
        producer.send(b"%d" % number, sequence_id=number)
    producer.close()
    assert client.create_producer(topic, "one").last_sequence_id() == 2**62
    client.create_producer(topic, "other").send(b"own", sequence_id=5)
    assert [each.value for each in native.read(topic)] == [b"5", b"%d" % 2**62, b"own"]


def test_a_key_in_the_wrong_partition_of_an_indexed_topic_is_refused(client, native, topic):
    native.create_topic(topic, partitions=4, config={"key.index": "true"})
    producer, stored = client.create_producer(topic), []
    for key in map(str, range(20)):
        try:
            producer.send(b"v", partition_key=key)
            stored.append(key)
        except pulsar.PulsarException:
            assert not list(native.history(topic, key.encode()))
    assert 0 < len(stored) < 20
    assert all(len(list(native.history(topic, key.encode()))) == 1 for key in stored)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("non-persistent://public/default/t", {}),
        ("t", {"access_mode": pulsar.ProducerAccessMode.Exclusive}),
    ],
)
def test_what_is_not_offered_is_refused_at_once(client, name, options):
    with pytest.raises(pulsar.NotAllowedError):
        client.create_producer(name, **options)
