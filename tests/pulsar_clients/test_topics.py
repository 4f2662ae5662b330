import pytest

from tests.harness.waiting import eventually
from tests.pulsar_clients.agents import numbered, only, values

pytestmark = pytest.mark.long


def test_a_topic_that_is_created_by_its_first_use_is_not_partitioned(client, topic):
    short_name = topic.rpartition("/")[2]
    client.producer(short_name).send(["first"])
    assert client.partitions(topic=topic) == [topic]
    assert values(client.subscribe(topic).take_all(1)) == ["first"]


@pytest.mark.parametrize("count", [1, 4])
def test_a_partitioned_topic_keeps_each_key_in_order_on_one_partition(server, client, topic, count):
    server.on_topic("PUT", topic, "partitions", count)
    names = [f"{topic}-partition-{number}" for number in range(count)]
    assert client.partitions(topic=topic) == names
    sent = [{"value": f"m{number}", "key": f"k{number % 20}"} for number in range(100)]
    ids = client.producer(topic).send(sent)
    messages = client.subscribe(topic).take_all(100)
    places = {each.value: (each.topic, each.id.place) for each in messages}
    assert [places[each["value"]] for each in sent] == [(names[i.partition], i.place) for i in ids]
    assert {each.topic for each in messages} == set(names)
    for first in range(20):
        own = [each for each in messages if each.key == f"k{first}"]
        assert values(own) == numbered(100)[first::20]
        assert len({each.topic for each in own}) == 1


def test_a_partition_can_be_used_by_its_own_name(server, client, topic):
    server.on_topic("PUT", topic, "partitions", 3)
    client.producer(f"{topic}-partition-2").send(["third"])
    assert values(client.reader(f"{topic}-partition-2").take_all(1)) == ["third"]
    assert client.reader(f"{topic}-partition-1").poll() is None


def test_a_pattern_finds_plain_and_partitioned_topics(server, client, topic):
    server.on_topic("PUT", f"{topic}-in-b", "partitions", 2)
    for suffix in ("in-a", "in-b", "out"):
        client.producer(f"{topic}-{suffix}").send([suffix])
    consumer = client.subscribe(None, pattern=f"{topic}-in-.*")
    assert sorted(values(consumer.take_all(2))) == ["in-a", "in-b"]


# The Python client does not pass its period on, and looks once a minute.
@only("java-4", "java-5", "go")
def test_a_pattern_finds_a_topic_that_comes_later(client, topic):
    consumer = client.subscribe(None, pattern=f"{topic}-.*")
    client.producer(f"{topic}-late").send(["late"])
    assert values(consumer.take_all(1)) == ["late"]


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_clients_go_on_when_the_topic_is_unloaded(server, client, topic, kind):
    producer, consumer = client.producer(topic, batch=0), client.subscribe(topic, kind)
    ids = producer.send(numbered(4))
    for message in consumer.take(4)[:2]:
        consumer.ack(message)

    def backlog():
        return server.on_topic("GET", topic, "stats")["subscriptions"]["readers"]["msgBacklog"]

    eventually(lambda: backlog() == 2)
    server.on_topic("PUT", topic, "unload")
    ids += producer.send(numbered(2, 4))
    again = consumer.take_all(4)
    assert [(each.value, each.id.place) for each in again] == [
        (f"m{number}", ids[number].place) for number in range(2, 6)
    ]


# Go's client loses the rest of the batch, with either server.
@only("java-4", "java-5", "python")
def test_a_reader_goes_on_in_the_middle_of_a_batch_when_the_topic_is_unloaded(
    server, client, topic
):
    producer = client.producer(topic, batch=5)
    producer.send(numbered(15))
    reader = client.reader(topic)
    before = reader.take(7)
    server.on_topic("PUT", topic, "unload")
    producer.send(numbered(5, 15))
    assert values(before + reader.take_all(13)) == numbered(20)
