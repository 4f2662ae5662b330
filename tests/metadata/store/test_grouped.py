"""Calls that go to the store together have the outcomes that they would have had alone."""

import asyncio
from unittest.mock import patch

import pytest

from metadata.connect import open_metadata
from metadata.store import OPERATIONS_MAX, Put, Unchanged
from metadata.store.grouped import Grouped
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks


@pytest.fixture
async def store(etcd):
    store = await open_metadata(etcd, system_runtime())
    yield store
    await store.close()


@pytest.fixture
def grouped(store):
    return Grouped(store, Tasks())


def create(keys, key, value=b"v"):
    return keys.transact([Unchanged(key, 0)], [Put(key, value)])


async def test_many_calls_make_few(store, grouped):
    keys = [str(number) for number in range(OPERATIONS_MAX + 1)]
    revisions = await asyncio.gather(*(create(grouped, key) for key in keys))
    assert len(set(revisions)) == 2
    with patch.object(store, "get_many", wraps=store.get_many) as get_many:
        found = await asyncio.gather(*(grouped.get_many([key, "absent"]) for key in keys))
    assert get_many.call_count == 3
    assert [(item.key, item.revision, absent) for item, absent in found] == [
        (key, revision, None) for key, revision in zip(keys, revisions, strict=True)
    ]


async def test_a_failed_condition_fails_only_its_own_transaction(store, grouped):
    await create(store, "b", b"old")
    revisions = await asyncio.gather(*(create(grouped, key) for key in "abc"))
    assert [revision is not None for revision in revisions] == [True, False, True]
    assert [item.value for item in await store.get_many("abc")] == [b"v", b"old", b"v"]


async def test_of_two_transactions_that_exclude_each_other_one_is_made(grouped):
    revisions = await asyncio.gather(
        grouped.transact([Unchanged("b", 0)], [Put("a", b"")]),
        grouped.transact([Unchanged("a", 0)], [Put("b", b"")]),
    )
    assert revisions.count(None) == 1


async def test_large_transactions_do_not_add_up_to_the_limit(grouped):
    assert all(await asyncio.gather(*(create(grouped, key, bytes(600_000)) for key in "abc")))


async def test_a_read_does_not_join_one_that_is_on_its_way(store, grouped):
    get_many, answered, written = store.get_many, asyncio.Event(), asyncio.Event()

    async def slowly(keys):
        items = await get_many(keys)
        answered.set()
        await written.wait()
        return items

    with patch.object(store, "get_many", slowly):
        early = asyncio.create_task(grouped.get_many(["a"]))
        await answered.wait()
        await create(store, "a")
        written.set()
        assert all(await grouped.get_many(["a"]))
        assert await early == [None]
