"""A stream's planning, without Spark."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.bucket import Bucket
from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.follower import Follower
from spark_tiered_reader.plan import Piece
from spark_tiered_reader.positions import StreamOffsets, share
from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.stores import StoredTopic
from tierlog.errors import Corrupt, NewerFormat, NotFound, OffsetOutOfRange, Unavailable
from tierlog.names import DEFAULT_NAMESPACE


@pytest.fixture
def topic(tmp_path):
    return StoredTopic(tmp_path)


def fetcher_of(topic):
    return Fetcher(Bucket(topic.store), None, topic.namespace, topic.name, topic.id, None, None)


def live_fetcher(topic):
    broker = BrokerTopic.of(topic.url, DEFAULT_NAMESPACE, topic.name, None, None)
    topic_id = broker.tail().topic_id
    return Fetcher(Bucket(topic.store), broker, DEFAULT_NAMESPACE, topic.name, topic_id, None, None)


def read(fetcher, pieces):
    return [offset for rows in fetcher.read(pieces) for offset in rows["offset"].to_pylist()]


def test_checkpoints_keep_their_format():
    golden = (
        '{"format": 1, "topic_id": "t", "offsets": {"0": 7, "1": 1000000000000}, '
        '"initial": false, "origin": {"0": 2}}'
    )
    position = StreamOffsets(topic_id="t", offsets={0: 7, 1: 10**12}, origin={0: 2})
    assert json.dumps(position.to_spark()) == golden
    assert StreamOffsets.from_spark(json.loads(golden)) == position
    with pytest.raises(NewerFormat, match="checkpoint"):
        StreamOffsets.from_spark({"format": 3})
    with pytest.raises(Corrupt, match="checkpoint"):
        StreamOffsets.from_spark({"orders": {"0": 7}})


@given(st.dictionaries(st.integers(0, 9), st.integers(0, 10**13)), st.integers(1, 10**6))
def test_a_rate_limit_is_used_up_and_never_passed(backlogs, limit):
    shares = share(backlogs, limit)
    assert sum(shares.values()) == min(limit, sum(backlogs.values()))
    assert all(0 <= shares[number] <= backlog for number, backlog in backlogs.items())


def test_a_small_backlog_is_not_starved():
    assert share({0: 10**9, 1: 1}, 100) == {0: 99, 1: 1}


def test_a_first_batch_that_is_run_again_starts_where_it_did(topic):
    files = topic.fill(range(3))
    follower = Follower(fetcher_of(topic), "latest")
    start = follower.initial()
    topic.commit([*files, topic.file(range(3, 5))])
    end = follower.advance(start, None)
    restarted = Follower(fetcher_of(topic), "latest")
    assert read(fetcher_of(topic), restarted.pieces(restarted.initial(), end)) == [3, 4]


@pytest.mark.parametrize("merged", [False, True])
def test_a_rate_limit_jumps_the_gap_of_a_restore(topic, merged):
    before, after = range(3), range(10**12, 10**12 + 3)
    topic.fill(*([[*before, *after]] if merged else [before, after]))
    follower, batches = Follower(fetcher_of(topic), "earliest"), []
    start = follower.initial()
    for _ in range(3):
        end = follower.advance(start, 4)
        batches.append(read(fetcher_of(topic), follower.pieces(start, end)))
        start = end
    assert batches == [[0, 1, 2], [10**12, 10**12 + 1, 10**12 + 2], []]


def test_a_batch_that_is_run_again_is_whole_or_an_error(topic):
    topic.fill(range(2, 4), start_offset=2)

    def pieces(first, end, topic_id=topic.id):
        ends = (StreamOffsets(topic_id=topic_id, offsets={0: offset}) for offset in (first, end))
        return Follower(fetcher_of(topic), "earliest").pieces(*ends)

    with pytest.raises(OffsetOutOfRange):
        pieces(1, 4)
    with pytest.raises(Unavailable, match="has not reached"):
        pieces(2, 5)
    with pytest.raises(NotFound, match="new checkpoint"):
        pieces(2, 4, "another topic")
    planned = pieces(2, 4)
    topic.remove(planned[0].file)
    with pytest.raises(NotFound, match="grace period has passed"):
        read(fetcher_of(topic), planned)


def test_history_comes_from_files_and_the_tail_needs_no_bucket(server, monkeypatch):
    topic = LiveTopic(server)
    topic.produce(range(3))
    topic.offload()
    topic.produce([3])
    follower = Follower(live_fetcher(topic), "earliest")
    start = follower.initial()
    end = follower.advance(start, None)
    assert [bool(piece.file) for piece in follower.pieces(start, end)] == [True, False]
    monkeypatch.setattr(Bucket, "get", None)
    topic.produce([4])
    assert follower.pieces(end, follower.advance(end, None)) == [Piece(0, 4, 5)]


def test_offsets_that_expire_under_a_running_task(server):
    topic = LiveTopic(server)
    topic.produce(range(3))
    topic.alter(config={"retention.ms": "0"})
    topic.offload(evict=True, compact=True)
    topic.alter(config={"retention.ms": None})
    topic.produce([3])
    fetcher = live_fetcher(topic)
    with pytest.raises(OffsetOutOfRange):
        read(fetcher, [Piece(0, 1, 4)])
    assert read(replace(fetcher, skip_expired=True), [Piece(0, 1, 4)]) == [3]
