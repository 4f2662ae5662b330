"""Keeps tierlog's offloader at work during a short produce row, and accounts for that work.

At the defaults a partition seals after 128 MiB or five minutes, so a few seconds spread over many
partitions would offload nothing. With 16 partitions the segments are made smaller. With 1,000 they
would be absurdly small, so the offloader gets about as many bytes from a second topic, sealed as
the runs begin. That is its lot in a steady state too: it works on what was written earlier.
"""

import contextlib
import re
import secrets
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from benchmarks.peers.generator import Generator
from benchmarks.peers.shapes import BULK, MIB, Shape
from benchmarks.peers.systems.base import OFFLOADING, Background
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import open_backend
from tierlog.names import DEFAULT_NAMESPACE

if TYPE_CHECKING:
    from benchmarks.peers.systems.tierlog import Tierlog

_EARLIER_BYTES_MIN = 64 * MIB
"""After a warm-up that stalled, fixed costs would be charged to a handful of bytes."""


class Offloading(Background):
    def __init__(self, system: "Tierlog", generator: Generator, topic: str, shape: Shape) -> None:
        self._system, self._generator, self._shape = system, generator, shape
        self._stands_in = shape.partitions > BULK.partitions
        self._topic = f"earlier-{secrets.token_hex(4)}" if self._stands_in else topic
        self._backend = open_backend(system.cluster.store_url)
        self._thread = ThreadPoolExecutor(1)
        self._own_requests = 0
        self._before = self._counters()

    def prepare(self, expected_bytes: int) -> None:
        if self._stands_in:
            shape = replace(self._shape, partitions=BULK.partitions)
            self._system.create(self._topic, shape.partitions)
            size_bytes = max(expected_bytes, _EARLIER_BYTES_MIN)
            self._generator.write(self._topic, shape, size_bytes // shape.record_bytes)

    @contextlib.contextmanager
    def during_runs(self) -> Iterator[None]:
        found = self._system.cluster.get(f"/v1/topics/{self._topic}")
        numbers = range(found["partitions"])
        self._partitions = [ColdPartition(DEFAULT_NAMESPACE, found["id"], n) for n in numbers]
        before, _ = self._stored()
        if self._stands_in:
            self._sealing = self._thread.submit(self._system.offload, self._topic)
        yield
        self._ended_at, self._records_by_end = time.monotonic(), self._stored()[0]
        self._records_during = self._records_by_end - before

    def finish(self) -> dict[str, Any]:
        """Offloads the rest, so that a lagging offloader cannot hide its cost."""
        lagging = self._system.cpu_seconds()
        if self._stands_in:
            self._sealing.result()
        self._thread.shutdown()
        self._system.rest(self._topic)
        late_seconds, caught_up = time.monotonic() - self._ended_at, self._system.cpu_seconds()
        records, stored_bytes = self._stored()
        spent = {name: count - self._before[name] for name, count in self._counters().items()}
        return {
            "offload": {
                "during_runs_bytes": self._records_during * self._shape.record_bytes,
                "after_runs_bytes": (records - self._records_by_end) * self._shape.record_bytes,
                "after_runs_seconds": late_seconds,
                "bytes": records * self._shape.record_bytes,
                "stored_bytes": stored_bytes,
                "cpu_seconds": {role: spent.pop(role) for role in OFFLOADING},
                "late_cpu_seconds": {
                    role: caught_up[role] - lagging[role] for role in lagging.keys() - OFFLOADING
                },
                **spent,
            }
        }

    def _stored(self) -> tuple[int, int]:
        """The records and the bytes of the files in the bucket."""
        self._own_requests += len(self._partitions)
        keys = (partition.manifest_key for partition in self._partitions)
        manifests = (read_document(self._backend, key, Manifest) for key in keys)
        files = [file for manifest in manifests if manifest for file in manifest.files]
        return sum(file.rows for file in files), sum(file.size_bytes for file in files)

    def _counters(self) -> dict[str, float]:
        etcd = _scrape(f"http://{self._system.cluster.etcd.members[0].address}/metrics")
        s3 = _scrape(f"{self._system.minio.endpoint}/minio/metrics/v3/api/requests")
        reads = _total(s3, r'minio_api_requests_total\{name="(?:Get|Head)\S*')
        cpu = self._system.cpu_seconds()
        return {
            "etcd_writes": _total(etcd, "etcd_debugging_mvcc_current_revision"),
            "s3_reads": reads - self._own_requests,
            "s3_writes": _total(s3, r"minio_api_requests_total\S*") - reads,
            **{role: cpu[role] for role in OFFLOADING},
        }


def _scrape(url: str) -> str:
    with urllib.request.urlopen(url, timeout=60) as reply:
        return str(reply.read().decode())


def _total(metrics: str, series: str) -> float:
    return sum(map(float, re.findall(rf"^{series} (\S+)$", metrics, re.MULTILINE)))
