"""Offload to MinIO: its CPU, memory, bytes and requests, and a partition with 10,000 files."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from benchmarks import offload_cpu
from benchmarks.cold import MEMORY_GROWTH_MAX, fill, offload, on_minio
from benchmarks.harness import Bench, Result, cpu_seconds, peak_resident_bytes
from benchmarks.producing import RECORD_BYTES
from tests.harness.cluster import Cluster
from tests.harness.s3_proxy import S3Proxy
from tests.harness.waiting import eventually
from tests.tierlog.cold.building import make_rows, write_file
from tierlog.client.connection import Connection
from tierlog.cold.documents import encode_document, read_document
from tierlog.cold.layout import ColdPartition, file_name
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import open_backend
from tierlog.names import DEFAULT_NAMESPACE

RECORDS = 1_500_000
"""And then nine times as many."""
FILES = 10_000
ROUNDS = 5


def run(bench: Bench) -> Iterator[Result]:
    yield from offload_cpu.run(bench)
    with on_minio(bench) as (cluster, proxy):
        yield from _volume(cluster, proxy, bench.scaled(RECORDS))
        yield from _many_files(cluster, FILES)


def _volume(cluster: Cluster, proxy: S3Proxy, records: int) -> Iterator[Result]:
    """The offloader works while the producer does, on one partition with default segments."""
    [offloader] = cluster.offloaders
    cluster.cli("topic", "create", "orders", "--config", "local.retention.ms=0")
    fill(cluster, "orders", records)
    offload(cluster, "orders")
    early_bytes, early_seconds = peak_resident_bytes(offloader.pid), cpu_seconds(offloader.pid)
    proxy.requests.clear()
    fill(cluster, "orders", 9 * records)
    offload(cluster, "orders")
    rate = 9 * records / (cpu_seconds(offloader.pid) - early_seconds)
    requests, peak_bytes = list(proxy.requests), peak_resident_bytes(offloader.pid)
    files = _manifest(cluster, "orders").files
    assert sum(file.rows for file in files) == 10 * records

    yield Result("100-byte records offloaded, per CPU-second", rate, "records", at_least=1_000_000)
    stored_bytes = sum(file.size_bytes for file in files)
    yield Result(
        "bytes stored against the values", stored_bytes / (10 * records * RECORD_BYTES), "x"
    )
    gibibytes = 9 * records * RECORD_BYTES / 2**30
    reads = sum(request.method == "GET" for request in requests)
    yield Result("S3 GET requests, per GiB of values offloaded", reads / gibibytes)
    yield Result("other S3 requests, per GiB of values", (len(requests) - reads) / gibibytes)
    yield Result(f"peak memory of the offloader, {records:,} records", early_bytes / 2**20, "MiB")
    yield Result(f"  after {10 * records:,} records", peak_bytes / 2**20, "MiB")
    yield Result("  growth", peak_bytes / early_bytes, "x", at_most=MEMORY_GROWTH_MAX)


def _many_files(cluster: Cluster, count: int) -> Iterator[Result]:
    for files in (2, count):
        topic = f"files-{files}"
        cluster.cli("topic", "create", topic)
        fill(cluster, topic, files)
        offload(cluster, topic)
        _list_files(cluster, topic, files)
        rounds = [
            (*_commit_ms(cluster, topic), _seek_ms(cluster, topic, files - 1))
            for _ in range(ROUNDS)
        ]
        commit, whole, seek = map(statistics.median, zip(*rounds, strict=True))
        yield Result(f"{files:,} files: seal, upload and commit a record", commit, "ms", None, 500)
        yield Result("  until `topic offload` returns, with Iceberg's commit", whole, "ms")
        yield Result("  the next read, which fetches the manifest", seek, "ms", at_most=100)


def _list_files(cluster: Cluster, topic: str, count: int) -> None:
    """The last is real. The others are only listed, as full files, in place of 640 GiB."""
    backend, partition = open_backend(cluster.store_url), _partition(cluster, topic)
    last, old = write_file(backend, partition, make_rows([count - 1])), _manifest(cluster, topic)
    full = replace(last, size_bytes=64 << 20)
    files = (
        replace(full, name=file_name(n, partition.topic_id), first_offset=n, end_offset=n + 1)
        for n in range(count - 1)
    )
    new = replace(old, version=old.version + 1, files=(*files, last))
    backend.put(partition.manifest_key, encode_document(new))


def _commit_ms(cluster: Cluster, topic: str) -> tuple[float, float]:
    backend, key = open_backend(cluster.store_url), _partition(cluster, topic).manifest_key
    old = backend.get(key)
    fill(cluster, topic, 1)
    with ThreadPoolExecutor(1) as thread:
        began = time.perf_counter()
        job = thread.submit(offload, cluster, topic)
        eventually(lambda: backend.get(key, old.version).data, 600)
        committed = time.perf_counter()
        job.result()
    return 1000 * (committed - began), 1000 * (time.perf_counter() - began)


def _seek_ms(cluster: Cluster, topic: str, offset: int) -> float:
    with Connection(cluster.url) as connection:
        began, path = time.perf_counter(), f"/v1/topics/{topic}/partitions/0/records"
        page = connection.request("GET", path, {"offset": offset, "limit": 1})
        assert b"value %d" % offset in page
        return 1000 * (time.perf_counter() - began)


def _partition(cluster: Cluster, topic: str) -> ColdPartition:
    return ColdPartition(DEFAULT_NAMESPACE, cluster.get(f"/v1/topics/{topic}")["id"], 0)


def _manifest(cluster: Cluster, topic: str) -> Manifest:
    key = _partition(cluster, topic).manifest_key
    manifest = read_document(open_backend(cluster.store_url), key, Manifest)
    assert manifest
    return manifest
