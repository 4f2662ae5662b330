"""The tests of franz-go's `pkg/kgo` that need a cluster. They find it by `KGO_SEEDS`."""

import contextlib
from functools import partial

from tests.client_suites.go_tests import GoTests
from tests.harness.cluster import Cluster

MODULE = "github.com/twmb/franz-go@v1.22.3"
RECORDS = 50_000
"""For each of its long chains of groups and transactions. Its default is ten times as many."""


@contextlib.contextmanager
def suite(folder, broker_flags):
    tests = GoTests(folder, MODULE, "pkg/kgo")
    with Cluster(folder / "cluster", brokers=3, broker_flags=broker_flags) as cluster:
        env = {"KGO_SEEDS": cluster.bootstrap, "KGO_TEST_RECORDS": str(RECORDS)}
        yield {name: partial(tests.run, name, env) for name in tests.calling("getSeedBrokers")}
