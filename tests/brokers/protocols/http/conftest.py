import pytest

from tests.brokers.protocols.http.api import Api


@pytest.fixture(scope="module")
def api(standalone):
    return Api(standalone.http_url)
