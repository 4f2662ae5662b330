import contextlib

import pytest

from tests.clients.common import new_topic
from tests.faults.ledger import Ledger
from tests.faults.watching import assert_no_server_failed
from tests.harness.cluster import Cluster


@pytest.fixture
def start_cluster(tmp_path):
    """Starts a cluster. Afterwards no server's log may hold a traceback."""
    with contextlib.ExitStack() as stack:

        def start(lease_seconds=4, **arguments):
            flags = ("--lease-seconds", lease_seconds)
            roles = dict.fromkeys(("broker_flags", "bookie_flags", "offloader_flags"), flags)
            cluster = stack.enter_context(Cluster(tmp_path, **roles, **arguments))
            stack.callback(assert_no_server_failed, cluster)
            return cluster

        yield start


@pytest.fixture
def start_load(start_cluster):
    """Creates a topic, and writes to it until the test ends or verifies."""
    with contextlib.ExitStack() as stack:

        def start(cluster, partitions, **config):
            topic = new_topic(cluster.bootstrap, partitions, **config)
            ledger = stack.enter_context(Ledger(cluster, topic, partitions))
            ledger.wait_for_writes()
            return ledger

        yield start
