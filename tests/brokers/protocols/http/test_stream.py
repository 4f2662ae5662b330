"""Following a topic as server-sent events."""

import asyncio
import contextlib
import http.client
import json

import pytest

from brokers.protocols.http import replies, stream
from tests.brokers.protocols.http.api import Api
from tests.harness.waiting import eventually, soon
from tierlog_cli.servers import wiring


class Events:
    """Parses a stream as a browser does."""

    def __init__(self, reply):
        self.last_id = None
        self._reply = reply

    def block(self):
        fields = {}
        while line := self._reply.readline().decode().removesuffix("\n"):
            name, _, value = line.partition(":")
            fields[name] = value.removeprefix(" ")
        assert fields, "the stream ended"
        self.last_id = fields.get("id", self.last_id)
        return fields

    def event(self):
        fields = next(fields for fields in iter(self.block, None) if "data" in fields)
        return fields.get("event", "message"), json.loads(fields["data"])

    def values(self, count):
        return [self.event()[1]["value"] for _ in range(count)]


@contextlib.contextmanager
def following(api, path, last_id=None):
    with contextlib.closing(http.client.HTTPConnection(api.address, timeout=60)) as link:
        link.request("GET", path, headers={"Last-Event-ID": last_id} if last_id else {})
        with link.getresponse() as reply:
            assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream")
            events = Events(reply)
            events.block()
            yield events


def write(api, topic, partition, *values):
    records = [{"value": value, "timestamp_ms": 1000 * n} for n, value in enumerate(values, 1)]
    assert (
        api("POST", f"{topic}/records", {"records": records, "partition": partition}).status == 200
    )


def test_history_is_followed_by_what_arrives_and_no_value_can_forge_an_event(api):
    topic, forged = api.new_topic(), "a\n\nevent: failure\r\ndata: {}\r\r"
    write(api, topic, 0, "cold", {"base64": "/wA="})
    api("POST", f"{topic}/offload", {"evict": True})
    write(api, topic, 0, forged)
    with following(api, f"{topic}/stream?start=earliest") as events:
        assert events.values(3) == ["cold", {"base64": "/wA="}, forged]
        write(api, topic, 0, "live")
        assert events.values(1) == ["live"]


def test_resuming_after_any_event_misses_and_repeats_nothing(api):
    topic, seen = api.new_topic(3), []
    write(api, topic, 0, "too early")
    with following(api, f"{topic}/stream") as events:
        last_id = events.last_id
    for partition in range(3):
        write(api, topic, partition, *(f"{partition}-{n}" for n in range(3)))
    for _ in range(9):
        with following(api, f"{topic}/stream", last_id) as events:
            seen += events.values(1)
            last_id = events.last_id
    assert sorted(seen, key=lambda value: value[0]) == [f"{p}-{n}" for p in "012" for n in "012"]


def test_a_stream_starts_at_a_time_and_keeps_to_its_partitions(api):
    topic = api.new_topic(2)
    write(api, topic, 0, "other", "other", "other")
    write(api, topic, 1, "a", "b", "c")
    with following(api, f"{topic}/stream?time_ms=1500&partitions=1") as events:
        write(api, topic, 1, "d")
        assert events.values(3) == ["b", "c", "d"]


def test_an_added_partition_joins_and_a_deleted_topic_ends_the_stream(api):
    topic = api.new_topic()
    with following(api, f"{topic}/stream") as events:
        api("PATCH", topic, {"partitions": 2})
        write(api, topic, 1, "new")
        write(api, topic, 0, "old")
        assert sorted(events.values(2)) == ["new", "old"]
        api("DELETE", topic)
        kind, data = events.event()
    assert (kind, data["error"]["code"]) == ("failure", "unknown_topic")
    api("POST", "/v1/topics", {"name": topic.rpartition("/")[2]})
    assert api("GET", f"{topic}/stream", Last_Event_ID=events.last_id).error == (
        404,
        "unknown_topic",
    )


async def test_a_reader_that_leaves_or_stalls_frees_its_place_and_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(replies, "STREAMS_MAX", 1)
    monkeypatch.setattr(stream, "QUIET_SECONDS_MAX", 0.05)
    monkeypatch.setattr(replies, "WRITE_SECONDS_MAX", 0.5)

    def use(url):
        api = Api(url)
        topic = api.new_topic()

        def has_room():
            return api("GET", f"{topic}/stream", Last_Event_ID="bad").status != 503

        with following(api, f"{topic}/stream") as quiet:
            assert quiet.block() == {"": ""}
            assert not has_room()
        eventually(has_room)
        with following(api, f"{topic}/stream"):
            for _ in range(4):
                write(api, topic, 0, "\0" * 1_000_000)  # JSON makes 6 MB of it.
            eventually(has_room)

    async with wiring.standalone(tmp_path) as node:
        await asyncio.to_thread(use, node.http_url)
        await soon(lambda: node.broker.budget.used_bytes == 0)


@pytest.mark.parametrize(
    ("query", "last_id", "error"),
    [
        ("", "", (400, "invalid")),
        ("partitions=0&start=latest&time_ms=1", "", (400, "invalid")),
        ("partitions=0,", "", (400, "invalid")),
        ("partitions=0,101", "", (404, "unknown_topic")),
        ("partitions=0", "7", (400, "invalid")),
        ("partitions=0", "{id}/0:1", (400, "offset_out_of_range")),
    ],
)
def test_a_bad_stream_is_refused_before_it_starts(api, query, last_id, error):
    topic = api.new_topic(stream.PARTITIONS_MAX + 1)
    last_id = last_id.format(**api("GET", f"{topic}/summary").body)
    assert api("GET", f"{topic}/stream?{query}", Last_Event_ID=last_id).error == error
