"""`tierlog schema infer`."""

import json
from datetime import UTC, datetime

import pytest

from tests.tierlog_cli.commands.test_produce import Topic
from tierlog import Client


@pytest.fixture
def topic(standalone, tmp_path):
    return Topic(standalone.http_url, tmp_path)


def infer(topic, *options, code=0):
    return topic.run("schema", "infer", topic.name, *options, code=code)


def test_a_csv_file_gets_typed_columns_and_so_does_the_next(topic):
    topic.produce("zip,price,at\n007,1.5,2024-01-02 13:00+01\n10115,NA,\n")
    assert "Registered" not in infer(topic)
    assert "Registered schema" in infer(topic, "--add")
    topic.run("topic", "alter", topic.name, "--config", "value.schema.validation=true")
    spelling = ("--decimal", ",", "--timezone", "Europe/Oslo")
    topic.produce("zip;price;at\n1;1.234,5;2024-01-02 13:00\n", *spelling)
    assert "is no number" in topic.produce("zip,price,at\n1,free,\n", code=1)
    noon = datetime(2024, 1, 2, 12, tzinfo=UTC)
    assert [tuple(row.values()) for row in topic.data()] == [
        ("007", 1.5, noon),
        ("10115", None, None),
        ("1", 1234.5, noon),
    ]


@pytest.mark.parametrize("partitions", [1, 3, 12])
def test_the_sample_reaches_from_the_oldest_records_to_the_newest(topic, partitions):
    topic.run("topic", "alter", topic.name, "--partitions", partitions)
    values = [json.dumps({f"year_{n // 100}": n}).encode() for n in range(400)]
    with Client(topic.url) as client:
        for number in range(partitions):
            client.produce_many(topic.name, values, partition=number)
    said = infer(topic, "--sample", 12)
    assert "from 12 records" in said and all(f'"year_{n}"' in said for n in range(4))


def test_it_needs_json_values(topic):
    with Client(topic.url) as client:
        assert "has no values" in infer(topic, code=1)
        client.produce(topic.name, None, key=b"gone")
        assert "has no values" in infer(topic, code=1)
        client.produce_many(topic.name, [b"{}", b"\xff"])
    assert "offset 2 of partition 0 is not plain JSON" in infer(topic, "--add", code=1)
