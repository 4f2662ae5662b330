"""What only tierlog has to show, such as ids that outlive the hot tier and the owner."""

import pytest

from tests.harness.waiting import eventually
from tests.pulsar_clients.agents import Refused, numbered, only, values
from tests.pulsar_clients.test_readers import a_moment_ms

pytestmark = [pytest.mark.long, pytest.mark.parametrize("server", ["tierlog"], indirect=True)]


def evict(server, topic):
    name = topic.rpartition("/")[2]
    server.cluster.brokers[0].text(f"/v1/topics/{name}/offload", b'{"evict": true}')
    [state] = server.cluster.get(f"/v1/topics/{name}")["partition_states"]
    assert state["hot_offset"] == state["end_offset"]


def test_messages_come_from_parquet_as_they_came_before(server, client, topic):
    ids = []
    for batch in (4, 0, 3):
        sent = [
            {"value": f"m{len(ids) + n}", "key": f"k{n}", "event_time": n + 1} for n in range(6)
        ]
        ids += client.producer(topic, batch=batch).send(sent)
    consumer = client.subscribe(topic, "Shared", batch_index_acks=True)
    hot = consumer.take_all(18)
    for message in hot[::2]:
        consumer.ack(message)
    consumer.close()
    evict(server, topic)

    def fields(messages):
        return [vars(each) | {"handle": 0, "id": each.id.place} for each in messages]

    assert fields(client.reader(topic).take_all(18)) == fields(hot)
    assert values(client.reader(topic, ids[1].stored).take_all(16)) == numbered(16, 2)
    again = client.subscribe(topic, "Shared", batch_index_acks=True).take_all(9)
    assert [each.id.place for each in again] == [each.place for each in ids[1::2]]


def test_clients_follow_a_topic_whose_owner_stops(server, connect, topic):
    client = connect(server.cluster.pulsar_url)
    producer, consumer = client.producer(topic, batch=3), client.subscribe(topic)
    ids = producer.send(numbered(6))
    reader = client.reader(topic)
    before = reader.take(4)
    owner = server.cluster.owner(topic.rpartition("/")[2])
    try:
        assert owner.stop() == 0
        ids += producer.send(numbered(6, 6))
        assert values(before + reader.take_all(8)) == numbered(12)
        places = {}

        def has_all():
            while message := consumer.poll():
                places[message.value] = message.id.place
            return len(places) == 12

        eventually(has_all)
        assert [places[value] for value in numbered(12)] == [each.place for each in ids]
    finally:
        server.cluster.start()


def test_a_readers_seek_by_time_outlasts_its_owner(server, connect, topic):
    client = connect(server.cluster.pulsar_url)
    producer, reader = client.producer(topic), client.reader(topic)
    producer.send(numbered(3))
    reader.seek_time(time=a_moment_ms())
    assert reader.poll() is None
    try:
        assert server.cluster.owner(topic.rpartition("/")[2]).stop() == 0
        producer.send(["new"])
        assert values(reader.take_all(1)) == ["new"]
    finally:
        server.cluster.start()


@only("java-4", "java-5", "python")
@pytest.mark.parametrize("batch", [0, 3])
def test_what_is_too_large_for_the_topic_fails_alone(server, client, topic, batch):
    name = topic.rpartition("/")[2]
    server.cluster.cli("topic", "create", name, "--config", "max.message.bytes=2000")
    producer = client.producer(topic, batch=batch)
    with pytest.raises(Refused, match=r"max\.message\.bytes|Checksum"):
        producer.send(["x" * 3000] * 3)
    producer.send(["fits"])
    assert values(client.reader(topic).take_all(1)) == ["fits"]
