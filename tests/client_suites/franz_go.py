"""The tests of franz-go's `pkg/kgo` that need a cluster. They find it by `KGO_SEEDS`."""

import contextlib
from functools import partial

from tests.client_suites.go_tests import GoTests
from tests.client_suites.patience import LONG_LEASES
from tests.harness.cluster import Cluster

MODULE = "github.com/twmb/franz-go@v1.22.3"
RECORDS = 10_000
"""For each of its long chains of groups and transactions. Its default is 500,000."""


@contextlib.contextmanager
def suite(folder):
    tests = GoTests(folder, MODULE, "pkg/kgo")
    with Cluster(folder / "cluster", brokers=3, **LONG_LEASES) as cluster:
        env = {"KGO_SEEDS": cluster.bootstrap, "KGO_TEST_RECORDS": str(RECORDS)}
        works = {name: partial(tests.run, name, env) for name in tests.calling("getSeedBrokers")}
        # Alone, it skips the new group protocol the first time: it has not yet asked for versions.
        works["TestGroupSimple"] = partial(works["TestGroupSimple"], "-test.count=2")
        yield works
