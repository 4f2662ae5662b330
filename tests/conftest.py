import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.cluster import Standalone
from tests.harness.etcd import Etcd
from tests.harness.processes import TOOLS
from tests.harness.s3 import S3Server, isolate_environment
from tests.harness.spark import spark  # noqa: F401

isolate_environment()
os.environ["PATH"] += f"{os.pathsep}{TOOLS / 'bin'}"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give each worker whole files, or all the files that share one server."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            shared = (name for name in ("spark", "pulsar_server") if name in item.fixturenames)
            group = next(shared, item.nodeid.partition("::")[0])
            item.add_marker(pytest.mark.xdist_group(group.replace(os.sep, ".")))


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """`tierlog produce` keeps its checkpoints there, and else in the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def etcd_server(tmp_path_factory):
    """Shared. A test that breaks etcd starts an Etcd of its own."""
    with Etcd(tmp_path_factory.mktemp("etcd")) as server:
        yield server


@pytest.fixture
def etcd(etcd_server):
    """The URL of an empty metadata store."""
    return f"{etcd_server.url}/{uuid.uuid4().hex}"


@pytest.fixture
def lone_etcd(tmp_path):
    """The same in an etcd of its own. One that holds other keys is never compacted."""
    with Etcd(tmp_path) as server:
        yield server.url


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URL of an empty store. The environment points AWS clients at it."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    return s3_server.new_store()


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    """`tierlog standalone` as a process, shared by the tests of a file."""
    with Standalone(tmp_path_factory.mktemp("standalone")) as server:
        yield server
