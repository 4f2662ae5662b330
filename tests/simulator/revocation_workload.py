"""A user is deleted while one broker is cut off from etcd."""

import asyncio
from dataclasses import replace

from brokers.access.freshness import TRUSTED_SECONDS
from brokers.access.needs import Needs
from metadata.tenancy.users import FIRST_ADMIN, delete_user
from tests.simulator.world import check
from tierlog.errors import Unauthenticated, Unavailable

TOKEN = "t" * 40


async def signed_in(world, brokers=2):
    """A broker's access, and a caller who has signed in there."""
    world.broker_config = replace(world.broker_config, auth=True, admin_token=TOKEN)
    await world.start(brokers=brokers, offloaders=0)
    access = world.brokers[0].server.access
    return access, access.by_token(TOKEN.encode())


async def revoked_during_a_cut(world, brokers=2, from_all=False):
    access, caller = await signed_in(world, brokers)
    host = world.brokers[0].host
    world.etcd.cut_off.append(host)
    mend = world.wires.cut(host) if from_all else lambda: None
    await asyncio.sleep(2)
    await delete_user(world.etcd.store, FIRST_ADMIN)
    await asyncio.sleep(TRUSTED_SECONDS - 2)
    for attempt in (lambda: access.by_token(TOKEN.encode()), lambda: caller.require(Needs.SIGN_IN)):
        check(_refusal(attempt) is Unavailable, "a broker that is cut off honours a revoked token")
    mend()
    world.etcd.mend()
    while access.freshness.stale:  # noqa: ASYNC110 - the very first moment counts
        await asyncio.sleep(0.001)
    refusal = _refusal(lambda: access.by_token(TOKEN.encode()))
    check(refusal is Unauthenticated, "a broker that is back honours a revoked token")


async def revocation(world):
    await revoked_during_a_cut(world, world.random.randint(2, 3), world.random.random() < 0.5)


def _refusal(attempt):
    try:
        attempt()
    except (Unavailable, Unauthenticated) as error:
        return type(error)
    return None
