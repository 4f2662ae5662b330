import pytest

from tests.harness.cluster import Standalone


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Its clock is in a third time zone, beside those of the JVM and the session."""
    server = Standalone(tmp_path_factory.mktemp("server"))
    server.env = {"TZ": "Asia/Kathmandu"}
    with server:
        yield server
