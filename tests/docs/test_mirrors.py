"""The guides on mirrors. A tierlog stands in for Kafka."""

from pathlib import Path

import pytest

import tierlog
from tests.docs.pages import Reader
from tests.harness.cluster import Standalone
from tests.harness.waiting import eventually

pytestmark = pytest.mark.long


@pytest.fixture
def source(tmp_path):
    with Standalone(tmp_path / "source") as server:
        server.cli("topic", "create", "orders")
        server.cli("produce", "orders", input="first\n")
        yield server


def values(client):
    return [record.value for record in client.read("orders")]


def test_move_from_kafka(standalone, client, source):
    with Reader("docs/guides/move-from-kafka.md", standalone) as page:
        address = ("kafka-1:9092,kafka-2:9092", source.kafka_address)
        assert "copies 1 topic" in page.run("tierlog mirror create", address)
        page.run("tierlog mirror promote")
    client.produce("orders", b"second")
    assert values(client) == [b"first", b"second"]


def test_second_region(standalone, client, source):
    Path("east.properties").write_text("token=unused\n")
    with Reader("docs/guides/second-region.md", standalone) as page:
        page.run("tierlog mirror create", ("https://east:8443", source.http_url))
        eventually(lambda: values(client), ignoring=tierlog.NotFound)
        source.kill()
        assert "may be missing" in page.run("tierlog mirror promote")
    standalone.cli("mirror", "delete", "east")
