"""One who may do nothing cannot hold up a broker with a request that is refused item by item."""

import asyncio
from collections import Counter

import pytest
from kafka.protocol import admin

from brokers.access.admin import Deed
from tests.brokers.access.secured import ADMIN, OURS

ITEMS = range(1000)
RATE = "producer_byte_rate"


def acls():
    creations = [(2, f"t{n}", 3, "User:x", "*", 3, 3) for n in ITEMS]
    return admin.CreateAclsRequest(creations=creations)


def quotas_as_dry_run():
    entries = [([("user", f"a/n{n}")], [(RATE, 2048.0, False)]) for n in ITEMS]
    return admin.AlterClientQuotasRequest(entries=entries, validate_only=True)


@pytest.mark.parametrize("make", [acls, quotas_as_dry_run])
async def test_refusals_leave_turns_for_other_work(server, monkeypatch, make):
    loop, turns, checks, require = asyncio.get_running_loop(), [], Counter(), Deed.require

    def counting(deed):
        if not checks[len(turns)]:
            loop.call_soon(turns.append, None)
        checks[len(turns)] += 1
        require(deed)

    async with server.kafka(await server.user()) as wire:
        monkeypatch.setattr(Deed, "require", counting)
        await wire.call(make())
    assert checks.total() == len(ITEMS)
    assert max(checks.values()) <= 100


async def test_no_more_rates_are_written_out_than_there_are_quotas(server):
    entry = ([("user", OURS)], [(RATE, 2048.0, False) for _ in ITEMS])
    async with server.kafka(ADMIN) as wire:
        [result] = (await wire.call(admin.AlterClientQuotasRequest(entries=[entry]))).entries
    assert "twice" in result.error_message
    assert (await server.audit(ADMIN))[-1]["detail"] == f"{RATE}=2048 {RATE}=2048"
