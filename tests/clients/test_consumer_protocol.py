"""group.protocol=consumer, with real clients. A long run holds Apache Kafka to the same."""

import json
import re

import pytest
from confluent_kafka import ConsumerGroupType
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.clients.common import SECONDS, admin, committed, new_topic, produce, read, restore
from tests.clients.jvm import run_java
from tests.clients.members import CONSUMER, Members
from tests.clients.test_failover import coordinator
from tests.harness.cluster import Cluster, Standalone
from tests.harness.waiting import eventually

PARTITIONS = 6
COOPERATIVE = {
    "java": "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
    "librdkafka": "cooperative-sticky",
}
long = pytest.mark.long


class Traffic(Members):
    def __init__(self, address, folder):
        super().__init__(address, new_topic(address, PARTITIONS), folder)
        self.sent = 0

    def step(self, *shares):
        """Records are sent while the group changes, and each is read exactly once."""
        produce(self.address, self.name, range(self.sent, self.sent + 12), PARTITIONS)
        self.sent += 12
        self.settle(*shares)
        eventually(lambda: len(self.records) >= self.sent, SECONDS)
        assert self.records == list(range(self.sent))
        self.check_handovers()


@pytest.fixture
def group(address, tmp_path):
    with Traffic(address, tmp_path) as group:
        yield group


def described(group):
    client = admin(group.address)
    return client.describe_consumer_groups([group.name])[group.name].result(SECONDS)


@pytest.mark.parametrize(
    "client",
    ["librdkafka", pytest.param("java", marks=long), pytest.param("franz-go", marks=long)],
)
def test_members_share_and_hand_over_only_what_must_move(group, client):
    first = group.add(client, CONSUMER)
    group.step(6)
    second = group.add(client, CONSUMER)
    group.step(3, 3)
    assert len(first.lines("revoked")) == 3
    shown = described(group)
    assert (shown.type, shown.partition_assignor) == (ConsumerGroupType.CONSUMER, "uniform")
    assert [len(each.target_assignment.topic_partitions) for each in shown.members] == [3, 3]
    second.stop()
    group.step(6)
    first.stop()
    assert sum(committed(group.address, group.name).values()) == group.sent


@long
@pytest.mark.parametrize("cooperative", [False, True])
@pytest.mark.parametrize(("old", "new"), [("java", "librdkafka"), ("librdkafka", "java")])
@pytest.mark.parametrize("server", ["tierlog"], indirect=True)
def test_a_live_group_moves_to_the_consumer_protocol_and_back(group, old, new, cooperative):
    """Kafka repeats records on the way back, and refuses librdkafka's cooperative members."""
    classic = [f"partition.assignment.strategy={COOPERATIVE[old]}"] if cooperative else []
    first, second = group.add(old, *classic), group.add(old, *classic)
    group.step(3, 3)
    third = group.add(new, CONSUMER)
    group.step(2, 2, 2)
    assert described(group).type == ConsumerGroupType.CONSUMER
    first.stop()
    second.stop()
    fourth = group.add("franz-go")
    group.step(3, 3)
    group.add(old, *classic)
    group.step(2, 2, 2)
    third.stop()
    fourth.stop()
    group.step(6)
    assert described(group).type == ConsumerGroupType.CLASSIC


@long
@pytest.mark.parametrize("client", ["java", "librdkafka"])
def test_a_static_member_restarts_unnoticed(group, client):
    settings = [CONSUMER, "group.remote.assignor=range"]
    stays, restarts = (group.add(client, *settings, f"group.instance.id={id}") for id in "ab")
    group.step(3, 3)
    assert stays.partitions == {(group.name, number) for number in range(3)}
    events = stays.events
    restarts.stop()
    group.add(client, *settings, "group.instance.id=b")
    group.step(3, 3)
    assert stays.events == events


@long
@pytest.mark.parametrize(
    ("server", "client"),
    [("tierlog", "java"), ("tierlog", "librdkafka"), ("apache", "librdkafka")],
    indirect=["server"],
)
def test_a_pattern_follows_topics_that_come_grow_go_and_return(group, client):
    """On Kafka, Java keeps retrying its last commit in the deleted topic."""
    member = group.add(client, CONSUMER, topic=f"^{group.name}(-[0-9]+)?")
    group.step(6)
    operator, name = admin(group.address), f"{group.name}-1"

    def create(name):
        operator.create_topics([NewTopic(name, 1)])[name].result(SECONDS)

    create(f"{name}-no")
    create(name)
    group.step(7)
    operator.create_partitions([NewPartitions(name, 2)])[name].result(SECONDS)
    group.step(8)
    produce(group.address, name, [-2])
    eventually(lambda: -2 in group.records, SECONDS)
    eventually(lambda: committed(group.address, group.name).get((name, 0)) == 1, SECONDS)
    operator.delete_topics([name])[name].result(SECONDS)
    group.settle(6)
    create(name)
    group.settle(7)
    produce(group.address, name, [-1])
    eventually(lambda: -1 in group.records, SECONDS)
    assert {topic for topic, _ in member.partitions} == {group.name, name}


@long
def test_transactions_copy_each_record_once_while_members_come_and_go(group):
    output = new_topic(group.address)
    settings = [CONSUMER, "enable.auto.commit=false", f"output={output}"]
    first = group.add("java", *settings)
    group.step(6)
    group.add("java", *settings)
    group.step(3, 3)
    first.stop()
    group.step(6)
    assert sorted(map(int, read(group.address, output))) == list(range(group.sent))


@long
def test_kafkas_script_lists_describes_resets_and_deletes(group):
    def script(*flags):
        tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        return run_java(tool, "--bootstrap-server", group.address, *flags)

    members = [group.add("librdkafka", CONSUMER)]
    group.step(6)  # Kafka may fail a member that founds a group together with a classic one.
    members.append(group.add("librdkafka"))
    group.step(3, 3)
    named = ("--group", group.name)
    assert re.search(
        rf"{group.name}\s+Consumer\s+Stable", script("--list", "--type", "consumer", "--state")
    )
    assert group.name not in script("--list", "--type", "classic")
    assert re.search(r"uniform\s+Stable\s+2", script("--describe", "--state", *named))
    rows = script("--describe", "--members", "--verbose", *named).strip().splitlines()
    assert (rows[0].split()[-1], sorted(row.split()[-1] for row in rows[1:])) == (
        "UPGRADED",
        ["false", "true"],
    )
    assert script("--describe", *named).count("/127.0.0.1") == PARTITIONS
    for member in reversed(members):
        member.stop()
    script("--reset-offsets", "--all-topics", "--to-earliest", "--execute", *named)
    assert list(committed(group.address, group.name).values()) == [0] * PARTITIONS
    assert "successful" in script("--delete", *named)


@long
def test_kafkas_script_sets_a_groups_session_timeout(group):
    def script(*flags):
        named = ("--entity-type", "groups", "--entity-name", group.name)
        return run_java(
            "org.apache.kafka.tools.ConfigCommand",
            "--bootstrap-server",
            group.address,
            *named,
            *flags,
        )

    script("--alter", "--add-config", "consumer.session.timeout.ms=50000")
    assert "consumer.session.timeout.ms=50000" in script("--describe")
    script("--alter", "--delete-config", "consumer.session.timeout.ms")
    assert "consumer.session.timeout.ms=45000" in script("--describe", "--all")


@long
def test_members_keep_their_partitions_when_the_coordinator_dies(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster, Traffic(cluster.bootstrap, tmp_path) as group:
        members = [group.add(client, CONSUMER) for client in ("java", "librdkafka", "franz-go")]
        group.step(2, 2, 2)
        events = [member.events for member in members]
        coordinator(cluster, group.name).kill()
        group.step(2, 2, 2)
        eventually(lambda: sum(committed(group.address, group.name).values()) == 24, SECONDS)
        cluster.start()
        group.step(2, 2, 2)
        assert [member.events for member in members] == events
        members[0].stop()
        group.step(3, 3)


@long
def test_operators_see_the_group_and_a_restore_brings_back_its_positions(tmp_path):
    with Standalone(tmp_path / "lost") as lost, Traffic(lost.kafka_address, tmp_path) as group:
        member = group.add("librdkafka", CONSUMER, "auto.commit.interval.ms=100")
        group.step(6)
        eventually(lambda: sum(committed(group.address, group.name).values()) == 12, SECONDS)
        shown = json.loads(lost.cli("group", "describe", group.name, "--json").stdout)
        [only] = shown["members"]
        assert (shown["type"], shown["protocol"], only["type"]) == (
            "consumer",
            "uniform",
            "consumer",
        )
        assert {(each["lag"], each["member"]) for each in shown["positions"]} == {(0, only["id"])}
        assert re.search(r"Stable\s+1\s+consumer", lost.cli("group", "list").stdout)
        assert "has members" in lost.cli("group", "delete", group.name, check=False).stderr
        [lag] = lost.get("/console/data/lag?namespace=public/default")["lags"]
        assert (lag["name"], lag["consumers"]) == (group.name, 1)
        lost.cli("topic", "offload", group.name)
        member.kill()
    with restore(lost, tmp_path / "restored") as restored:
        assert sum(committed(restored.kafka_address, group.name).values()) == 12
