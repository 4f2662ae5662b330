"""The admin requests, through confluent-kafka and kafka-python."""

import uuid

import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

SET, DELETE = AlterConfigOpType.SET, AlterConfigOpType.DELETE


@pytest.fixture(scope="module")
def admin(standalone):
    with AdminClient({"bootstrap.servers": standalone.kafka_address}) as client:
        yield client


@pytest.fixture
def topic(admin):
    name = uuid.uuid4().hex
    result(admin.create_topics([NewTopic(name, 2, 3, config={"retention.ms": "86400000"})]))
    return name


def result(futures):
    [future] = futures.values()
    return future.result(60)


def refusal(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0]


def partitions(admin):
    return {name: len(t.partitions) for name, t in admin.list_topics(timeout=60).topics.items()}


def given_settings(admin, topic):
    configs = result(admin.describe_configs([ConfigResource("topic", topic)]))
    return {name: entry.value for name, entry in configs.items() if not entry.is_default}


def alter(admin, topic, name, value, operation=SET, **options):
    entry = ConfigEntry(name, value, incremental_operation=operation)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    return admin.incremental_alter_configs([resource], **options)


def replace_all(admin, topic, config):
    with pytest.deprecated_call():
        return admin.alter_configs([ConfigResource("topic", topic, config)])


def test_a_topic_is_created_grown_and_deleted(admin, topic):
    assert partitions(admin)[topic] == 2
    result(admin.create_partitions([NewPartitions(topic, 5)]))
    assert partitions(admin)[topic] == 5
    for count in (5, 4, 10_001):
        error = refusal(admin.create_partitions([NewPartitions(topic, count)]))
        assert error.code() == KafkaError.INVALID_PARTITIONS
    assert refusal(admin.create_topics([NewTopic(topic)])).code() == KafkaError.TOPIC_ALREADY_EXISTS
    result(admin.delete_topics([topic]))
    assert topic not in partitions(admin)
    assert refusal(admin.delete_topics([topic])).code() == KafkaError.UNKNOWN_TOPIC_OR_PART


@pytest.mark.parametrize(
    ("new", "code", "cause"),
    [
        (NewTopic("a/b"), KafkaError.TOPIC_EXCEPTION, "illegal topic name"),
        (NewTopic(".."), KafkaError.TOPIC_EXCEPTION, "illegal topic name"),
        (NewTopic("x" * 250), KafkaError.TOPIC_EXCEPTION, "illegal topic name"),
        (NewTopic("n", 0), KafkaError.INVALID_PARTITIONS, "1 to 10000"),
        (NewTopic("n", 1, 0), KafkaError.INVALID_REPLICATION_FACTOR, "at least 1"),
        (NewTopic("n", 1, 33), KafkaError.INVALID_REPLICATION_FACTOR, "at most 32"),
        (NewTopic("n", 1, replica_assignment=[[0]]), KafkaError.INVALID_REPLICA_ASSIGNMENT, "no b"),
        (NewTopic("n", config={"retension.ms": "1"}), KafkaError.INVALID_CONFIG, "retension.ms"),
        (NewTopic("n", config={"segment.ms": "soon"}), KafkaError.INVALID_CONFIG, "segment.ms"),
        (NewTopic("n", config={"flush.ms": "soon"}), KafkaError.INVALID_CONFIG, "flush.ms"),
        (NewTopic("n", config={"max.compaction.lag.ms": "0"}), KafkaError.INVALID_CONFIG, "lag.ms"),
        (NewTopic("n", config={"min.insync.replicas": "2"}), KafkaError.INVALID_CONFIG, "1 cop"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_topic_is_refused_with_the_cause(admin, new, code, cause):
    error = refusal(admin.create_topics([new]))
    assert error.code() == code
    assert cause in error.str()
    assert new.topic not in partitions(admin)


def test_validate_only_checks_and_changes_nothing(admin, topic):
    result(admin.create_topics([NewTopic("never")], validate_only=True))
    result(admin.create_partitions([NewPartitions(topic, 5)], validate_only=True))
    result(alter(admin, topic, "segment.ms", "5", validate_only=True))
    refusal(admin.create_topics([NewTopic(topic)], validate_only=True))
    refusal(alter(admin, topic, "min.insync.replicas", "2", validate_only=True))
    assert "never" not in partitions(admin)
    assert partitions(admin)[topic] == 2
    assert given_settings(admin, topic) == {"retention.ms": "86400000"}


def test_settings_change_one_by_one_or_all_at_once(admin, topic):
    result(alter(admin, topic, "compression.type", "zstd"))
    result(alter(admin, topic, "retention.ms", None, DELETE))
    result(alter(admin, topic, "cleanup.policy", "compact", AlterConfigOpType.APPEND))
    assert given_settings(admin, topic) == {
        "cleanup.policy": "delete,compact",
        "compression.type": "zstd",
    }
    result(alter(admin, topic, "cleanup.policy", "delete", AlterConfigOpType.SUBTRACT))
    assert given_settings(admin, topic)["cleanup.policy"] == "compact"
    assert (
        "not a list"
        in refusal(alter(admin, topic, "segment.ms", "1", AlterConfigOpType.APPEND)).str()
    )
    assert "no.such" in refusal(alter(admin, topic, "no.such", "1")).str()
    result(replace_all(admin, topic, {"segment.ms": "1000"}))
    assert given_settings(admin, topic) == {"segment.ms": "1000"}


def test_delete_records_moves_the_start(standalone, admin, topic):
    producer = Producer({"bootstrap.servers": standalone.kafka_address})
    for _ in range(10):
        producer.produce(topic, b"v", partition=0)
    assert producer.flush(60) == 0
    producer.close()

    def delete_before(offset):
        return admin.delete_records([TopicPartition(topic, 0, offset)])

    for outside in (11, -5):
        assert refusal(delete_before(outside)).code() == KafkaError.OFFSET_OUT_OF_RANGE
    assert [result(delete_before(at)).low_watermark for at in (4, 2)] == [4, 4]
    assert result(admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.earliest()})).offset == 4
    assert result(delete_before(-1)).low_watermark == 10
    result(alter(admin, topic, "cleanup.policy", "compact"))
    assert refusal(delete_before(10)).code() == KafkaError.POLICY_VIOLATION


def test_a_protected_topic_loses_nothing(admin, topic):
    result(alter(admin, topic, "deletion.protection", "true"))
    result(replace_all(admin, topic, {"retention.ms": "86400000"}))
    for attempt in (
        admin.delete_topics([topic]),
        admin.delete_records([TopicPartition(topic, 0, 0)]),
        alter(admin, topic, "retention.ms", "1"),
        alter(admin, topic, "cleanup.policy", "compact"),
        replace_all(admin, topic, {"retention.ms": "1", "deletion.protection": "false"}),
    ):
        assert refusal(attempt).code() == KafkaError.POLICY_VIOLATION
    result(alter(admin, topic, "deletion.protection", "false"))
    result(admin.delete_topics([topic]))


def test_the_cluster_and_its_broker_are_described(standalone, admin):
    cluster = admin.describe_cluster().result(60)
    [node] = cluster.nodes
    assert (f"{node.host}:{node.port}", cluster.controller.id) == (
        standalone.kafka_address,
        node.id,
    )
    broker = ConfigResource("broker", str(node.id))
    entry = result(admin.describe_configs([broker]))["auto.create.topics.enable"]
    assert (entry.value, entry.is_read_only) == ("true", True)
    broker.add_incremental_config(ConfigEntry("num.partitions", "3", incremental_operation=SET))
    assert "only topics" in refusal(admin.incremental_alter_configs([broker])).str()


def test_kafka_pythons_admin_client(standalone, admin):
    theirs = kafka.KafkaAdminClient(bootstrap_servers=standalone.kafka_address)
    theirs.create_topics({"py": {"num_partitions": 2, "configs": {"segment.ms": "1000"}}})
    theirs.create_partitions({"py": 3})
    assert len(theirs.describe_topics(["py"])[0]["partitions"]) == 3
    assert theirs.describe_cluster()["cluster_id"] == admin.list_topics(timeout=60).cluster_id
    assert given_settings(admin, "py") == {"segment.ms": "1000"}
    theirs.delete_topics(["py"])
    assert "py" not in theirs.list_topics()
    theirs.close()
