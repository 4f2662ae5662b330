import pyarrow as pa
import pytest

from brokers.protocols.http import arrow
from tierlog.api.messages import NewTopic, TopicSummary
from tierlog.client.connection import Connection
from tierlog.errors import Invalid, NotFound, OffsetOutOfRange
from tierlog.records.batch import empty_batch, marker_batch
from tierlog.records.plain import Record, encode_batch

PATH = "/v1/topics/orders/partitions/0"


def batch_of(*values, **producer):
    return bytes(encode_batch([Record(value=value) for value in values], **producer).data)


def opened(page):
    table = pa.ipc.open_stream(page if isinstance(page, bytes) else b"".join(page)).read_all()
    return table["offset"].to_pylist(), int(table.schema.metadata[b"next_offset"])


@pytest.fixture(scope="module")
def connection(standalone):
    with Connection(standalone.http_url) as connection:
        connection.call("POST", "/v1/topics", TopicSummary, body=NewTopic(name="orders"))
        reply = connection.request(
            "POST", PATH + "/batches", None, batch_of(*[b"v"] * 10), arrow.BATCH
        )
        assert reply == b'{"partition":0,"offset":0}'
        yield connection


def test_a_page_is_cut_at_both_ends(connection):
    page = connection.request("GET", PATH + "/arrow", {"start": 4, "end": 7})
    assert opened(page) == ([4, 5, 6], 7)


def test_a_time_of_arrival_is_found_among_the_hot_records(connection):
    def find(start, time_ms):
        return connection.request("GET", PATH + "/arrival", {"start": start, "time_ms": time_ms})

    assert find(4, 0) == b'{"offset":4}'
    assert find(4, 2**62) == b'{"offset":10}'
    with pytest.raises(Invalid, match="time_ms"):
        find(0, "midnight")


def test_a_page_moves_over_offsets_that_hold_no_rows():
    assert opened(arrow.to_page([empty_batch(0, 50)], [], 0, range(3, 99), [0])) == ([], 50)
    assert opened(arrow.to_page([], [], 0, range(3, 99), [])) == ([], 3)


def test_a_page_of_large_rows_is_bounded_and_says_where_to_go_on():
    batches = [bytearray(batch_of(bytes(4 << 20))) for _ in range(9)]
    for offset, batch in enumerate(batches):
        batch[:8] = offset.to_bytes(8)
    assert opened(arrow.to_page(batches, [], 0, range(9), [0] * len(batches))) == ([0, 1, 2, 3], 4)


@pytest.mark.parametrize(
    ("query", "kind"),
    [
        ({"start": 0}, Invalid),
        ({"start": -1, "end": 3}, Invalid),
        ({"start": 3, "end": 3}, Invalid),
        ({"start": 11, "end": 12}, OffsetOutOfRange),
        ({"start": 0, "end": 1, "topic_id": "an earlier topic"}, NotFound),
    ],
)
def test_a_bad_range_is_refused(connection, query, kind):
    with pytest.raises(kind):
        connection.request("GET", PATH + "/arrow", query)


@pytest.mark.parametrize(
    ("body", "media_type", "query"),
    [
        (b"", arrow.BATCH, None),
        (batch_of(b"v")[:-1] + b"\1", arrow.BATCH, None),
        (batch_of(b"v") * 2, arrow.BATCH, None),
        (marker_batch(1, 0, True, 0), arrow.BATCH, None),
        (
            batch_of(b"v", producer_id=1, producer_epoch=0, base_sequence=0, transactional=True),
            arrow.BATCH,
            None,
        ),
        (batch_of(b"v"), "text/plain", None),
        (batch_of(b"v"), arrow.BATCH, {"topic_id": "an earlier topic"}),
    ],
    ids=["empty", "damaged", "two", "marker", "transactional", "media type", "another topic"],
)
def test_a_bad_batch_is_refused_and_not_stored(connection, body, media_type, query):
    with pytest.raises(Invalid):
        connection.request("POST", PATH + "/batches", query, body, media_type)
    assert b'"end":10' in connection.request("GET", PATH + "/offsets")
