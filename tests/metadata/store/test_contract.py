"""What every metadata store must do."""

import asyncio
import contextlib
from random import Random

import pytest

from metadata.connect import open_metadata
from metadata.store import (
    OPERATIONS_MAX,
    CreatedAt,
    Delete,
    Event,
    HistoryCompacted,
    Item,
    LeaseExpired,
    Put,
    Unchanged,
    scan,
)
from metadata.store.limits import TRANSACTION_BYTES_MAX
from tests.harness.waiting import soon
from tierlog.errors import BrokenInvariant, Invalid, Unavailable
from tierlog.runtime.system import system_runtime


@pytest.fixture(params=["memory", "sqlite", "etcd"])
async def store(request, tmp_path):
    etcd = "lone_etcd" if "compact" in request.node.name else "etcd"
    urls = {"memory": "sqlite://:memory:", "sqlite": f"sqlite://{tmp_path}/metadata.db"}
    url = urls.get(request.param) or request.getfixturevalue(etcd)
    store = await open_metadata(url, system_runtime())
    yield store
    await store.close()


async def put(store, key, value=b"v", lease=0):
    return await store.transact([], [Put(key, value, lease)])


async def take(watch, count):
    events = []
    async with asyncio.timeout(30), contextlib.aclosing(watch):
        while len(events) < count:
            events += await anext(watch)
    return events


async def test_an_item_carries_its_revisions(store):
    created = await put(store, "ké y", b"\x00\xff")
    changed = await put(store, "ké y", b"")
    assert changed == created + 1
    item = Item("ké y", b"", changed, created, 0)
    assert await store.get("ké y") == item
    assert await store.get_many(["absent", "ké y"]) == [None, item]
    assert await store.get_many([]) == []


async def test_a_failed_condition_changes_nothing(store):
    revision = await put(store, "a")
    conditions = [Unchanged("a", revision), Unchanged("b", revision)]
    assert await store.transact(conditions, [Delete("a"), Put("b", b"")]) is None
    assert [item.key for item in (await store.range("")).items] == ["a"]


async def test_created_at_outlasts_a_change_but_not_a_delete(store):
    created = await put(store, "a")
    changed = await put(store, "a")
    assert await store.transact([Unchanged("a", created)], []) is None
    assert await store.transact([CreatedAt("a", created)], []) == changed
    await store.transact([], [Delete("a")])
    assert await store.transact([CreatedAt("a", created)], []) is None
    await put(store, "a")
    assert await store.transact([CreatedAt("a", created)], []) is None


async def test_deleting_an_absent_key_takes_no_revision(store):
    revision = await put(store, "a")
    assert await store.transact([], [Delete("b")]) == revision


async def test_one_of_many_racing_swaps_wins(store):
    swaps = [store.transact([Unchanged("a", 0)], [Put("a", b"%d" % n)]) for n in range(20)]
    outcomes = await asyncio.gather(*swaps)
    (winner,) = [n for n, revision in enumerate(outcomes) if revision]
    assert (await store.get("a")).value == b"%d" % winner


async def test_a_transaction_has_limits(store):
    puts = [Put(f"k{n}", b"") for n in range(OPERATIONS_MAX + 1)]
    for operations in (puts, [Put("a", b""), Delete("a")]):
        with pytest.raises(BrokenInvariant):
            await store.transact([], operations)
    with pytest.raises(Invalid, match="over the limit"):
        await put(store, "a", bytes(TRANSACTION_BYTES_MAX))
    assert await store.transact([Unchanged(put.key, 0) for put in puts[1:]], puts[1:])


async def test_a_page_may_be_larger_than_a_default_grpc_reply(store):
    for key in "abcd":
        await put(store, key, bytes(TRANSACTION_BYTES_MAX - 1))
    assert len((await store.range("")).items) == 4


async def test_a_scan_sees_one_revision(store):
    keys = [f"t/{n:04}" for n in range(2100)]
    for start in range(0, len(keys), 100):
        await store.transact([], [Put(key, b"old") for key in keys[start : start + 100]])
    seen = []
    async for page in scan(store, "t/"):
        seen += page.items
        await store.transact([], [Delete(keys[1500]), Put(keys[-1], b"new"), Put("t/x", b"new")])
    assert [(item.key, item.value) for item in seen] == [(key, b"old") for key in keys]


async def test_ranges_match_a_model_at_every_revision(store):
    random = Random(1)
    keys = [first + rest for first in ("a", "a/", "b/", "é") for rest in ("", "1", "10", "2", "ü")]
    model, snapshots = {}, {}
    for step in range(60):
        first, second = random.sample(keys, 2)
        model.pop(second, None)
        model[first] = b"%d" % step
        revision = await store.transact([], [Put(first, model[first]), Delete(second)])
        snapshots[revision] = sorted(model.items())
    for revision, snapshot in list(snapshots.items()) * 3:
        prefix, limit = random.choice(["", "a", "a/", "é", "z"]), random.randint(1, 5)
        after = random.choice(["", "", *keys])
        wanted = [pair for pair in snapshot if pair[0].startswith(prefix) and pair[0] > after]
        page = await store.range(prefix, after=after, limit=limit, revision=revision)
        assert [(item.key, item.value) for item in page.items] == wanted[:limit]
        assert page.more == (len(wanted) > limit)


async def test_a_watch_gives_past_and_future_changes_in_order(store):
    start = await put(store, "w/before")
    first = await store.transact([], [Put("w/a", b"1"), Put("other", b""), Put("w/b", b"2")])
    watch = store.watch("w/", start)
    assert [event.key for event in await anext(watch)] == ["w/a", "w/b"]
    waiting = asyncio.ensure_future(take(watch, 2))
    await put(store, "other")
    changed = await put(store, "w/a", b"3")
    deleted = await store.transact([], [Delete("w/b")])
    assert await waiting == [
        Event("w/a", changed, Item("w/a", b"3", changed, first, 0)),
        Event("w/b", deleted, None),
    ]


async def test_compaction_ends_earlier_reads_and_watches(store):
    old = await put(store, "a")
    kept = await store.transact([], [Delete("a")])
    await put(store, "b")
    await store.compact(kept)
    await store.compact(old)
    with pytest.raises(HistoryCompacted):
        await store.range("", revision=old)
    with pytest.raises(HistoryCompacted):
        await take(store.watch("", old), 1)
    assert (await store.range("", revision=kept)).items == []
    assert [event.key for event in await take(store.watch("", kept), 1)] == ["b"]


async def test_a_watch_from_a_revision_that_never_was_must_list_again(store):
    revision = await put(store, "a")
    with pytest.raises(HistoryCompacted):
        await take(store.watch("", revision + 1000), 1)


async def test_revoking_a_lease_deletes_the_keys_that_it_still_holds(store):
    lease = await store.grant_lease(60)
    for key in ("a", "b", "moved"):
        await put(store, key, lease=lease)
    revision = await put(store, "moved")
    assert (await store.get("a")).lease == lease
    await store.revoke_lease(lease)
    await store.revoke_lease(lease)
    deletes = [Event(key, revision + 1, None) for key in "ab"]
    assert await take(store.watch("", revision), 2) == deletes
    with pytest.raises(LeaseExpired):
        await store.refresh_lease(lease)
    with pytest.raises(LeaseExpired):
        await store.transact([], [Put("c", b""), Put("d", b"", lease)])
    assert [item.key for item in (await store.range("")).items] == ["moved"]


async def test_a_lease_lives_only_while_it_is_refreshed(store):
    kept, dropped = await store.grant_lease(2), await store.grant_lease(2)
    await store.transact([], [Put("kept", b"", kept), Put("dropped", b"", dropped)])

    async def dropped_is_gone():
        await store.refresh_lease(kept)
        return await store.get("dropped") is None

    await soon(dropped_is_gone)
    assert await store.get("kept")


async def test_a_closed_store_is_unavailable(store):
    await store.close()
    with pytest.raises(Unavailable):
        await store.get("a")
    with pytest.raises(Unavailable):
        await put(store, "a")
