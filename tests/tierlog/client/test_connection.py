import pickle
import ssl
import subprocess
import sys

import pytest

from tests.harness.processes import free_port
from tests.harness.relay import Relay
from tierlog import Client
from tierlog.api.messages import ProducerId, TopicPage
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.client.wire import Unreachable
from tierlog.errors import Invalid, NotFound, OutcomeUnknown, Unavailable


def list_topics(connection):
    return connection.call("GET", "/v1/topics", TopicPage)


def new_producer(connection, **options):
    return connection.call("POST", "/v1/producers", ProducerId, **options)


def test_a_dead_broker_in_the_list_is_passed_over(standalone):
    dead = f"http://127.0.0.1:{free_port()}"
    with Connection(f"{dead}, {standalone.http_url}/") as connection:
        assert list_topics(connection).topics == []
        assert list_topics(pickle.loads(pickle.dumps(connection))).topics == []
    with pytest.raises(Unreachable, match=f"{dead}: Connection refused"):
        new_producer(Connection(dead))


def test_a_lost_reply_leaves_a_write_in_doubt_but_not_a_read(standalone):
    with Relay(standalone.http_url, loses=lambda *_: True) as relay:
        with pytest.raises(Unavailable):
            list_topics(Connection(relay.url))
        with pytest.raises(OutcomeUnknown):
            new_producer(Connection(relay.url))
        with Connection(f"{relay.url},{standalone.http_url}") as connection:
            assert new_producer(connection, retry_seconds=30).id > 0


def test_a_deletion_whose_reply_is_lost_is_not_sent_again(standalone):
    with Client(standalone.http_url) as client:
        client.create_topic("deleted-once")
    with (
        Relay(standalone.http_url, loses=lambda *_: True) as relay,
        pytest.raises(OutcomeUnknown),
    ):
        Connection(relay.url).request("DELETE", topic_path("deleted-once"))
    assert len(relay.requests) == 1


def test_a_forked_process_and_its_parent_both_go_on_with_a_connection(standalone):
    script = """
import os, sys
from tierlog.client.connection import Connection
with Connection(sys.argv[1]) as connection:
    connection.request("GET", "/healthz")
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    connection.request("POST", "/v1/producers")
"""
    command = [sys.executable, "-P", "-c", script, standalone.http_url]
    subprocess.run(command, check=True, timeout=60)


def test_a_refusal_after_a_doubtful_attempt_is_still_in_doubt():
    errors = [Invalid("refused"), OutcomeUnknown("no reply")]

    async def attempt():
        raise errors.pop()

    with pytest.raises(OutcomeUnknown, match="refused"):
        Connection().run(lambda session: session.retrying(attempt))


def test_an_error_keeps_its_code_and_family(standalone):
    with Connection(standalone.http_url) as connection, pytest.raises(NotFound) as raised:
        connection.request("GET", topic_path("absent"))
    assert raised.value.code == "unknown_topic"


def test_the_token_goes_over_tls_to_a_server_that_the_ca_file_vouches_for(standalone, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    paths = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *paths], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    relay = Relay(standalone.http_url)
    relay.server.socket = tls.wrap_socket(relay.server.socket, server_side=True)
    url = relay.url.replace("http", "https")
    with relay:
        with pytest.raises(Unreachable, match="certificate verify failed"):
            list_topics(Connection(url, token="secret"))
        list_topics(Connection(url, "a/b", "secret", str(certificate)))
        settings = {"namespace": "a/b", "token": "secret", "retry_seconds": 0}
        with (
            Client(url, **settings) as doubting,
            pytest.raises(Unreachable, match="certificate verify failed"),
        ):
            doubting.create_topic("unsent")
        with Client(url, **settings, ca_file=str(certificate)) as client:
            client.create_topic("sent")
    sent = [(path, headers["Authorization"]) for _, path, headers in relay.requests]
    assert sent == [("/v1/topics?namespace=a%2Fb", "Bearer secret")] * 2


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "127.0.0.1:1"},
        {"url": "http://127.0.0.1:port"},
        {"url": "http://user:word@127.0.0.1:1"},
        {"url": ""},
        {"namespace": "plain"},
        {"token": "two\nlines"},
    ],
)
def test_bad_settings_are_refused_at_once(settings):
    with pytest.raises(Invalid):
        Connection(**settings)
