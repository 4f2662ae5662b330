"""Where docs/kafka.md says that tierlog and Apache Kafka differ, each does as it says."""

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource

from tests.clients.apache import ApacheKafka
from tests.clients.common import SECONDS, admin, new_topic, settings
from tests.clients.wire import batch_headers

pytestmark = pytest.mark.long
YEAR_2100_MS = 4_102_444_800_000


@pytest.fixture
def apache(server):
    return isinstance(server, ApacheKafka)


def outcome(address, topic, **record):
    producer, errors = Producer(settings(address)), []
    producer.produce(topic, "v" * 500, on_delivery=lambda error, _: errors.append(error), **record)
    assert producer.flush(SECONDS) == 0
    return errors[0].name() if errors[0] else "stored"


def test_the_default_retention(address, apache):
    client, topic = admin(address), ConfigResource("topic", new_topic(address))
    described = client.describe_configs([topic])[topic].result(SECONDS)
    assert described["retention.ms"].value == ("604800000" if apache else "-1")


def test_a_record_without_a_key_in_a_compacted_topic(address, apache):
    topic = new_topic(address, cleanup_policy="compact")
    assert outcome(address, topic) == ("INVALID_RECORD" if apache else "stored")


def test_a_timestamp_far_in_the_future(address, apache):
    found = outcome(address, new_topic(address), timestamp=YEAR_2100_MS)
    assert found == ("INVALID_TIMESTAMP" if apache else "stored")


def test_a_topics_compression_type(address, apache):
    topic = new_topic(address, compression_type="gzip")
    assert outcome(address, topic) == "stored"
    assert [header.codec for header in batch_headers(address, topic, 1)] == [1 if apache else 0]
