"""A cumulative acknowledgement over HTTP, after a reply that the consumer never got."""

import pytest

from tests.brokers.protocols.http.api import Api


@pytest.fixture(params=["exclusive", "failover"])
def consumer(request, standalone):
    api = Api(standalone.http_url)
    topic = api.new_topic()
    api("POST", f"{topic}/records", {"records": [{"value": str(n)} for n in range(6)]})
    api("PUT", f"{topic}/subscriptions/s", {"type": request.param, "start": "earliest"})

    def call(action, **body):
        reply = api("POST", f"{topic}/subscriptions/s/consumers/c/{action}", body)
        assert reply.status < 300
        return reply.body and {each["offset"]: each["id"] for each in reply.body["messages"]}

    return call


def test_the_messages_of_a_lost_reply_are_not_covered_and_come_again(consumer):
    assert [*consumer("receive", limit=2, wait_ms=30_000)] == [0, 1]
    got = consumer("receive", limit=2)
    consumer("ack", ids=[got[3]], cumulative=True)
    again = consumer("receive", limit=10)
    assert [*again] == [0, 1, 4, 5]
    consumer("ack", ids=[again[5]], cumulative=True)
    assert not consumer("receive", limit=10, epoch=1)


def test_the_last_id_of_each_reply_covers_them_all(consumer):
    got = consumer("receive", limit=2, wait_ms=30_000) | consumer("receive", limit=2)
    consumer("ack", ids=[got[1], got[3]], cumulative=True)
    assert [*consumer("receive", limit=10, epoch=1)] == [4, 5]


def test_a_consumer_that_counts_its_lost_replies_covers_earlier_ones(consumer):
    consumer("receive", limit=2, wait_ms=30_000, epoch=1)
    consumer("ack", ids=[consumer("receive", limit=2, epoch=1)[3]], cumulative=True)
    assert [*consumer("receive", limit=10, epoch=2)] == [4, 5]
