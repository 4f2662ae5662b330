import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from pyspark.sql import functions as sql

import spark_tiered_reader as tiered
from spark_tiered_reader.spark_bucket import SparkBucket
from tests.harness.s3_proxy import S3Proxy
from tests.spark_tiered_reader.stores import StoredTopic, offsets, physical_plan, positions
from tierlog.cold.progress import HotPartition
from tierlog.errors import Corrupt, Invalid, NotFound, OffsetOutOfRange, Unavailable


@pytest.fixture
def topic(tmp_path):
    return StoredTopic(tmp_path, partitions=3)


def read(spark, topic, **bounds):
    return tiered.read(spark, topic.name, store=topic.store, namespace=topic.namespace, **bounds)


def at_ms(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, UTC)


def test_rows_have_the_kafka_sources_columns_and_keep_null_apart_from_empty(spark, topic):
    headers = [{"key": "h", "value": b"1"}, {"key": "h", "value": None}]
    columns = {"key": [None, b""], "value": [b"", None], "headers": [headers, []]}
    topic.commit([topic.file([0, 1], timestamp=[None, 7], timestamp_type=[0, 1], **columns)])
    frame = read(spark, topic)
    assert frame.schema.simpleString() == (
        "struct<key:binary,value:binary,topic:string,partition:int,offset:bigint,"
        "timestamp:timestamp,timestampType:int,headers:array<struct<key:string,value:binary>>,"
        "arrival:timestamp>"
    )
    in_ms = {name: sql.unix_millis(name) for name in ("timestamp", "arrival")}
    assert frame.withColumns(in_ms).collect() == [
        (None, b"", "orders", 0, 0, None, 0, [("h", b"1"), ("h", None)], 1000),
        (b"", None, "orders", 0, 1, 7, 1, [], 1000),
    ]


def test_s3_is_scanned_natively_with_pruning_and_pushdown(spark, s3, capsys):
    topic = StoredTopic(s3, partitions=20, namespace="acme/shop")
    topic.fill(range(3), range(3, 5))
    topic.fill(range(2), number=19)
    topic.file(range(5, 9))  # Uploaded, and never committed.
    frame = read(spark, topic)
    assert positions(frame) == [*((0, offset) for offset in range(5)), (19, 0), (19, 1)]
    assert {name.partition(":")[0] for name in frame.inputFiles()} == {"s3a"}
    plan = physical_plan(frame.where("offset > 3").select("offset"), capsys)
    assert "GreaterThan(offset,3)" in plan
    assert "ReadSchema: struct<offset:bigint>" in plan
    assert "Arrow" not in plan


def test_s3_is_reached_with_sparks_own_settings(spark, s3, monkeypatch):
    topic = StoredTopic(s3)
    topic.fill(range(2))
    monkeypatch.setattr("spark_tiered_reader.bucket.Bucket._s3", None)
    assert offsets(read(spark, topic)) == [0, 1]


def test_a_manifest_that_is_replaced_while_spark_reads_it_is_read_again(
    spark, s3, s3_server, monkeypatch
):
    topic, failures, load = StoredTopic(s3), [], SparkBucket._load
    files = topic.fill(range(2))

    def noting_failures(bucket, keys):
        try:
            return load(bucket, keys)
        except Exception as error:
            failures.append(error)
            raise

    def replace_manifest(request):
        is_manifest = request.target.endswith(topic.partition().manifest_key)
        if request.method == "GET" and is_manifest and not failures:
            topic.commit(files, version=len(proxy.requests))

    monkeypatch.setattr(SparkBucket, "_load", noting_failures)
    with S3Proxy(s3_server) as proxy:
        proxy.before = replace_manifest
        spark.conf.set(f"fs.s3a.bucket.{s3.split('/')[2]}.endpoint", proxy.endpoint)
        assert offsets(read(spark, topic)) == [0, 1]
    assert len(failures) == 1


def test_names_that_spark_would_hide_or_take_for_globs_are_read(spark, s3, tmp_path):
    for store, name in (
        (s3, "_audit"),
        (tmp_path / "a b[1]{c,d}*%20=é", ".x"),
        (s3 + "[1] é", "x"),
    ):
        topic = StoredTopic(store, name, namespace="_t/.n")
        topic.fill(range(2))
        assert offsets(read(spark, topic)) == [0, 1]


def test_offset_bounds_cut_inside_a_batch(spark, topic):
    topic.fill(range(10))
    assert offsets(read(spark, topic, start_offsets=4, end_offsets=10)) == list(range(4, 10))
    nothing = read(spark, topic, start_offsets=4, end_offsets=4)
    assert offsets(nothing) == []
    assert nothing.dtypes == read(spark, topic).dtypes


def test_bounds_leave_out_files_before_spark_sees_them(spark, topic):
    files = topic.fill(range(10), range(10, 20), range(20, 30))
    topic.fill(range(10), number=1)
    for bounds in (
        {"partitions": [0], "start_offsets": 12, "end_offsets": 15},
        {"start_offsets": {0: 12, 1: 10}, "end_offsets": {0: 15}},
        {"start_time": at_ms(12), "end_time": at_ms(15)},
    ):
        frame = read(spark, topic, **bounds)
        assert [Path(name).name for name in frame.inputFiles()] == [files[1].name]
        assert offsets(frame) == [12, 13, 14]


def test_dates_and_text_without_a_zone_are_in_utc(spark, topic):
    midnight_ms = int(datetime(2011, 3, 1, tzinfo=UTC).timestamp()) * 1000
    topic.commit([topic.file([0, 1], timestamp=[midnight_ms - 1, midnight_ms])])
    for time in ("2011-03-01", "2011-03-01 00:00", date(2011, 3, 1), "2011-03-01T01:00+01:00"):
        assert offsets(read(spark, topic, start_time=time)) == [1]


def test_coverage_lets_the_next_read_go_on(spark, topic):
    files = topic.fill(range(5, 8), start_offset=5, end_offset=9)
    covered = tiered.coverage(first := read(spark, topic))
    assert covered.start_offsets == {0: 5, 1: 0, 2: 0}
    assert covered.end_offsets == {0: 9, 1: 0, 2: 0}
    topic.commit([*files, topic.file([9])], start_offset=5)
    assert offsets(first) == [5, 6, 7]
    assert offsets(read(spark, topic, start_offsets=covered.end_offsets)) == [9]
    with pytest.raises(OffsetOutOfRange, match=r"offsets 3 to 4 .* partition 0, have expired"):
        read(spark, topic, start_offsets={0: 3})
    with pytest.raises(Invalid, match="that read returned"):
        tiered.coverage(first.limit(1))


def test_a_job_can_demand_a_time_that_idle_partitions_do_not_hold_back(spark, topic):
    topic.fill(range(5))
    with pytest.raises(tiered.Incomplete, match="no known time"):
        read(spark, topic, complete_until=at_ms(1))
    topic.report_progress(9000, {0: HotPartition(oldest_ms=4000, sealed_offset=8, sealed_ms=7000)})
    covered = tiered.coverage(read(spark, topic, complete_until=at_ms(4000)))
    assert covered.complete_until == at_ms(4000)
    with pytest.raises(tiered.Incomplete, match="only up to 1970-01-01T00:00:04"):
        read(spark, topic, complete_until=at_ms(4001))
    assert tiered.coverage(read(spark, topic, partitions=[1, 2])).complete_until == at_ms(9000)


def test_a_merge_after_planning_gives_each_row_once_and_later_a_clear_error(spark, topic):
    old = topic.fill(range(3), range(3, 6))
    spark.conf.set("spark.sql.files.ignoreMissingFiles", "true")
    try:
        planned = read(spark, topic)
        topic.fill(range(6))
        assert offsets(planned) == offsets(read(spark, topic)) == list(range(6))
        topic.remove(old[0])
        with pytest.raises(Exception, match=f"FILE_NOT_EXIST.*{old[0].name}"):
            offsets(planned)
    finally:
        spark.conf.unset("spark.sql.files.ignoreMissingFiles")


def test_damage_is_an_error_that_names_the_object(spark, topic):
    [file] = topic.commit([topic.file([0], value=[bytes(range(256))])])
    path = Path(topic.store, topic.partition().file_key(file.name))
    path.write_bytes(path.read_bytes().replace(bytes(range(100, 110)), bytes(10)))
    with pytest.raises(Exception, match=file.name):
        read(spark, topic).collect()
    path.unlink()
    with pytest.raises(Corrupt, match=file.name):
        read(spark, topic)
    manifest = path.with_name("manifest.json")
    manifest.write_bytes(manifest.read_bytes().replace(b'"rows":1', b'"rows":2'))
    with pytest.raises(Corrupt, match=r"manifest\.json"):
        read(spark, topic)


def test_an_unknown_topic_bucket_or_partition_is_named(spark, topic, s3):
    with pytest.raises(NotFound, match="no topic 'other'"):
        tiered.read(spark, "other", store=s3)
    with pytest.raises((NotFound, Unavailable), match="no-such-bucket"):
        tiered.read(spark, "other", store="s3://no-such-bucket/cold")
    for bounds in ({"partitions": [3]}, {"start_offsets": {3: 0}}):
        with pytest.raises(NotFound, match="no partition 3"):
            read(spark, topic, **bounds)
    topic.name_it(None)
    with pytest.raises(NotFound, match="no topic 'orders'"):
        read(spark, topic)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"topic": "../x"}, "illegal topic name"),
        ({"namespace": "a"}, "illegal namespace"),
        ({"store": "gs://bucket"}, "s3://bucket/prefix or a folder"),
        ({"store": ""}, "s3://bucket/prefix or a folder"),
        ({"store": "s3://"}, "names no bucket"),
        ({"tail": "broker:8080"}, "no broker URL"),
        ({"partitions": ["0"]}, "partitions takes whole numbers"),
        ({"start_offsets": -2}, "start_offsets takes whole numbers"),
        ({"end_offsets": {0: 1.5}}, "end_offsets takes whole numbers"),
        ({"start_offsets": 5, "end_offsets": 4}, "after its end"),
        ({"start_time": datetime(2026, 1, 1)}, "with a time zone"),
        ({"end_time": 1767225600}, "takes a date"),
        ({"start_offsets": {"-1": 0}}, "start_offsets takes whole numbers"),
        ({"start_offsets": {"0": 0, 0: 1}}, "names a partition twice"),
        ({"complete_until": "yesterday"}, "with a time zone"),
    ],
)
def test_bad_arguments_are_refused(spark, topic, arguments, cause):
    with pytest.raises(Invalid, match=cause):
        tiered.read(spark, **{"topic": topic.name, "store": topic.store, **arguments})


def test_the_import_loads_no_kernel_and_no_server_package(tmp_path):
    (tmp_path / "metadata.py").write_text("raise AssertionError('not ours')")
    program = "import sys, spark_tiered_reader; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    unwanted = ("tierlog.records.kernel", "bookies", "brokers", "cursor", "offloader")
    assert "spark_tiered_reader" in done.stdout.split()
    assert [name for name in done.stdout.split() if name.startswith(unwanted)] == []
