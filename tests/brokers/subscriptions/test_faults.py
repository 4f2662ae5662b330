"""Real brokers, bookies and etcd, and kill -9."""

import itertools
from collections import defaultdict

import pytest
from confluent_kafka import Producer

import tierlog
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually

PATIENT = {"start": "earliest", "consumer_timeout_ms": 600_000}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), offloaders=0) as cluster:
        yield cluster
    assert not [node.log for node in cluster.nodes if "Traceback" in node.log]


@pytest.fixture
def cluster(servers):
    return servers.start()


@pytest.fixture
def client(cluster):
    with tierlog.Client(",".join(each.http_url for each in cluster.brokers)) as client:
        yield client


def take(subscription, count):
    messages = []
    while len(messages) < count:
        more = subscription.receive_many(count - len(messages), timeout=60)
        assert more, f"only {len(messages)} of {count} messages came"
        messages += more
    return messages


def backlog(cluster, topic):
    """None while a partition is out of reach."""
    detail = cluster.get(f"/v1/topics/{topic}/subscriptions/workers")
    return None if detail["partitions"][0]["backlog"] is None else detail["backlog"]


@pytest.mark.parametrize("count", [30_000, pytest.param(2_000_000, marks=pytest.mark.long)])
@pytest.mark.timeout(1200)
def test_every_second_message_is_acknowledged_and_the_owner_is_killed(cluster, client, count):
    topic, step = f"holes-{count}", 10_000
    client.create_topic(topic)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "enable.idempotence": True})
    for number in range(count):
        producer.produce(topic, b"%d" % number)
        assert (number + 1) % step or producer.flush(120) == 0
    with client.subscribe(topic, "workers", ack_timeout_ms=10**8, **PATIENT) as workers:
        for _ in range(0, count, step):
            workers.ack(*(each for each in take(workers, step) if each.offset % 2))
        cluster.owner(topic).kill()
        assert eventually(lambda: backlog(cluster, topic), 60) == count // 2
        again = []
        for _ in range(0, count, step):
            workers.ack(*(messages := take(workers, step // 2)))
            again += [int(message.value) for message in messages]
        assert sorted(again) == list(range(0, count, 2))
        assert workers.receive(timeout=0) is None and backlog(cluster, topic) == 0


def test_a_consumer_joins_while_keys_have_unacknowledged_messages(cluster, client):
    keys, seen = [b"key-%d" % n for n in range(60)], defaultdict(list)

    def write(value):
        client.produce_many("keyed", [tierlog.NewRecord(value, key=key) for key in keys])

    def all_of(subscription):
        messages = [
            m for more in iter(lambda: subscription.receive_many(99, 0.5), []) for m in more
        ]
        for message in messages:
            seen[message.key].append(message.value)
        return messages

    client.create_topic("keyed", partitions=4)
    with client.subscribe("keyed", "workers", type="key_shared", **PATIENT) as old:
        write(b"1")
        first = take(old, len(keys))
        with client.subscribe("keyed", "workers") as new:
            write(b"2")
            assert all_of(new) == []
            stayed = all_of(old)
            moving = [each for each in first if each.key not in seen]
            assert stayed and len(moving) > 1
            old.ack(*(each for each in first if each is not moving[0]), *stayed)
            moved = take(new, len(moving) - 1)
            assert all_of(new) == [] and moving[0].key not in {each.key for each in moved}
            old.ack(moving[0])
            new.ack(*moved, *take(new, 1))
            # The next owner deals the keys in the same way.
            cluster.owner("keyed").kill()
            write(b"3")
            assert {m.key for m in take(new, len(moving))} == {m.key for m in moving}
            assert {m.key for m in take(old, len(stayed))} == {m.key for m in stayed}


@pytest.mark.parametrize(
    ("kind", "victim"),
    [
        ("key_shared", "front"),
        ("exclusive", "owner"),
        pytest.param("exclusive", "front", marks=pytest.mark.long),
        pytest.param("key_shared", "owner", marks=pytest.mark.long),
        pytest.param("shared", "both", marks=pytest.mark.long),
    ],
)
def test_a_broker_is_killed_under_a_consumer_that_prefetches(cluster, client, kind, victim):
    """The front is the broker that has its socket."""
    topic, count = f"prefetch-{kind}-{victim}", 1000
    client.create_topic(topic)
    client.produce_many(topic, [tierlog.NewRecord(b"", key=b"%d" % (n % 7)) for n in range(count)])
    owner = cluster.owner(topic)
    brokers = sorted(cluster.brokers, key=lambda each: (each is owner) != (victim == "both"))
    with (
        tierlog.Client(",".join(each.http_url for each in brokers)) as near,
        near.subscribe(topic, "workers", type=kind, prefetch=50, **PATIENT) as sub,
    ):
        seen = []
        while len(set(seen)) < count:
            message = sub.receive(60)
            sub.ack(message, cumulative=kind == "exclusive", wait=False)
            seen.append(message.offset)
            assert message.delivery_count == 1
            if len(seen) == 200:
                sub.flush()
            if len(seen) == 220:
                (owner if victim == "owner" else brokers[0]).kill()
    assert [*dict.fromkeys(seen)] == [*range(count)] and min(seen[200:]) == 200
    assert backlog(cluster, topic) == 0


def test_the_broker_dies_while_it_moves_a_dead_letter(cluster, client):
    def owner_of_new(topic):
        client.create_topic(topic)
        client.produce(topic, b"poison" if topic == "jobs" else b"earlier")
        return cluster.owner(topic)

    owner = owner_of_new("jobs")
    dead = next(f"dead-{n}" for n in itertools.count() if owner_of_new(f"dead-{n}") is not owner)
    settings = {"max_deliveries": 1, "dead_letter_topic": dead, **PATIENT}
    with (
        tierlog.Client(owner.http_url) as near,
        near.subscribe("jobs", "workers", **settings) as sub,
    ):
        (message,) = take(sub, 1)
        # The copy is on its way to a broker that will never read it.
        cluster.owner(dead).pause()
        sub.nack(message)
        for broker in cluster.brokers:
            broker.kill()
    cluster.start()
    with client.subscribe("jobs", "workers") as sub:
        assert sub.receive(timeout=0) is None
        eventually(lambda: backlog(cluster, "jobs") == 0, 60)
    assert [record.value for record in client.read(dead)] == [b"earlier", b"poison"]
