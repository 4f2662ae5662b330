import time

import pytest

from tests.harness.waiting import eventually
from tests.pulsar_clients.agents import Id, numbered, only, values

pytestmark = pytest.mark.long


def read_to_end(reader):
    found = []
    while reader.has_next():
        found += reader.take(1)
    return values(found)


def a_moment_ms():
    """Later than all that has been sent, and earlier than all that will be."""
    time.sleep(0.05)
    moment_ms = int(time.time() * 1000)
    time.sleep(0.05)
    return moment_ms


@pytest.mark.parametrize("batch", [0, 4])
def test_a_reader_knows_when_it_has_read_all(client, topic, batch):
    producer, reader = client.producer(topic, batch=batch), client.reader(topic)
    assert not reader.has_next()
    producer.send(numbered(10))
    assert read_to_end(reader) == numbered(10)
    producer.send(["more"])
    assert read_to_end(reader) == ["more"]
    assert read_to_end(client.reader(topic)) == [*numbered(10), "more"]


def test_a_reader_from_the_latest_gets_only_what_follows(client, topic):
    producer = client.producer(topic, batch=3)
    producer.send(numbered(3))
    reader = client.reader(topic, "latest")
    assert not reader.has_next()
    producer.send(["new"])
    assert values(reader.take_all(1)) == ["new"]


def test_a_reader_can_begin_with_the_latest_message(client, topic):
    client.producer(topic, batch=0).send(numbered(3))
    reader = client.reader(topic, "latest", inclusive=True)
    assert reader.has_next()
    assert values(reader.take_all(1)) == ["m2"]


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize(("batch", "start"), [(0, 5), (4, 4), (4, 5), (4, 7), (4, 11)])
def test_a_reader_begins_at_a_kept_id(client, topic, batch, start, inclusive):
    ids = client.producer(topic, batch=batch).send(numbered(12))
    reader = client.reader(topic, ids[start].stored, inclusive=inclusive)
    expected = numbered(12)[start + (not inclusive) :]
    assert values(reader.take_all(len(expected))) == expected


@pytest.mark.parametrize("batch", [0, 4])
def test_the_last_id_is_that_of_the_last_message(client, topic, batch):
    consumer = client.subscribe(topic)
    assert consumer.last_id()["entry"] == -1
    ids = client.producer(topic, batch=batch).send(numbered(8))
    assert Id(**consumer.last_id()).place == ids[-1].place


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_consumer_seeks_back_over_what_it_has_acknowledged(client, topic, kind):
    client.producer(topic, batch=0).send(numbered(6))
    consumer = client.subscribe(topic, kind)
    for message in consumer.take(6):
        consumer.ack(message)
    consumer.close()
    consumer = client.subscribe(topic, kind)
    consumer.seek_time(time=1)
    assert values(consumer.take_all(6)) == numbered(6)


@only("java-4", "java-5", "python")
def test_a_consumer_seeks_to_either_end(client, topic):
    producer, consumer = client.producer(topic), client.subscribe(topic)
    producer.send(numbered(3))
    consumer.seek(id="latest")
    producer.send(["new"])
    assert values(consumer.take_all(1)) == ["new"]
    consumer.seek(id="earliest")
    assert values(consumer.take_all(4)) == [*numbered(3), "new"]


@pytest.mark.parametrize(("batch", "target"), [(0, 5), (4, 4), (4, 6)])
def test_a_reader_seeks_to_an_id(client, topic, batch, target):
    ids = client.producer(topic, batch=batch).send(numbered(12))
    reader = client.reader(topic, inclusive=True)
    reader.take(12)
    reader.seek(id=ids[target].stored)
    assert values(reader.take_all(12 - target)) == numbered(12)[target:]


# Go's client acknowledges the message that it sought.
@only("java-4", "java-5", "python")
def test_a_seek_forward_is_kept_for_the_next_consumer(client, topic):
    ids = client.producer(topic, batch=0).send(numbered(6))
    consumer = client.subscribe(topic)
    consumer.seek(id=ids[4].stored)
    # Clients differ in whether they pass on the very message that they sought.
    assert values(consumer.take(1)) in (["m4"], ["m5"])
    consumer.close()
    assert values(client.subscribe(topic).take_all(2)) == ["m4", "m5"]


@pytest.mark.parametrize("opening", ["subscribe", "reader"])
def test_a_seek_by_time_goes_by_the_publish_time(client, topic, opening):
    producer = client.producer(topic, batch=3)
    producer.send({"value": each, "event_time": 4_000_000_000_000} for each in numbered(3))
    between_ms = a_moment_ms()
    producer.send({"value": each, "event_time": 1000} for each in numbered(3, 3))
    receiver = getattr(client, opening)(topic)
    receiver.take(6)
    for time_ms, first in ((between_ms, 3), (1, 0), (a_moment_ms(), 6)):
        receiver.seek_time(time=time_ms)
        assert values(receiver.take_all(6 - first)) == numbered(6)[first:]
    producer.send(["new"])
    assert values(receiver.take(1)) == ["new"]


@only("java-4", "java-5", "python")
def test_after_a_seek_by_time_a_reader_knows_whether_there_is_more(client, topic):
    producer = client.producer(topic, batch=3)
    producer.send(numbered(3))
    between_ms = a_moment_ms()
    producer.send(numbered(3, 3))
    reader = client.reader(topic)
    reader.seek_time(time=a_moment_ms())
    assert not reader.has_next()
    reader.seek_time(time=between_ms)
    assert read_to_end(reader) == numbered(3, 3)


@pytest.mark.parametrize("partitions", [0, 3])
def test_a_table_view_has_the_latest_value_of_each_key(server, client, topic, partitions):
    if partitions:
        server.on_topic("PUT", topic, "partitions", partitions)
    producer = client.producer(topic, schema={"type": "string"})
    producer.send({"key": f"k{n % 5}", "value": f"m{n}"} for n in range(20))
    table = client.table(topic)
    expected = {f"k{n % 5}": f"m{n}" for n in range(15, 20)}
    # Over several partitions, Java's client may return while it still passes messages on.
    eventually(lambda: table.entries() == expected, 30 if partitions else 0)
    producer.send([{"key": "k0", "value": "newer"}, {"key": "k1", "value": ""}])
    del expected["k1"]
    eventually(lambda: table.entries() == expected | {"k0": "newer"})
    table.close()
