"""Proposed schemas, and the text cells that they name."""

from datetime import UTC, date, datetime

import jsonschema
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tierlog.schemas.samples import Typed, json_object, text
from tierlog.schemas.json_schema.bulk import bulk_parser
from tierlog.schemas.json_schema.infer import infer_schema
from tierlog.schemas.records import RecordConverter
from tierlog.schemas.text_cells import TITLES

NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)
CELLS = [
    "", "NA", "-", "0", "-0", "7", "-7", "007", "+7", " 7", "7\n", "1.50", ".5", "1e3", "1e999",
    "9007199254740993", "9223372036854775808", "inf", "TRUE", "false", "fal\u017fe", "\u0667",
    "2024-01-02", "0000-01-02", "2024-02-30", "2024-01-02 12:00", "2024-01-02T12:00:00Z",
    "2024-01-02 13:00:00.5+01", "2024-01-02T13:00-0330", "2024-01-02T12:00:00.123456789Z",
    "2024-01-02T23:59:60Z", "2024-01-02T24:00:00Z", "2024-01-02T12:00:00 UTC", "text",
]  # fmt: skip
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.sampled_from(CELLS),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "A", "a.b", "", "7", "$ref"]), inner, max_size=3)
    ),
    max_leaves=8,
)
TABLES = st.lists(st.fixed_dictionaries({"a": st.sampled_from(CELLS)}), min_size=1, max_size=3)


def columns(values, note=print):
    """Every value must be valid for another validator too, and must convert without an error."""
    schema, typed = infer_schema(values, note), Typed()
    typed.add("JSON", schema)
    validator = jsonschema.Draft7Validator(schema, format_checker=jsonschema.FormatChecker())
    strict = RecordConverter(typed.schema, strict=True)
    for value in values:
        validator.validate(value)
        assert strict.convert(text(value))[2] is None
    return typed.batch(*map(text, values))["data"]


@settings(max_examples=100)
@given(st.lists(JSON, min_size=1, max_size=4) | TABLES)
def test_a_proposal_fits_whatever_it_was_made_from(values):
    assert len(columns(values)) == len(values)


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["7", "", "NA"], [7, None, None]),
        (["7", "1.50"], [7.0, 1.5]),
        (["TRUE", "false"], [True, False]),
        (["2024-01-02", ""], [date(2024, 1, 2), None]),
        (["2024-01-02 13:00:00+01"], [NOON]),
        (["2024-01-02 12:00"], [NOON.replace(tzinfo=None)]),
        *(
            (texts, texts)
            for texts in (
                ["10115", "01067"],
                ["+4722334455"],
                ["9223372036854775808"],
                ["NA", ""],
                ["2024-01-02 12:00", "2024-01-02T12:00:00Z"],
            )
        ),
    ],
)
def test_the_text_of_a_table_gets_the_type_that_it_spells(cells, wanted):
    found = columns([{"a": cell} for cell in cells]).field("a").to_pylist()
    assert found == wanted and type(found[0]) is type(wanted[0])


def test_json_keeps_its_own_types():
    notes = []
    first = {"n": 1, "x": 1, "id": "7", "at": "2024-01-02T12:00:00Z", "never": None, "big": 2**64}
    second = {"n": None, "x": 0.5, "items": [{"sku": "a"}], "by_day": {"2024-01-02": 3}}
    data = columns([first, second], notes.append)
    names = ["n", "x", "id", "at", "big", "items", "by_day"]
    assert [field.name for field in data.type] == names
    assert [[row[name] for name in names] for row in data.to_pylist()] == [
        [1, 1.0, "7", NOON, "18446744073709551616", None, None],
        [None, 0.5, None, None, None, [{"sku": "a"}], [("2024-01-02", 3)]],
    ]
    assert [note.split()[0] for note in notes] == ["'big'", "'never'"]


def test_names_that_are_data_make_a_map_and_too_many_others_are_left_out():
    data = columns([{"scores": {f"user{n}": n}} for n in range(200)])
    assert pa.types.is_map(data.type.field("scores").type)
    notes, wide = [], {f"c{n}": n for n in range(2500)}
    assert columns([wide], notes.append).type.num_fields == 1499
    assert "1,001 more fields" in notes[0]


def test_a_deep_value_stays_within_the_limits_of_a_schema():
    value = 1
    for _ in range(25):
        value = {"a": [value, 1]}
    assert len(columns([value])) == 1


def cell(kind):
    return json_object(a={"type": "string", "title": TITLES[kind]})


@pytest.mark.parametrize("kind", TITLES)
def test_cells_convert_in_bulk_as_they_do_alone(typed, kind):
    own = typed.parsed(typed.add("JSON", cell(kind))).events[0].shape
    schema, taken = typed.schema, 0
    parser, alone = bulk_parser(schema.columns.data, own), RecordConverter(schema)
    for value in (text({"a": each}) for each in CELLS):
        row, _, error = alone.convert(value)
        found = parser.parse(pa.array([value]))
        assert found is None if error else found.equals(pa.array([row], found.type)), value
        taken += not error
    assert taken > 3, "only the missing values were taken"


@pytest.mark.parametrize("kinds", [("long", "double"), ("double", "long")])
def test_whole_numbers_share_a_column_with_others(typed, kinds):
    for kind in kinds:
        typed.add("JSON", cell(kind))
    assert typed.data(text({"a": "7"}), text({"a": "0.5"})) == [{"a": 7.0}, {"a": 0.5}]
