"""--timestamp-field."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tierlog_cli.input.reading import records_with
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.files import Options
from tierlog_cli.input.text import BadLine
from tierlog_cli.input.timestamps import TimestampOptions

MS = 1_234_567_890_123
OSLO = ZoneInfo("Europe/Oslo")


def times(data, name="in.jsonl", field="at", unit=None, undated=False, notes=None, **spelling):
    if isinstance(data, list):
        data = "\n".join(json.dumps({"at": each}) for each in data)
    options = Options(
        spelling=Spelling(**spelling), timestamps=TimestampOptions(field, unit, undated)
    )
    return [record.timestamp_ms for record in records_with(options, data, name, notes)]


def parquet(column, metadata=None, **options):
    file = io.BytesIO()
    with pq.ParquetWriter(file, pa.schema({"at": column.type}), **options) as writer:
        writer.write_table(pa.table({"at": column}))
        writer.add_key_value_metadata(metadata or {})
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "2009-02-13T23:31:30.123Z",
        "2009-02-13t23:31:30.123999999z",
        "2009-02-14 00:31:30.123+01",
        "2009-02-13 18:01:30,123 -0530",
        "2009-02-13 23:31:30.123 UTC",
        "2009-02-13 23:31:30.123 +0000 UTC",
        "2009-02-14T00:31:30.123+01:00[Europe/Oslo]",
        "20090213T233130.123Z",
    ],
)
def test_a_time_with_a_zone_needs_no_assumption(text):
    notes = []
    assert times([text], zone=OSLO) == times([text], notes=notes) == [MS]
    assert not notes


def test_a_time_without_a_zone_is_utc_and_says_so_once():
    notes, texts = [], ["2009-02-13 23:31:30.123", "2009-07-01"]
    assert times(texts, notes=notes) == [MS, 1_246_406_400_000]
    assert times(texts, notes=notes, zone=OSLO) == [MS - 3_600_000, 1_246_399_200_000]
    assert len(notes) == 1 and "taken as UTC" in notes[0]


@pytest.mark.parametrize("text", ["2024-10-27 02:30", "2024-03-31 02:30"])
def test_a_change_of_the_clocks_is_not_guessed_at(text):
    with pytest.raises(BadLine, match="00:30 or 01:30 UTC: give --clock-change"):
        times([text], zone=OSLO)
    for choice, clock in (("earlier", "00:30"), ("later", "01:30")):
        assert times([text], zone=OSLO, clock_change=choice) == times([f"{text[:10]} {clock}Z"])


@pytest.mark.parametrize(
    ("number", "unit"),
    [
        (MS / 1000, "seconds"),
        (MS, "milliseconds"),
        (f"{MS}", "milliseconds"),
        (MS * 1000 + 999, "microseconds"),
        (MS * 10**6 + 999_999, "nanoseconds"),
    ],
)
def test_a_numbers_size_shows_its_unit(number, unit):
    notes = []
    assert times([number, number], notes=notes) == [MS, MS]
    assert notes == [f"Numbers in 'at' are taken as {unit} since 1970."]


@pytest.mark.parametrize(
    "number", [2009, 39_857.98, 20090213, 2009021323 * 100, 20090213233130, 86_400_000, 4 * 10**9]
)
def test_a_number_that_could_be_something_else_is_refused(number):
    with pytest.raises(BadLine, match="give --timestamp-unit"):
        times([number])


def test_an_option_settles_what_a_number_is():
    assert times([86_400_000, 0], unit="ms") == [86_400_000, 0]
    assert times([20090213, "20090213"], date_format="%Y%m%d") == [1_234_483_200_000] * 2
    with pytest.raises(BadLine, match="years 1970 to 9999"):
        times([MS], unit="s", undated=True)


def test_a_file_does_not_change_its_unit():
    with pytest.raises(BadLine, match=r"line 2: .* unlikely to be in milliseconds"):
        times([MS, MS // 1000])


@pytest.mark.parametrize(
    "line", ["{}", '{"at": null}', '{"at": "NaT"}', '{"at": 0}', '{"at": "1969-12-31T00:00Z"}']
)
def test_a_record_is_dated_now_only_if_that_is_allowed(line):
    with pytest.raises(BadLine, match="--allow-undated"):
        times(line)
    assert times(line, undated=True) == [None]


@pytest.mark.parametrize(
    "value", [True, [1], {}, "soon", "01/02/2009", "2009-02-30", "2009-02-13 12:00 EST", "1e999"]
)
def test_what_is_no_time_stops_the_load_even_so(value):
    with pytest.raises(BadLine, match="in the field 'at'"):
        times([value], undated=True)


def test_a_column_may_be_spelt_in_another_way_but_must_be_there():
    data = f"n,Started At\n1,{MS}\n"
    assert times(data, "in.csv", "started_at") == [MS]
    with pytest.raises(BadLine, match=r"no timestamp field 'start' among: 'n', 'Started At'$"):
        times(data, "in.csv", "start", undated=True)


def test_a_dot_leads_into_an_object_unless_a_name_has_it():
    lines = f'{{"a": {{"$date": {MS}}}}}\n{{"a.$date": {MS + 1}, "a": {{"$date": 1}}}}'
    assert times(lines, field="a.$date") == [MS, MS + 1]
    assert times(parquet(pa.array([{"b": MS}])), "in.parquet", "at.b") == [MS]


def test_csv_and_parquet_have_times_too():
    assert times("At;n\n13.02.2009 23:31;a\n", "in.csv", date_format="%d.%m.%Y %H:%M") == [
        MS - 30_123
    ]
    for column in (
        pa.array([MS * 10**6], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([Decimal(MS) / 1000]),
        pa.array([float(MS)]),
    ):
        assert times(parquet(column), "in.parquet", zone=OSLO) == [MS]


def test_the_times_that_spark_writes_are_instants():
    column = pa.array([{"n": [1], "b": datetime.fromtimestamp(MS // 1000, UTC)}])
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    data = parquet(column, {"org.apache.spark.version": "4.0.0"}, **old)
    assert times(data, "in.parquet", "at.b", zone=OSLO) == [MS - 123]
