"""Putting the in-process node into the state that a test needs."""

import asyncio

from metadata.jobs.requests import run_jobs
from tests.harness.waiting import soon
from tierlog.names import DEFAULT_NAMESPACE


async def create(node, name, partitions=1, config=None):
    return await node.broker.topics.create(DEFAULT_NAMESPACE, name, partitions, config or {})


async def partition_of(node, name, number=0):
    return await node.broker.owners.take(node.broker.topics.get(DEFAULT_NAMESPACE, name), number)


async def evict(node, name, number=0):
    """Afterwards the partition's records are in the cold tier alone."""
    partition = await partition_of(node, name, number)
    end = await partition.seal()
    await run_jobs(node.store, node.broker.runtime, {partition.id: end}, evict=True, compact=False)
    await soon(lambda: partition.owned_record.record.hot_offset == end)


class Gate:
    """Holds the calls of an async method, or those that `holds` picks, until it is opened."""

    def __init__(self, monkeypatch, owner, method, holds=lambda *args: True):
        self.held = 0
        self._opened = asyncio.Event()
        self.open = self._opened.set
        original = getattr(owner, method)

        async def gated(*args, **options):
            if holds(*args):
                self.held += 1
                await self._opened.wait()
            return await original(*args, **options)

        monkeypatch.setattr(owner, method, gated)
