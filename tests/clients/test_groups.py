import contextlib

import pytest
from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import NewTopic

from tests.clients.common import (
    SECONDS,
    admin,
    commit,
    committed,
    consumer,
    error_name,
    new_topic,
    produce,
    unique,
)
from tests.clients.jvm import run_java
from tests.harness.waiting import eventually


class Member:
    def __init__(self, address, group, topic, **settings):
        self.revoked, self.errors = [], []
        self.consumer = consumer(address, group, **settings)
        self.consumer.subscribe([topic], on_revoke=self._on_revoke)

    def _on_revoke(self, _, places):
        self.revoked += (place.partition for place in places)

    def poll(self):
        """Returns how many partitions it has."""
        message = self.consumer.poll(0.01)
        if message is not None and message.error():
            self.errors.append(message.error().str())
        return len(self.consumer.assignment())


@pytest.fixture
def join(address):
    """Adds a member to one group, which reads one topic of four partitions."""
    with contextlib.ExitStack() as stack:

        def join(**settings):
            member = Member(address, join.group, join.topic, **settings)
            stack.callback(member.consumer.close)
            return member

        join.group, join.topic = unique("group"), new_topic(address, 4)
        yield join


def settle(members, shares):
    eventually(lambda: [member.poll() for member in members] == shares, SECONDS)


@pytest.mark.parametrize(("assignor", "given_up"), [("range", 4), ("cooperative-sticky", 2)])
def test_partitions_are_shared_and_return_when_a_member_leaves(join, assignor, given_up):
    first = join(partition_assignment_strategy=assignor)
    settle([first], [4])
    second = join(partition_assignment_strategy=assignor)
    settle([first, second], [2, 2])
    assert len(first.revoked) == given_up
    places = first.consumer.assignment() + second.consumer.assignment()
    assert sorted(place.partition for place in places) == [0, 1, 2, 3]
    second.consumer.close()
    settle([first], [4])


def test_a_static_member_restarts_without_disturbing_the_others(join):
    a, b = join(group_instance_id="a"), join(group_instance_id="b")
    settle([a, b], [2, 2])
    before = b.consumer.assignment()
    a.revoked.clear()
    b.consumer.close()
    b = join(group_instance_id="b")
    settle([a, b], [2, 2])
    assert (a.revoked, b.consumer.assignment()) == ([], before)


def test_a_static_member_that_stays_away_loses_its_partitions(join):
    a, b = join(), join(group_instance_id="b", session_timeout_ms=6000)
    settle([a, b], [2, 2])
    b.consumer.close()
    settle([a], [4])


def test_a_group_is_listed_and_described_and_deleted_only_when_empty(address, join):
    client, group, member = admin(address), join.group, join(client_id="reader")
    settle([member], [4])
    member.consumer.commit(offsets=[TopicPartition(join.topic, 1, 5, "note")], asynchronous=False)
    [kept] = member.consumer.committed([TopicPartition(join.topic, 1)], SECONDS)
    assert (kept.offset, kept.metadata) == (5, "note")
    offsets = client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group]
    assert [each.offset for each in offsets.result(SECONDS).topic_partitions] == [5]

    described = client.describe_consumer_groups([group])[group].result(SECONDS)
    assert (described.state, described.partition_assignor) == (ConsumerGroupState.STABLE, "range")
    [only] = described.members
    assert (only.client_id, only.host) == ("reader", "/127.0.0.1")
    assert len(only.assignment.topic_partitions) == 4
    for state, listed in [(ConsumerGroupState.STABLE, True), (ConsumerGroupState.EMPTY, False)]:
        groups = client.list_consumer_groups(states={state}).result(SECONDS).valid
        assert (group in [each.group_id for each in groups]) == listed
    with pytest.raises(KafkaException) as raised:
        client.delete_consumer_groups([group])[group].result(SECONDS)
    assert error_name(raised) == "NON_EMPTY_GROUP"

    member.consumer.close()
    client.delete_consumer_groups([group])[group].result(SECONDS)
    assert committed(address, group) == {}


def test_a_new_topic_does_not_inherit_the_offsets_of_its_name(address):
    client, topic, group = admin(address), new_topic(address), unique("group")
    commit(address, group, topic, 7)
    assert committed(address, group) == {(topic, 0): 7}
    client.delete_topics([topic])[topic].result(SECONDS)
    client.create_topics([NewTopic(topic, 1)])[topic].result(SECONDS)
    eventually(lambda: committed(address, group) == {})


@pytest.mark.long
def test_kafkas_tool_lists_describes_resets_and_deletes(address):
    topic, other, group = new_topic(address), new_topic(address), unique("group")
    produce(address, topic, range(10))
    commit(address, group, topic, 3)
    commit(address, group, other, 0)

    def tool(*args):
        main = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        return [
            line.split()
            for line in run_java(main, "--bootstrap-server", address, *args).splitlines()
        ]

    assert [group] in tool("--list")
    assert [group, topic, "0", "3", "10", "7"] in [
        row[:6] for row in tool("--describe", "--group", group)
    ]
    tool("--reset-offsets", "--group", group, "--topic", topic, "--shift-by", "2", "--execute")
    tool("--delete-offsets", "--group", group, "--topic", other)
    assert committed(address, group) == {(topic, 0): 5}
    tool("--delete", "--group", group)
    assert committed(address, group) == {}
