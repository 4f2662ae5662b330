"""tierlog: etcd, three bookies, two brokers and an offloader, with MinIO in place of S3."""

import importlib.metadata
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.cold import offload
from benchmarks.peers.generator import Generator
from benchmarks.peers.shapes import KIB, Shape
from benchmarks.peers.systems.base import SETTLE_SECONDS_MAX, STAND_IN, Background, System
from benchmarks.peers.systems.offloading import Offloading
from brokers.protocols.pulsar.names import DEFAULTS
from metadata.cluster.nodes import choose
from tests.faults.watching import healthy
from tests.harness.cluster import Cluster
from tests.harness.minio import MinioServer
from tests.harness.processes import ROOT, Process
from tests.harness.waiting import eventually
from tests.upgrade.released import use_release
from tierlog.client.connection import Connection

_BUCKET = "tierlog"


class Tierlog(System):
    client = "kafka"
    topic_config: ClassVar[Mapping[str, str]] = {}

    def __init__(self, folder: Path, shipped: bool) -> None:
        super().__init__(folder, shipped)
        commit = ["git", "-C", ROOT, "describe", "--always", "--dirty"]
        described = subprocess.run(commit, capture_output=True, text=True).stdout.strip()
        self.version = f"{importlib.metadata.version('tierlog')} {described}".strip()
        self.minio = MinioServer(folder)
        self.minio.env["MINIO_PROMETHEUS_AUTH_TYPE"] = "public"
        pulsar = self.client == "pulsar"
        self.cluster = Cluster(folder, f"s3://{_BUCKET}/cold", brokers=2, pulsar=pulsar)
        self.address = self.cluster.pulsar_url if pulsar else self.cluster.bootstrap
        self.roles = {
            "brokers": self.cluster.brokers,
            "bookies": self.cluster.bookies,
            "metadata": self.cluster.etcd.members,
            "offloader": self.cluster.offloaders,
            STAND_IN: [self.minio],
        }
        self._kept_hot: set[str] = set()
        self._environment = {name: os.environ.get(name, "") for name in self.minio.settings}

    def start(self) -> None:
        with self.setting_up():
            os.environ.update(self.minio.settings)
            self.minio.start().client().create_bucket(Bucket=_BUCKET)
        self.cluster.start()

    def kill(self) -> None:
        super().kill()
        os.environ.update(self._environment)

    def create(self, topic: str, partitions: int, seal_bytes: int | None = None) -> None:
        config = {"segment.bytes": str(max(KIB, seal_bytes // partitions))} if seal_bytes else {}
        body = {"name": topic, "partitions": partitions, "config": {**self.topic_config, **config}}
        with Connection(self.cluster.url) as connection:
            connection.call("POST", "/v1/topics", dict, body=body)

    def keep_hot(self, topic: str) -> None:
        body = {"config": {"local.retention.ms": "86400000"}}
        with Connection(self.cluster.url) as connection:
            connection.call("PATCH", f"/v1/topics/{topic}", dict, body=body)
        self._kept_hot.add(topic)

    def delete(self, topic: str) -> None:
        # A deleted topic keeps its hot copies for a day, in case it is undeleted.
        self.offload(topic)
        with Connection(self.cluster.url) as connection:
            connection.request("DELETE", f"/v1/topics/{topic}")

    def offload(self, topic: str) -> bool:
        offload(self.cluster, topic)
        states = self._states(topic)
        assert all(state["hot_offset"] == state["end_offset"] for state in states), states
        return True

    def background(self, generator: Generator, topic: str, shape: Shape) -> Background:
        return Offloading(self, generator, topic, shape)

    def owner(self, topic: str) -> Process:
        return self.cluster.owner(topic)

    def rest(self, topic: str) -> None:
        with Connection(self.cluster.url) as connection:
            path = f"/v1/topics/{topic}/offload"
            connection.request("POST", path, body=b"{}", seconds=SETTLE_SECONDS_MAX)
        if topic in self._kept_hot:
            assert not any(state["hot_offset"] for state in self._states(topic)), "it was evicted"

    def add_broker(self, generator: Generator, topic: str, partitions: int) -> None:
        self.cluster.add_broker().start().wait_ready()
        self._wait_for_balance(topic)
        owners = {state["owner"] for state in self._states(topic)}
        assert len(owners) == len(self.cluster.brokers), "a broker got no partition"

    def remove_broker(self, generator: Generator, topic: str | None, partitions: int) -> None:
        self.cluster.brokers.pop().stop()
        if topic:
            self._wait_for_balance(topic)

    def _states(self, topic: str) -> Any:
        return self.cluster.get(f"/v1/topics/{topic}")["partition_states"]

    def _wait_for_balance(self, topic: str) -> None:
        """Until each partition is owned by the broker that the hash gives it to."""
        brokers = [str(broker["id"]) for broker in healthy(self.cluster)["brokers"]]

        def balanced() -> bool:
            found = self.cluster.get(f"/v1/topics/{topic}")
            return all(
                str(state["owner"]) == choose(f"{found['id']}/{state['partition']}", brokers)
                for state in found["partition_states"]
            )

        eventually(balanced, SETTLE_SECONDS_MAX, ignoring=OSError)


class TierlogForPulsar(Tierlog):
    """The same cluster through Pulsar's client. It de-duplicates, as the Pulsar beside it does."""

    client = "pulsar"
    topic_config: ClassVar[Mapping[str, str]] = DEFAULTS | {"deduplication": "true"}
    """With what a topic gets if a Pulsar client creates it, which is room for larger batches."""


class Released(Tierlog):
    """The same cluster, with the servers of the last release."""

    def __init__(self, folder: Path, shipped: bool) -> None:
        super().__init__(folder, shipped)
        for node in self.cluster.nodes:
            use_release(node)
