"""Steps that many client tests share, mostly through librdkafka."""

import itertools
import uuid

from confluent_kafka import (
    Consumer,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic
from kafka.protocol.consumer import OffsetFetchRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from tests.clients.wire import ask
from tests.harness.cluster import Standalone
from tests.harness.processes import run_tierlog
from tests.harness.waiting import eventually

SECONDS = 60


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def settings(address, **others):
    """Underscores in the names stand for dots."""
    named = {name.replace("_", "."): value for name, value in others.items()}
    return {"bootstrap.servers": address, "log_level": 0, **named}


def admin(address):
    return AdminClient(settings(address))


def new_topic(address, partitions=1, **config):
    name, client = unique("topic"), admin(address)
    config = {key.replace("_", "."): str(value) for key, value in config.items()}
    client.create_topics([NewTopic(name, partitions, config=config)])[name].result(SECONDS)
    eventually(lambda: client.list_topics(timeout=SECONDS).topics.get(name))
    return name


def described(address, topic):
    """The value of each setting."""
    client, resource = admin(address), ConfigResource("topic", topic)
    entries = client.describe_configs([resource])[resource].result(SECONDS)
    return {name: entry.value for name, entry in entries.items()}


def produce(address, topic, values, partitions=1):
    """Deals the values out to the partitions in turn."""
    producer, errors = Producer(settings(address, enable_idempotence=True)), set()
    for index, value in enumerate(values):
        producer.produce(
            topic,
            str(value),
            partition=index % partitions,
            on_delivery=lambda error, _: errors.add(error),
        )
    assert (producer.flush(SECONDS), errors) == (0, {None})


def consumer(address, group, **others):
    quick = {"heartbeat_interval_ms": 200, "fetch_wait_max_ms": 50, "enable_auto_commit": False}
    return Consumer(
        settings(address, group_id=group, auto_offset_reset="earliest", **quick | others)
    )


def transactional(address, name, **others):
    producer = Producer(settings(address, transactional_id=name, **others))
    producer.init_transactions(SECONDS)
    return producer


def read_messages(address, topic, partitions=1, isolation="read_committed", **others):
    """All that a consumer gets before it reaches the end of each partition."""
    messages, ended = [], set()
    with consumer(
        address, "unused", enable_partition_eof=True, isolation_level=isolation, **others
    ) as reader:
        reader.assign([TopicPartition(topic, number, 0) for number in range(partitions)])

        def poll():
            for message in reader.consume(10_000, 0.05):
                if not message.error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
            return len(ended) == partitions

        eventually(poll, SECONDS)
    return messages


def read(address, topic, partitions=1, isolation="read_committed"):
    messages = read_messages(address, topic, partitions, isolation)
    return sorted(message.value().decode() for message in messages)


def committed(address, group):
    """The group's offsets, by topic and partition.

    Not through librdkafka's admin client, which can crash the process during a failover.
    """
    brokers = itertools.cycle(address.split(","))

    def fetch():
        broker = next(brokers)
        ask(broker, FindCoordinatorRequest, 2, key=group)  # Kafka makes its offsets topic now.
        reply = ask(broker, OffsetFetchRequest, 7, group_id=group, topics=None)
        return not reply.error_code and reply

    return {
        (topic.name, place.partition_index): place.committed_offset
        for topic in eventually(fetch, SECONDS, ignoring=OSError).topics
        for place in topic.partitions
    }


def commit(address, group, topic, *offsets):
    with consumer(address, group) as outsider:
        places = [TopicPartition(topic, number, offset) for number, offset in enumerate(offsets)]
        outsider.commit(offsets=places, asynchronous=False)


def restore(lost, folder):
    """A server, not yet started, on what the lost one had offloaded."""
    restored = Standalone(folder, lost.store_url)
    restored.data_dir.mkdir(parents=True)
    metadata = f"sqlite://{restored.data_dir}/metadata.db"
    run_tierlog("restore", "--bucket-only", "--metadata", metadata, "--store", lost.store_url)
    return restored


def error_name(raised):
    return raised.value.args[0].name()
