import pytest

import tierlog
from tests.brokers.protocols.http.api import Api


@pytest.fixture
def client(standalone, tmp_path, monkeypatch):
    """Of a server with no topics, which is also the default one of commands and other clients."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TIERLOG_URL", standalone.http_url)
    api = Api(standalone.http_url)
    for topic in api("GET", "/v1/topics").body["topics"]:
        api("DELETE", f"/v1/topics/{topic['name']}")
    with tierlog.Client(standalone.http_url) as client:
        yield client
