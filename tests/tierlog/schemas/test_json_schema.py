import json
import socket
from datetime import UTC, date, datetime

import pytest

from tests.tierlog.schemas.samples import framed, json_object, text
from tierlog.schemas.errors import InvalidSchema, Misfit
from tierlog.schemas.parsing import why_unreadable
from tierlog.schemas.records import RecordConverter

TIME = {"type": "string", "format": "date-time"}


def check(typed, value):
    RecordConverter(typed.schema, strict=True).convert(text(value))


def test_every_type_keeps_its_value_plain_or_framed(typed):
    schema = json_object(
        n="integer",
        x="number",
        ok=["boolean", "null"],
        at=TIME,
        day={"type": "string", "format": "date"},
        state={"enum": ["a", "b"]},
        lines={"type": "array", "items": json_object(sku="string")},
        tags={"type": "object", "additionalProperties": {"type": "integer"}},
        either=["string", "integer"],
        free={},
    )
    schema_id = typed.add("JSON", schema)
    value = text(
        {"n": 2.0, "x": 1, "ok": None, "at": "2025-03-30T03:00:00.1234567+02:00",
         "day": "2024-02-29", "state": "a", "lines": [{"sku": "s"}, None], "tags": {"k": 1},
         "either": 5, "free": [1, {"a": None}], "undeclared": 1}
    )  # fmt: skip
    row = {
        "n": 2, "x": 1.0, "ok": None, "at": datetime(2025, 3, 30, 1, 0, 0, 123456, UTC),
        "day": date(2024, 2, 29), "state": "a", "lines": [{"sku": "s"}, None], "tags": [("k", 1)],
        "either": {"string": None, "number": 5}, "free": '[1,{"a":null}]',
    }  # fmt: skip
    assert typed.data(value, framed(schema_id, value), None) == [row, row, None]


def test_alternatives_and_references_merge_into_one_struct(typed):
    paid = typed.define("JSON", json_object(kind={"const": "paid"}, cents="integer"))
    schema = {
        "$id": "https://shop.invalid/events.json",
        "allOf": [{"$ref": "#/$defs/base"}],
        "oneOf": [{"$ref": "paid.json"}, json_object(kind={"const": "noted"}, note="string")],
        "$defs": {"base": json_object(id="integer")},
    }
    typed.add("JSON", schema, **{"paid.json": paid})
    value = {"id": 1, "kind": "paid", "cents": 5}
    assert typed.data(text(value)) == [value | {"note": None}]
    check(typed, value)
    with pytest.raises(Misfit, match="oneOf"):
        check(typed, {"kind": "lost"})


def test_recursion_becomes_json_text(typed):
    typed.add("JSON", json_object(n="integer", kids={"type": "array", "items": {"$ref": "#"}}))
    (row,) = typed.data(text({"n": 1, "kids": [{"n": 2, "kids": []}]}))
    assert [json.loads(kid) for kid in row["kids"]] == [{"n": 2, "kids": []}]
    with pytest.raises(Misfit, match=r"kids\.0\.n"):
        check(typed, {"kids": [{"n": "two"}]})


def test_a_value_that_is_no_object_goes_into_one_field(typed):
    typed.add("JSON", {"type": "array", "items": {"type": "integer"}})
    assert typed.data(b"[1, 2]") == [{"value": [1, 2]}]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"n": "7"}', "n: expected integer, found string"),
        (b'{"n": true}', "n: expected integer, found boolean"),
        (b'{"n": 9223372036854775808}', "n: the integer is out of range"),
        (b'{"in": {"at": "2025-01-01T00:00:00"}}', "in.at: expected a time with its zone"),
        (b"[]", "expected object, found array"),
        (b"", "not JSON"),
        (b'{"n": 1} {"n": 2}', "not JSON"),
        (b'{"x": "\xff"}', "not JSON"),
        (b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "deep"),
        (framed(99, b"{}"), "schema 99 has no columns"),
    ],
    ids=range(10),
)
def test_a_bad_value_gets_its_reason(typed, value, reason):
    typed.add("JSON", json_object(n="integer", **{"in": json_object(at=TIME)}))
    assert reason in typed.error(value)


def test_rules_beyond_types_matter_only_when_strict(typed):
    draft4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
    positive = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
    typed.add("JSON", draft4 | json_object(n=positive))
    assert typed.data(b'{"n": 0}') == [{"n": 0}]
    check(typed, {"n": 1})
    with pytest.raises(Misfit, match="minimum"):
        check(typed, {"n": 0})


def test_a_reference_never_reads_a_file_or_a_url(typed, tmp_path):
    (tmp_path / "mine.json").write_text('{"type": "string"}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/mine.json"
        for target in (url, (tmp_path / "mine.json").as_uri(), str(tmp_path / "mine.json")):
            for schema in ({"$ref": target}, {"not": {"$ref": target}}, {"$schema": target}):
                with pytest.raises(InvalidSchema, match=r"among its references|unknown \$schema"):
                    typed.define("JSON", schema)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_pattern_cannot_hang(typed):
    typed.add("JSON", json_object(s={"type": "string", "pattern": "^(a+)+$"}))
    with pytest.raises(Misfit, match=r"^s: "):
        check(typed, {"s": "a" * 100_000 + "!"})


def test_alternatives_that_double_the_work_at_each_level_cannot_hang(typed):
    again = json_object(a={"$ref": "#"})
    typed.add("JSON", {"anyOf": [again, again | {"minProperties": 0}]})
    value = 7
    for _ in range(80):
        value = {"a": value}
    with pytest.raises(Misfit, match=r"too long|breaks its schema"):
        check(typed, value)


def test_nested_unevaluated_properties_cannot_hang(typed):
    schema, value = {"type": "integer"}, 1
    for _ in range(20):
        schema = {"anyOf": [json_object(a=schema)], "unevaluatedProperties": False}
        value = {"a": value}
    typed.add("JSON", schema | {"$schema": "https://json-schema.org/draft/2020-12/schema"})
    with pytest.raises(Misfit, match="too long"):
        check(typed, value)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (json_object(n="whole"), "not a JSON Schema: properties.n.type cannot be 'whole'"),
        ({"minimum": "1"}, "minimum cannot be '1': .* not of type .number"),
        ('{\r\n"title": "é",\r\n// no comments\r\n}', r"not JSON: .*\(line 3\)"),
        ({"properties": 7}, "malformed"),
        ({"$ref": "#/title", "title": "t"}, "where a schema should"),
        ([], "is an object"),
        ({"pattern": "(a)\\1"}, "refer back"),
        ({"$ref": "#"}, "circle"),
        ({"not": {"$ref": "#"}}, "circle"),
        ({"$dynamicRef": "#a"}, "not supported"),
        ({"allOf": [{"pattern": "a"}] * 201}, "at most 200 patterns"),
    ],
)
def test_a_bad_schema_is_refused(typed, schema, message):
    with pytest.raises(InvalidSchema, match=message):
        typed.define("JSON", schema)


OLD = json_object(n={"type": "integer", "minimum": 0}, state={"enum": ["a", "b"]})
TREE = json_object(kid={"$ref": "#"})


@pytest.mark.parametrize(
    ("writer", "reader", "problem"),
    [
        (OLD, json_object(n="number", state="string", added="string"), None),
        (OLD, json_object(n=["integer", "null"]), None),
        (OLD, {"oneOf": [{"type": "string"}, OLD]}, None),
        (TREE, json_object(kid={"$ref": "#"}, n="integer"), None),
        (OLD, json_object(n="string"), "#/n: string cannot read integer"),
        (OLD, json_object(n={"exclusiveMinimum": 0}), "tighter minimum"),
        (OLD, json_object(state={"enum": ["a"]}), "fewer values"),
        (OLD, json_object(state={"pattern": "a"}), "pattern"),
        (OLD, OLD | {"required": ["n"]}, "requires 'n'"),
        (OLD, json_object(n={}) | {"additionalProperties": False}, "#/state: the reader forbids"),
        ({"oneOf": [{"type": "string"}, OLD]}, OLD, "object cannot read string"),
    ],
)
def test_a_reader_must_accept_all_that_the_writer_may_send(typed, writer, reader, problem):
    old, new = typed.define("JSON", writer), typed.define("JSON", reader)
    problems = why_unreadable(typed.parsed(new), typed.parsed(old))
    assert problem in problems[0] if problem else problems == []
