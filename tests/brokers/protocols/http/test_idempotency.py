"""Writes with an Idempotency-Key."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.brokers.protocols.http.api import Api
from tests.harness.cluster import Cluster

RECORDS = [*({"key": str(n), "value": "keyed"} for n in range(9)), {"value": "keyless"}]


def write(api, topic, key, records=RECORDS):
    return api("POST", f"{topic}/records", {"records": records}, Idempotency_Key=key)


def test_repeats_get_the_first_reply_at_once_and_after_offload(api):
    topic = api.new_topic(4)
    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(lambda _: write(api, topic, "once"), range(6))
    api("POST", f"{topic}/offload", {"evict": True})
    assert [*others, write(api, topic, "once")] == [first] * 6
    assert (first.status, sum(api.ends(topic))) == (200, 10)


def test_another_key_or_other_records_are_a_new_request(api):
    topic = api.new_topic()
    for key, value in [("a", "same"), ("b", "same"), ("a", "other")]:
        write(api, topic, key, [{"value": value}])
    assert api.ends(topic) == [3]


@pytest.mark.parametrize("key", ["", "x" * 256, "é"], ids=["empty", "long", "not ASCII"])
def test_a_bad_key_stores_nothing(api, key):
    topic = api.new_topic()
    assert write(api, topic, key).error == (400, "invalid")
    assert api.ends(topic) == [0]


@pytest.mark.long
def test_a_repeat_is_known_to_the_broker_that_takes_over(tmp_path):
    with Cluster(tmp_path, offloaders=0) as cluster:
        api = Api(cluster.url)
        topic = api.new_topic(4)
        first = write(api, topic, "once")
        cluster.owner(topic.rpartition("/")[2], first.body["records"][0]["partition"]).kill()
        survivor = Api(cluster.url)
        assert write(survivor, topic, "once") == first
        assert sum(survivor.ends(topic)) == 10
