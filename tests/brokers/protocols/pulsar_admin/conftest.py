import uuid

import pytest
import urllib3

from tests.harness.cluster import Standalone
from tests.harness.pulsar import pulsar_client


class Admin:
    """Pulsar's routes, in a namespace of the test's own."""

    def __init__(self, server):
        self.server, self.namespace = server, f"public/{uuid.uuid4().hex[:12]}"
        self.on_namespace("PUT")

    def request(self, method, path, body=None):
        url = self.server.http_url + (path if path.startswith("/") else f"/admin/v2/{path}")
        return urllib3.request(method, url, json=body, timeout=60, retries=False)

    def do(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.status < 300, (reply.status, reply.data)
        return reply.json() if reply.data else None

    def refusal(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.status >= 400, reply.data
        return f"{reply.status} {reply.json()['reason']}"

    def on_namespace(self, method, rest="", body=None):
        return self.do(method, f"namespaces/{self.namespace}{rest}", body)

    def on(self, method, rest, body=None):
        return self.do(method, self.path(rest), body)

    def refused(self, method, rest, body=None):
        return self.refusal(method, self.path(rest), body)

    def native(self, method, path, body=None):
        return self.do(method, f"/v1/{path}?namespace={self.namespace}", body)

    def path(self, rest):
        return f"persistent/{self.namespace}/{rest}".rstrip("/")

    def name(self, topic):
        return f"persistent://{self.namespace}/{topic}"

    def backlog(self, topic, subscription="s"):
        return self.on("GET", f"{topic}/stats")["subscriptions"][subscription]["msgBacklog"]


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("pulsar-admin"), pulsar=True) as running:
        yield running


@pytest.fixture
def admin(server):
    return Admin(server)


@pytest.fixture
def client(server):
    with pulsar_client(server.pulsar_url) as connected:
        yield connected
