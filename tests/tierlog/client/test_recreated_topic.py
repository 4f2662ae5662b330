"""Whatever spans several requests fails once its topic's name stands for another topic."""

import uuid

import pytest

from tierlog import NO_EVENTS, Client, NotFound
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog_cli.commands.consume import Reader, Start
from tierlog_cli.input.records import InputRecord
from tierlog_cli.load.sender import Sender

LARGE = 600_000
"""Two such values fill a page."""


class Topic:
    def __init__(self, client, connection):
        self.client, self.connection, self.name = client, connection, uuid.uuid4().hex
        self.fill(b"o", 3)

    def fill(self, letter, count):
        self.client.create_topic(self.name, config={"key.index": "true"})
        version = NO_EVENTS
        for _ in range(count):
            version = self.client.append(
                self.name, b"k", [letter * LARGE], expected_version=version
            )

    def recreate(self):
        self.connection.request("DELETE", topic_path(self.name))
        self.fill(b"n", 5)

    def assert_unspliced(self, records):
        seen = [next(records)]
        self.recreate()
        with pytest.raises(NotFound, match="deleted"):
            for record in records:
                seen.append(record)
                assert len(seen) <= 3
        assert {record.value[:1] for record in seen} <= {b"o", "o"}


@pytest.fixture
def topic(standalone):
    with Client(standalone.http_url) as client, Connection(standalone.http_url) as connection:
        yield Topic(client, connection)


@pytest.mark.parametrize("follow", [False, True])
def test_a_paused_read(topic, follow):
    topic.assert_unspliced(topic.client.read(topic.name, follow=follow))


def test_a_paused_history(topic, monkeypatch):
    monkeypatch.setattr("tierlog.client.events.RECORDS_PER_REQUEST_MAX", 1)
    topic.assert_unspliced(topic.client.history(topic.name, b"k"))


def test_a_paused_consume(topic):
    pages = Reader(topic.connection, topic.name, Start(offset=0), None).catch_up()
    topic.assert_unspliced(record for page in pages for record in page)


def test_a_consumer_whose_subscription_is_made_anew_too(topic):
    with topic.client.subscribe(topic.name, "workers", start="earliest") as old:
        assert old.receive(30).value[:1] == b"o"
        topic.recreate()
        with topic.client.subscribe(topic.name, "workers", start="earliest") as new:
            with pytest.raises(NotFound, match="deleted"):
                old.receive(30)
            assert new.receive(30).offset == 0


def test_produce_puts_no_half_of_a_file_in_each(topic):
    sender = Sender(topic.connection, topic.name, retry_seconds=5)
    topic.recreate()
    sender.add(InputRecord(1, None, b"late"))
    with pytest.raises(NotFound, match="deleted"):
        sender.flush()
    assert len(list(topic.client.read(topic.name))) == 5
