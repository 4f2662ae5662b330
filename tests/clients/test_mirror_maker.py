"""MirrorMaker 2 copies a topic, with its settings, from Apache Kafka."""

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.clients.apache import ApacheKafka
from tests.clients.common import SECONDS, admin, described, new_topic, read_messages, settings
from tests.clients.mirror_maker import mirror_maker

pytestmark = pytest.mark.long
CONFIG = {
    "cleanup.policy": "compact",
    "max.compaction.lag.ms": "604800000",
    "max.decompressed.message.bytes": "5000000",
    "max.message.bytes": "52428800",
    "local.retention.ms": "-2",
    "errors.deadletterqueue.group.enable": "true",
}


def contents(address, topic):
    return sorted(
        (message.partition(), message.offset(), message.timestamp(), message.key(), message.value())
        for message in read_messages(address, topic, partitions=2)
    )


def test_a_compacted_topic_arrives_with_its_records_its_settings_and_their_changes(
    standalone, tmp_path
):
    with ApacheKafka(tmp_path) as apache:
        source, target = apache.wait_ready().kafka_address, standalone.kafka_address
        topic, producer = new_topic(source, 2, **CONFIG), Producer(settings(source))
        for number in range(100):
            producer.produce(topic, f"value {number}", f"key {number}")
        assert producer.flush(SECONDS) == 0
        records = contents(source, topic)
        assert len(records) == 100

        with mirror_maker(tmp_path, source, target) as mirror:
            mirror.wait_until(
                lambda: topic in admin(target).list_topics(timeout=SECONDS).topics, 240
            )
            assert described(target, topic).items() >= CONFIG.items()
            mirror.wait_until(lambda: contents(target, topic) == records)

            changes = [
                ConfigEntry("retention.ms", "5000000", incremental_operation=AlterConfigOpType.SET),
                ConfigEntry(
                    "max.compaction.lag.ms", None, incremental_operation=AlterConfigOpType.DELETE
                ),
            ]
            client, resource = (
                admin(source),
                ConfigResource("topic", topic, incremental_configs=changes),
            )
            client.incremental_alter_configs([resource])[resource].result(SECONDS)
            wanted = {"retention.ms": "5000000", "max.compaction.lag.ms": str(2**63 - 1)}
            mirror.wait_until(lambda: described(target, topic).items() >= wanted.items())
