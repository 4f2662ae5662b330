import pytest

from tests.pulsar_clients.agents import Refused, only, values

pytestmark = pytest.mark.long
SECONDS, NANOS = {"name": "seconds", "type": "int"}, {"name": "nanos", "type": "int", "default": 9}
SPANS = [{"seconds": number, "nanos": 7 * number} for number in range(1, 5)]


def record(kind, *fields):
    return {"type": kind, "definition": {"type": "record", "name": "Span", "fields": fields}}


def send(producer, records):
    return producer.send({"value": each} for each in records)


@pytest.mark.parametrize("batch", [0, 2])
@pytest.mark.parametrize("kind", ["avro", "json"])
def test_records_arrive_under_their_schema(client, topic, kind, batch):
    schema = record(kind, SECONDS, NANOS)
    send(client.producer(topic, schema=schema, batch=batch), SPANS)
    assert values(client.subscribe(topic, schema=schema).take_all(4)) == SPANS


@only("java-4", "java-5", "go")
def test_protobuf_messages_arrive_under_their_schema(client, topic):
    send(client.producer(topic, schema={"type": "protobuf"}), SPANS)
    assert values(client.subscribe(topic, schema={"type": "protobuf"}).take_all(4)) == SPANS


def test_a_consumer_without_a_schema_gets_the_bare_payload(client, topic):
    send(client.producer(topic, schema=record("avro", SECONDS, NANOS)), SPANS[:1])
    assert values(client.subscribe(topic).take_all(1)) == ["\x02\x0e"]


@pytest.mark.parametrize("kind", ["avro", "json"])
def test_each_message_is_read_by_the_version_that_wrote_it(server, started, client, topic, kind):
    send(client.producer(topic, schema=record(kind, SECONDS)), [{"seconds": 5}])
    send(client.producer(topic, schema=record(kind, SECONDS, NANOS)), SPANS)
    java = started("java-4").connect(server.url)
    found = java.subscribe(topic, schema={"type": "auto"}).take_all(5)
    java.close()
    assert values(found) == [{"seconds": 5}, *SPANS]


@only("java-4", "java-5")
def test_a_protobuf_schema_is_fetched_from_the_topic(client, topic):
    send(client.producer(topic, schema={"type": "protobuf"}), SPANS)
    assert values(client.subscribe(topic, schema={"type": "auto"}).take_all(4)) == SPANS


@pytest.mark.parametrize("opening", ["producer", "subscribe"])
@pytest.mark.parametrize(
    "other",
    [record("avro", SECONDS | {"type": "string"}), {"type": "string"}],
    ids=["field", "type"],
)
def test_an_incompatible_schema_is_refused(server, connect, topic, opening, other):
    client = connect(server.url, patience_ms=5000)
    send(client.producer(topic, schema=record("avro", SECONDS)), [{"seconds": 5}])
    with pytest.raises(Refused, match="IncompatibleSchema"):
        getattr(client, opening)(topic, schema=other)
