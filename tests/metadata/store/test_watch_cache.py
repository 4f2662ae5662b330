import asyncio

import pytest

from metadata.cluster.nodes import OffloaderNode
from metadata.connect import open_metadata
from metadata.store import OPERATIONS_MAX, PAGE_ITEMS_MAX, Delete, Put, watch_cache
from metadata.store.watch_cache import WatchCache, stored
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks


class Delayed:
    """A store whose watches begin when the test says so."""

    def __init__(self, store):
        self.store, self.watching, self.refused_lists = store, asyncio.Event(), 0

    async def range(self, *arguments, **options):
        if self.refused_lists:
            self.refused_lists -= 1
            raise Unavailable("down")
        return await self.store.range(*arguments, **options)

    async def watch(self, prefix, revision):
        await self.watching.wait()
        async for events in self.store.watch(prefix, revision):
            yield events


@pytest.fixture(params=["memory", "etcd"])
async def store(request):
    etcd = "lone_etcd" if "compact" in request.node.name else "etcd"
    url = "sqlite://:memory:" if request.param == "memory" else request.getfixturevalue(etcd)
    store = await open_metadata(url, system_runtime())
    yield store
    await store.close()


@pytest.fixture
async def follow(store):
    tasks = Tasks()

    async def start(source=store):
        changes = []
        cache = WatchCache(
            source, "n/", stored(OffloaderNode), lambda *change: changes.append(change)
        )
        await cache.start(tasks)
        changes.clear()
        return cache, changes

    yield start
    await tasks.cancel()


def node(text):
    return OffloaderNode(id=text)


def put(name, text):
    return Put(f"n/{name}", formats.encode(node(text)))


async def test_listeners_hear_each_real_change_under_the_prefix(store, follow):
    await store.transact([], [put("a", "1")])
    cache, changes = await follow()
    for operation in (put("a", "1"), Put("n0", b"?"), put("a", "2"), put("b", "3"), Delete("n/a")):
        revision = await store.transact([], [operation])
    await cache.reach(revision)
    assert changes == [("a", node("1"), node("2")), ("b", None, node("3")), ("a", node("2"), None)]
    assert cache.values == {"b": node("3")}


async def test_it_lists_more_than_a_page(store, follow):
    puts = [put(number, "x") for number in range(PAGE_ITEMS_MAX + 1)]
    for start in range(0, len(puts), OPERATIONS_MAX):
        await store.transact([], puts[start : start + OPERATIONS_MAX])
    assert len((await follow())[0].values) == len(puts)


async def test_compacted_events_are_made_up_for_by_a_new_listing(store, follow):
    await store.transact([], [put("same", "1"), put("changed", "2"), put("gone", "3")])
    cache, changes = await follow(delayed := Delayed(store))
    same = cache.values["same"]
    await store.transact([], [put("changed", "4"), Delete("n/gone")])
    revision = await store.transact([], [put("new", "5")])
    await store.compact(revision)
    delayed.refused_lists = 1
    delayed.watching.set()
    await cache.reach(revision)
    await cache.reach(await store.transact([], [put("later", "6")]))
    assert changes == [
        ("changed", node("2"), node("4")),
        ("new", None, node("5")),
        ("gone", node("3"), None),
        ("later", None, node("6")),
    ]
    assert cache.values["same"] is same


@pytest.mark.parametrize(("value", "text"), [(b"{", "damaged"), (b'{"format":3}', "upgrade")])
async def test_an_unreadable_record_is_logged_and_left_as_it_was(
    store, follow, caplog, value, text
):
    await store.transact([], [put("a", "1")])
    cache, changes = await follow()
    await cache.reach(await store.transact([], [Put("n/a", value)]))
    await cache.load()
    assert (cache.values, changes) == ({"a": node("1")}, [])
    assert "n/a" in caplog.text and text in caplog.text


async def test_waiting_for_a_view_that_lags_has_a_limit(store, follow, monkeypatch):
    monkeypatch.setattr(watch_cache, "REACH_SECONDS_MAX", 0.01)
    cache, _ = await follow(Delayed(store))
    with pytest.raises(Unavailable, match="lags behind"):
        await cache.reach(await store.transact([], [put("a", "1")]))
