"""The kernel gives a value the very row that it gets alone, or leaves it alone."""

import contextlib
import io
import math
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf.descriptor import FieldDescriptor as Proto

from tests.tierlog.schemas.lineages import DOUBLES, WORDS, Avro, Protobuf, same
from tests.tierlog.schemas.samples import (
    Typed,
    avro_value,
    decimal,
    framed,
    json_object,
    logical,
    optional,
    record,
    values_batch,
)
from tierlog.schemas.avro.binary import long_bytes
from tierlog.schemas.bulk import BulkDecoder
from tierlog.schemas.convert import PIECE_CELLS_MAX, Converter
from tierlog.schemas.layouts import NotInBulk
from tierlog.schemas.limits import CELLS_MAX
from tierlog.schemas.records import RecordConverter

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 50))]
ODD_BYTES = (0, 1, 2, 3, 8, 10, 0x7F, 0x80, 0xC3, 0xED, 0xFE, 0xFF)


def spoilt(rng, value):
    at, byte = rng.randrange(len(value)), bytes([rng.choice([*ODD_BYTES, rng.randrange(256)])])
    return rng.choice(
        [
            value[:at],
            value + byte,
            value + value[max(at, 6) :],
            value[:at] + value[at + 1 :],
            value[:at] + byte * rng.choice([1, 1, 9, 10]) + value[at:],
            value[:at] + byte + value[at + 1 :],
            value[:at] + bytes([value[at] ^ 1 << rng.randrange(8)]) + value[at + 1 :],
            value[:at] + bytes([value[at] | 0x80, 0]) + value[at + 1 :],
        ]
    )


def stored(rows):
    """Bytes compare where values do not: NaN, the sign of zero, a year past 9999."""
    rows.validate(full=True)
    pq.write_table(pa.table(rows), file := io.BytesIO(), compression="none")
    return file.getvalue()


def taken_in_bulk(typed, values):
    bulk = BulkDecoder(typed.schema, RecordConverter(typed.schema))
    return sum(len(group.rows) for group in bulk.groups(pa.array(values, pa.binary())))


def check(typed, rng, good, odd=()):
    """In small sets too, as one value can send its whole set down the slow way."""
    values = [*good, *odd, None, b"", *(spoilt(rng, rng.choice(good)) for _ in range(300))]
    rng.shuffle(values)
    converter, alone = Converter(typed.schema), Converter(typed.schema)
    alone._in_kernel = lambda _: None
    rows = values_batch(values)
    parts = [rows.slice(at, 40) for at in range(0, len(values), 40)]
    for part in (rows, *parts, *(values_batch([value]) for value in good[:10])):
        assert stored(converter.add_columns(part)) == stored(alone.add_columns(part))
        # The converter would hide any other error, and merely be slow.
        with contextlib.suppress(NotInBulk):
            list(converter._binary.groups(part["value"]))
    assert converter.unknown_ids == alone.unknown_ids

    strict, left = RecordConverter(typed.schema, strict=True), list(values)
    BulkDecoder(typed.schema, strict).strike(left)
    passed = [value for value, kept in zip(values, left, strict=True) if kept != value]
    for value in passed:
        strict.convert(value)
    assert passed


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [Avro, Protobuf])
def test_every_version_of_a_random_schema_reads_as_its_own_library_reads_it(kind, seed):
    rng, typed, written = random.Random(seed), Typed(), []
    lineage = kind(rng)
    for version in range(4):
        if version:
            lineage.evolve()
        schema_id = typed.add(lineage.kind, lineage.text)
        written += [lineage.write(schema_id) for _ in range(15)]
    rng.shuffle(written)
    values = [value for value, _ in written]
    assert taken_in_bulk(typed, values) == len(values)
    for row, (_, expected) in zip(typed.data(*values), written, strict=True):
        assert same(row, expected())
    check(typed, rng, values)


def whole(rng, bits):
    return rng.choice([0, 1, -1, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, rng.randrange(-999, 999)])


def named(name, kind="long"):
    return {"type": kind, "connect.name": f"io.debezium.time.{name}"}


def avro_fields(rng):
    """Each with its type and a value."""
    number, amount = rng.randrange(-(10**12), 10**12), Decimal(rng.randrange(-9999, 9999)) / 100
    point = record("Point", x="float", tags={"type": "array", "items": ["null", "string"]})
    fixed = {"type": "fixed", "name": "Money", "size": 16}
    return {
        "nothing": ("null", None),
        "flag": ("boolean", rng.random() < 0.5),
        "float": ("float", rng.choice(DOUBLES)),
        "double": ("double", rng.choice([0.1, 1e300, *DOUBLES])),
        "text": ("string", rng.choice(WORDS)),
        "bytes": ("bytes", rng.choice(WORDS).encode()),
        "date": (logical("date", "int"), rng.randrange(-9999, 9999)),
        "micros": (logical("timestamp-micros"), number),
        "int": ("int", whole(rng, 32)),
        "long": ("long", whole(rng, 64)),
        "enum": ({"type": "enum", "name": "E", "symbols": ["A", "B" * 40]}, "B" * 40),
        "fixed": ({"type": "fixed", "name": "F", "size": 3}, rng.randbytes(3)),
        "decimal": (decimal(4, 2), amount),
        "money": (decimal(38, 4) | fixed, amount),
        "nanos": (logical("timestamp-nanos"), whole(rng, 64)),
        "local": (logical("local-timestamp-millis"), number),
        "clock": (logical("time-millis", "int"), 5),
        "day": (named("Date", "int"), rng.randrange(-9999, 9999)),
        "fine": (named("NanoTimestamp"), number),
        "coarse": (named("Timestamp"), number),
        "zoned": (named("ZonedTimestamp", "string"), "2025-01-31T08:00:00+01:00"),
        "union": (
            ["null", "long", "string", point],
            rng.choice([None, 4, "é", {"x": math.inf, "tags": [None, "a"]}]),
        ),
        "nested": (
            {"type": "map", "values": {"type": "array", "items": ["boolean", "null"]}},
            {word: [True, None] for word in rng.sample(WORDS, rng.randrange(4))},
        ),
        "again": (["null", "Event"], None),
    }


ENCLOSURES = [
    *[(lambda kind: kind, lambda value: value)] * 3,
    (lambda kind: ["null", kind], lambda value: value),
    (lambda kind: {"type": "array", "items": kind}, lambda value: [value, value]),
]
"""What to make of a type, and of its value."""


@pytest.mark.parametrize("seed", SEEDS)
def test_every_avro_type(typed, seed):
    rng = random.Random(seed)
    names = list(avro_fields(rng))
    names = rng.sample(names, len(names) if seed % 3 == 0 else 4)
    schema = record(**{name: avro_fields(rng)[name][0] for name in names})
    schema_id = typed.add("AVRO", schema)
    events = [{name: value for name, (_, value) in avro_fields(rng).items()} for _ in range(30)]
    good = [avro_value(schema_id, schema, event) for event in events]
    assert taken_in_bulk(typed, good) == len(good)
    check(typed, rng, good, [avro_value(schema_id, schema, events[0] | {"again": events[1]})])


@pytest.mark.parametrize("seed", SEEDS)
def test_any_type_may_follow_any_other(typed, seed):
    """As in a subject without a rule of compatibility."""
    rng, good = random.Random(seed), []
    for _ in range(4):
        names = dict(zip("abcd", rng.sample(list(avro_fields(rng)), 4), strict=True))
        around = {field: rng.choice(ENCLOSURES) for field in names}
        kinds = {field: avro_fields(rng)[name][0] for field, name in names.items()}
        for field, kind in kinds.items():
            if kind == "null" or isinstance(kind, list):
                around[field] = ENCLOSURES[0]
        schema = record(**{field: around[field][0](kind) for field, kind in kinds.items()})
        schema_id = typed.add("AVRO", schema)
        for _ in range(10):
            event = {f: around[f][1](avro_fields(rng)[name][1]) for f, name in names.items()}
            good.append(avro_value(schema_id, schema, event))
    fields = [f"{rng.choice(['', '', 'repeated'])} {rng.choice(_TYPES[:15])}" for _ in "abcd"]
    text = 'syntax = "proto3"; message Event {{ {} a = 1; {} b = 2; {} c = 3; {} d = 4; }}'
    schema_id = typed.add("PROTOBUF", text.format(*fields))
    for _ in range(10):
        message = filled(rng, typed.message_class(schema_id, "Event")())
        good.append(framed(schema_id, b"\0" + message.SerializeToString()))
    rng.shuffle(good)
    check(typed, rng, good)


A, B = record("A", n="long"), record("B", text="string")
LINEAGES = {
    "event types": [([A, B], [{"n": 1}, {"text": "b"}])],
    "or null": [(["null", A, B], [{"n": 1}, {"text": "b"}]), (["null", A], [{"n": 2}])],
    "no record": [({"type": "array", "items": "int"}, [[], [1, 2]])],
    "no fields": [(record(n="int", empty=record("Empty")), [{"n": 1, "empty": {}}])],
    "text": [(record(v="bytes"), [{"v": b"ab"}]), (record(v="string"), [{"v": "é"}])],
    "float": [(record(v="long"), [{"v": 2**53 + 2**29 + 1}]), (record(v="float"), [{"v": 0.1}])],
    "union": [(record(v="int"), [{"v": 1}]), (record(v=["string", "long"]), [{"v": "a"}])],
    "time": [
        (record(v="long"), [{"v": -1}]),
        (record(v=logical("timestamp-nanos")), [{"v": -1001}]),
    ],
    "decimal": [
        (record(v=decimal(4, 2)), [{"v": Decimal("1.25")}]),
        (record(v=decimal(20, 2)), [{"v": Decimal("-3")}]),
    ],
    "default in an optional record": [
        (record(v=["null", A]), [{"v": None}, {"v": {"n": 1}}]),
        (record(v=["null", A | {"fields": [{"name": "m", "type": "int", "default": 3}]}]), []),
    ],
}


@pytest.mark.parametrize("name", LINEAGES)
def test_other_roots_and_changes_of_type(typed, name):
    good = []
    for schema, events in LINEAGES[name]:
        schema_id = typed.add("AVRO", schema)
        good += [avro_value(schema_id, schema, event) for event in events]
    assert taken_in_bulk(typed, good) == len(good)
    check(typed, random.Random(0), good)


_NUMBERS = "int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 float double"
_TYPES = [*_NUMBERS.split(), "bool", "string", "bytes", "Kind", "Part"]
_TYPES += [f"google.protobuf.{name}" for name in ("Timestamp", "StringValue", "UInt64Value")]


def proto_file(rng):
    syntax = rng.choice(["proto2", "proto3"])
    labels = ["optional", "repeated", "required" if syntax == "proto2" else ""]
    numbers, lines = rng.sample([*range(1, 20), 300, 70_000], 13), []
    for number in numbers[:8]:
        lines.append(f"{rng.choice(labels)} {rng.choice(_TYPES)} f{number} = {number};")
    for number in numbers[8:10]:
        key = rng.choice(["string", "int32", "bool", "uint64", "sfixed64"])
        lines.append(f"map<{key}, {rng.choice(_TYPES)}> f{number} = {number};")
    either = " ".join(f"{rng.choice(_TYPES)} f{number} = {number};" for number in numbers[10:12])
    return f"""syntax = "{syntax}";
        import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        message Event {{ {" ".join(lines)} oneof either {{ {either} }}
            optional Event again = {numbers[12]}; }}
        message Part {{ optional sint32 n = 1; repeated string words = 2; }}
        enum Kind {{ option allow_alias = true; A = 0; B = 1; ALSO_B = 1; C = 2; }}"""


def scalar(rng, field):
    match field.cpp_type:
        case Proto.CPPTYPE_STRING:
            return rng.randbytes(2) if field.type == Proto.TYPE_BYTES else rng.choice(WORDS)
        case Proto.CPPTYPE_FLOAT | Proto.CPPTYPE_DOUBLE:
            return rng.choice([0.0, -0.0, 0.1, math.nan, -math.inf])
        case Proto.CPPTYPE_BOOL:
            return rng.random() < 0.5
        case Proto.CPPTYPE_ENUM:
            return rng.randrange(3 if field.enum_type.is_closed else 5)
    if field.name in ("seconds", "nanos"):
        return rng.randrange(-(10**9) if field.name == "seconds" else 0, 10**9)
    bits = 32 if field.cpp_type in (Proto.CPPTYPE_INT32, Proto.CPPTYPE_UINT32) else 64
    unsigned = field.cpp_type in (Proto.CPPTYPE_UINT32, Proto.CPPTYPE_UINT64)
    return whole(rng, bits) % 2**bits if unsigned else whole(rng, bits)


def filled(rng, message):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        held, inner = getattr(message, field.name), field.message_type
        for _ in range(0 if field.name == "again" else field.is_required or rng.randrange(4)):
            if inner and inner.GetOptions().map_entry:
                key, value = inner.fields
                if value.message_type:
                    filled(rng, held[scalar(rng, key)])
                else:
                    held[scalar(rng, key)] = scalar(rng, value)
            elif inner:
                filled(rng, held.add() if field.is_repeated else held)
            elif field.is_repeated:
                held.append(scalar(rng, field))
            else:
                setattr(message, field.name, scalar(rng, field))
    return message


@pytest.mark.parametrize("seed", SEEDS)
def test_every_protobuf_type(typed, seed):
    rng = random.Random(seed)
    schema_id = typed.add("PROTOBUF", proto_file(rng))
    event, part = (typed.message_class(schema_id, name) for name in ("Event", "Part"))
    payloads = [filled(rng, event()).SerializeToString(deterministic=True) for _ in range(30)]
    good = [framed(schema_id, b"\0" + payload) for payload in payloads]
    good += [framed(schema_id, b"\2\2" + filled(rng, part()).SerializeToString())]
    assert taken_in_bulk(typed, good) == len(good)
    nested = event(again=event.FromString(payloads[0])).SerializePartialToString()
    check(typed, rng, good, [good[0] + more for more in (nested, *payloads)])


def test_a_key_that_comes_twice_keeps_its_last_value(typed):
    schema_id = typed.add("AVRO", record(m={"type": "map", "values": "int"}))
    twice = framed(schema_id, b"\4\2k\2\2k\4\0")
    assert typed.data(twice) == [{"m": [("k", 2)]}]


def test_formats_and_versions_may_mix_in_any_order(typed):
    first, later = record(n="long"), optional(record(n="long"), "note", "string")
    ids = typed.add("AVRO", first), typed.add("AVRO", later)
    typed.add("JSON", json_object(n="integer"))
    writers = (
        lambda n: avro_value(ids[0], first, {"n": n}),
        lambda n: avro_value(ids[1], later, {"n": n}),
        lambda n: b'{"n": %d}' % n,
        lambda n: None,
    )
    rng = random.Random(0)
    values = [rng.choice(writers)(n) for n in range(3000)]
    found = [row and row["n"] for row in typed.data(*values)]
    assert found == [value and n for n, value in enumerate(values)]


def test_items_that_take_no_bytes_are_bounded(typed):
    schema_id = typed.add("AVRO", record(v={"type": "array", "items": "null"}))
    huge = [framed(schema_id, long_bytes(n) + b"\0") for n in (CELLS_MAX + 1, 2**62)]
    assert taken_in_bulk(typed, huge) == 0
    assert all("more than" in typed.error(value) for value in huge)
    large = [framed(schema_id, long_bytes(100_000) + b"\0")] * 1000
    assert 0 < taken_in_bulk(typed, large) < 400


@pytest.mark.parametrize(
    "item", ["null", record("Item", nothing="null"), {"type": "fixed", "name": "F", "size": 0}]
)
def test_a_piece_has_few_values_with_more_items_than_bytes(typed, item):
    schema_id = typed.add("AVRO", record(v={"type": "array", "items": item}))

    def piece_rows(items):
        rows = values_batch([framed(schema_id, long_bytes(items) + b"\0")] * 20)
        return [piece.num_rows for piece in Converter(typed.schema).typed_pieces(rows)]

    assert piece_rows(3) == [20]
    assert max(piece_rows(1000)) <= PIECE_CELLS_MAX // CELLS_MAX
