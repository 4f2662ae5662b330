import asyncio
from functools import partial

import pytest

from tests.brokers.coordinators.bench import Bench
from tierlog.names import DEFAULT_NAMESPACE
from tierlog_cli.servers import wiring


@pytest.fixture
async def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(wiring, "bookie", partial(wiring.bookie, lease_seconds=60))
    async with wiring.standalone(tmp_path, lease_seconds=60) as node:
        failure = asyncio.create_task(node.broker.tasks.failure())
        yield Bench(node.broker, await node.broker.topics.create(DEFAULT_NAMESPACE, "t", 2, {}))
        assert failure.cancel(), failure.exception()
