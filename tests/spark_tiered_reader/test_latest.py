import spark_tiered_reader as tiered
from tests.spark_tiered_reader.stores import StoredTopic

HISTORY = {
    0: [
        (b"late clock", b"old", 5000),
        (b"late clock", b"new", 1000),
        (b"deleted", b"there", 1000),
        (b"deleted", None, 3000),
        (b"empty", b"", 1000),
        (None, b"no key", 1000),
        (b"moved", b"first home", 2000),
    ],
    1: [(b"moved", b"second home", 2001)],
}


def test_each_key_gets_its_latest_value_as_of_a_time(spark, tmp_path):
    topic = StoredTopic(tmp_path, partitions=2)
    for number, records in HISTORY.items():
        key, value, timestamp = map(list, zip(*records, strict=True))
        file = topic.file(range(len(records)), number, key=key, value=value, timestamp=timestamp)
        topic.commit([file], number)
    records = tiered.read(spark, topic.name, store=tmp_path)

    def table(**options):
        latest = tiered.latest_by_key(records, **options)
        assert latest.columns == records.columns
        return sorted((row.key, row.value) for row in latest.collect())

    assert table() == [(b"empty", b""), (b"late clock", b"new"), (b"moved", b"second home")]
    assert table(as_of="1970-01-01T01:00:02+01:00") == [
        (b"deleted", b"there"),
        (b"empty", b""),
        (b"late clock", b"new"),
        (b"moved", b"first home"),
    ]
