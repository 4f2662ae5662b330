import asyncio

import pytest

from brokers.memory import pool as memory_pool
from brokers.memory.budget import MemoryBudget
from brokers.memory.pool import NoRoom
from tests.harness.waiting import soon

MIB = 1 << 20


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(memory_pool, "STALL_SECONDS", 0.01)
    monkeypatch.setattr(memory_pool, "_REVIEW_SECONDS", 0.01)
    return MemoryBudget(512 * MIB)


def fill(pool, namespace, size_bytes):
    held = []
    while (memory := pool.for_request(namespace)).try_grow(size_bytes):
        held.append(memory)
    return held


async def waiting(pool, namespace, size_bytes, **options):
    task = asyncio.create_task(pool.for_request(namespace).grow(size_bytes, **options))
    await asyncio.sleep(0)
    return task


def test_a_tenant_leaves_room_for_other_tenants_its_small_requests_and_its_readers(pool):
    assert len(fill(pool, "a/x", 32 * MIB)) == 3 + 1, "one of them overdraws"
    assert not fill(pool, "a/y", 32 * MIB)
    assert len(fill(pool, "a/x", MIB)) == 31
    assert len(fill(pool, "b/x", MIB)) == 63
    assert pool.for_read("a/x").try_grow(16 * MIB)
    assert not pool.exhausted


async def test_any_size_gets_its_turn_and_the_tenant_that_holds_least_is_first(pool):
    *_, overdraft = fill(pool, "a/x", 32 * MIB)
    own, other = await waiting(pool, "a/x", 999 * MIB), await waiting(pool, "b/x", 999 * MIB)
    overdraft.release()
    await other
    assert not own.done()
    own.cancel()


async def test_a_wait_is_bounded_and_so_is_the_queue(pool, monkeypatch):
    monkeypatch.setattr(memory_pool, "WAIT_SECONDS_MAX", 0.05)
    fill(pool, "a/x", 32 * MIB)
    other = await waiting(pool, "b/x", 999 * MIB, buffered_bytes=MIB)
    own = [await waiting(pool, "a/x", 32 * MIB, buffered_bytes=32 * MIB) for _ in range(2)]
    with pytest.raises(NoRoom, match="too many of this tenant's requests wait"):
        await own[0]
    for task in (other, own[1]):
        with pytest.raises(NoRoom, match="had no room for"):
            await task
    assert not pool._waiters


async def test_only_a_slow_peer_that_is_in_the_way_is_evicted(pool):
    evicted, moved = [], iter(range(0, 1 << 60, 1 << 30))
    modest = pool.for_request("b/x")
    modest.try_grow(MIB)
    quick, slow, *_ = fill(pool, "a/x", 32 * MIB)
    modest.watch(lambda: 0, lambda: evicted.append(modest))
    quick.watch(lambda: next(moved), lambda: evicted.append(quick))
    slow.watch(lambda: 0, lambda: evicted.append(slow))
    task = await waiting(pool, "a/x", 32 * MIB)
    await soon(lambda: evicted)
    slow.release()
    await task
    assert evicted == [slow]


async def test_what_is_read_without_room_is_dropped_and_read_again(pool):
    held, reads = fill(pool, "a/x", 32 * MIB), []

    async def read():
        reads.append(None)
        return len(reads)

    memory = pool.for_request("a/x")
    task = asyncio.create_task(memory.load(read, lambda _: 32 * MIB))
    await soon(lambda: pool._waiters)
    held[0].release()
    assert (await task, memory.size_bytes) == (2, 32 * MIB)
