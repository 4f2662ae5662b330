import functools

import pytest

from tests.clients.jvm import run
from tests.pulsar_clients.agents import Refused, java, only, values

pytestmark = pytest.mark.long
PATIENCE_MS = 5000


@functools.cache
def secured(server):
    return server.secure()


@pytest.fixture
def sign_in(server, connect):
    own = secured(server)
    return lambda token: connect(own.url, ca_file=own.ca_file, token=token, patience_ms=PATIENCE_MS)


def test_tokens_work_over_tls_within_their_grants(server, sign_in, topic):
    writer, reader = sign_in(secured(server).writer), sign_in(secured(server).reader)
    writer.producer(topic).send(["private"])
    assert values(reader.subscribe(topic).take_all(1)) == ["private"]
    for forbidden in (reader.producer, writer.subscribe, writer.reader):
        with pytest.raises(Refused, match="Authorization"):
            forbidden(topic)


def test_a_wrong_token_is_refused(server, agent, sign_in, topic):
    # Only Java's client passes the cause on.
    cause = {"go": "connection", "python": "TimeOut"}.get(agent.name, "Authentication")
    with pytest.raises(Refused, match=cause):
        sign_in(secured(server).writer[:-8] + "A" * 8).producer(topic)


@pytest.mark.parametrize("opening", ["producer", "subscribe"])
def test_a_non_persistent_topic_is_refused(server, connect, topic, opening):
    with pytest.raises(Refused, match="NotAllowed"):
        getattr(connect(server.url, patience_ms=PATIENCE_MS), opening)(f"non-{topic}")


@only("java-4", "java-5", "go")
def test_a_client_that_wants_transactions_is_refused(server, connect):
    with pytest.raises(Refused, match=r"transaction|NotAllowed"):
        connect(server.url, transactions=True, patience_ms=PATIENCE_MS)


def test_a_scalable_topic_is_refused(server, topic):
    scalable = topic.replace("persistent://", "topic://")
    said = run(java("pulsar5", "Scalable", server.url, scalable))
    assert said.startswith("refused")
    assert "Invalid topic domain" in said or "scalable topics" in said
