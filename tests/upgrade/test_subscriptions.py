"""Consumers and brokers of different releases."""

import subprocess

import pytest

import tierlog
from tests.harness.cluster import Cluster
from tests.upgrade.released import released_python, use_release

pytestmark = pytest.mark.long
_RELEASED_CONSUMER = """
import sys, tierlog
with tierlog.Client(sys.argv[1]) as client, client.subscribe("jobs", "w") as sub:
    while message := sub.receive(2):
        print(message.offset, message.delivery_count)
        sub.ack(message)
"""


@pytest.mark.parametrize("released", [0, 1, 2])
def test_a_consumer_that_asks_for_prefetch_shares_a_queue_with_a_released_one(tmp_path, released):
    cluster = Cluster(tmp_path, brokers=2, offloaders=0)
    for node in (*cluster.bookies, *cluster.brokers[:released]) if released else ():
        use_release(node)
    with cluster:
        with tierlog.Client(cluster.url) as client:
            client.create_topic("jobs", partitions=4)
            client.produce_many("jobs", [tierlog.NewRecord(b"", key=b"k")] * 20)
        offsets = []
        for broker in cluster.brokers:
            with (
                tierlog.Client(broker.http_url) as client,
                client.subscribe("jobs", "w", start="earliest", prefetch=8) as sub,
            ):
                for _ in range(5):
                    sub.ack(message := sub.receive(30), wait=False)
                    offsets.append(message.offset)
        assert offsets == [*range(10)]
        command = [released_python(), "-I", "-c", _RELEASED_CONSUMER, cluster.url]
        printed = subprocess.check_output(command, text=True, timeout=100)
        assert printed.splitlines() == [f"{offset} 1" for offset in range(10, 20)]
    assert not [node.log for node in cluster.nodes if "Traceback" in node.log]
