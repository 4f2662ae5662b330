"""The examples of the pages that use Spark."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.docs.pages import Reader
from tests.harness.waiting import eventually

ORDER = {"type": "object", "properties": {"city": {"type": "string"}, "cents": {"type": "integer"}}}


@pytest.fixture
def spark(spark, monkeypatch):
    """`tiered.session` would change the settings of the session that all tests share."""
    monkeypatch.setattr("spark_tiered_reader.session", lambda store: spark)
    return spark


def write_orders(standalone, client):
    client.create_topic("orders")
    client.produce("orders", b'{"city": "Oslo", "cents": 1200}', key=b"ada")
    standalone.cli("topic", "offload", "orders")
    Path("order.json").write_text(json.dumps(ORDER))


def test_readme(standalone, client, spark, capsys):
    with Reader("README.md", standalone) as page:
        page.skip("make demo")  # Each is tested in tests/tierlog_cli.
        page.skip(".venv/bin/tierlog standalone")
        page.run("from confluent_kafka")
        page.run("import spark_tiered_reader")
    assert "|        0|    1|" in capsys.readouterr().out


@pytest.mark.long
def test_spark(standalone, client, spark):
    write_orders(standalone, client)
    written = datetime.now(UTC)
    for topic in ("accounts", "copy", "totals"):
        client.create_topic(topic)
    standalone.cli("schema", "add", "orders", "order.json")
    standalone.cli("schema", "apply", "orders")
    with Reader("docs/guides/spark.md", standalone) as page:
        page.run("import spark_tiered_reader")
        assert [page.names[name].count() for name in ("everything", "accounts")] == [1, 0]
        assert "1200" in page.run("tierlog sql")
        standalone.cli("topic", "offload", "orders")
        page.names |= {"saved": "{}", "midnight": written}
        page.run("import json")
        assert page.names["day"].count() == 1
        assert json.loads(page.names["saved"])["start_offsets"] == {"0": 1}
        page.run("stream =")
    names = page.names
    with Reader("docs/guides/spark-write.md", standalone) as page:
        page.names |= names
        counts = page.names["stream"].groupBy("key").count()
        page.names["totals"] = counts.selectExpr("key", "string(count) AS value")
        page.run("tiered.write", ("s3a://bucket", str(Path.cwd())))
        try:
            assert [record.key for record in client.read("copy")] == [b"ada"]
            assert eventually(lambda: [record.value for record in client.read("totals")]) == [b"1"]
        finally:
            page.names["query"].stop()
        page.run("doubled =")
        assert json.loads(list(client.read("orders"))[-1].value[5:])["cents"] == 2400


@pytest.mark.long
def test_load_history(standalone, client, spark, capsys):
    client.create_topic("orders")
    Path("order.json").write_text(json.dumps(ORDER))
    standalone.cli("schema", "add", "orders", "order.json")
    old = spark.sql("SELECT 7 customer, 'Oslo' city, 1200 cents, timestamp('2009-01-01') placed")
    old.write.parquet(folder := str(Path("old-orders").absolute()))
    with Reader("docs/guides/load-history.md", standalone) as page:
        page.run("import spark_tiered_reader", ("old-orders", folder))
    (record,) = client.read("orders")
    assert (record.key, record.timestamp) == (b"7", 1_230_768_000_000)
    assert b'"Oslo"' in record.value
    assert capsys.readouterr().out == "1\n"


@pytest.mark.long
def test_schemas(standalone, client):
    write_orders(standalone, client)
    with Reader("docs/guides/schemas.md", standalone) as page:
        assert "1200" in page.run("tierlog schema add")
        standalone.cli("topic", "create", "guessed")
        client.produce("guessed", b'{"cents": 1}')
        assert '"integer"' in page.run("tierlog schema infer", ("orders", "guessed"))
        page.names["schema_text"] = '"string"'
        page.run("from confluent_kafka")
        assert "orders-value" in page.names["registry"].get_subjects()
        page.run("tierlog topic alter")
        assert standalone.cli("produce", "orders", input="no JSON\n", check=False).returncode == 1
        page.run("registry=")
        assert page.names["registry"].get_version("visits-value", 3).schema_id == 812


def test_iceberg(standalone, client):
    write_orders(standalone, client)
    standalone.cli("schema", "add", "orders", "order.json")
    client.produce_many("orders", [b'{"city": "Lima"}'] * 100)
    with Reader("docs/guides/iceberg.md", standalone) as page:
        page.run("tierlog topic alter")
        standalone.cli("topic", "offload", "orders")
        page.run("import polars")
        assert page.names["latest"].item() == 100
        assert page.names["rows"]["offset"].to_pylist() == [100]
