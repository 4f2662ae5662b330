"""`tierlog consume --decode` and `history --decode`, on what Confluent's serializers write."""

import json
from datetime import date
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.brokers.protocols.registry.clients import create, http, produce, send
from tests.brokers.protocols.registry.test_headers import (
    avro_case,
    json_case,
    protobuf_case,
    serialized,
)
from tests.brokers.protocols.registry.test_serializers import NOON
from tests.tierlog.schemas.samples import decimal, framed, record
from tierlog import Client


def consumed(server, topic, *flags, **options):
    return server.cli("consume", topic, "--until-end", "--decode", *flags, **options)


def test_keys_and_values_are_decoded_whichever_subject_has_their_schema(server, registry, topic):
    create(server, topic, key_index="true")
    order = record(
        "Order",
        price=decimal(30, 20),
        at={"type": "long", "logicalType": "timestamp-millis"},
        on={"type": "int", "logicalType": "date"},
        note=["null", "string"],
    )
    by_record = {"subject.name.strategy": record_subject_name_strategy}
    sent = {"price": Decimal("1.00000000000000000001"), "at": NOON, "on": date(2025, 3, 30)}
    value = AvroSerializer(registry, json.dumps(order), conf=by_record)(
        sent | {"note": "two\nlines"}, SerializationContext(topic, MessageField.VALUE)
    )
    key = AvroSerializer(registry, '"long"')(7, SerializationContext(topic, MessageField.KEY))
    with Client(server.http_url) as client:
        client.produce(topic, value, key=key)
        client.produce(topic, value, key=b"k")
        client.produce(topic, b"plain", key=(7).to_bytes(8))
    text = (
        '{"price":1.00000000000000000001,"at":"2025-03-30T12:00:00Z","on":"2025-03-30",'
        '"note":"two\\nlines"}'
    )
    assert consumed(server, topic).stdout.splitlines() == [text, text, "plain"]
    assert server.cli("history", topic, "k", "--decode").stdout == f"1\t{text}\n"
    whole = [json.loads(line) for line in consumed(server, topic, "--json").stdout.splitlines()]
    assert [(each["key_data"], each["data_type"], each["data"]) for each in whole] == [
        (7, "Order", json.loads(text)),
        (None, "Order", json.loads(text)),
        (None, None, None),
    ]


@pytest.mark.long
@pytest.mark.parametrize("case", [avro_case, json_case, protobuf_case])
def test_a_schema_may_be_named_in_a_header(server, registry, topic, case):
    create(server, topic)
    serializer, sent, _ = case(registry)
    assert send(server, topic, [serialized(topic, serializer, sent)]) == [None]
    shown = json.loads(consumed(server, topic).stdout)
    assert shown == (sent if isinstance(sent, dict) else {"n": 0})


def test_what_does_not_decode_is_printed_as_it_is_and_fails_the_command(server, registry, topic):
    create(server, topic)
    context = SerializationContext(topic, MessageField.VALUE)
    good = AvroSerializer(registry, '"string"')("abc", context)
    produce(server, topic, [good[:-1], framed(2**32 - 1, b"?"), None, good])
    done = consumed(server, topic, "--json", check=False)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["data"], row["data_error"]) for row in rows] == [
        (None, "the value is cut short"),
        (None, "the registry has no schema 4294967295"),
        (None, None),
        ("abc", None),
    ]
    assert done.returncode == 1
    assert "Offset 1 of partition 0" in done.stderr and "2 values could not" in done.stderr
    assert http(server, "GET", f"/v1/topics/{topic}/schemas/one")[0] == 400
