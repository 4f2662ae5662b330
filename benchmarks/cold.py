"""What the cold tier's benchmarks share: a cluster on MinIO, order events, and a consumer."""

import contextlib
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.harness import Bench
from benchmarks.producing import RECORD_BYTES
from tests.harness.cluster import Cluster
from tests.harness.minio import MinioServer
from tests.harness.s3_proxy import S3Proxy
from tierlog.client.connection import Connection
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import open_backend
from tierlog.names import DEFAULT_NAMESPACE

MEMORY_GROWTH_MAX = 1.25
_DISTINCT_VALUES = 100_000
"""More than a row group holds, so that compression gains nothing from their return."""
_ORDER = b'{"order":"%016x","user":"user-%06d","city":"%s","cents":%d,"status":"%s"'
_CITIES = (b"Lagos", b"Lima", b"Oslo", b"Osaka", b"Perth", b"Pune", b"Quito")
_SECONDS_MAX = 600


@contextlib.contextmanager
def on_minio(bench: Bench, **arguments: Any) -> Iterator[tuple[Cluster, S3Proxy]]:
    """One broker, three bookies and an offloader. All requests to MinIO pass the proxy."""
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        MinioServer(Path(folder)) as minio,
        S3Proxy(minio) as proxy,
        mock.patch.dict(os.environ, minio.settings, AWS_ENDPOINT_URL=proxy.endpoint),
        Cluster(Path(folder), minio.new_store(), brokers=1, **arguments) as cluster,
    ):
        yield cluster, proxy


def orders(count: int) -> list[bytes]:
    """JSON of 100 bytes, with a random id."""
    noise = random.Random(0)

    def order() -> bytes:
        numbers = noise.getrandbits(64), noise.randrange(10**6)
        rest = noise.choice(_CITIES), noise.randrange(20_000), noise.choice((b"paid", b"open"))
        return (_ORDER % (*numbers, *rest)).ljust(RECORD_BYTES - 1) + b"}"

    return [order() for _ in range(count)]


def fill(cluster: Cluster, topic: str, records: int, values: Sequence[bytes] = ()) -> None:
    """With `values` over and over, by default orders."""
    values, errors = values or orders(min(records, _DISTINCT_VALUES)), []
    producer = Producer(
        {
            "bootstrap.servers": cluster.bootstrap,
            "enable.idempotence": True,
            "log_level": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
            "queue.buffering.max.messages": max(len(values), _DISTINCT_VALUES),
        }
    )
    for first in range(0, records, len(values)):
        for value in values[: records - first]:
            producer.produce(topic, value)
        assert (producer.flush(_SECONDS_MAX), errors) == (0, [])


def offload(cluster: Cluster, topic: str) -> None:
    """And evict."""
    with Connection(cluster.url) as connection:
        path = f"/v1/topics/{topic}/offload"
        connection.request("POST", path, body=b'{"evict":true}', seconds=_SECONDS_MAX)


def stored_manifest(cluster: Cluster, topic: str) -> Manifest:
    """Of partition 0."""
    partition = ColdPartition(DEFAULT_NAMESPACE, cluster.get(f"/v1/topics/{topic}")["id"], 0)
    manifest = read_document(open_backend(cluster.store_url), partition.manifest_key, Manifest)
    assert manifest
    return manifest


def replay_rate(address: str, topic: str, records: int) -> float:
    """Records a second that confluent-kafka reads from offset 0."""
    # By default it rests for a second whenever its queue is full, which would hide the broker.
    settings = {"bootstrap.servers": address, "group.id": "unused", "fetch.queue.backoff.ms": 1}
    with Consumer({**settings, "enable.auto.commit": False, "log_level": 0}) as consumer:
        consumer.list_topics(topic, _SECONDS_MAX)
        began, left = time.perf_counter(), records
        consumer.assign([TopicPartition(topic, 0, 0)])
        while left:
            messages = consumer.consume(min(left, 10_000), _SECONDS_MAX)
            left -= len(messages)
            assert messages[-1].offset() == records - left - 1, messages[-1].error()
        return records / (time.perf_counter() - began)


if __name__ == "__main__":
    while True:
        print(replay_rate(sys.argv[1], sys.argv[2], int(sys.argv[3])), flush=True)
