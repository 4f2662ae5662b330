"""The offloader's CPU for raw, Avro and Protobuf records, against that of the last release."""

import contextlib
import io
import json
import os
import random
import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import fastavro
from google.protobuf import message_factory

from benchmarks.cold import fill, offload, orders
from benchmarks.harness import Bench, Result, cpu_seconds
from tests.harness.cluster import Cluster
from tests.harness.minio import MinioServer
from tierlog.schemas.protobuf.files import compile_file, link

ROUNDS = 3
"""After one that is not counted, in which the offloaders load their libraries."""
_DISTINCT_BYTES = 16 << 20
"""More than a row group holds, so that compression gains nothing when values return."""
_FIELDS = {"order": "string", "city": "string", "cents": "long", "weight": "double"}
_AVRO: Any = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": name, "type": kind} for name, kind in _FIELDS.items()],
}
_PROTOBUF = """syntax = "proto3";
message Order { string order = 1; string city = 2; int64 cents = 3; double weight = 4; }"""


class Load(NamedTuple):
    name: str
    records: int
    """In a round."""
    ratio_max: float
    payloads: Callable[[], list[bytes]]
    schema_file: str = ""
    schema: str = ""


def run(bench: Bench) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        minio = stack.enter_context(MinioServer(bench.folder))
        stack.enter_context(mock.patch.dict(os.environ, minio.settings))
        clusters = [
            stack.enter_context(bench.cluster(released=old, store_url=minio.new_store(), brokers=1))
            for old in (True, False)
        ]
        for load in LOADS:
            payloads, records = load.payloads(), bench.scaled(load.records)
            sides = [(cluster, prepare(cluster, load, payloads)) for cluster in clusters]
            rounds = [
                [microseconds(cluster, load.name, records, values) for cluster, values in sides]
                for _ in range(1 + ROUNDS)
            ][1:]
            old, new = map(statistics.median, zip(*rounds, strict=True))
            yield Result(f"{load.name}: offloader CPU for a record", new, "µs")
            yield Result("  in the last release", old, "µs")
            yield Result("  against the last release", new / old, "x", at_most=load.ratio_max)


def prepare(cluster: Cluster, load: Load, payloads: list[bytes]) -> list[bytes]:
    """Make the topic, and return the values to write to it."""
    cluster.cli("topic", "create", load.name, "--config", "local.retention.ms=0")
    if not load.schema:
        return payloads
    (file := cluster.folder / load.schema_file).write_text(load.schema)
    added = cluster.cli("schema", "add", load.name, file).stdout
    [schema_id] = re.findall(r"schema (\d+)", added)
    return [b"\0" + int(schema_id).to_bytes(4) + payload for payload in payloads]


def microseconds(cluster: Cluster, topic: str, records: int, values: list[bytes]) -> float:
    """All that the offloader does counts, up to the eviction of the segments."""
    [offloader] = cluster.offloaders
    before = cpu_seconds(offloader.pid)
    fill(cluster, topic, records, values)
    offload(cluster, topic)
    return 1e6 * (cpu_seconds(offloader.pid) - before) / records


def _raw() -> list[bytes]:
    """Hexadecimal digits, as in the comparison with Kafka."""
    noise = random.Random(0)
    return [noise.randbytes(512).hex().encode() for _ in range(_DISTINCT_BYTES >> 10)]


def _events() -> Iterator[dict[str, Any]]:
    for order in map(json.loads, orders(_DISTINCT_BYTES // 100)):
        order["weight"] = int(order["user"][-4:]) / 100
        yield {name: order[name] for name in _FIELDS}


def _avro() -> list[bytes]:
    schema, payloads = fastavro.parse_schema(_AVRO), []
    for event in _events():
        fastavro.schemaless_writer(written := io.BytesIO(), schema, event)
        payloads.append(written.getvalue())
    return payloads


def _protobuf() -> list[bytes]:
    file = link(compile_file(_PROTOBUF, []), [])
    order = message_factory.GetMessageClass(file.message_types_by_name["Order"])
    return [b"\0" + order(**event).SerializeToString() for event in _events()]


LOADS = [
    Load("raw-1KiB", 250_000, 0.6, _raw),
    Load("avro", 1_000_000, 0.25, _avro, "order.avsc", json.dumps(_AVRO)),
    Load("protobuf", 1_000_000, 0.25, _protobuf, "order.proto", _PROTOBUF),
]
