"""Quotas, grants, the audit log and a restore, on processes with TLS, users and real clients.

Throttling is checked by lower bounds on time, which no load on the machine can break.
"""

import base64
import json
import os
import time

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import tierlog
from tests.clients.common import SECONDS, settings, unique
from tests.harness.cluster import Cluster
from tests.harness.processes import run_tierlog
from tests.harness.waiting import eventually
from tierlog.api.errors import QuotaExceeded, Throttled
from tierlog.client.connection import Connection
from tierlog.cold.objects import open_backend
from tierlog.errors import Forbidden, Unauthenticated

SMALL = {"bookies": 1, "broker_flags": ["--copies", 1], "secure": True}
RATE = 200_000
PARTITIONS = 12


def ask(cluster, method, path, body=None, token=None, namespace=None, broker=0, **query):
    url, own = cluster.brokers[broker].http_url, cluster.security.client(token)
    with Connection(url, namespace, **own) as connection:
        data = None if body is None else json.dumps(body).encode()
        return json.loads(connection.request(method, path, query, data) or "null")


class Team:
    """A new tenant, its namespace, and a user who is that namespace's admin."""

    def __init__(self, cluster, **quotas):
        self.cluster, self.user = cluster, unique("user")
        self.namespace = f"{unique('tenant')}/shop"
        ask(cluster, "POST", "/v1/tenants", {"name": self.namespace.partition("/")[0]})
        ask(cluster, "POST", "/v1/namespaces", {"name": self.namespace})
        self.limit(**quotas)
        ask(cluster, "POST", "/v1/users", {"name": self.user}, namespace=self.namespace)
        grant = {"action": "admin", "scope": self.namespace}
        ask(cluster, "POST", f"/v1/users/{self.user}/grants", grant)
        self.token = self.new_token()["token"]
        for broker in range(len(cluster.brokers)):
            eventually(
                lambda at=broker: self.ask("GET", "/v1/topics", broker=at),
                ignoring=(Unauthenticated, Forbidden),
            )

    def new_token(self):
        return ask(self.cluster, "POST", f"/v1/users/{self.user}/tokens", {})

    def limit(self, **quotas):
        named = {name.replace("_", "."): limit for name, limit in quotas.items()}
        ask(self.cluster, "PATCH", f"/v1/namespaces/{self.namespace}", {"quotas": named})

    def ask(self, *request, **options):
        return ask(self.cluster, *request, token=self.token, **options)

    def client(self, **options):
        return tierlog.Client(
            self.cluster.url, **self.cluster.security.client(self.token), **options
        )

    def kafka(self, throttle_cb=None, **others):
        own = self.cluster.security.kafka(self.user, self.token)
        return (
            settings(self.cluster.bootstrap, **others)
            | own
            | ({"throttle_cb": throttle_cb} if throttle_cb else {})
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), **SMALL) as running:
        yield running


def send(producer, values, partitions=1):
    """Returns the errors."""
    errors = []
    for index, value in enumerate(values):
        report = lambda error, _: errors.append(error)  # noqa: E731
        producer.produce("orders", value, partition=index % partitions, on_delivery=report)
    assert producer.flush(SECONDS) == 0
    return [error for error in errors if error]


def receive(team, count, partitions=1, **others):
    messages, reader = [], Consumer(team.kafka(group_id="readers", fetch_wait_max_ms=50, **others))
    try:
        reader.assign([TopicPartition("orders", number, 0) for number in range(partitions)])
        eventually(lambda: messages.extend(reader.consume(1000, 0.05)) or len(messages) >= count)
        reader.commit(asynchronous=False)
    finally:
        reader.close()
    return [[m.value() for m in messages if m.partition() == n] for n in range(partitions)]


@pytest.mark.long
def test_kafka_clients_share_one_rate_over_two_brokers_and_lose_nothing(cluster):
    team = Team(cluster, produce_bytes_per_second=RATE, consume_bytes_per_second=RATE)
    team.ask("POST", "/v1/topics", {"name": "orders", "partitions": PARTITIONS})
    values, throttles = [os.urandom(1000) for _ in range(6 * RATE // 1000)], []
    small = {"batch_size": 20_000, "throttle_cb": throttles.append}
    producer = Producer(team.kafka(enable_idempotence=True, **small))
    began = time.monotonic()
    assert send(producer, values, PARTITIONS) == []
    # Six seconds' worth, of which one is free. With a rate for each broker it would take two.
    assert time.monotonic() - began > 3.5
    assert len({each.broker_id for each in throttles if each.throttle_time}) == 2

    throttles.clear()
    began = time.monotonic()
    small = {
        "fetch_max_bytes": 40_000,
        "message_max_bytes": 40_000,
        "throttle_cb": throttles.append,
    }
    got = receive(team, len(values), PARTITIONS, **small)
    assert time.monotonic() - began > 3.5
    assert got == [values[number::PARTITIONS] for number in range(PARTITIONS)]
    assert any(each.throttle_time for each in throttles)


def test_a_long_debt_refuses_its_own_namespace_and_no_other(cluster):
    team, other = Team(cluster, produce_bytes_per_second=1024), Team(cluster)
    for each in (team, other):
        each.ask("POST", "/v1/topics", {"name": "orders"})
    with team.client(retry_seconds=0) as client:
        client.produce("orders", os.urandom(500_000))
        with pytest.raises(Throttled, match=r"produce\.bytes\.per\.second=1024"):
            client.produce("orders", b"refused")
    assert send(Producer(other.kafka()), [os.urandom(500_000)]) == []


@pytest.mark.long
def test_kafka_clients_that_are_refused_for_a_long_debt_go_on_in_order(cluster):
    team, throttles = Team(cluster), []
    team.ask("POST", "/v1/topics", {"name": "orders"})
    values = [os.urandom(500_000), *(b"%d" % number for number in range(200))]
    team.limit(produce_bytes_per_second=1024, consume_bytes_per_second=1024)
    assert send(Producer(team.kafka()), values[:1]) == []
    assert receive(team, 1) == [values[:1]]

    producer = Producer(
        team.kafka(throttles.append, enable_idempotence=True, batch_num_messages=10)
    )
    for value in values[1:]:
        producer.produce("orders", value)
    eventually(lambda: producer.poll(0.05) and throttles)
    assert (
        len(producer) >= 200,
        team.ask("GET", "/v1/topics/orders")["partition_states"][0]["end_offset"],
    ) == (True, 1)
    team.limit(produce_bytes_per_second=None)
    assert producer.flush(SECONDS) == 0

    def lift(_):
        team.limit(consume_bytes_per_second=None)

    assert receive(team, len(values), throttle_cb=lift) == [values]


def test_http_reads_and_subscriptions_are_charged(cluster):
    team = Team(cluster)
    with team.client(retry_seconds=0) as client:
        client.create_topic("orders", config={"key.index": "true"})
        client.append("orders", b"k", [os.urandom(500_000)], expected_version=tierlog.NO_EVENTS)

        def subscribe():
            with client.subscribe("orders", "workers", start="earliest") as subscription:
                assert subscription.receive(timeout=SECONDS)

        def page():
            return team.ask("GET", "/v1/topics/orders/partitions/0/records", offset=0)

        def is_throttled():
            with pytest.raises(Throttled):
                team.ask("GET", "/v1/topics/orders/partitions/0/records", offset=1)
            return True

        for read in (page, lambda: list(client.history("orders", b"k")), subscribe):
            team.limit(consume_bytes_per_second=None)
            team.limit(consume_bytes_per_second=1024)
            read()
            eventually(is_throttled, ignoring=pytest.fail.Exception)


def test_full_storage_stops_new_records_and_nothing_else(cluster):
    team = Team(cluster, storage_bytes=100_000, topics=1)
    admin = AdminClient(team.kafka())
    admin.create_topics([NewTopic("orders", 1)])["orders"].result(SECONDS)
    with pytest.raises(KafkaException, match=r"POLICY_VIOLATION.*1 of the 1 topics"):
        admin.create_topics([NewTopic("more", 1)])["more"].result(SECONDS)
    writer = Producer(team.kafka(transactional_id="writer"))
    writer.init_transactions(SECONDS)
    writer.begin_transaction()
    assert send(writer, values := [os.urandom(150_000)]) == []

    [error] = eventually(lambda: send(Producer(team.kafka()), [b"small"]))
    assert error.code() == KafkaError.POLICY_VIOLATION
    with team.client() as client:
        with pytest.raises(QuotaExceeded, match="its quota is 100000"):
            client.produce("orders", b"refused")
        writer.commit_transaction(SECONDS)
        assert receive(team, 1)[0][:1] == values

        team.ask("POST", "/v1/topics/orders/offload", {"evict": True})
        everything = TopicPartition("orders", 0, -1)
        admin.delete_records([everything])[everything].result(SECONDS)
        eventually(lambda: client.produce("orders", b"fits"), ignoring=QuotaExceeded)


def test_a_namespace_that_is_made_again_has_none_of_the_old_grants(cluster):
    team = Team(cluster)
    path = f"/v1/namespaces/{team.namespace}"
    assert [each["name"] for each in team.ask("GET", "/v1/namespaces")["namespaces"]] == [
        team.namespace
    ]
    for request in (("PATCH", path, {"quotas": {"topics": 9}}), ("GET", "/v1/audit")):
        with pytest.raises(Forbidden):
            team.ask(*request)
    assert ask(cluster, "DELETE", path) == {"done": True}
    ask(cluster, "POST", "/v1/namespaces", {"name": team.namespace})
    with pytest.raises(Forbidden):
        team.ask("GET", "/v1/topics")


@pytest.mark.long
def test_a_restore_brings_back_users_quotas_and_the_audit_log(tmp_path):
    backend = open_backend(store := str(tmp_path / "cold"))

    def audit(cluster):
        return [json.loads(line) for line in cluster.cli("audit", "--json").stdout.splitlines()]

    def bucket(prefix):
        return b"".join(backend.get(key).data for key in backend.list_keys(prefix))

    def copied():
        return b"".join(
            map(
                base64.b64decode, json.loads(backend.get("@admin/tenancy").data)["records"].values()
            )
        )

    with Cluster(tmp_path / "old", store, brokers=1, **SMALL) as old:
        team = Team(old, topics=1)
        revoked = team.new_token()
        eventually(lambda: revoked["id"].encode() in copied())
        ask(old, "DELETE", f"/v1/users/{team.user}/tokens", id=revoked["id"])
        with team.client() as client:
            client.create_topic("orders", config={"key.index": "true"})
            client.produce("orders", b"kept", key=b"stays")
            client.produce("orders", b"gone", key=b"a-private-key")
            client.erase("orders", b"a-private-key")
        team.ask("POST", "/v1/topics/orders/offload", {})
        eventually(lambda: b"offload_topic" in bucket("@admin/audit/"))
        eventually(lambda: revoked["id"].encode() not in copied())
        before = [(entry["who"], entry["action"]) for entry in audit(old)]
        assert {(team.user, "erase"), ("(tierlog)", "end_erasure")} <= set(before)

    everything = bucket("") + copied()
    for secret in (team.token, revoked["token"], old.security.token, "a-private-key"):
        assert secret.encode() not in everything
    assert team.user.encode() not in bucket(f"{team.namespace}/")

    new = team.cluster = Cluster(tmp_path / "new", store, brokers=1, **SMALL)
    with new.etcd:
        report = run_tierlog(
            "restore", "--bucket-only", *new.metadata_flags, "--store", store
        ).stdout
        assert "Restored the tenants, users, tokens and grants as of 20" in report
        with new:
            with team.client() as client:
                assert [each.value for each in client.history("orders", b"stays")] == [b"kept"]
                with pytest.raises(QuotaExceeded):
                    client.create_topic("more")
            # The new cluster's own first token is not taken either: it has had an admin.
            for token in (revoked["token"], new.security.token):
                with pytest.raises(Unauthenticated):
                    ask(new, "GET", "/v1/whoami", token=token)
            new.security.token = old.security.token
            after = [(entry["who"], entry["action"]) for entry in audit(new)]
            assert after == [*before, ("(tierlog)", "restore"), (team.user, "create_topic")]
