import random

import pyarrow as pa
import pytest

from tests.tierlog.schemas.samples import framed, json_object, text, values_batch
from tierlog.schemas.convert import Converter
from tierlog.schemas.errors import Misfit
from tierlog.schemas.json_schema.bulk import BulkParser
from tierlog.schemas.records import RecordConverter

SCHEMA = json_object(
    n="integer",
    x="number",
    s="string",
    ok="boolean",
    at={"type": "string", "format": "date-time"},
    day={"type": "string", "format": "date"},
    list={"type": "array", "items": json_object(at={"type": "string", "format": "date-time"})},
)
TIMES = [
    '"2025-01-31T08:00:00Z"', '"2025-01-31T08:00:00.123456789-03:30"', '"2025-01-31 08:00:00z"',
    '"0000-01-01T00:00:00Z"', '"0001-01-01T00:00:00+01:00"', '"2025-02-30T00:00:00Z"',
    '"2025-01-31T24:00:00Z"', '"2016-12-31T23:59:60Z"', '"2025-01-31T08:00:00+24:00"',
    '"2025-01-31T08:00:00+01:60"', '"2025-01-31T08:00Z"', '"2025-01-31"', '"2025-13-01"',
    '"0000-01-01"', '"2025-01-31\\n"',
]  # fmt: skip
ATOMS = [
    "1", "-0", "1.0", "1e2", "0.1", "1e999", "1e-999", "9007199254740993", "9223372036854775808",
    "NaN", "Infinity", "01", "true", "null", '""', '"1"', '"\\ud800"', '"\\u0000é"', "[]", "{}",
    "[null]", '[{"at":null},{}]', *TIMES, *(f'[{{"at":{time}}}]' for time in TIMES),
]  # fmt: skip


def one_by_one(typed, values):
    converter, rows = RecordConverter(typed.schema), []
    for value in values:
        try:
            rows.append(None if value is None else converter.convert(value)[0])
        except Misfit:
            rows.append(None)
    return pa.array(rows, typed.schema.fields()[0].type)


def test_the_fast_path_agrees_with_the_slow_one_or_declines(typed):
    typed.add("JSON", SCHEMA)
    parser, taken = BulkParser(typed.columns.data), 0
    for name in [*SCHEMA["properties"], "undeclared"]:
        for atom in ATOMS:
            values = [b"{}\r\n", f'{{\n"{name}": {atom}}}'.encode()]
            fast = parser.parse(pa.array(values, pa.binary()))
            if fast is not None:
                taken += 1
                assert fast.equals(one_by_one(typed, values)), values
    assert taken > 80


@pytest.mark.parametrize(
    "values",
    [
        [b'{"n":1}{"n":2}', b""],
        [b'{"n":1}\n{"n":2}', b'{"u":', b'{"n":3}}'],
        [b'{"n":1} {"u":[{}', b"{}]}"],
        [b'{"n":1} {"s":"}', b'{"}'],
    ],
)
def test_no_row_takes_its_data_from_another_record(typed, values):
    typed.add("JSON", SCHEMA)
    assert typed.batch(*values)["data"].null_count == len(values)


@pytest.mark.parametrize("frame", [False, True])
def test_odd_values_among_many_leave_the_others_in_their_places(typed, frame):
    schema_id, rng = typed.add("JSON", SCHEMA), random.Random(2)
    values = [text({"n": n, "list": [{"at": "2025-01-31T08:00:00Z"}]}) for n in range(3000)]
    values = [framed(schema_id, value) for value in values] if frame else values
    for odd in (None, None, None, b"oops", b'{"n": 1.0}'):
        values[rng.randrange(len(values))] = odd
    rows = Converter(typed.schema).add_columns(values_batch(values).slice(1))
    assert rows["data"].equals(one_by_one(typed, values[1:]))
    assert len(rows["data_error"].drop_null()) == 1


def test_ordinary_json_never_runs_python_for_each_record(typed, monkeypatch):
    schema_id = typed.add("JSON", SCHEMA)
    monkeypatch.delattr(RecordConverter, "convert")
    value = text({"n": 1, "at": "2025-01-31T08:00:00Z"})
    for values in ([value, None] * 600, [framed(schema_id, value)] * 600):
        assert typed.data(*values)[0]["n"] == 1
