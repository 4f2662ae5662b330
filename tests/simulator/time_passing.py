"""Letting days pass without simulating them."""

import asyncio

from metadata.cluster.clock import COMPARE_SECONDS


async def pass_time(world, time_ms):
    """Every clock leaps, and the operator confirms it."""
    for machine in world.machines:
        machine.clock.skew_ms += time_ms
    broker = next(machine for machine in world.brokers if machine.server)
    await broker.call(broker.server.clock.confirm())
    await asyncio.sleep(COMPARE_SECONDS + 1)
