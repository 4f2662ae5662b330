import pytest
from pyspark.errors import StreamingQueryException

import spark_tiered_reader as tiered
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.stores import StoredTopic
from tests.spark_tiered_reader.streams import drain, run_available, start
from tierlog.errors import Invalid


def values(batches):
    return sorted(int(row.value) for rows in batches for row in rows)


def test_a_restart_after_a_crash_neither_skips_nor_repeats(spark, server, tmp_path):
    topic = LiveTopic(server, partitions=2)
    topic.produce(range(12))
    topic.offload(evict=True)
    topic.produce(range(12, 16))
    topic.produce(range(16, 20), partition=1)
    frame, batches = topic.stream(spark, max_offsets_per_trigger=8), []
    assert frame.dtypes == topic.read(spark).dtypes
    with pytest.raises(StreamingQueryException, match="the sink crashed"):
        run_available(frame, tmp_path, batches, fail=lambda _: len(batches) == 1)
    topic.offload(evict=True, compact=True)
    topic.alter(partitions=3)
    topic.produce([20], partition=2)

    def write_more(_):
        topic.produce([99])

    run_available(
        topic.stream(spark, max_offsets_per_trigger=8), tmp_path, batches, fail=write_more
    )
    assert [len(rows) for rows in batches] == [8, 8, 5]
    assert values(batches) == list(range(21))


def test_two_sessions_of_one_program_each_have_their_stream(spark, tmp_path):
    topic = StoredTopic(str(tmp_path / "store"))
    topic.fill(range(2))
    for session in (spark, spark.newSession()):
        frame = tiered.read_stream(session, "orders", store=tmp_path / "store")
    assert [row.offset for row in drain(frame, tmp_path / "checkpoint")] == [0, 1]
    assert spark._jvm.SparkSession.getActiveSession().get() == spark._jsparkSession


def test_a_running_stream_follows_the_tail(spark, server, tmp_path):
    topic, batches = LiveTopic(server), []
    topic.produce([0])
    query = start(topic.stream(spark, start_offsets="latest"), tmp_path, batches)
    try:
        eventually(lambda: batches, 120)
        topic.produce([1])
        eventually(lambda: values(batches) == [1], 120)
        topic.offload(evict=True)
        topic.produce([2])
        eventually(lambda: values(batches) == [1, 2], 120)
    finally:
        query.stop()


@pytest.mark.long
def test_expired_offsets_on_s3_stop_the_stream_unless_it_opts_out(spark, s3, tmp_path):
    topic = StoredTopic(s3)
    topic.fill(range(5, 8), start_offset=5)

    def stream(**options):
        return tiered.read_stream(spark, topic.name, store=s3, start_offsets=3, **options)

    with pytest.raises(StreamingQueryException, match=r"offsets 3 to 4 .*fail_on_data_loss=False"):
        drain(stream(), tmp_path)
    assert [row.offset for row in drain(stream(fail_on_data_loss=False), tmp_path)] == [5, 6, 7]


@pytest.mark.parametrize(
    "options",
    [
        {"start_offsets": "newest"},
        {"start_offsets": {0: -1}},
        {"start_offsets": {1: 0}},
        {"max_offsets_per_trigger": 0},
        {"namespace": "other/place"},
    ],
)
def test_bad_arguments_are_refused_before_the_query_starts(spark, tmp_path, options):
    topic = StoredTopic(tmp_path)
    with pytest.raises(Invalid):
        tiered.read_stream(spark, topic.name, store=tmp_path, **options)
