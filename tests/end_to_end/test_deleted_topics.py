"""A topic that is deleted by mistake, or in order to free its space."""

import json
import uuid

import pytest
from confluent_kafka import KafkaError, Producer

from tests.brokers.protocols.http.api import Api
from tests.harness.waiting import eventually


@pytest.fixture
def api(standalone):
    return Api(standalone.http_url)


@pytest.fixture
def topic(api):
    path = api.new_topic(3, {"retention.ms": "999999999"})
    api("POST", f"{path}/records", {"records": [{"value": "old"}], "partition": 0})
    return path


def name_of(topic):
    return topic.rpartition("/")[2]


def test_a_running_producer_does_not_make_a_deleted_topic_anew(standalone, api, topic):
    errors, name = [], name_of(topic)
    settings = {"topic.metadata.propagation.max.ms": 0, "topic.metadata.refresh.interval.ms": 200}
    producer = Producer(
        {"bootstrap.servers": standalone.kafka_address, **settings},
        on_delivery=lambda error, _: errors.append(error),
    )

    def outcome():
        producer.produce(name, b"new")
        assert producer.flush(60) == 0
        return errors[-1]

    assert outcome() is None
    api("DELETE", topic)
    assert producer.list_topics(name, 30).topics[name].error == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert api("GET", topic).status == 404
    back = api("POST", f"{topic}/undelete").body
    assert (back["partitions"], back["config"]) == (3, {"retention.ms": "999999999"})
    eventually(lambda: not producer.list_topics(name, 30).topics[name].error)
    assert outcome() is None
    assert sum(api.ends(topic)) == 3


def test_a_topic_comes_back_under_another_name_beside_its_successor(standalone, api, topic):
    name, other = name_of(topic), uuid.uuid4().hex
    api("POST", f"{topic}/offload", {"evict": True})
    old_id = api("GET", topic).body["id"]
    api("DELETE", topic)
    api("POST", "/v1/topics", {"name": name})
    assert api("POST", f"{topic}/undelete").status == 409
    assert api("POST", f"{topic}/undelete", {"name": "a/b"}).status == 400
    assert name in standalone.cli("topic", "list", "--deleted").stdout
    standalone.cli("topic", "undelete", name, "--as", other)
    assert name not in standalone.cli("topic", "list", "--deleted").stdout
    records = api("GET", f"/v1/topics/{other}/partitions/0/records").body["records"]
    assert ([each["value"] for each in records], api.ends(topic)) == (["old"], [0])

    def names_that_list_it():
        folder = standalone.data_dir / "cold/public/default/names"
        records = [json.loads(path.read_text()) for path in folder.glob("[!.]*")]
        return [each["name"] for each in records if old_id in str([each["topic"], each["deleted"]])]

    eventually(lambda: names_that_list_it() == [other], ignoring=(OSError,))


def test_a_purge_frees_the_files_and_the_name_and_spares_a_live_topic(standalone, api, topic):
    name = name_of(topic)
    api("POST", f"{topic}/offload")
    folder = standalone.data_dir / "cold/public/default" / api("GET", topic).body["id"]
    assert api("POST", f"{topic}/purge").error == (404, "unknown_topic")
    api("DELETE", topic)
    assert [*folder.rglob("*.parquet")]
    api("POST", "/v1/topics", {"name": name})
    standalone.cli("topic", "purge", name, "--yes")
    assert not [*folder.rglob("*.parquet")]
    assert api("GET", topic).status == 200
    listed = json.loads(standalone.cli("topic", "list", "--deleted", "--json").stdout)
    assert name not in [each["topic"]["name"] for each in listed]
