"""Pulsar's own admin clients. Each program checks what it gets, and fails if that is wrong."""

import json
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.brokers.protocols.pulsar_admin.conftest import Admin
from tests.client_suites.go_tests import go
from tests.clients.jvm import QUICK_START
from tests.harness.iceberg import open_table
from tests.harness.jars import classpath
from tests.harness.processes import program

pytestmark = pytest.mark.long
GO_MODULE = "github.com/apache/pulsar-client-go@v0.20.0"
HERE = Path(__file__).parent


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]


def only_row(server, namespace, topic):
    admin = Admin(server)
    admin.namespace = namespace
    admin.native("POST", f"topics/{topic}/offload", {})
    table = open_table(admin.native("GET", f"topics/{topic}")["iceberg"])
    (row,) = table.scan().to_arrow().to_pylist()
    assert row["data_error"] is None
    return row["data"]


def test_javas_admin_client_and_the_columns_of_its_schemas(server):
    java = [program("java"), *QUICK_START, "-cp", classpath("pulsar")]
    run(*java, HERE / "Everyday.java", server.http_url)
    data = partial(only_row, server, "acme/shop")
    order = {"number": 7, "city": "Oslo", "color": "GREEN", "prices": [2.5], "total": "1.50"}
    assert data("avro") == data("json") == data("pair") == order
    for topic, kind in (("native", "TYPE_STRING"), ("protobuf", 9)):
        field = data(topic)
        assert (field["name"], field["number"], field["kind"]) == ("city", 3, kind)
        assert (field["packed"], field["options"]) == (False, [])


def test_gos_admin_client_and_the_columns_of_its_schemas(server, tmp_path):
    module = json.loads(go("mod", "download", "-json", GO_MODULE, cwd=tmp_path))["Dir"]
    go("build", "-o", tmp_path / "everyday", HERE / "everyday.go", cwd=module)
    run(tmp_path / "everyday", server.http_url)
    data = partial(only_row, server, "gophers/shop")
    assert data("avro") == data("json") == {"number": 7}
    assert data("native")["name"] == "buy"
