"""Sixteen writers race on a few keys, through real processes that are killed."""

import asyncio
import random

import pytest

import tierlog
from tests.events.chains import Chains
from tests.harness.cluster import Cluster
from tests.harness.waiting import soon

KEYS = (b"a", b"b", b"c")
OWN_KEYS = (b"v", b"w", b"x", b"y", b"z")
WRITERS = 16
EVENTS_BETWEEN_KILLS = 60


@pytest.mark.parametrize("kills", [2, pytest.param(8, marks=pytest.mark.long)])
async def test_each_history_is_one_unbroken_chain_of_versions(tmp_path, kills):
    chains, own, stopping = Chains(), Chains(), asyncio.Event()

    async def write(url, noise):
        async with tierlog.AsyncClient(url, retry_seconds=200) as client:
            while not stopping.is_set():
                before = chains.latest[key := noise.choice(KEYS)]
                last = [each.offset async for each in client.history("accounts", key, latest=True)]
                expected = last[0] if last else tierlog.NO_EVENTS
                assert expected >= before
                values = chains.values(expected, noise.randint(1, 3))
                try:
                    version = await client.append(
                        "accounts", key, values, expected_version=expected
                    )
                    chains.was_stored(key, values, version)
                except tierlog.VersionConflict as conflict:
                    chains.was_refused(values, expected, conflict.current_version, expected)

    async def write_in_step(url):
        """These appends share their requests and batches, and nobody else has their keys."""

        async def append(key):
            values = own.values(expected := own.latest[key], 2)
            version = await client.append("accounts", key, values, expected_version=expected)
            own.was_stored(key, values, version)

        async with tierlog.AsyncClient(url, retry_seconds=200) as client:
            while not stopping.is_set():
                await asyncio.gather(*map(append, OWN_KEYS))

    async def progress():
        wanted = chains.stored + EVENTS_BETWEEN_KILLS
        await soon(lambda: chains.stored >= wanted or any(each.done() for each in writers), 200)

    with Cluster(tmp_path) as cluster:
        urls = [broker.http_url for broker in cluster.brokers]
        async with tierlog.AsyncClient(",".join(urls)) as client:
            config = {"key.index": "true", "segment.ms": "500", "local.retention.ms": "0"}
            await client.create_topic("accounts", partitions=1, config=config)
            writers = [
                asyncio.create_task(write(",".join(urls[:: (-1) ** n]), random.Random(n)))
                for n in range(WRITERS)
            ]
            writers.append(asyncio.create_task(write_in_step(",".join(urls))))
            try:
                for left in reversed(range(kills)):
                    await progress()
                    (owner := await asyncio.to_thread(cluster.owner, "accounts")).kill()
                    if left:
                        await asyncio.to_thread(owner.start().wait_ready)
                await progress()
            finally:
                stopping.set()
                await asyncio.gather(*writers)
            log = [record async for record in client.read("accounts")]
            for key in KEYS + OWN_KEYS:
                records = [record async for record in client.history("accounts", key)]
                assert records == [record for record in log if record.key == key]
                told = chains if key in KEYS else own
                told.check_history(key, records, told.latest[key])
        assert cluster.get("/v1/topics/accounts")["partition_states"][0]["hot_offset"] > 0
    assert len(log) == chains.stored + own.stored and chains.conflicts
