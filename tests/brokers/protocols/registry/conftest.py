import uuid

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from tests.harness.cluster import Standalone


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("registry"), flags=("--grace-seconds", 1)) as running:
        yield running


@pytest.fixture
def topic():
    return f"topic-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def registry(server):
    with SchemaRegistryClient({"url": f"{server.http_url}/registry"}) as client:
        yield client


@pytest.fixture
def empty_registry(server):
    """An empty namespace, through a client that caches nothing between calls."""
    url = f"{server.http_url}/registry/namespaces/tests/{uuid.uuid4().hex}"

    class Uncached:
        path = url.removeprefix(server.http_url)

        def __getattr__(self, name):
            client.clear_caches()
            return getattr(client, name)

    with SchemaRegistryClient({"url": url}) as client:
        yield Uncached()
