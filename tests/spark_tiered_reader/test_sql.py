import csv
import io
import json

import pytest
from pyspark.errors import AnalysisException

import spark_tiered_reader as tiered
from spark_tiered_reader.tables import query_topics
from tests.harness.processes import run_tierlog
from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.stores import StoredTopic
from tests.tierlog.cold.building import fold_manifest
from tierlog.errors import Invalid, NotFound
from tierlog_cli.commands.sql import TABLE_ROWS_MAX, print_result

ODD_VALUES = r"""
    SELECT 'a,"b"\r\e' AS text, x'ff' AS raw, binary('é') AS utf8, null AS nothing, 1.50 AS price,
    timestamp'2026-11-01 06:30:00Z' AS at,
    map(1, array(named_struct('day', date'2026-01-02'))) AS m,
    double('inf') AS far
""".replace(r"\e", "\x1b")


@pytest.fixture
def query(spark, tmp_path):
    session = spark.newSession()
    return lambda text: query_topics(session, text, store=tmp_path)


def test_only_the_topics_that_a_query_names_are_opened(query, tmp_path):
    StoredTopic(tmp_path, "orders").fill(range(5))
    StoredTopic(tmp_path, "shop.refunds-eu").fill(range(3, 9))
    joined = """
        WITH late AS (SELECT * FROM orders WHERE offset > 0)
        SELECT count(*) AS Orders FROM late JOIN `shop.refunds-eu` USING (key)
    """
    assert query(joined).collect() == [(2,)]
    with pytest.raises(NotFound, match="no topic 'absent'"):
        query("SELECT * FROM absent")
    with pytest.raises(NotFound, match=r"write `shop\.refunds`"):
        query("SELECT * FROM shop.refunds")
    with pytest.raises(AnalysisException, match="UNRESOLVED_COLUMN"):
        query("SELECT colour FROM orders")


@pytest.mark.parametrize(
    ("where", "files"),
    [
        ("offset >= 20 AND partition = 0", 2),
        ("partition = 1", 1),
        ("`offset` IN (3, 35) OR 19 = offset", 4),
        ("timestamp >= '1970-01-01 00:00:00.029Z' AND timestamp < timestamp_millis(30)", 1),
        ("arrival > now() - INTERVAL 1 DAY", 0),
        ("offset < 5 OR key = binary('key 35')", 5),
        ("NOT offset < 30", 1),
        ("offset > 5 + (SELECT max(offset) FROM orders WHERE partition = 1)", 5),
    ],
)
def test_a_filter_leaves_out_files_and_no_row(query, spark, tmp_path, where, files):
    topic = StoredTopic(tmp_path, partitions=2)
    topic.fill(*(range(first, first + 10) for first in range(0, 40, 10)))
    topic.fill(range(10), number=1)
    fold_manifest(topic.backend, topic.partition())
    text = f"SELECT partition, offset FROM orders WHERE {where}"
    found = query(text)
    assert len(found.inputFiles()) == files
    session = spark.newSession()
    tiered.read(session, "orders", store=tmp_path).createOrReplaceTempView("orders")
    assert sorted(found.collect()) == sorted(session.sql(text).collect())


def test_a_filter_above_a_limit_or_on_a_renamed_column_leaves_out_nothing(query, tmp_path):
    StoredTopic(tmp_path).fill(range(10), range(10, 20))
    first = "SELECT offset FROM (SELECT * FROM orders ORDER BY offset LIMIT 11) WHERE offset >= 10"
    assert query(first).collect() == [(10,)]
    turned = "SELECT * FROM (SELECT 19 - offset AS offset FROM orders) WHERE offset = 0"
    assert query(turned).collect() == [(0,)]


def test_topics_that_differ_only_in_case_are_not_confused(query, tmp_path):
    StoredTopic(tmp_path, "twin").fill(range(2))
    StoredTopic(tmp_path, "Twin").fill(range(3))
    with pytest.raises(Invalid, match="cannot tell"):
        query("SELECT * FROM twin, Twin")


def test_each_format_keeps_odd_values(spark, capsys):
    def printed(form):
        print_result(spark.sql(ODD_VALUES), form)
        return capsys.readouterr().out

    row = {
        "text": 'a,"b"\r\x1b',
        "raw": {"base64": "/w=="},
        "utf8": "é",
        "nothing": None,
        "price": 1.5,
        "at": "2026-11-01T06:30:00Z",
        "m": {"1": [{"day": "2026-01-02"}]},
        "far": "inf",
    }
    assert json.loads(printed("json")) == row
    as_text = {"raw": '{"base64":"/w=="}', "price": "1.50", "m": '{"1":[{"day":"2026-01-02"}]}'}
    lines = csv.DictReader(io.StringIO(printed("csv"), newline=""))
    assert list(lines) == [{**row, **as_text, "nothing": ""}]
    assert printed("table").splitlines()[1].startswith(r'a,"b"\r\x1b  {"base64":"/w=="}  é')


def test_times_past_the_years_of_python_are_printed(spark, capsys):
    far = """
        SELECT timestamp'0001-01-01 00:00:00+01:00' AS early, timestamp_micros(1) AS fine,
        array(named_struct('at', timestamp_micros(9223372036854775807))) AS late,
        map(date_from_unix_date(2147483647), timestamp_ntz'-0044-03-15 12:00:00.5') AS ides,
        interval 14 months AS span
    """
    print_result(spark.sql(far), "json")
    assert json.loads(capsys.readouterr().out) == {
        "early": "0000-12-31T23:00:00Z",
        "fine": "1970-01-01T00:00:00.000001Z",
        "late": [{"at": "+294247-01-10T04:00:54.775807Z"}],
        "ides": {"+5881580-07-11": "-0044-03-15T12:00:00.500000"},
        "span": "INTERVAL '14' MONTH",
    }


def test_csv_has_no_formulas_and_json_stays_exact(spark, capsys):
    texts = ["=1+1", "+1", "-2", "@SUM(A1)", " =1", "\t1", "\r=1"]
    columns = ", ".join(f"'{text}' AS t{number}" for number, text in enumerate(texts))
    result = spark.sql(f"""
        SELECT {columns}, binary('=A1') AS `=name`, 'a=b' AS plain, -2 AS whole, -1.5d AS real,
        -0.00000001 AS small
    """)
    print_result(result, "csv")
    names, cells = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert "'=name" in names
    assert cells == [*(f"'{text}" for text in texts), "'=A1", "a=b", "-2", "-1.5", "-0.00000001"]
    print_result(result, "json")
    values = list(json.loads(capsys.readouterr().out).values())
    assert values == [*texts, "=A1", "a=b", -2, -1.5, -1e-8]


def test_a_long_table_says_that_it_is_cut(spark, capsys):
    print_result(spark.range(TABLE_ROWS_MAX + 1), "table")
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 1 + TABLE_ROWS_MAX
    assert "--format csv" in printed.err


def run_sql(server, *arguments, **options):
    return run_tierlog("sql", "--store", server.store_url, *arguments, seconds=250, **options)


@pytest.mark.xdist_group("spark")
@pytest.mark.long
def test_the_command_prints_only_the_result_and_leaves_no_files(server, tmp_path):
    topic = LiveTopic(server)
    topic.produce([1, 2])
    topic.offload()
    topic.produce([4])
    text = f"SELECT sum(int(string(value))) AS total FROM `{topic.name}`"
    done = run_sql(server, "--tail", topic.url, "--format", "json", text, cwd=tmp_path)
    assert done.stdout == '{"total":7}\n'
    assert "Exception" not in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SELEC 1", "[PARSE_SYNTAX_ERROR]"),
        ("SELECT * FROM absent", "there is no topic 'absent'"),
        ("SELECT 1 / id FROM range(1)", "[DIVIDE_BY_ZERO]"),
    ],
)
def test_a_failed_query_ends_with_one_line(server, text, cause):
    done = run_sql(server, "--format", "json", text, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith(f"Error: {cause}")
    assert "Traceback" not in done.stderr
