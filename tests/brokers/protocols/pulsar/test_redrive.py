"""Pulsar's consumers get redriven messages too."""

from confluent_kafka import TopicPartition
from pulsar import ConsumerType

from tests.brokers.protocols.pulsar.test_python_client import BATCHING, values
from tests.clients.common import SECONDS, admin
from tests.harness.pulsar import receive, send_all
from tests.harness.waiting import eventually


def test_they_come_alone_when_their_batch_is_deleted(pulsar_server, client, native, topic):
    def backlog():
        return pulsar_server.get(f"/v1/topics/{topic}/subscriptions/w")["backlog"]

    producer = client.create_producer(topic, **BATCHING)
    send_all(producer, [{"content": each, "properties": {"a": "1"}} for each in values(4)])
    with native.subscribe(topic, "w", start="earliest", max_deliveries=1) as sub:
        first, second, third, fourth = sub.receive_many(4, SECONDS)
        sub.ack(second, fourth)
        sub.nack(first, third)
    eventually(lambda: backlog() == 0)
    kafka = admin(pulsar_server.kafka_address)
    (deleting,) = kafka.delete_records([TopicPartition(topic, 0, 4)]).values()
    assert deleting.result(SECONDS).low_watermark == 4
    send_all(producer, [b"new"])
    pulsar_server.cli("subscription", "redrive", topic, "w")
    consumer = client.subscribe(topic, "w", consumer_type=ConsumerType.Shared)
    got = receive(consumer, 3)
    assert sorted((each.data(), each.properties()) for each in got) == [
        (b"new", {}),
        (b"value 0", {"a": "1"}),
        (b"value 2", {"a": "1"}),
    ]
    for each in got:
        consumer.acknowledge(each)
    eventually(lambda: backlog() == 0)
