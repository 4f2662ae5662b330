"""The examples that need no Spark."""

import asyncio
import json
import sys
import types
from pathlib import Path

from tests.docs.pages import PAGES, Reader, examples
from tests.harness.waiting import eventually

RUN_HERE = "erasure event-sourcing http kafka load-files monitoring pulsar python work-queues"
RUN_ELSEWHERE = """
README cluster first-steps iceberg load-history move-from-kafka recover schemas second-region
security spark spark-write tenants upgrade
"""


def test_no_page_has_examples_that_nothing_runs():
    with_examples = {Path(page).stem for page in PAGES if examples(page)}
    assert with_examples == {*RUN_HERE.split(), *RUN_ELSEWHERE.split()}


def values(client, topic):
    return [record.value for record in client.read(topic)]


def test_python(standalone, client, capsys):
    with Reader("docs/reference/python.md", standalone) as page:
        page.run("import tierlog")
        assert len(capsys.readouterr().out.splitlines()) == 3
        page.names["asyncio"] = asyncio
        page.run("async with", ("...", "break"))
    assert len(values(client, "orders")) == 1003


def test_load_files(standalone, client):
    Path("orders.csv").write_text("customer,total\nada,12\n")
    Path("app.log").write_text("started\n")
    with Reader("docs/guides/load-files.md", standalone) as page:
        printed = page.run("tierlog topic create", ("tail -f", "cat"), ("2026-01", "2020-01"))
        Path("export/city=Oslo").mkdir(parents=True)
        Path("export/city=Oslo/part-0.json").write_text('{"driver":7,"started_at":1234567890}')
        page.run("tierlog topic create trips")
    (trip,) = client.read("trips")
    assert (json.loads(trip.value)["city"], trip.timestamp) == ("Oslo", 1_234_567_890_000)
    assert json.loads(printed.splitlines()[-1])["key"] == "ada"
    assert values(client, "logs") == [b"started"]


def test_erasure(standalone, client):
    client.create_topic("accounts", config={"key.index": "true"})
    client.produce("accounts", b"opened", key=b"acct-1")
    with Reader("docs/guides/erasure.md", standalone) as page:
        page.names["client"] = client
        page.run("erasure =")
        assert "done" in page.run("tierlog erase", (" ID ", f" {page.names['erasure'].id} "))
    assert not values(client, "accounts")


def test_event_sourcing(standalone, client, capsys, monkeypatch):
    with Reader("docs/guides/event-sourcing.md", standalone) as page:
        page.run("import tierlog")
        assert values(client, "accounts") == [b"opened", b"paid", b"closed"]
        page.run("from tierlog import")
        assert {b"sent 5", b"received 5"} < {*values(client, "accounts")}
        standalone.cli("topic", "delete", "accounts")
        assert "closed" in page.run("tierlog topic create")
        assert '"value":"opened"' in page.run("curl")
        assert '"versions"' in page.run("curl")
        monkeypatch.setitem(sys.modules, "guide", module := types.ModuleType("guide"))
        page.names = vars(module)  # The library finds an event's class by its module.
        page.run("from eventsourcing")
        assert capsys.readouterr().out.endswith("30 4\n")
        client.create_topic("payments", partitions=2)
        client.produce("payments", b"paid", key=b"acct-1")
        assert "payments is on" in page.run("tierlog topic alter")


def test_http(standalone, client):
    with Reader("docs/reference/http.md", standalone) as page:
        assert '"value":"paid"' in page.run("curl")


def test_kafka(standalone, client):
    with Reader("docs/reference/kafka.md", standalone) as page:
        read, _, described = page.run("echo hello", (" -G ", " -e -G ")).partition("\n")
    assert read == "hello" and "greetings" in described


def test_pulsar(client):
    with Reader("docs/guides/pulsar.md") as page, page.serve("tierlog standalone"):
        page.run("import pulsar")
        assert page.run("tierlog consume").startswith('{"total": 12}\nNAME')
        page.run("tierlog topic alter")


def test_work_queues(standalone, client):
    with Reader("docs/guides/work-queues.md", standalone) as page:
        page.names |= {"work": (done := []).append}
        page.run("import tierlog", ("timeout=5", "timeout=5 if not work.__self__ else 0"))
        assert done == [b"resize 7.png"]
        client.produce("jobs", b"crop 7.png")
        page.run(
            'with tierlog.Client() as client, client.subscribe("jobs", "workers", prefetch',
            ("timeout=5", "5 if len(work.__self__) < 2 else 0"),
        )
        assert done[1:] == [b"crop 7.png"]
        client.produce("jobs", b"no number")
        page.run(
            'with tierlog.Client() as client, client.subscribe("jobs", "workers", max_',
            ("work(", "int("),
            ("max_deliveries=5", "max_deliveries=1"),
            ("timeout=5", "timeout=1"),
        )
        (letter,) = eventually(lambda: [*client.read("jobs-workers-DLQ")])
        assert dict(letter.headers)["dead-letter-reason"].startswith(b"ValueError")
        assert "Sent 1 dead letter back" in page.run("tierlog subscription redrive")
        client.produce("jobs", b"resize 8.png")
        assert "backlog" in page.run("tierlog topic alter").lower()
        assert "resize 8.png" in page.run("S=")


def test_monitoring(standalone, client):
    with Reader("docs/guides/monitoring.md", standalone) as page:
        printed = page.run("tierlog status")
    assert "No problems." in printed and 'tierlog_ready{role="broker"} 1' in printed
