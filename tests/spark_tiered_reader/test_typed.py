from datetime import date
from decimal import Decimal

from pyspark.sql import functions as sql

from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.stores import physical_plan
from tests.spark_tiered_reader.streams import drain

NOTE = {"name": "note", "type": "string", "default": ""}
JSON_ORDER = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "city": {"type": "string"}},
}


def record(*fields):
    return {"type": "record", "name": "Order", "fields": list(fields)}


def avro_number(number):
    number, encoded = number << 1, bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def test_a_field_added_and_an_int_widened_read_as_one_dataframe(spark, server, tmp_path):
    topic = LiveTopic(server)
    old = topic.register(record({"name": "id", "type": "int"}), "AVRO")
    topic.produce([old + avro_number(1)])
    topic.offload()
    begun_earlier = topic.stream(spark)
    topic.produce([old + avro_number(2)])
    new = topic.register(record({"name": "id", "type": "long"}, NOTE), "AVRO")
    topic.produce([new + avro_number(3) + b"\2a"])
    topic.offload()
    topic.produce([old + avro_number(4), new + avro_number(5) + b"\2b"])
    assert [tuple(row.data) for row in drain(begun_earlier, tmp_path)] == [
        (number,) for number in range(1, 6)
    ]

    topic.produce([new + avro_number(2**40) + b"\2c"])
    expected = [(1, None), (2, None), (3, "a"), (4, None), (5, "b"), (2**40, "c")]
    for tail in (True, False):
        frame = topic.read(spark, tail).orderBy("offset").select("data.*")
        assert frame.dtypes == [("id", "bigint"), ("note", "string")]
        assert frame.collect() == expected
        topic.offload()


def test_a_record_that_does_not_convert_keeps_its_value_and_shows_why(spark, server, capsys):
    topic = LiveTopic(server)
    topic.register(JSON_ORDER)
    values = [b'{"id": 1, "city": "Oslo"}', b'{"id": "\xff', b'{"id": 3}']
    topic.produce(values)
    hot = topic.read(spark).collect()
    topic.offload()
    cold = topic.read(spark, tail=False)
    assert cold.collect() == hot
    assert [row.value for row in hot] == values
    assert [row.data and row.data.id for row in hot] == [1, None, 3]
    assert [bool(row.data_error) for row in hot] == [False, True, False]
    plan = physical_plan(cold.where("data.id > 2").select("data.id"), capsys)
    assert "ReadSchema: struct<data:struct<id:bigint>>" in plan
    assert "GreaterThan(data.id,2)" in plan


def test_history_from_before_the_schema_is_null_until_it_is_rewritten(spark, server):
    topic = LiveTopic(server)
    topic.produce([b'{"id": 1}'])
    topic.offload()
    topic.register(JSON_ORDER)
    topic.produce([b'{"id": 2}'])
    topic.offload()
    rows = topic.read(spark, tail=False).orderBy("offset").select("data.id").collect()
    assert rows == [(None,), (2,)]


def test_nested_and_logical_types_are_alike_hot_and_cold(spark, server):
    kinds = {
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "day": {"type": "int", "logicalType": "date"},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "local": {"type": "long", "logicalType": "local-timestamp-millis"},
        "tags": {"type": "map", "values": {"type": "array", "items": "boolean"}},
    }
    topic = LiveTopic(server)
    head = topic.register(record(*({"name": n, "type": k} for n, k in kinds.items())), "AVRO")
    topic.produce([head + b"\2\x7b" + b"\2" + b"\4" + b"\6" + b"\2\2k\2\1\0\0"])
    columns = ["price", "day", sql.unix_millis("at"), sql.col("local").cast("string"), "tags"]
    for tail in (True, False):
        assert topic.read(spark, tail).select("data.*").select(*columns).collect() == [
            (Decimal("1.23"), date(1970, 1, 2), 2, "1970-01-01 00:00:00.003", {"k": [True]})
        ]
        topic.offload()
