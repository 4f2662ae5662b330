"""The guides that start or stop servers of their own."""

import re
from pathlib import Path

import pytest

import tierlog
from tests.docs.pages import Reader
from tests.harness.cluster import Standalone

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_first_steps(capsys):
    with Reader("docs/guides/first-steps.md") as page:
        with page.serve("tierlog standalone"):
            assert page.run("tierlog topic create").count('"city"') == 2
            page.run("from confluent_kafka")
            assert capsys.readouterr().out.count('"city"') == 3
            printed = page.run("tierlog topic offload")
            hot_and_end = re.findall(r"^\d +\d+ +0 +(\d) +(\d)", printed, re.M)
            assert [hot == end for hot, end in hot_and_end] == [True, True]
            assert printed.count('"city"') == 3
        assert re.search(r"Oslo\W+2", page.run("tierlog sql"))


def test_cluster_and_upgrade():
    with Reader("docs/guides/cluster.md") as page, page.serve("tierlog cluster") as cluster:
        [pid] = re.findall(r"^broker-0 +(\d+)", cluster.log, re.M)
        assert "\npaid\n" in page.run("export", ("PID", pid))
        with Reader("docs/guides/upgrade.md") as upgrade:
            etcd = ("etcd://etcd-1:2379", re.search(r"etcd://[\d.:]+", cluster.log)[0])
            assert "already has format" in upgrade.run("tierlog upgrade", etcd)


def test_recover(tmp_path, monkeypatch):
    server = Standalone(tmp_path)
    monkeypatch.setenv("TIERLOG_URL", server.http_url)
    metadata = server.data_dir / "metadata.db"
    with Reader("docs/guides/recover.md", server) as page:
        with server, tierlog.Client() as client:
            client.create_topic("orders")
            client.produce("orders", b"cold")
            server.cli("topic", "delete", "orders")
            page.run("tierlog topic list")
            server.cli("topic", "offload", "orders", "--evict")
            client.produce("orders", b"hot")
            assert "1 record" in page.run("tierlog verify")
            server.stop()
        [manifest] = Path(server.store_url).rglob("manifest.json")
        manifest.unlink()
        etcd = ("etcd://etcd-1:2379", f"sqlite://{metadata}")
        assert "rebuilt 1" in page.run("tierlog store rebuild", etcd)
        metadata.unlink()
        report = page.run("tierlog restore", ("data/standalone", str(server.data_dir)))
        assert "No acknowledged record is lost" in report
    with server:
        assert server.cli("consume", "orders", "--until-end").stdout == "cold\nhot\n"
