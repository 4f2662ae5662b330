import pytest

from tests.clients.apache import ApacheKafka


@pytest.fixture(scope="module", params=["tierlog", pytest.param("apache", marks=pytest.mark.long)])
def server(request, tmp_path_factory):
    """tierlog, and in a long run also Apache Kafka, which must pass the very same test."""
    if request.param == "tierlog":
        yield request.getfixturevalue("standalone")
    else:
        with ApacheKafka(tmp_path_factory.mktemp("apache")) as kafka:
            yield kafka.wait_ready()


@pytest.fixture
def address(server):
    return server.kafka_address
