"""A key index for a topic that has been in use, through the commands and real clients."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource

import tierlog
from tierlog.api.partitioner import partition_for

KEYS = [b"user-%d" % number for number in range(12)]


def produce(standalone, topic, partitioner):
    """Gives each key's partition."""
    settings = {"bootstrap.servers": standalone.kafka_address, "partitioner": partitioner}
    producer, places = Producer(settings), {}
    for key in KEYS:
        producer.produce(
            topic, b"old", key, on_delivery=lambda _, m: places.update({m.key(): m.partition()})
        )
    assert producer.flush(60) == 0
    return places


@pytest.mark.filterwarnings("ignore:alter_configs")
def test_a_topic_that_was_partitioned_as_in_java_becomes_an_event_store(standalone):
    with tierlog.Client(standalone.http_url) as client:
        client.create_topic("late", partitions=3)
        produce(standalone, "late", "murmur2_random")
        assert client.index_keys("late", timeout=0).state == "checking"
        assert client.index_keys("late").state == "on"
        [old] = client.history("late", KEYS[0])
        with pytest.raises(tierlog.VersionConflict):
            client.append("late", KEYS[0], [b"new"], expected_version=tierlog.NO_EVENTS)
        client.append("late", KEYS[0], [b"new"], expected_version=old.offset)

        admin = AdminClient({"bootstrap.servers": standalone.kafka_address})
        resource = ConfigResource("topic", "late", {"segment.ms": "77000"})
        admin.alter_configs([resource])[resource].result(60)
        assert client.key_index("late").state == "on"


def test_the_keys_of_another_partitioner_are_named(standalone):
    standalone.cli("topic", "create", "mixed", "--partitions", 3)
    places = produce(standalone, "mixed", "consistent_random")
    strays = {key.decode(): at for key, at in places.items() if at != partition_for(key, 3)}
    refused = standalone.cli("topic", "alter", "mixed", "--config", "key.index=true", check=False)
    assert refused.returncode and f"found {len(strays)} records in the wrong" in refused.stderr
    assert {line.split()[0] for line in refused.stdout.splitlines() if "user" in line} == {*strays}
    shown = json.loads(standalone.cli("topic", "index", "mixed", "--json").stdout)
    assert {each["key"]: each["partition"] for each in shown["misplaced_keys"]} == strays
    assert "Key index: refused" in standalone.cli("topic", "describe", "mixed").stdout
