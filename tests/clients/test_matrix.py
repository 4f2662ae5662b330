"""The table of tested clients in docs/reference/kafka.md."""

import pytest

from tests.clients.common import committed, unique
from tests.clients.drivers import CODECS, DRIVERS
from tests.clients.wire import batch_headers

PER_CODEC = 20


def sample():
    """Repetitive, since a client sends a batch as it is if compression does not shrink it."""
    return {codec: [f"{codec}-{n}-{'x' * 300}" for n in range(PER_CODEC)] for codec in CODECS}


def stored_codecs(address, topic, count):
    headers = batch_headers(address, topic, count)
    return [CODECS[header.codec] for header in headers for _ in range(header.record_count)]


@pytest.mark.parametrize("name", DRIVERS)
def test_a_client_produces_with_each_codec_consumes_commits_and_resumes(server, address, name):
    client, topic, group = DRIVERS[name], unique("matrix"), unique("group")
    values = [value for values in sample().values() for value in values]
    client.produce(address, topic, sample())
    assert stored_codecs(address, topic, len(values)) == [each.split("-")[0] for each in values]
    assert client.consume(address, topic, group, len(values)) == values

    server.restart().wait_ready()

    assert committed(address, group) == {(topic, 0): len(values)}
    client.produce(address, topic, {"none": ["later", "last"]})
    assert client.consume(address, topic, group, 2) == ["later", "last"]


@pytest.mark.long
def test_spark_writes_with_each_codec_and_resumes_a_stream(server, address, spark, tmp_path):
    topic, options = unique("spark"), {"kafka.bootstrap.servers": address}

    def write(codec, values):
        frame = spark.range(1, numPartitions=1).selectExpr(
            f"explode(array{tuple(values)}) AS value"
        )
        frame.write.format("kafka").options(**options, topic=topic).option(
            "kafka.compression.type", codec
        ).save()

    def stream():
        values = []
        source = spark.readStream.format("kafka").options(
            **options, subscribe=topic, startingOffsets="earliest"
        )
        sink = source.load().writeStream.foreachBatch(
            lambda rows, _: values.extend(row.value.decode() for row in rows.collect())
        )
        query = sink.trigger(availableNow=True).start(checkpointLocation=str(tmp_path))
        assert query.awaitTermination(120)
        return values

    values = [value for values in sample().values() for value in values]
    for codec, some in sample().items():
        write(codec, some)
    assert stored_codecs(address, topic, len(values)) == [each.split("-")[0] for each in values]
    assert stream() == values

    server.restart().wait_ready()

    write("none", ["later", "last"])
    assert stream() == ["later", "last"]
    batch = spark.read.format("kafka").options(**options, subscribe=topic).load()
    assert batch.count() == len(values) + 2
