import asyncio

import pytest

from brokers.memory.budget import MemoryBudget
from tests.brokers.protocols.http.api import Api
from tests.harness.waiting import soon
from tierlog_cli.servers import wiring

MEMORY_BYTES = 16 << 20


async def test_an_entry_waits_for_earlier_entries_and_for_nothing_else():
    budget = MemoryBudget(MEMORY_BYTES)
    budget.take(MEMORY_BYTES)
    budget.take_entry(budget.limit_bytes)
    waiting = asyncio.create_task(budget.room_for_entry())
    await asyncio.sleep(0)
    assert not waiting.done()
    budget.give_entry(1)
    await asyncio.wait_for(waiting, 30)
    assert budget.exhausted


@pytest.mark.parametrize(("route", "field"), [("records", "records"), ("events?key=k", "events")])
async def test_writes_that_fill_the_budget_do_not_wait_for_themselves(tmp_path, route, field):
    def write(url):
        api = Api(url)
        topic = api.new_topic(config={"key.index": "true", "max.message.bytes": str(8 << 20)})
        body = {field: [{"value": "x" * (5 << 20)}]}
        return api("POST", f"{topic}/{route}", body, If_None_Match="*").status

    async with wiring.standalone(tmp_path, memory_bytes=MEMORY_BYTES) as node:
        assert await asyncio.to_thread(write, node.http_url) == 200
        await soon(lambda: not node.broker.budget.exhausted)
