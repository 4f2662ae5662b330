"""`tierlog produce` with several files, and on topics that have a schema."""

import gzip
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas
import pyarrow as pa
import pytest
from click.testing import CliRunner
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

from tierlog import Client
from tierlog.client.connection import Connection
from tierlog.schemas.convert import Converter
from tierlog.schemas.topic import TopicSchema
from tierlog_cli.main import main

JSON_SCHEMA = {
    "type": "object",
    "properties": {
        "zip": {"type": "string"},
        "n": {"type": "integer"},
        "price": {"type": ["number", "null"]},
        "paid": {"type": "boolean"},
        "day": {"type": "string", "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "tags": {"type": "array", "items": {"type": "integer"}},
        "either": {"type": ["integer", "string"]},
    },
}
AVRO_FIELDS = {
    "zip": "string",
    "n": ["null", "int"],
    "price": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
    "day": {"type": "int", "logicalType": "date"},
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "state": ["null", {"type": "enum", "name": "State", "symbols": ["OPEN"]}],
}
AVRO_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": name, "type": kind} for name, kind in AVRO_FIELDS.items()],
}
PROTO_SCHEMA = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Order { string zip = 1; optional int64 n = 2; google.protobuf.Timestamp at = 3; }"""
NOON = datetime(2024, 1, 2, 12, 0, 0, 500_000, UTC)


class Topic:
    def __init__(self, url, folder):
        self.url, self.folder, self.name = url, folder, uuid.uuid4().hex
        self.run("topic", "create", self.name)

    def run(self, *args, code=0):
        result = CliRunner().invoke(
            main, list(map(str, args)), env={"TIERLOG_URL": self.url}, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result.output

    def file(self, name, data):
        (self.folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return self.folder / name

    def with_schema(self, name, schema):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        self.run("schema", "add", self.name, self.file(name, text))
        self.run("topic", "alter", self.name, "--config", "value.schema.validation=true")
        return self

    def produce(self, data, *options, name="in.csv", code=0):
        return self.run("produce", self.name, self.file(name, data), *options, code=code)

    def records(self):
        with Client(self.url) as client:
            return list(client.read(self.name))

    def values(self):
        return [record.value.decode() for record in self.records()]

    def data(self):
        """The typed column, as the offloader and Spark compute it."""
        with Connection(self.url) as connection:
            schema = TopicSchema.decode(
                connection.request("GET", f"/v1/topics/{self.name}/schema"), ""
            )
        rows = pa.record_batch({"value": [record.value for record in self.records()]})
        typed = Converter(schema).add_columns(rows)
        assert typed["data_error"].null_count == len(rows)
        return typed["data"].to_pylist()


@pytest.fixture
def topic(standalone, tmp_path):
    return Topic(standalone.http_url, tmp_path)


def test_several_files_go_in_order_each_in_its_own_format(topic):
    files = [
        topic.file("a.csv.gz", gzip.compress(b"id,n\na,1\n")),
        topic.file("b.json", '[\n {"id": "b"}\n]'),
        topic.file("c.parquet", pandas.DataFrame({"id": ["c"]}).to_parquet()),
    ]
    assert "Stored 3 records" in topic.run("produce", topic.name, *files, "--key-field", "id")
    assert topic.values() == ['{"id":"a","n":"1"}', '{"id": "b"}', '{"id":"c"}']
    assert [record.key for record in topic.records()] == [b"a", b"b", b"c"]


def test_a_failure_names_its_file_and_a_missing_file_stores_nothing(topic):
    good, bad = topic.file("good.jsonl", "1\n2\n3\n"), topic.file("bad.json", "[4, x]")
    assert "does not exist" in topic.run("produce", topic.name, good, "missing.csv", code=2)
    message = topic.run("produce", topic.name, good, bad, good, code=1)
    assert message.startswith(f"Error: {bad}: item 2: on line 1, it is not JSON")
    assert message.endswith("Stored 4 records: all before that item.\n")
    assert topic.values() == ["1", "2", "3", "4"]


def test_rows_without_a_key_survive_compaction(topic):
    topic.run("topic", "alter", topic.name, "--config", "cleanup.policy=compact")
    topic.produce("id,n\n,1\n,2\na,3\na,4\n", "--key-field", "id")
    topic.run("topic", "compact", topic.name)
    assert [json.loads(value)["n"] for value in topic.values()] == ["1", "2", "4"]


def test_cells_take_the_types_of_a_json_schema(topic):
    said = topic.with_schema("s.json", JSON_SCHEMA).produce(
        "zip,N,price,paid,day,at,tags,either,other\n"
        '007,517.0,1.10,TRUE,2024/1/2,2024-01-02 13:00:00.5+0100,"[1, 2]",7,1\n'
        "NA,NA,,no,2024-01-02 00:00:00,2024-01-02 12:00,,007,\n",
        *("--key-field", "n"),
    )
    assert "In column 'N', 'NA' is taken for a missing value" in said
    assert topic.values() == [
        '{"zip":"007","n":517,"price":1.10,"paid":true,"day":"2024-01-02",'
        '"at":"2024-01-02T13:00:00.5+01:00","tags":[1,2],"either":7,"other":"1"}',
        '{"zip":"NA","price":null,"paid":false,"day":"2024-01-02",'
        '"at":"2024-01-02T12:00:00Z","either":"007","other":""}',
    ]
    assert topic.records()[1].key is None
    first, second = topic.data()
    assert (first["n"], first["price"], first["at"], second["n"]) == (517, 1.1, NOON, None)


@pytest.mark.parametrize(
    ("data", "cause", "options", "value"),
    [
        ('price\n"1,234"', "--decimal", ("--decimal", "."), '{"price":1234}'),
        ("zip;price\na;1.234", "--decimal", ("--decimal", ","), '{"zip":"a","price":1234}'),
        ("zip;price\na;1.234,5", "--decimal", ("--decimal", ","), '{"zip":"a","price":1234.5}'),
        ("day\n01/02/2024", "--date-format", ("--date-format", "%d/%m/%Y"), '{"day":"2024-02-01"}'),
    ],
)
def test_an_ambiguous_cell_asks_for_an_option(topic, data, cause, options, value):
    message = topic.with_schema("s.json", JSON_SCHEMA).produce(data, code=1)
    assert "Error: line 2: " in message and cause in message
    topic.produce(data, *options)
    assert topic.values() == [value]


def test_a_cell_that_does_not_fit_is_named(topic):
    topic.with_schema("s.json", JSON_SCHEMA)
    for data, cause in {
        "n\n1.5": "'1.5' in column 'n' is no whole number",
        "n\n1e30": "too large",
        "price\n5 EUR": "is no number",
        "price\n1e999": "too large",
        "paid\nperhaps": "neither true nor false",
        "day\n2024-01-02 12:00": "has a time of day",
        "at\n1701011200000": "is no date",
        "tags\n1": "is no JSON array",
        "ada,size\nbob,7": "none of the columns 'ada', 'size'",
    }.items():
        message = topic.produce(data, code=1)
        assert "Error: line 2: " in message and cause in message
    assert topic.records() == []


def test_the_schema_tells_a_header_of_words_from_a_record(topic):
    topic.with_schema("s.json", JSON_SCHEMA)
    assert "line 1: 'ada', 'Oslo' could be" in topic.produce("ada,Oslo\nbob,Rome", code=1)
    assert "Stored 1 record " in topic.produce("ZIP,wo\nbob,Rome")


def test_a_column_finds_its_field_in_another_spelling_or_is_remarked_on(topic):
    fields = {"unit_price": {"type": "number"}, "cents": {"type": "integer"}}
    said = topic.with_schema("s.json", {"properties": fields}).produce("Unit Price,amount\n1.5,2\n")
    assert "no field for 'amount', and the file no column for 'cents'" in said
    assert topic.values() == ['{"unit_price":1.5,"amount":"2"}']


def test_a_parquet_file_takes_the_types_too(topic):
    at = pandas.to_datetime(["2024-01-02 12:00:00.5", None])
    frame = pandas.DataFrame({"zip": [7, 8], "n": [1.0, None], "at": at})
    topic.with_schema("s.json", JSON_SCHEMA).produce(frame.to_parquet(), name="in.parquet")
    assert topic.values() == ['{"zip":"7","n":1,"at":"2024-01-02T12:00:00.5Z"}', '{"zip":"8"}']


def test_rows_become_what_an_avro_consumer_reads(topic):
    header, rest = ",zip,n,price,day,at,state\n", "2024-01-02,2024-01-02T12:00:00.5Z"
    topic.with_schema("s.avsc", AVRO_SCHEMA)
    said = topic.produce(f"{header}0,007,5,1.10,{rest},OPEN\n1,,,,{rest},\n")
    assert "no field for column_1" in said
    read = AvroDeserializer(SchemaRegistryClient({"url": f"{topic.url}/registry"}))
    same = {"day": date(2024, 1, 2), "at": NOON}
    wanted = [
        {"zip": "007", "n": 5, "price": Decimal("1.10"), "state": "OPEN", **same},
        {"zip": "", "n": None, "price": None, "state": None, **same},
    ]
    assert [read(record.value) for record in topic.records()] == topic.data() == wanted
    for data, cause in {
        f"{header}0,a,1,1.105,{rest},\n": "does not fit",
        f"{header}0,a,1,1,{rest},SHUT\n": "does not fit",
        f"{header}0,a,3000000000,1,{rest},\n": "too large",
        "zip,n\na,1\n": "does not fit",
        "zip,more\na,1\n": "no field for the column 'more'",
    }.items():
        assert cause in topic.produce(data, code=1)


def test_rows_become_protobuf_messages(topic):
    topic.with_schema("s.proto", PROTO_SCHEMA)
    topic.produce("zip,n,at\n007,9007199254740993,2024-01-02 12:00:00.5\nb,,\n")
    assert topic.data() == [
        {"zip": "007", "n": 9007199254740993, "at": NOON},
        {"zip": "b", "n": None, "at": None},
    ]


def test_json_on_a_topic_without_a_json_schema_is_remarked_on(topic):
    topic.run("schema", "add", topic.name, topic.file("s.avsc", json.dumps(AVRO_SCHEMA)))
    assert "no typed columns" in topic.produce('{"zip": "a"}', name="in.jsonl")


def test_csv_that_is_taken_for_lines_on_a_topic_with_a_schema_is_remarked_on(topic):
    topic.run("schema", "add", topic.name, topic.file("s.json", json.dumps(JSON_SCHEMA)))
    assert "--format csv" in topic.produce("zip,n\na,1\n", name="in.txt")
    assert "--format csv" not in topic.produce('{"n": 1}\n', name="in.txt")
