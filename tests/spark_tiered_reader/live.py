"""A topic on a running server, written with a real Kafka client."""

import json
import uuid

from confluent_kafka import Producer

import spark_tiered_reader as tiered
from spark_tiered_reader.broker import BrokerTopic
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.names import DEFAULT_NAMESPACE


class LiveTopic:
    def __init__(self, server, partitions=1, config=None, name=None):
        self.name = name or f"topic-{uuid.uuid4().hex[:8]}"
        self.url, self.store = server.http_url, server.store_url
        self.bootstrap = server.kafka_address
        self.create(partitions, config)

    def create(self, partitions=1, config=None):
        body = {"name": self.name, "partitions": partitions, "config": config or {}}
        self.request("POST", "/v1/topics", body)

    def delete(self):
        self.request("DELETE", topic_path(self.name))

    def alter(self, **change):
        self.request("PATCH", topic_path(self.name), change)

    def offload(self, **options):
        self.request("POST", topic_path(self.name) + "/offload", options)

    def register(self, schema, kind="JSON"):
        """Returns the five bytes that start a value of this schema."""
        path = f"/registry/subjects/{self.name}-value/versions"
        text = schema if kind == "PROTOBUF" else json.dumps(schema)
        reply = self.request("POST", path, {"schemaType": kind, "schema": text})
        return b"\0" + reply["id"].to_bytes(4)

    def request(self, method, path, body=None):
        with Connection(self.url) as connection:
            data = None if body is None else json.dumps(body).encode()
            return json.loads(connection.request(method, path, body=data) or "null")

    def producer(self, **config):
        return Producer({"bootstrap.servers": self.bootstrap, "linger.ms": 1000, **config})

    def produce(self, values, partition=0, producer=None, **fields):
        """As one batch, if they fit. Numbers are sent as text."""
        producer, errors = self.producer() if producer is None else producer, []
        producer.list_topics(self.name, timeout=30)
        for value in values:
            producer.produce(
                self.name,
                str(value) if isinstance(value, int) else value,
                partition=partition,
                on_delivery=lambda error, _: errors.append(error),
                **fields,
            )
        assert producer.flush(60) == 0
        assert not any(errors), errors

    def committed(self):
        """The values as sorted numbers, as a broker serves them now."""
        broker = BrokerTopic.of(self.url, DEFAULT_NAMESPACE, self.name, None, None)
        tail = broker.tail()
        return sorted(
            int(value)
            for number, ends in enumerate(tail.offsets)
            for rows in broker.rows(tail.topic_id, number, range(*ends), False)
            for value in rows["value"].to_pylist()
        )

    def read(self, spark, tail=True, **options):
        tail = self.url if tail else None
        return tiered.read(spark, self.name, store=self.store, tail=tail, **options)

    def stream(self, spark, tail=True, **options):
        tail = self.url if tail else None
        return tiered.read_stream(spark, self.name, store=self.store, tail=tail, **options)


def numbers(frame):
    return sorted(int(row.value) for row in frame.select("value").collect())
