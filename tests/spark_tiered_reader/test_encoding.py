"""Values that other people's encoders wrote are read into columns, and written again from those."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from google.protobuf import json_format

from spark_tiered_reader.encoding.values import ValueEncoder
from tests.tierlog.schemas.lineages import Avro, Protobuf
from tests.tierlog.schemas.samples import (
    Typed,
    avro_value,
    decimal,
    framed,
    json_object,
    logical,
    optional,
    record,
)
from tierlog.schemas.errors import RecordDoesNotFit
from tierlog.schemas.text_cells import TITLES

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(8, 200))]
LONG_AGO = datetime(1931, 5, 6, 7, 8, 9, 123456, UTC)
PROTO3 = 'syntax = "proto3"; '


def topic_with(kind, *schemas):
    typed = Typed()
    for schema in schemas:
        typed.add(kind, schema)
    return typed


def encoded(typed, rows, names=None):
    rows = rows if isinstance(rows, pa.Array) else pa.array(rows)
    encoder = ValueEncoder(typed.schema, max(typed.sources))
    encoder.check(rows.type, names is not None)
    return encoder.encode(rows, names and pa.array(names)).to_pylist()


def written_again(typed, values):
    """From a slice, whose buffers do not begin with its first row."""
    assert typed.data(*values)
    return encoded(typed, typed.batch(values[-1], *values)["data"][1:])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [Avro, Protobuf])
def test_values_of_a_random_schema_get_the_bytes_that_its_own_library_gives_them(kind, seed):
    lineage = kind(random.Random(seed))
    typed = topic_with(lineage.kind, lineage.text)
    values = [None, *(lineage.write(1)[0] for _ in range(20))]
    assert written_again(typed, values) == values


def test_the_columns_of_text_cells_become_text_again():
    cells = {"long": "-7", "double": "1.5", "boolean": "true", "date": "2024-01-02"}
    schema = json_object(**{kind: {"type": "string", "title": TITLES[kind]} for kind in cells})
    (value,) = written_again(topic_with("JSON", schema), [json.dumps(cells).encode()])
    assert json.loads(value.removeprefix(framed(1, b""))) == cells


def test_avros_rarer_types():
    fixed = {"type": "fixed", "name": "F", "size": 9}
    schema = record(
        big=decimal(38, 0),
        wide=decimal(50, 2),
        money=decimal(20, 2) | fixed,
        raw=fixed | {"name": "Raw", "size": 2},
        suit={"type": "enum", "name": "Suit", "symbols": ["A", "B"]},
        either=["null", "string", "long", record("Inner", n="int")],
        local=logical("local-timestamp-micros"),
        number="long",
        nothing="null",
    )
    numbers = [0, 1, -1, 127, 128, -129, 2**63 - 1, -(2**63) + 1, 2**14, 2**56]
    rows = [
        {
            "big": Decimal(number * 10**8),
            "wide": Decimal(number),
            "money": Decimal(number // 100),
            "raw": b"\0\xff",
            "suit": "AB"[at % 2],
            "either": [None, "x", number, {"n": at}][at % 4],
            "local": number % 2**40,
            "number": number,
            "nothing": None,
        }
        for at, number in enumerate(numbers)
    ]
    values = [avro_value(1, schema, row) for row in rows]
    assert written_again(topic_with("AVRO", schema), values) == values


def test_an_avro_field_takes_its_default_a_name_in_any_case_and_any_type_that_holds_it():
    schema = record(
        id="int",
        at=logical("timestamp-millis"),
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
        price=decimal(9, 2),
        either=["float", "string", "long"],
    )
    schema = optional(schema, "note", "string")
    schema["fields"].append({"name": "currency", "type": "string", "default": "EUR"})
    row = {"at": LONG_AGO, "price": 12, "either": 2**40 + 1}
    given = row | {"ID": 7, "day": date(1970, 1, 3)}
    expected = row | {"id": 7, "day": 2, "price": Decimal(12), "either": ("long", 2**40 + 1)}
    assert encoded(topic_with("AVRO", schema), [given]) == [avro_value(1, schema, expected)]


@pytest.mark.parametrize(
    ("kind", "schema", "value", "payload"),
    [
        ("AVRO", '"string"', "ab", b"\x04ab"),
        ("AVRO", '"bytes"', b"ab", b"ab"),
        ("JSON", {"type": "array", "items": {"type": "integer"}}, [1, 2], b"[1,2]"),
    ],
)
def test_a_value_that_is_no_record_comes_from_the_field_value(kind, schema, value, payload):
    assert encoded(topic_with(kind, schema), [{"value": value}, None]) == [framed(1, payload), None]


@pytest.mark.parametrize(
    ("kind", "schema"),
    [("AVRO", record(x="double")), ("PROTOBUF", PROTO3 + "message M { double x = 1; }")],
)
def test_a_decimal_becomes_the_nearest_double(kind, schema):
    typed, texts = topic_with(kind, schema), ["19.99", "0.57", "-1.15", "0.00000001"]
    doubles = encoded(typed, [{"x": float(text)} for text in texts])
    assert encoded(typed, [{"x": Decimal(text)} for text in texts]) == doubles
    assert encoded(typed, [{"x": Decimal(texts[0])}]) == doubles[:1]


def test_protobufs_types():
    whole = [kind + bits for kind in ("int", "sint", "sfixed") for bits in ("32", "64")]
    unsigned = [kind + bits for kind in ("uint", "fixed") for bits in ("32", "64")]
    numbers = " ".join(f"{k} {k}_ = {n};" for n, k in enumerate(whole + unsigned, 20))
    imports = "".join(f'import "google/protobuf/{n}.proto";' for n in ("timestamp", "wrappers"))
    typed = topic_with(
        "PROTOBUF",
        f"""{PROTO3} {imports} import "google/protobuf/struct.proto";
        message All {{
            enum Suit {{ A = 0; B = -4; }}
            {numbers}
            float ratio = 1; bytes raw = 2; Suit suit = 3; repeated sint32 packed = 4;
            repeated string words = 5; map<int32, string> names = 6;
            oneof choice {{ string text = 7; bool flag = 8; }}
            google.protobuf.Timestamp at = 9; google.protobuf.Int32Value count = 10;
            google.protobuf.Struct free = 11; All next = 3000;
        }}""",
    )
    new = typed.message_class(1, "All")
    full = {f"{kind}_": -(2 ** (int(kind[-2:]) - 1)) for kind in whole}
    full |= {f"{kind}_": 2 ** int(kind[-2:]) - 1 for kind in unsigned}
    full |= {"ratio": 1.5, "raw": "AP8=", "suit": "B", "packed": [-1, 300], "words": ["", "ż"]}
    full |= {"names": {"-1": "a", "0": ""}, "flag": False, "at": "1931-05-06T07:08:09.123456Z"}
    full |= {"count": 0, "free": {"a": [1, None]}, "next": {"text": "inner"}}
    messages = [json_format.ParseDict(each, new()) for each in (full, {}, {"text": ""})]
    values = [framed(1, b"\0" + each.SerializeToString()) for each in messages]
    assert [new.FromString(value[6:]) for value in written_again(typed, values)] == messages


def test_confluents_decimal():
    text = 'import "confluent/type/decimal.proto"; message M { confluent.type.Decimal d = 1; }'
    typed, rows = topic_with("PROTOBUF", PROTO3 + text), [{"d": Decimal("-1.25")}, {"d": None}]
    assert typed.data(*encoded(typed, rows)) == rows


def test_json_has_the_values_that_the_columns_came_from():
    schema = json_object(
        text="string",
        n="integer",
        x="number",
        needed=["boolean", "null"],
        at={"type": "string", "format": "date-time"},
        day={"type": "string", "format": "date"},
        either=["string", "integer"],
        anything={},
        tags={"type": "object", "additionalProperties": {"type": "array"}},
        inner=json_object(**{'a."b': "string"}),
    ) | {"required": ["needed"], "additionalProperties": False}
    full = {"text": 'ż"\\\n\0\x1f😀', "n": -(2**63), "x": 1e300, "needed": True, "either": 5}
    full |= {"at": "1931-05-06T07:08:09.123456Z", "day": "2024-02-29", "anything": {"a": [1]}}
    full |= {"tags": {'"': [], "b": ["x", None]}, "inner": {'a."b': ""}}
    documents = [full, {"needed": None, "either": "5", "x": 0.1, "inner": {}}]
    typed = topic_with("JSON", schema)
    values = written_again(typed, [json.dumps(each).encode() for each in documents])
    assert {value[:5] for value in values} == {framed(1, b"")}
    assert [json.loads(value[5:]) for value in values] == documents


def test_the_subjects_latest_schema_is_the_one_that_is_written():
    first = record(n="long")
    second = optional(first, "note", "string")
    typed = topic_with("AVRO", first, second)
    assert encoded(typed, [{"n": 1}]) == [avro_value(2, second, {"n": 1})]
    rows = pa.array([{"n": 1}])
    assert ValueEncoder(typed.schema, 1).encode(rows, None)[0].as_py()[:5] == framed(1, b"")


@pytest.mark.parametrize(
    ("kind", "schema"),
    [
        ("AVRO", [record("Opened", id="long"), record("Paid", id="long", cents="long")]),
        (
            "PROTOBUF",
            PROTO3 + "message Opened { int64 id = 1; } message Paid { int64 id = 1; "
            "int64 cents = 2; }",
        ),
    ],
)
def test_the_event_type_is_the_one_that_fits_or_that_the_row_names(kind, schema):
    typed = topic_with(kind, schema)
    assert typed.batch(*encoded(typed, [{"id": 1, "cents": 5}]))["data_type"][0].as_py() == "Paid"
    rows = [{"id": 1, "cents": None}, None, {"id": 2, "cents": 5}]
    names = ["Opened", None, "Paid"]
    read = typed.batch(*encoded(typed, rows, names))
    assert (read["data"].to_pylist(), read["data_type"].to_pylist()) == (rows, names)
    for wrong, cause in ((["Opened"] * 3, "cents: Opened has no such"), (["x"] * 3, "type 'x'")):
        with pytest.raises(RecordDoesNotFit, match=cause):
            encoded(typed, rows, wrong)


def test_an_event_type_may_have_no_field():
    typed = topic_with("AVRO", [record("Ping"), record("Paid", cents="long")])
    assert encoded(typed, [{"cents": None}] * 2, ["Ping"] * 2) == [framed(1, b"\0")] * 2


ENUM = {"type": "enum", "name": "E", "symbols": ["A"]}
ONE_OF = "message M { oneof c { int32 a = 1; int32 b = 2; } repeated int32 r = 3; }"


@pytest.mark.parametrize(
    ("kind", "schema", "rows", "cause"),
    [
        ("AVRO", record(n="int"), [{"n": 2**31}], "n: a value does not fit int32"),
        ("AVRO", record(n="int"), [{"n": 1.0}], "n: the schema has a whole number"),
        ("AVRO", record(n="int"), [{"n": Decimal("1.5")}], "n: a value does not fit"),
        ("AVRO", record(n="int"), [{"n": 1}, None, {"n": None}], "n: the schema allows no null"),
        ("AVRO", record(n="int", m="int"), [{"n": 1}], "m: the struct lacks this field"),
        ("AVRO", record(n="int"), [{"n": 1, "typo": 1}], "typo: Event has no such field"),
        ("AVRO", record(n="int"), [{"n": 1, "N": 1}], "n: the struct has this field twice"),
        ("AVRO", '"bytes"', [{"value": b"a"}, {"value": None}], "value: the schema allows no null"),
        ("AVRO", record(x="float"), [{"x": 1e300}], "x: a number is too large"),
        ("AVRO", record(d=decimal(4, 1)), [{"d": Decimal("1.25")}], "d: a value does not fit"),
        ("AVRO", record(d=decimal(4, 1)), [{"d": 1000}], "d: a value does not fit"),
        ("AVRO", record(a=record("A", e=ENUM)), [{"a": {"e": "Z"}}], "a.e: .* no symbol 'Z'"),
        ("AVRO", record(f={"type": "fixed", "name": "F", "size": 2}), [{"f": b"a"}], "2 bytes"),
        ("AVRO", record(u=["int", "string"]), [{"u": True}], "u: the column fits no type"),
        ("AVRO", record(u=["int", "string"]), [{"u": {"int": 1, "string": ""}}], "more than one"),
        ("PROTOBUF", PROTO3 + ONE_OF, [{"a": 1, "b": 2}], "more than one field of the oneof c"),
        ("PROTOBUF", PROTO3 + ONE_OF, [{"r": [1, None]}], "r: the schema allows no null"),
        ("PROTOBUF", PROTO3 + "message M { uint32 n = 1; }", [{"n": -1}], "n: a value does not"),
        ("PROTOBUF", "message M { required bool b = 1; }", [{"b": None}], "b: .* no null"),
        ("PROTOBUF", PROTO3 + "message A { bool b = 1; } message B { bool b = 1; }", [{"b": True}],
         "may be A and B, so name the type in a column 'data_type'"),
        ("JSON", json_object(n="integer"), [{"n": "one"}], 'n: .* not of type "integer"'),
        ("JSON", json_object(n="integer") | {"required": ["n"]}, [{"n": 1}, {"n": None}], "requir"),
        ("JSON", json_object(x="number"), [{"x": float("nan")}], "x: JSON has neither NaN"),
        ("JSON", json_object(b="string"), [{"b": b"\xff"}], "b: JSON has no type for binary"),
        ("JSON", json_object(a={}), [{"a": '1,"admin":true'}], "a: .* must be JSON"),
    ],
)  # fmt: skip
def test_a_value_that_does_not_fit_is_refused_with_its_field(kind, schema, rows, cause):
    with pytest.raises(RecordDoesNotFit, match=cause):
        encoded(topic_with(kind, schema), rows)
