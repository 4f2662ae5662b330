from functools import partial

import pytest

from tests.brokers.protocols.kafka.wire import connect
from tierlog.names import DEFAULT_NAMESPACE
from tierlog_cli.servers import wiring


@pytest.fixture
def broker_config():
    return {}


@pytest.fixture
async def node(tmp_path, broker_config, monkeypatch):
    """In this process, with the topic "t" of two partitions. Tests may hold up its loop."""
    monkeypatch.setattr(wiring, "bookie", partial(wiring.bookie, lease_seconds=60))
    async with wiring.standalone(tmp_path, lease_seconds=60, **broker_config) as node:
        await node.broker.topics.create(DEFAULT_NAMESPACE, "t", 2, {})
        yield node


@pytest.fixture
async def wire(node):
    async with connect(node.kafka_address) as wire:
        yield wire
