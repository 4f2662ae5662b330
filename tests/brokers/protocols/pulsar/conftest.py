import uuid

import pytest

from tests.harness.cluster import Standalone
from tests.harness.pulsar import pulsar_client
from tierlog import Client


@pytest.fixture(scope="package")
def pulsar_server(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("pulsar"), pulsar=True) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def url(pulsar_server):
    return pulsar_server.pulsar_url


@pytest.fixture
def client(url):
    with pulsar_client(url) as client:
        yield client


@pytest.fixture
def native(pulsar_server):
    with Client(pulsar_server.http_url) as client:
        yield client


@pytest.fixture
def topic():
    return f"t-{uuid.uuid4().hex[:8]}"
