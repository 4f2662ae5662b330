"""Where the manual says that tierlog and Apache Kafka differ, each does as it says."""

import pytest
from confluent_kafka import Producer

from tests.clients.apache import ApacheKafka
from tests.clients.common import SECONDS, described, new_topic, settings
from tests.clients.wire import batch_headers

pytestmark = pytest.mark.long
YEAR_2100_MS = 4_102_444_800_000
DIFFERING_DEFAULTS = {
    "retention.ms": ("604800000", "-1"),
    "local.retention.ms": ("-2", "60000"),
    "segment.bytes": ("1073741824", "134217728"),
    "segment.ms": ("604800000", "300000"),
    "message.timestamp.after.max.ms": ("3600000", "9223372036854775807"),
}


@pytest.fixture
def apache(server):
    return isinstance(server, ApacheKafka)


def outcome(address, topic, **record):
    producer, errors = Producer(settings(address)), []
    producer.produce(topic, "v" * 500, on_delivery=lambda error, _: errors.append(error), **record)
    assert producer.flush(SECONDS) == 0
    return errors[0].name() if errors[0] else "stored"


def test_each_of_kafkas_settings_is_described_and_takes_kafkas_default(address, apache, standalone):
    shown = described(address, new_topic(address))
    ours = described(standalone.kafka_address, new_topic(standalone.kafka_address))
    differing = {
        name: (value, ours.get(name)) for name, value in shown.items() if ours.get(name) != value
    }
    assert differing == (DIFFERING_DEFAULTS if apache else {})
    given = new_topic(standalone.kafka_address, **shown)
    assert described(standalone.kafka_address, given) == ours | shown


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
