"""Offload to MinIO: its CPU, memory, bytes and requests."""

from collections.abc import Iterator

from benchmarks import offload_cpu
from benchmarks.cold import MEMORY_GROWTH_MAX, fill, offload, on_minio, stored_manifest
from benchmarks.harness import Bench, Result, cpu_seconds, peak_resident_bytes
from benchmarks.producing import RECORD_BYTES
from tests.harness.cluster import Cluster
from tests.harness.s3_proxy import S3Proxy

RECORDS = 1_500_000
"""And then nine times as many."""


def run(bench: Bench) -> Iterator[Result]:
    yield from offload_cpu.run(bench)
    with on_minio(bench) as (cluster, proxy):
        yield from _volume(cluster, proxy, bench.scaled(RECORDS))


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
    files = stored_manifest(cluster, "orders").files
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
