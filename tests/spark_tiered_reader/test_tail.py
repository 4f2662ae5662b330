import time
from datetime import UTC, datetime, timedelta

import pytest
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from tests.harness.processes import free_port
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.live import LiveTopic, numbers
from tests.spark_tiered_reader.stores import offsets
from tierlog.errors import NotFound, Unavailable


def test_hot_rows_equal_their_cold_selves_and_are_cut_inside_a_batch(spark, server):
    topic = LiveTopic(server)
    headers = [("h", b"1"), ("h", None), ("é", b"")]
    topic.produce([None, b"", *range(8)], key=b"", headers=headers)
    results = []
    for tail in (True, False):
        frame = topic.read(spark, tail, start_offsets=4, end_offsets=10)
        assert bool(frame.inputFiles()) != tail
        assert offsets(frame) == list(range(4, 10))
        assert offsets(topic.read(spark, tail, start_offsets=4, end_offsets=4)) == []
        whole = topic.read(spark, tail)
        results.append((whole.dtypes, whole.collect()))
        topic.offload()
    assert results[0] == results[1]
    assert [(row.value, row.headers) for row in results[0][1][:2]] == [
        (None, headers),
        (b"", headers),
    ]


def test_the_last_record_of_an_idle_topic_is_in_the_tail_and_then_in_the_bucket(spark, server):
    topic = LiveTopic(server, partitions=2)
    topic.produce(range(100))
    topic.offload()
    topic.produce([100])
    both = topic.read(spark)
    assert numbers(both) == list(range(101))
    assert tiered.coverage(both).end_offsets == {0: 101, 1: 0}
    assert topic.read(spark, tail=False).count() == 100
    topic.alter(config={"segment.ms": "100"})
    eventually(lambda: tiered.coverage(topic.read(spark, tail=False)).end_offsets[0] == 101)
    assert numbers(topic.read(spark, tail=False)) == list(range(101))


def test_a_planned_read_outlasts_offload_eviction_and_merging(spark, server):
    topic = LiveTopic(server)
    for first in (0, 10):
        topic.produce(range(first, first + 10))
        topic.offload()
    topic.produce(range(20, 30))
    planned = topic.read(spark)
    topic.produce(range(30, 40))
    topic.offload(evict=True, compact=True)
    assert not set(planned.inputFiles()) & set(topic.read(spark).inputFiles())
    assert numbers(planned) == list(range(30))


def test_a_time_can_be_demanded_once_offload_has_reached_it(spark, server):
    topic = LiveTopic(server, partitions=3)
    topic.offload()
    topic.produce([0])
    acknowledged = datetime.now(UTC)
    with pytest.raises(tiered.Incomplete):
        topic.read(spark, complete_until=acknowledged)
    topic.offload()
    assert numbers(topic.read(spark, tail=False, complete_until=acknowledged)) == [0]


def test_open_and_aborted_transactions_are_never_seen(spark, server):
    topic = LiveTopic(server)
    producer = topic.producer(**{"transactional.id": topic.name})
    producer.init_transactions(60)
    topic.produce([0])
    producer.begin_transaction()
    topic.produce([-1], producer=producer)
    topic.produce([1])
    assert numbers(topic.read(spark)) == [0]
    producer.abort_transaction(60)
    producer.begin_transaction()
    topic.produce([2], producer=producer)
    producer.commit_transaction(60)
    eventually(lambda: tiered.coverage(topic.read(spark)).end_offsets == {0: 6})
    assert numbers(topic.read(spark)) == [0, 1, 2]


def test_instants_match_in_three_time_zones_around_a_clock_change(spark, server):
    # New York lives through 01:00 to 02:00 twice that night.
    first = datetime(2026, 11, 1, 5, tzinfo=UTC)
    instants = [first + timedelta(minutes=30 * step) for step in range(5)]
    times_ms = [int(instant.timestamp()) * 1000 for instant in instants]
    topic = LiveTopic(server)
    producer = topic.producer()
    for cold in (True, False):
        for time_ms in times_ms:
            topic.produce([0], producer=producer, timestamp=time_ms)
        if cold:
            topic.offload()
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        frame = topic.read(spark, start_time=instants[1], end_time="2026-11-01T02:00-05:00")
        # In the session's zone, and pushed down to Parquet.
        filtered = topic.read(spark).where("timestamp >= '2026-11-01 02:00'")
        found = frame.union(filtered).select(sql.unix_millis("timestamp")).collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert [time_ms for (time_ms,) in found] == 2 * times_ms[1:4] + 2 * times_ms[4:]


def test_a_topic_made_anew_shares_no_rows_with_the_old_one(spark, server):
    topic = LiveTopic(server)
    topic.produce([1])
    topic.offload()
    topic.produce([2])
    planned = topic.read(spark)
    topic.delete()
    with pytest.raises(NotFound, match=topic.name):
        topic.read(spark)
    topic.create()
    topic.produce([7, 8, 9])
    assert numbers(topic.read(spark)) == [7, 8, 9]
    with pytest.raises(Exception, match="deleted and made anew"):
        numbers(planned)


def test_a_broker_that_is_not_there_is_named(spark, server):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=url):
        tiered.read(spark, "orders", store=server.store_url, tail=url)


def test_a_record_has_the_same_arrival_in_the_tail_and_in_the_bucket(spark, server):
    topic, began_ms = LiveTopic(server), time.time_ns() // 10**6
    topic.produce([1], timestamp=5)
    times = ("unix_millis(timestamp)", "unix_millis(arrival)")
    (hot,) = topic.read(spark).selectExpr(*times).collect()
    topic.offload()
    assert topic.read(spark, tail=False).selectExpr(*times).collect() == [hot]
    assert hot[0] == 5 < began_ms <= hot[1]
