"""Java's Avro library, which Spark brings, is the reference for what a schema means."""

import base64
import copy
import itertools
import json
import os
import random
from pathlib import Path

import pyspark
import pytest

from tests.clients.jvm import QUICK_START, run
from tests.harness.processes import program
from tests.tierlog.schemas.lineages import Avro, same
from tests.tierlog.schemas.samples import Typed, decimal, framed, logical, record
from tests.tierlog.schemas.test_bulk import check, taken_in_bulk
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.parsing import check_flawless, why_unreadable

pytestmark = pytest.mark.long

ENUM = {"type": "enum", "name": "E", "symbols": ["A", "B"]}
FIXED = {"type": "fixed", "name": "F", "size": 2}
POINT = {
    "type": "record",
    "name": "P",
    "fields": [{"name": "x", "type": "int"}, {"name": "y", "type": "int", "default": 1}],
}
TYPES = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string", {"type": "string"},
    ENUM, ENUM | {"symbols": ["A"]}, ENUM | {"symbols": ["A"], "default": "A"},
    ENUM | {"name": "G"}, ENUM | {"name": "G", "aliases": ["E"]}, ENUM | {"namespace": "n"},
    ENUM | {"name": "n.G", "aliases": ["E"]}, ENUM | {"name": "n.G", "aliases": [".E"]},
    FIXED, FIXED | {"size": 3}, POINT, record("P"), record("P", x="long"),
    POINT | {"type": "error"}, {"type": "array", "items": "long"},
    decimal(4, 2), decimal(5, 3), logical("date", "int"), logical("timestamp-millis"),
    logical("uuid", "string"), {"type": "array", "items": "int"},
    {"type": "map", "values": "float"}, ["null", "int"], ["int", "null"], ["string", "double"],
    ["null", POINT], ["null", "Event"], ["int"], [],
]  # fmt: skip
DEFAULTS = [
    None, True, 1, 2**31, 2**63, 1.0, "", "A", "ÿ€", "1.5", "NaN", "-Infinity", "nan", [], [1],
    ["a"], {}, {"x": 1}, {"x": "1"}, {"x": 1, "z": 2}, {"f": None},
]  # fmt: skip
ODD_VALUES = [
    None, 1, -1, 1.5, True, "", "int", "Größe", "9a", "a b", "a.b", "n.R1", ".R1", "a..b", "_",
    "\U0001d49c", "x٣", "R1", "E", "record", "IGNORE", [], ["A", "A"], ["f2"], ["a.b"], [1], {},
    {"type": "R1"}, {"type": {"type": "int"}}, [["int"]], ["int", "int"], ENUM, FIXED,
]  # fmt: skip
KEYS = [
    "type", "name", "namespace", "aliases", "doc", "fields", "items", "values", "size", "symbols",
    "default", "order", "logicalType", "other",
]  # fmt: skip
TEXTS = [
    '/* a */ {"type": // b\n "int", "note": "/* c */ // d"}',
    '"int" // e',
    '"int" /* open',
    '"int" "int"',
    "{'type': 'int'}",
    '{"type": "int",}',
    '{"type": "int", "type": "long"}',
    json.dumps(record(a="E", b=ENUM)),
    json.dumps(record(a=ENUM, b={"type": "E"})),
    json.dumps(record(a=ENUM, b=ENUM)),
    json.dumps(record(a=ENUM, b=ENUM | {"doc": "again"})),
    json.dumps(record(a=ENUM, b=ENUM | {"symbols": ["A"]})),
    json.dumps(record("n.R", a=ENUM | {"namespace": ""}, b="E")),
    json.dumps(record("n.R", a=ENUM, b=record("m.S", c="E"))),
    json.dumps(record("n.int", a=["null", "n.int"])),
    json.dumps(record("R") | {"fields": [{"name": "r", "type": "R", "default": {}}]}),
]  # fmt: skip


def ask_java(cases):
    jars = Path(pyspark.__file__).parent / "jars"
    patterns = ("avro-1*", "jackson-[acd]*", "slf4j-api*", "commons-*")
    path = os.pathsep.join(str(jar) for pattern in patterns for jar in jars.glob(pattern))
    source = Path(__file__).with_name("AvroVerdicts.java")
    return json.loads(run([program("java"), *QUICK_START, "-cp", path, source], json.dumps(cases)))


def parsed(text):
    typed = Typed()
    try:
        schema = typed.parsed(typed.define("AVRO", text))
        check_flawless(schema)
    except InvalidSchema:
        return None
    return schema


def with_field(kind, **attributes):
    return record() | {"fields": [{"name": "f", "type": kind, **attributes}]}


def objects_in(node):
    if isinstance(node, dict):
        yield node
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from objects_in(child)


def mutated(rng, schema):
    schema = copy.deepcopy(schema)
    node = rng.choice(list(objects_in(schema)))
    if rng.random() < 0.15:
        del node[rng.choice(list(node))]
    else:
        node[rng.choice([*KEYS, *node])] = rng.choice(ODD_VALUES)
    return schema


def pairs():
    yield from ((text, text) for text in TEXTS)
    for writer, reader in itertools.product(TYPES, TYPES):
        yield with_field(writer), with_field(reader)
    for kind, default in itertools.product(TYPES, DEFAULTS):
        yield record(), with_field(kind, default=default)
    for seed in range(4000):
        lineage = Avro(rng := random.Random(seed))
        lineage.schema["fields"] += with_field(rng.choice([ENUM, FIXED]))["fields"]
        first = lineage.schema
        if seed % 2:
            lineage.evolve()
        yield rng.sample([first, mutated(rng, lineage.schema)], 2)


def without_alias_order(text):
    document = json.loads(text)
    for node in objects_in(document):
        if isinstance(node.get("aliases"), list):
            node["aliases"].sort()
    return json.dumps(document, sort_keys=True)


def disagreements(case, java):
    writer, reader = parsed(case["writer"]), parsed(case["reader"])
    # Java loses the first dot of an alias when it writes a schema.
    is_spelled = '[".' not in case["writer"] + case["reader"]
    for name, ours in (("writer", writer), ("reader", reader)):
        if bool(ours) != bool(java[name]):
            yield f"Java {'takes' if java[name] else 'refuses'} {case[name]}"
        elif ours and is_spelled and ours.meaning != parsed(java[name]).meaning:
            yield f"{case[name]} is another schema than Java's spelling {java[name]}"
    if writer and reader and "equal" in java:
        # As in Confluent's registry, a change of comments or aliases alone makes a new version.
        texts = {without_alias_order(java[name]) for name in ("writer", "reader")}
        if is_spelled and (writer.meaning == reader.meaning) != (java["equal"] and len(texts) == 1):
            yield f"equal: {java['equal']} for {case}"
        if (not why_unreadable(reader, writer)) != java["compatible"]:
            yield f"compatible: {java['compatible']} for {case}"


def test_the_same_schemas_are_valid_equal_and_compatible():
    texts = [[s if isinstance(s, str) else json.dumps(s) for s in pair] for pair in pairs()]
    cases = [{"writer": writer, "reader": reader} for writer, reader in texts]
    verdicts = ask_java(cases)
    found = [text for pair in zip(cases, verdicts, strict=True) for text in disagreements(*pair)]
    assert not found, "\n".join([f"{len(found)} of {len(cases)}", *sorted(found, key=len)[:30]])
    for verdict in ("equal", "compatible"):
        for answer in (None, False, True):
            assert sum(each.get(verdict) is answer for each in verdicts) > 100


def test_an_old_record_has_the_row_that_a_java_consumer_sees():
    cases, topics = [], []
    for seed in range(300):
        lineage, typed, values = Avro(random.Random(seed)), Typed(), []
        for _ in range(4):
            lineage.evolve()
            schema_id = typed.add("AVRO", lineage.text)
            values.append((lineage.text, *lineage.write(schema_id)))
        for writer, value, row in values:
            payload = base64.b64encode(value[5:]).decode()
            cases.append({"writer": writer, "reader": lineage.text, "value": payload})
            topics.append((typed, schema_id, value, row))
    for java, (typed, schema_id, value, row) in zip(ask_java(cases), topics, strict=True):
        old, seen = typed.data(value, framed(schema_id, base64.b64decode(java["value"])))
        assert same(old, row()), java
        assert same(seen, row()), java


def test_values_that_java_makes_up_convert_in_bulk_as_they_do_alone():
    lineages = [Avro(random.Random(seed)) for seed in range(60)]
    cases = [{"writer": a.text, "reader": a.text, "seed": n} for n, a in enumerate(lineages)]
    for lineage, java in zip(lineages, ask_java(cases), strict=True):
        typed = Typed()
        schema_id = typed.add("AVRO", lineage.text)
        values = [framed(schema_id, base64.b64decode(value)) for value in java["made"]]
        if "decimal" not in lineage.text:  # Java makes up empty ones, which the kernel declines.
            assert taken_in_bulk(typed, values) == typed.batch(*values)["data_error"].null_count
        check(typed, lineage.rng, [*values, lineage.write(schema_id)[0]])


def test_a_default_of_any_type_is_what_a_java_consumer_sees():
    fields = [
        with_field(kind, default=default)
        for kind, default in [
            ("bytes", "\u00ff\u0000"), (FIXED, "ab"), (decimal(4, 2), "\u0001\u0000"),
            (logical("date", "int"), 1), (logical("timestamp-millis"), -1), ("float", 0.1),
            ("double", "NaN"), ("double", 7), (POINT, {"x": 5}), (["null", POINT], None),
            ([POINT, "null"], {"x": 5, "y": 6}), (["string", "double"], "a"), (ENUM, "B"),
            (["null", "string"], "a"), ({"type": "map", "values": POINT}, {"k": {"x": 0}}),
        ]
    ]  # fmt: skip
    cases = [{"writer": json.dumps(record()), "reader": json.dumps(f), "value": ""} for f in fields]
    for case, java in zip(cases, ask_java(cases), strict=True):
        typed = Typed()
        old, new = typed.add("AVRO", case["writer"]), typed.add("AVRO", case["reader"])
        ours, seen = typed.data(framed(old, b""), framed(new, base64.b64decode(java["value"])))
        assert repr(ours) == repr(seen)
