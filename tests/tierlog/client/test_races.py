"""The client against a broker in this process, which a test can disturb at an exact point."""

import asyncio
import contextlib

import pytest

from tierlog import AsyncClient
from tierlog_cli.servers import wiring


@pytest.fixture
async def node(tmp_path):
    async with wiring.standalone(tmp_path) as node:
        yield node


@pytest.fixture
async def client(node):
    async with AsyncClient(node.http_url) as client:
        await client.create_topic("orders")
        yield client


async def test_a_record_written_during_a_search_by_time_is_followed(node, client, monkeypatch):
    find_time = node.broker.logs.find_time

    async def overtaken(*args):
        found = await find_time(*args)
        await client.produce("orders", b"meanwhile")
        return found

    monkeypatch.setattr(node.broker.logs, "find_time", overtaken)
    records = client.read("orders", timestamp=0, follow=True)
    async with asyncio.timeout(60), contextlib.aclosing(records):
        assert (await anext(records)).value == b"meanwhile"


async def test_a_broker_that_fails_after_the_write_is_asked_again(node, client, monkeypatch):
    append, faults = node.broker.logs.append, [RuntimeError("a bug")]

    async def failing_once(*args):
        appended = await append(*args)
        if faults:
            raise faults.pop()
        return appended

    monkeypatch.setattr(node.broker.logs, "append", failing_once)
    assert (await client.produce("orders", b"once")).offset == 0
    assert [record.value async for record in client.read("orders")] == [b"once"]
