"""Flink's exactly-once sink, with its defaults, through kills of the job and of a broker."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from kafka.protocol.admin import ListTransactionsRequest

from tests.clients.common import new_topic, read
from tests.clients.jvm import QUICK_START
from tests.clients.wire import ask
from tests.harness.cluster import Cluster
from tests.harness.jars import classpath
from tests.harness.processes import Process, program
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

NUMBERS, SUBTASKS, PARTITIONS = 100_000, 2, 3
LOOPBACK = [
    "jobmanager.bind-host",
    "jobmanager.rpc.address",
    "taskmanager.bind-host",
    "taskmanager.host",
    "rest.address",
    "rest.bind-address",
]


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    classes, source = tmp_path_factory.mktemp("flink"), Path(__file__).parent / "flink/Numbers.java"
    options = ["-proc:none", "-d", classes, "-cp", classpath("flink")]
    subprocess.run([program("javac"), *options, source], check=True)
    return [program("java"), *QUICK_START, "-cp", f"{classes}{os.pathsep}{classpath('flink')}"]


class Job:
    """Each run starts from the latest checkpoint of the one before."""

    def __init__(self, java, cluster, naming, folder):
        self.topic = new_topic(cluster.bootstrap, PARTITIONS)
        self._cluster, self._folder = cluster, folder
        self._command = [*java, "Numbers", cluster.bootstrap, self.topic, NUMBERS, naming]
        self._recovery = []

    def run(self, stall):
        settings = [
            *(f"{name}=127.0.0.1" for name in LOOPBACK),
            f"io.tmp.dirs={self._folder}",
            f"execution.checkpointing.dir={self._folder.as_uri()}/{stall}",
            "execution.checkpointing.interval=500ms",
            "execution.checkpointing.min-pause=3s",  # So that the job stalls before the next one.
            "execution.checkpointing.externalized-checkpoint-retention=RETAIN_ON_CANCELLATION",
            "restart-strategy.type=none",
            *self._recovery,
        ]
        return Process([*self._command, stall, *settings], self._folder / f"{stall}.log")

    def kill_at(self, stall, open_transactions):
        with self.run(stall) as run:
            run.wait_until(lambda: run.log.count("stalled at") == SUBTASKS, 300)
            [number] = set(re.findall(r"stalled at checkpoint (\d+)", run.log))
            pattern = f"{stall}/*/chk-{number}/_metadata"
            [checkpoint] = run.wait_until(lambda: list(self._folder.glob(pattern)))
            run.wait_until(lambda: len(self.transactions("Ongoing")) == open_transactions)
        self._recovery = [f"execution.state-recovery.path={checkpoint.parent.as_uri()}"]
        return run.log

    def transactions(self, *states):
        return [
            each.transactional_id
            for broker in self._cluster.brokers
            for each in ask(
                broker.kafka_address, ListTransactionsRequest, 0, state_filters=list(states)
            ).transaction_states
        ]


@pytest.mark.parametrize("naming", ["default", "POOLING"])
def test_every_record_is_stored_once(java, naming, tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        job = Job(java, cluster, naming, tmp_path)
        first = job.kill_at("BEFORE_COMMIT", 2 * SUBTASKS)
        assert "transaction.timeout.ms = 3600000" in first
        cluster.brokers[0].kill()
        cluster.start()
        second = job.kill_at("AFTER_COMMIT", SUBTASKS)
        with job.run("NEVER") as last:
            assert last.wait(300) == 0, re.findall("Caused by.*", last.log)

        for log in (second, last.log):
            assert log.count("Attempting to resume transaction") >= SUBTASKS
            assert "Unable to commit" not in log
        eventually(lambda: not job.transactions("Ongoing", "PrepareCommit", "PrepareAbort"))
        stored = sorted(map(int, read(cluster.bootstrap, job.topic, PARTITIONS)))
        assert stored == list(range(NUMBERS))
        assert len(read(cluster.bootstrap, job.topic, PARTITIONS, "read_uncommitted")) > NUMBERS
        assert (len(job.transactions()) <= 3 * SUBTASKS) == (naming == "POOLING")
