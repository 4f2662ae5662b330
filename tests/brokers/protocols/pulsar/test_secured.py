"""Tokens, TLS, grants, quotas, the audit log and the metrics."""

import contextlib
import time

import pulsar
import pytest

from tests.harness.cluster import Standalone
from tests.harness.pulsar import from_start, pulsar_client, receive, send_all
from tests.harness.waiting import eventually

ORDERS = "persistent://acme/shop/orders"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("secured"), secure=True, pulsar=True) as server:
        server.cli("tenant", "create", "acme")
        server.cli("namespace", "create", "acme/shop")
        yield server


@contextlib.contextmanager
def signed_in(server, token=None, authentication=None):
    with pulsar_client(
        server.pulsar_url,
        authentication=authentication or pulsar.AuthenticationToken(token or server.security.token),
        tls_trust_certs_file_path=server.security.ca_file,
        operation_timeout_seconds=5,
    ) as client:
        yield client


def token_of(server, name, *grants):
    server.cli("user", "create", name, "--namespace", "acme/shop")
    for grant in grants:
        server.cli("grant", "add", name, *grant.split())
    return server.cli("token", "create", name).stdout.strip()


def test_a_wrong_token_is_refused_and_counted(server):
    def count(name):
        return float(server.text("/metrics").split(f'\n{name}{{protocol="pulsar"}}')[1].split()[0])

    assert count("tierlog_connections_refused_total") == 0  # Or no alert would see the first.
    before = count("tierlog_sign_ins_refused_total")
    with signed_in(server, "wrong" * 8) as client, pytest.raises(pulsar.PulsarException):
        client.create_producer(ORDERS)
    assert count("tierlog_sign_ins_refused_total") > before
    assert "wrongwrong" not in server.log


def test_grants_decide_and_a_revocation_reaches_an_attached_consumer(server):
    with signed_in(
        server, authentication=pulsar.AuthenticationBasic("admin", server.security.token)
    ) as admin:
        producer = admin.create_producer(ORDERS)
        producer.send(b"first")
        with signed_in(server, token_of(server, "reader", "consume acme/shop")) as client:
            consumer = from_start(client, ORDERS)
            assert receive(consumer, 1)[0].data() == b"first"
            with pytest.raises(pulsar.AuthorizationError):
                client.create_producer(ORDERS)
            with pytest.raises(pulsar.AuthorizationError):
                from_start(client, "persistent://public/default/other")
            with pytest.raises(pulsar.TopicNotFound):
                from_start(client, "persistent://acme/shop/new")
            from_start(client, ORDERS, "brief").unsubscribe()
            server.cli("grant", "revoke", "reader", "consume", "acme/shop")
            producer.send(b"secret")
            eventually(lambda: not consumer.is_connected())
            with pytest.raises(pulsar.Timeout):
                consumer.receive(1)
    audit = server.cli("audit", "--namespace", "acme/shop").stdout
    assert "create_topic" in audit and "delete_subscription" in audit
    assert 'api="Send",protocol="pulsar"' in server.text("/metrics")


def test_a_producer_over_its_quota_is_slowed_down(server):
    server.cli("namespace", "create", "acme/slow", "--quota", "produce.bytes.per.second=100000")
    with signed_in(server) as client:
        producer, began = client.create_producer("persistent://acme/slow/t"), time.monotonic()
        send_all(producer, [bytes(100_000)] * 4)
    assert time.monotonic() - began > 1
