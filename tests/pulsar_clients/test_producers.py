import random
import secrets
import time

import pytest

from tests.pulsar_clients.agents import CLIENTS, Refused, numbered, only, values

pytestmark = pytest.mark.long


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


@pytest.fixture
def deduplicated(server):
    namespace = f"public/n{secrets.token_hex(5)}"
    server.admin("PUT", f"namespaces/{namespace}", {})
    server.admin("POST", f"namespaces/{namespace}/deduplication", True)
    return f"persistent://{namespace}/orders"


@pytest.mark.parametrize("options", [{}, {"batch": 0}, {"batch": 4}], ids=str)
def test_a_consumer_sees_the_ids_that_the_producer_got(client, topic, options):
    ids = client.producer(topic, **options).send(numbered(10))
    messages = client.subscribe(topic).take_all(10)
    assert values(messages) == numbered(10)
    assert [each.id.place for each in messages] == [each.place for each in ids]
    assert [each.place for each in ids] == sorted({each.place for each in ids})


def test_a_batch_is_one_entry(client, topic):
    ids = client.producer(topic, batch=4).send(numbered(8))
    assert [each.index for each in ids] == [0, 1, 2, 3] * 2
    assert [each.entry for each in ids] == [ids[0].entry] * 4 + [ids[4].entry] * 4


@pytest.mark.parametrize("batch", [0, 3])
def test_every_field_arrives(client, topic, batch):
    full = {"key": "kéy", "ordering_key": "order", "event_time": 1_600_000_000_123}
    full |= {"value": "väl", "properties": {"a": "1", "ü": "ß", "empty": ""}}
    bare = {"value": "x", "key": "", "ordering_key": "", "properties": {}, "event_time": 0}
    keyed = bare | {"key": "other"}
    began_ms = time.time() * 1000
    producer = client.producer(topic, batch=batch, name="till-7")
    producer.send([full, "x", {"value": "x", "key": "other"}])
    messages = client.subscribe(topic).take_all(3)
    for message, sent in zip(messages, [full, bare, keyed], strict=True):
        found = {name: getattr(message, name) for name in sent}
        # A client gives a whole batch its first message's ordering key.
        assert found | {"ordering_key": 0} == sent | {"ordering_key": 0}
        assert (message.topic, message.producer, message.redeliveries) == (topic, "till-7", 0)
        assert began_ms - 1 <= message.publish_time <= time.time() * 1000
    assert messages[0].ordering_key == "order"


# Python's client has no null, and Go's drops an empty message that is not in a batch.
@pytest.mark.parametrize(
    ("agent", "batch"), [("java-4", 0), ("java-5", 2), ("go", 2)], indirect=["agent"]
)
def test_a_null_value_is_not_an_empty_one(client, topic, batch):
    client.producer(topic, batch=batch).send([{"key": "a", "value": None}, ""])
    assert values(client.subscribe(topic).take_all(2)) == [None, ""]


@pytest.mark.parametrize("batch", [0, 5])
@pytest.mark.parametrize("codec", ["lz4", "zlib", "zstd", "snappy"])
def test_compression(client, topic, codec, batch):
    # Java leaves less than 4 KiB as it is.
    sent = [f"{each} " * 3000 for each in numbered(10)]
    ids = client.producer(topic, compression=codec, batch=batch).send(sent)
    messages = client.subscribe(topic).take(10)
    assert values(messages) == sent
    assert [each.id.place for each in messages] == [each.place for each in ids]


@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}], ids=str)
def test_a_chunked_message_arrives_whole_and_is_acknowledged_whole(client, topic, options):
    large = {"value": noise(12 << 20), "key": "k", "properties": {"a": "1"}}
    ids = client.producer(topic, chunking=True, **options).send(["before", large, "after"])
    consumer = client.subscribe(topic)
    messages = consumer.take_all(3)
    assert values(messages) == ["before", large["value"], "after"]
    assert (messages[1].key, messages[1].properties) == ("k", {"a": "1"})
    assert [each.id.place for each in messages] == [each.place for each in ids]
    consumer.ack(messages[1])
    consumer.close()
    assert values(client.subscribe(topic).take_all(2)) == ["before", "after"]


def test_a_chunked_message_goes_whole_to_one_of_several_consumers(client, topic):
    consumers = [client.subscribe(topic, "Shared") for _ in range(2)]
    client.producer(topic, chunking=True).send([large := noise(11 << 20)])
    found = [each.value for consumer in consumers if (each := consumer.poll(4000))]
    assert found == [large]


@only("java-4", "java-5")
def test_threads_may_share_a_producer_that_chunks(client, topic):
    """Their chunks are then mixed."""
    sent = [f"{each} " * (1 if each < "m2" else 100_000) for each in numbered(8)]
    producer = client.producer(topic, chunking=True, chunk_bytes=1000)
    producer.send({"value": each, "own_thread": True} for each in sent)
    assert sorted(values(client.subscribe(topic).take_all(8))) == sent


def test_too_large_a_message_fails_alone(client, topic):
    producer = client.producer(topic, batch=0)
    with pytest.raises(Refused, match=r"exceeds|TooBig"):
        producer.send([noise(6 << 20)])
    producer.send([fitting := noise(5_000_000)])
    assert values(client.subscribe(topic).take_all(1)) == [fitting]


@pytest.mark.parametrize("batch", [0, 2])
def test_a_repeated_sequence_id_is_stored_once(client, deduplicated, batch):
    def send(producer, *sequences):
        producer.send({"value": f"m{each}", "sequence": each} for each in sequences)

    first = client.producer(deduplicated, name="till", batch=batch)
    assert first.last_sequence() == -1
    send(first, 0, 1, 7, 8)
    first.close()
    second = client.producer(deduplicated, name="till", batch=0)
    send(second, 1)
    send(second, 7)
    send(second, 20)
    send(client.producer(deduplicated, name="other"), 1)
    assert values(client.subscribe(deduplicated).take_all(6)) == [
        "m0",
        "m1",
        "m7",
        "m8",
        "m20",
        "m1",
    ]


def test_a_producer_goes_on_from_its_last_sequence_id_after_a_move(server, client, deduplicated):
    first = client.producer(deduplicated, name="till")
    first.send(numbered(3))
    first.close()
    server.on_topic("PUT", deduplicated, "unload")
    second = client.producer(deduplicated, name="till", batch=0)
    # Go's client goes on from there too, but does not tell.
    assert second.last_sequence() == (-1 if client.agent.name == "go" else 2)
    second.send(numbered(2, 3))
    assert values(client.subscribe(deduplicated).take_all(5)) == numbered(5)


def test_without_deduplication_a_repeat_is_stored_again(client, topic):
    for _ in range(2):
        producer = client.producer(topic, name="till", batch=0)
        producer.send([{"value": "same", "sequence": 5}])
        producer.close()
    assert values(client.subscribe(topic).take_all(2)) == ["same", "same"]


def test_a_name_serves_one_producer_at_a_time(server, connect, topic):
    connect(server.url).producer(topic, name="till").send(["first"])
    with pytest.raises(Refused, match=r"ProducerBusy"):
        connect(server.url, patience_ms=3000).producer(topic, name="till")


@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_a_delayed_message_waits_and_lets_others_pass(client, topic, kind):
    consumer = client.subscribe(topic, kind)
    began = time.monotonic()
    client.producer(topic).send([{"value": "late", "delay_ms": 3000}, "soon"])
    assert values(consumer.take(2)) == ["soon", "late"]
    # Pulsar's timer ticks once a second, and may be that early.
    assert time.monotonic() - began >= 1.9


def test_an_exclusive_consumer_and_a_reader_get_a_delayed_message_at_once(client, topic):
    client.producer(topic).send([{"value": "late", "delay_ms": 3_600_000}, "soon"])
    assert values(client.subscribe(topic).take(2)) == ["late", "soon"]
    assert values(client.reader(topic).take(2)) == ["late", "soon"]


def test_each_client_reads_what_the_others_wrote(server, started, client, topic):
    sent = []
    for name in CLIENTS:
        other = started(name).connect(server.url)
        messages = [{"value": f"{name} {n} " * 999, "key": name} for n in range(3)]
        ids = other.producer(topic, batch=3, compression="lz4").send(messages)
        sent += [(each["value"], name, id.place) for each, id in zip(messages, ids, strict=True)]
        other.close()
    found = client.subscribe(topic).take_all(len(sent))
    assert [(each.value, each.key, each.id.place) for each in found] == sent
