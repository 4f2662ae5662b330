"""Lag as an operator sees it, with real clients and a server that restarts."""

import json

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.clients.common import SECONDS, consumer, new_topic, produce, settings, unique
from tests.harness.waiting import eventually
from tests.monitoring.asking import Scrape
from tierlog import Client


def listed(server, name):
    rows = server.get(f"/console/data/lag?search={name}")["lags"]
    return [(row["records"], row["consumers"], row["uncommitted"]) for row in rows]


def described(server, group):
    return [each["lag"] for each in server.get(f"/v1/group?name={group}")["positions"]]


def test_a_group_lags_where_it_has_never_committed(standalone):
    address = standalone.kafka_address
    topic = new_topic(address, 2)
    produce(address, topic, range(10), 2)
    for protocol in ("classic", "consumer"):
        own = {"group_id": (group := unique("group")), "group_protocol": protocol}
        rest = {"auto_offset_reset": "earliest", "enable_auto_commit": False}
        with Consumer(settings(address, **own, **rest)) as member:
            member.subscribe([topic])
            eventually(lambda: member.poll(0.05), SECONDS)
            eventually(lambda group=group: listed(standalone, group) == [(10, 1, 2)])
            assert described(standalone, group) == [5, 5]
            assert Scrape(standalone.http_url)("tierlog_group_lag_records", group=group) == 10
            member.commit(offsets=[TopicPartition(topic, 0, 3)], asynchronous=False)
        eventually(lambda group=group: listed(standalone, group) == [(7, 0, 1)])
        assert described(standalone, group) == [2, 5]


def test_a_consumer_that_chooses_its_partitions_lags_only_there(standalone):
    address, group = standalone.kafka_address, unique("group")
    produce(address, topic := new_topic(address, 2), range(10), 2)
    with consumer(address, group) as alone:
        alone.commit(offsets=[TopicPartition(topic, 0, 3)], asynchronous=False)
    eventually(lambda: listed(standalone, group) == [(2, 0, 0)])
    rows = [line.split() for line in standalone.cli("status").stdout.splitlines()]
    assert [group, "group", f"public/default/{topic}", "0", "2"] in rows
    assert described(standalone, group) == [2]


@pytest.mark.long
def test_a_subscription_without_workers_is_shown_after_a_restart(standalone):
    topic, name = new_topic(standalone.kafka_address, 2), unique("workers")
    produce(standalone.kafka_address, topic, range(5050), 2)
    with (
        Client(standalone.http_url) as client,
        client.subscribe(topic, name, start="earliest") as s,
    ):
        for _ in range(5):
            s.ack(s.receive(SECONDS))
    standalone.stop()
    standalone.start()
    standalone.wait_ready()
    eventually(lambda: listed(standalone, name) == [(5045, 0, 0)])
    shown = json.loads(standalone.cli("status", "--json").stdout)["lags"]
    assert (shown[0]["name"], shown[0]["records"]) == (name, 5045)
    scrape = Scrape(standalone.http_url)
    assert scrape("tierlog_subscription_lag_records", subscription=name) == 5045
    assert scrape("tierlog_owned_partitions", kind="topic") == 0
