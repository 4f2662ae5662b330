"""Single values as JSON. They are written by other people's encoders."""

import json

import pytest

from tests.tierlog.schemas.samples import Typed, avro_value, framed, record
from tierlog.schemas.avro.binary import long_bytes
from tierlog.schemas.decoding import Decoder, find_frame
from tierlog.schemas.errors import Misfit
from tierlog.schemas.source import WriterSchema

TIME = {"type": "long", "logicalType": "timestamp-micros"}
NODE = record("Node", n="int", next=["null", "Node"])


def decoder(typed):
    return Decoder(WriterSchema(sources=tuple(reversed(typed.sources.values()))))


def decoded(kind, schema, value, **limits):
    (typed := Typed()).define(kind, schema)
    return decoder(typed).decode(find_frame(value, []), **limits)


@pytest.mark.parametrize(
    ("schema", "value", "text"),
    [
        ({"type": "float"}, 0.1, "0.1"),
        ({"type": "float"}, 3.4028234e38, "3.40282347e38"),
        ({"type": "double"}, float("-inf"), '"-Infinity"'),
        ({"type": "long"}, 2**63 - 1, "9223372036854775807"),
        (record(b="bytes"), {"b": b"\xff"}, '{"b":{"base64":"/w=="}}'),
        (record(value="int"), {"value": 1}, '{"value":1}'),
        (["null", record(n="int")], {"n": 1}, '{"n":1}'),
        (["null", record(n="int")], None, "null"),
        (record(u=["int", "string"]), {"u": "x"}, '{"u":{"string":"x"}}'),
        ({"type": "map", "values": TIME}, {"a": 1}, '{"a":"1970-01-01T00:00:00.000001Z"}'),
        (TIME, 10**18, "1000000000000000000"),
        (NODE, {"n": 1, "next": {"n": 2, "next": None}}, '{"n":1,"next":{"n":2,"next":null}}'),
    ],
)
def test_avro(schema, value, text):
    assert decoded("AVRO", schema, avro_value(1, schema, value)).json.decode() == text


def test_a_bad_field_is_null_and_named():
    schema = record(at=TIME, n="int")
    found = decoded("AVRO", schema, avro_value(1, schema, {"at": 2**63 - 1, "n": 1}))
    assert found == (b'{"at":null,"n":1}', "Event", "at: the time is out of range")


def test_protobuf_with_an_import_and_a_second_message():
    typed = Typed()
    geo = typed.define("PROTOBUF", 'syntax = "proto3"; message Place { string city = 1; }')
    text = """syntax = "proto3"; import "geo.proto"; message First {}
    message Trip { Place to = 1; uint64 id = 2; map<bool, int32> m = 3; Place from = 4; }"""
    trip = typed.message_class(typed.define("PROTOBUF", text, **{"geo.proto": geo}), "Trip")
    payload = trip(to={"city": "Oslo"}, id=2**64 - 1, m={True: 1}).SerializeToString()
    found = decoder(typed).decode(find_frame(framed(2, b"\2\2" + payload), []))
    assert json.loads(found.json) == {"to": {"city": "Oslo"}, "id": 2**64 - 1, "m": {"true": 1}}
    assert found.event_type == "Trip"


def test_json_keeps_its_digits_and_loses_its_line_ends():
    value = framed(1, b'{\n "n": 1.000000000000000001\n}')
    assert decoded("JSON", {}, value).json == b'{"n":1.000000000000000001}'
    for bad in (b"{", b'"\xff"', b"[" * 100_000):
        with pytest.raises(Misfit):
            decoded("JSON", {}, framed(1, bad))


def test_a_few_bytes_cannot_fill_the_memory_with_names():
    schema = {"type": "array", "items": record(**{"n" * 1600: "null"})}
    with pytest.raises(Misfit, match="more than 1000 values"):
        decoded("AVRO", schema, framed(1, long_bytes(100) + b"\0"), cells_max=1000)
