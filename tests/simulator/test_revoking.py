"""A broker's copy of the users, when it alone has lost etcd and when all have."""

import asyncio

from brokers.access.freshness import TRUSTED_SECONDS
from brokers.access.needs import Needs
from metadata.tenancy.users import FIRST_ADMIN
from tests.simulator.revocation_workload import TOKEN, revoked_during_a_cut, signed_in
from tests.simulator.script import scripted


@scripted
async def test_a_broker_without_etcd_soon_honours_no_token(world):
    await revoked_during_a_cut(world)


@scripted
async def test_nor_does_the_only_broker(world):
    await revoked_during_a_cut(world, brokers=1)


@scripted
async def test_nor_does_one_that_hears_from_nobody(world):
    await revoked_during_a_cut(world, from_all=True)


@scripted
async def test_tokens_hold_for_as_long_as_etcd_is_down_for_all(world):
    access, caller = await signed_in(world, brokers=3)
    world.etcd.down = True
    world.brokers[1].kill()
    world.bookies[0].kill(power_loss=True)
    for _ in range(20 * TRUSTED_SECONDS):
        await asyncio.sleep(1)
        caller.require(Needs.CLUSTER_ADMIN)
    assert access.by_token(TOKEN.encode()).name == FIRST_ADMIN
