"""What users do, with their own clients."""

import json
import urllib.error
import urllib.request

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryError

from tests.offloader.typed_bench import open_table


def http(server, method, path, body=None):
    """The status and the decoded reply."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(server.http_url + path, data, headers, method=method)
    try:
        reply = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.loads(reply.read() or b"null")


def succeed(server, method, path, body=None):
    status, reply = http(server, method, path, body)
    assert status < 300, reply
    return reply


def create(server, topic, **config):
    config = {name.replace("_", "."): value for name, value in config.items()}
    succeed(server, "POST", "/v1/topics", {"name": topic, "partitions": 1, "config": config})


def add_schema(server, topic, schema, kind="JSON"):
    body = {"schema": json.dumps(schema), "schemaType": kind}
    return succeed(server, "POST", f"/registry/subjects/{topic}-value/versions", body)["id"]


def offload(server, topic, **options):
    succeed(server, "POST", f"/v1/topics/{topic}/offload", options)


def send(server, topic, records, **settings):
    """Each record's error, or None."""
    producer, errors = Producer({"bootstrap.servers": server.kafka_address, **settings}), []
    producer.list_topics(topic, timeout=60)
    for value, headers in records:
        producer.produce(
            topic, value, partition=0, headers=headers, on_delivery=lambda e, _: errors.append(e)
        )
    assert producer.flush(60) == 0
    return errors


def try_produce(server, topic, values, **settings):
    return send(server, topic, [(value, None) for value in values], **settings)


def produce(server, topic, values):
    assert try_produce(server, topic, values) == [None] * len(values)


def consume(server, topic, count):
    settings = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    consumer = Consumer({"bootstrap.servers": server.kafka_address, **settings})
    consumer.assign([TopicPartition(topic, 0, 0)])
    messages = consumer.consume(count, timeout=60)
    consumer.close()
    return [message.value() for message in messages]


def table_of(server, topic):
    return open_table(succeed(server, "GET", f"/v1/topics/{topic}")["iceberg"])


def table_rows(server, topic):
    return table_of(server, topic).scan().to_arrow().sort_by("offset").to_pylist()


def avro(schema, *references):
    return Schema(json.dumps(schema), "AVRO", [SchemaReference(*each) for each in references])


def refusal(call, *args, **options):
    with pytest.raises(SchemaRegistryError) as caught:
        call(*args, **options)
    assert str(caught.value.error_code).startswith(str(caught.value.http_status_code))
    return caught.value.error_code
