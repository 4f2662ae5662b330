"""`tierlog group`, on groups that a Kafka client made."""

import json

import pytest
from confluent_kafka import Producer

from tests.clients.common import (
    SECONDS,
    commit,
    committed,
    consumer,
    new_topic,
    produce,
    settings,
    unique,
)
from tests.harness.waiting import eventually


@pytest.fixture
def address(standalone):
    return standalone.kafka_address


def test_a_group_is_shown_with_its_lag_and_changes_only_once_it_is_empty(standalone, address):
    topic, group = new_topic(address, 2), unique("a/b?c=d &\x1b[0mé")
    produce(address, topic, range(10), 2)
    commit(address, group, topic, 2)
    with consumer(address, group, client_id="reader") as member:
        member.subscribe([topic])
        eventually(lambda: member.poll(0.05), SECONDS)
        shown = json.loads(standalone.cli("group", "describe", group, "--json").stdout)
        [only] = shown["members"]
        assert (shown["name"], shown["state"], only["client_id"]) == (group, "Stable", "reader")
        assert [list(each.values()) for each in shown["positions"]] == [
            [topic, 0, 2, 5, 3, only["id"], ""],
            [topic, 1, None, 5, 5, only["id"], ""],
        ]
        for change in [("delete", group), ("reset", group, "--topic", topic, "--to", "0")]:
            refused = standalone.cli("group", *change, check=False)
            assert (refused.returncode, "has members" in refused.stderr) == (1, True)
    assert committed(address, group) == {(topic, 0): 2}

    listed = standalone.cli("group", "list").stdout
    assert group[-8:] in listed
    assert "\x1b" not in listed
    standalone.cli("group", "delete", group)
    assert committed(address, group) == {}
    assert "no group" in standalone.cli("group", "describe", group, check=False).stderr


def test_a_reset_moves_to_an_end_an_offset_or_a_time(standalone, address):
    topic, group = new_topic(address, 2), unique("group")
    producer = Producer(settings(address))
    for second in (2, 4, 6, 8):
        producer.produce(topic, "v", partition=0, timestamp=second * 1000)
    assert producer.flush(SECONDS) == 0

    def reset(*flags):
        standalone.cli("group", "reset", group, "--topic", topic, "--to", *flags)
        return [offset for _, offset in sorted(committed(address, group).items())]

    assert reset("latest", "--dry-run") == []
    assert reset("1970-01-01T00:00:03", "--partition", "0") == [1]
    assert reset("3") == [3, 0]
    assert reset("latest") == [4, 0]
    assert reset("earliest") == [0, 0]
