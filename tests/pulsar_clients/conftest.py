import secrets

import pytest

from tests.pulsar_clients.agents import CLIENTS, Agent
from tests.pulsar_clients.servers import ApachePulsar, Tierlog

SERVERS = {"tierlog": Tierlog, "apache": ApachePulsar}


@pytest.fixture(scope="package")
def started(tmp_path_factory):
    """Starts a server or an agent when it is first asked for, and keeps it for the other tests."""
    found = {}

    def get(name):
        if name in SERVERS and name not in found:
            found[name] = SERVERS[name](tmp_path_factory.mktemp(name))
            found[name].start()
        elif name in CLIENTS and not (name in found and found[name].running):
            found[name] = Agent(name, tmp_path_factory.mktemp(name))
        return found[name]

    yield get
    for each in found.values():
        each.kill()


@pytest.fixture(params=SERVERS)
def server(request, started):
    return started(request.param)


@pytest.fixture(params=CLIENTS)
def agent(request, started):
    return started(request.param)


@pytest.fixture
def connect(agent):
    clients = []

    def open_client(url, **options):
        clients.append(agent.connect(url, **options))
        return clients[-1]

    yield open_client
    for client in clients if agent.running else ():
        client.close()


@pytest.fixture
def client(server, connect):
    return connect(server.url)


@pytest.fixture
def topic():
    return f"persistent://public/default/t{secrets.token_hex(5)}"
