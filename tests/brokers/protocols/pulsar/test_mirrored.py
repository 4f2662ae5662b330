"""Pulsar's clients go on in a second region as they did in the first."""

import pytest
import urllib3

from brokers.protocols.pulsar.messages import Kind
from tests.brokers.mirrors.common import Mirror
from tests.brokers.protocols.pulsar.wire import KEY_SHARED, Wire
from tests.harness.cluster import Standalone


@pytest.mark.long
def test_a_copy_is_partitioned_like_its_source_and_knows_its_split_batches(
    pulsar_server, url, topic, tmp_path
):
    route = f"{pulsar_server.http_url}/admin/v2/persistent/public/default/{topic}/partitions"
    assert urllib3.request("PUT", route, json=1, timeout=30).status == 204
    with Wire(url) as wire:
        wire.produce(partition := f"{topic}-partition-0")
        wire.send([{"value": b"v", "key": key} for key in (b"a", b"b", b"c")])
        wire.subscribe(partition, KEY_SHARED, permits=1)
        wire.receive(1)
    with Standalone(tmp_path, pulsar=True) as target:
        with Mirror(target, pulsar_server.http_url, topic) as mirror:
            mirror.wait_for(topic, 3)
            mirror.run("promote")
        with Wire(target.pulsar_url) as wire:
            assert wire.ask(Kind.PARTITIONS, topic=topic.encode()).partitions == 1
            wire.subscribe(partition, permits=0)
            wire.ack(0)
            assert wire.stats().backlog == 2
