"""The current `tiered.write` against a cluster that is not upgraded yet."""

import pytest

import spark_tiered_reader as tiered
from tests.harness.cluster import Cluster
from tests.harness.processes import run_tierlog
from tests.upgrade.released import use_current, use_release

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def test_it_warns_and_writes_at_least_once_until_the_upgrade(spark, tmp_path, caplog):
    cluster = Cluster(tmp_path, brokers=1, offloaders=0)
    for node in cluster.nodes:
        use_release(node)

    def write():
        caplog.clear()
        tiered.write(spark.sql("SELECT 'a' AS value"), "events", url=cluster.url)
        end = cluster.get("/v1/topics/events/offsets")["partitions"][0]["stable"]
        return end, "at least once" in caplog.text

    with cluster:
        cluster.cli("topic", "create", "events")
        assert write() == (1, True)
        for node in cluster.nodes:
            node.stop()
            use_current(node)
            node.start().wait_ready()
        assert write() == (2, True)
        run_tierlog("upgrade", *cluster.metadata_flags)
        assert write() == (4, False)  # The transaction's marker has an offset too.
