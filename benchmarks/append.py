"""Conditional appends a second from 64 writers, beside PostgreSQL as an event store.

Each writer appends one event of 100 bytes at a time, and begins a new key after ten. On both sides
the writers are asyncio tasks of this process, and an append returns once it is synced.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator

import asyncpg
import uvloop

import tierlog
from benchmarks.cold import orders
from benchmarks.harness import Bench, Result
from tests.harness.cluster import Standalone
from tests.harness.postgres import Postgres

WRITERS = 64
SECONDS = 15
EVENTS_PER_KEY = 10
_TABLE = """
    CREATE TABLE events (
        position bigserial PRIMARY KEY,
        stream bytea NOT NULL,
        version bigint NOT NULL,
        data bytea NOT NULL,
        UNIQUE (stream, version)
    )
"""
_INSERT = "INSERT INTO events (stream, version, data) VALUES ($1, $2, $3)"

Append = Callable[[int, bytes, bytes, int], Awaitable[int]]
"""Takes the writer's number, a key, an event and the expected version. Gives the new version."""


def run(bench: Bench) -> Iterator[Result]:
    seconds = max(SECONDS * bench.scale, 1)
    with Postgres(bench.folder) as server:
        theirs = uvloop.run(_postgres_rate(server.url, seconds))
    yield Result("PostgreSQL, one copy", theirs, "appends/s")
    with Standalone(bench.folder) as standalone:
        ours = uvloop.run(_tierlog_rate(standalone.http_url, seconds))
    yield Result("tierlog standalone, one copy", ours, "appends/s")
    yield Result("tierlog standalone against PostgreSQL", ours / theirs, "times", at_least=1)
    with bench.cluster(brokers=1) as cluster:
        ours = uvloop.run(_tierlog_rate(cluster.url, seconds))
    yield Result("tierlog cluster, three copies", ours, "appends/s")
    yield Result("tierlog cluster against PostgreSQL", ours / theirs, "times")


async def _postgres_rate(url: str, seconds: float) -> float:
    links = [await asyncpg.connect(url, ssl=False) for _ in range(WRITERS)]
    assert await links[0].fetchval("SHOW synchronous_commit") == "on"
    await links[0].execute(_TABLE)

    async def append(writer: int, key: bytes, event: bytes, version: int) -> int:
        await links[writer].execute(_INSERT, key, version + 1, event)
        return version + 1

    count, rate = await _race(append, seconds)
    assert await links[0].fetchval("SELECT count(*) FROM events") == count
    await asyncio.gather(*(link.close() for link in links))
    return rate


async def _tierlog_rate(url: str, seconds: float) -> float:
    async with tierlog.AsyncClient(url) as client:
        await client.create_topic("events", partitions=1, config={"key.index": "true"})

        def append(_: int, key: bytes, event: bytes, version: int) -> Awaitable[int]:
            return client.append("events", key, [event], expected_version=version)

        count, rate = await _race(append, seconds)
        assert await append(0, b"last", b"", tierlog.NO_EVENTS) == count
    return rate


async def _race(append: Append, seconds: float) -> tuple[int, float]:
    """All the appends, and their rate after a warm-up."""
    events, keys, count = orders(1000), itertools.count(), 0

    async def write(writer: int, until: float) -> None:
        nonlocal count
        while time.perf_counter() < until:
            key, version = b"account-%08d" % next(keys), tierlog.NO_EVENTS
            for _ in range(EVENTS_PER_KEY):
                version = await append(writer, key, events[count % len(events)], version)
                count += 1

    for share in (0.1, 1):
        before, began = count, time.perf_counter()
        await asyncio.gather(*(write(n, began + share * seconds) for n in range(WRITERS)))
    return count, (count - before) / (time.perf_counter() - began)
