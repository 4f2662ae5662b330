"""Tenants and namespaces: their defaults, their topic quota, and races with their deletion."""

import asyncio

import pytest

from brokers.ownership.catalog import Catalog
from metadata.connect import open_metadata
from metadata.tenancy.changes import begin_deleting, create_scope, delete_tenant
from metadata.tenancy.tenants import NotEmpty, Scope, UnknownNamespace, UnknownTenant
from metadata.topics.schemas import Registries, Subject, Version
from metadata.topics.topic import Protected, UnknownTopic
from offloader.context import Superseded
from offloader.deletion.namespace_removal import remove_namespace
from offloader.files.typed_copies import copy_registry
from tests.brokers.tenants.steps import SHOP, alter, before_next_transaction, create, names, new_log
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, becomes
from tierlog.api.errors import QuotaExceeded
from tierlog.cold.catalog import read_topic
from tierlog.errors import AlreadyExists
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks, outcomes
from tierlog.schemas.source import Source


async def register(rig, text):
    registries = Registries(rig.store)
    old = await registries.load(SHOP)
    source = Source(id=old.head.next_id, type="JSON", text=text)
    version = Version(number=1, id=source.id, type="JSON", fingerprint="f")
    assert await registries.commit(old, Subject(name="secret", versions=(version,)), source)
    await copy_registry(rig.objects, registries, await registries.load(SHOP))
    return source.id


async def test_defaults_fill_in_a_new_topic_and_reach_the_bucket(rig):
    await create(rig, "acme", defaults={"retention.ms": "9" * 12, "segment.ms": "7000"})
    await create(rig, defaults={"segment.ms": "8000", "retention.bytes": "5000000"})
    log = await new_log(rig, config={"retention.bytes": "-1"})
    expected = {"retention.ms": "9" * 12, "segment.ms": "8000", "retention.bytes": "-1"}
    assert log.topic.config == expected
    assert (await soon(lambda: read_topic(rig.backend, SHOP, "orders"))).config == expected
    assert (await rig.broker.topics.create(SHOP, "own", 1, {}, inherit=False)).config == {}


async def test_a_new_default_deletes_nothing_from_an_existing_topic(rig):
    await create(rig)
    old = await new_log(rig, "old")
    await old.offload(b"kept")
    await alter(rig, defaults={"retention.ms": str(DAY_MS)})
    new = await new_log(rig, "new")
    await new.offload(b"expired")
    await rig.pass_time(2 * DAY_MS)
    await becomes(new.listed_files, [])
    await old.offload(compact=True)
    assert await old.values() == [b"kept"]


async def test_only_an_open_server_founds_a_namespace_with_its_first_topic(rig):
    strict = Catalog(rig.runtime, rig.store, 1, founds=False)
    with pytest.raises(UnknownNamespace, match="tierlog namespace create"):
        await strict.create(SHOP, "orders", 1, {})
    await rig.broker.topics.create(SHOP, "orders", 1, {}, validate_only=True)
    assert await names(rig) == []
    await asyncio.gather(*(new_log(rig, name) for name in "abc"))
    assert await names(rig) == ["acme", SHOP]


@pytest.mark.parametrize("limited", ["acme", SHOP])
async def test_brokers_that_race_create_exactly_the_quota_of_topics(etcd, limited):
    runtime, tasks = system_runtime(), Tasks()
    stores = [await open_metadata(etcd, runtime) for _ in range(3)]
    try:
        for name in ("acme", SHOP, "acme/shop2"):
            quotas = {"topics": 7} if name == limited else {}
            await create_scope(stores[0], Scope(name=name, id=name, quotas=quotas))
        catalogs = [Catalog(runtime, store, 1) for store in stores]
        for catalog in catalogs:
            await catalog.cache.start(tasks)
        await catalogs[0].create("acme/shop2", "neighbour", 1, {})
        made = await outcomes(catalogs[n % 3].create(SHOP, f"t{n}", 1, {}) for n in range(24))
        refused = [each for each in made if isinstance(each, QuotaExceeded)]
        created = (await stores[0].range(f"topics/{SHOP}/")).items
        assert (len(created), len(refused)) == ((6, 18) if limited == "acme" else (7, 17))
    finally:
        await tasks.cancel()
        await asyncio.gather(*(store.close() for store in stores))


async def test_a_deleted_topic_frees_its_place_and_needs_one_to_come_back(rig):
    await create(rig, quotas={"topics": 1})
    await new_log(rig, "a")
    with pytest.raises(AlreadyExists):
        await new_log(rig, "a")
    await rig.broker.topics.delete(SHOP, "a")
    await new_log(rig, "b")
    with pytest.raises(QuotaExceeded, match="namespace acme/shop has 1 of the 1 topics"):
        await rig.broker.topics.undelete(SHOP, "a")


async def test_topics_that_came_while_there_was_no_quota_are_counted(rig):
    await create(rig, quotas={"topics": 3})
    await new_log(rig, "a")
    await alter(rig, quotas={})
    await new_log(rig, "b")
    await alter(rig, quotas={"topics": 3})
    await new_log(rig, "c")
    with pytest.raises(QuotaExceeded):
        await new_log(rig, "d")


async def test_a_topic_that_comes_during_a_deletion_stops_it(rig, monkeypatch):
    await create(rig)
    before_next_transaction(rig.store, monkeypatch, "scopes/", lambda: new_log(rig))
    with pytest.raises(NotEmpty, match="still has topic 'orders'"):
        await begin_deleting(rig.store, SHOP, purge=True)


async def test_a_deletion_that_comes_during_a_creation_stops_it(rig, monkeypatch):
    await rig.stop_offloaders()
    await create(rig)
    before_next_transaction(
        rig.store, monkeypatch, "topics/", lambda: begin_deleting(rig.store, SHOP, purge=False)
    )
    with pytest.raises(UnknownNamespace, match="is being deleted"):
        await new_log(rig)
    with pytest.raises(AlreadyExists, match="is still being deleted"):
        await create(rig)


async def test_a_tenant_and_its_namespaces_cannot_miss_each_other(rig, monkeypatch):
    await create(rig, "acme")
    before_next_transaction(rig.store, monkeypatch, "scopes/", lambda: create(rig))
    with pytest.raises(NotEmpty, match="still has namespace acme/shop"):
        await delete_tenant(rig.store, "acme")
    await create(rig, "gone")
    before_next_transaction(
        rig.store, monkeypatch, "scopes/", lambda: delete_tenant(rig.store, "gone")
    )
    with pytest.raises(UnknownTenant):
        await create_scope(rig.store, Scope(name="gone/shop", id="id"))


async def test_the_default_namespace_cannot_be_deleted(rig):
    with pytest.raises(Protected):
        await begin_deleting(rig.store, "public/default", purge=True)
    with pytest.raises(Protected):
        await delete_tenant(rig.store, "public")


async def test_a_namespace_that_takes_a_deleted_ones_name_inherits_nothing(rig):
    old = await create(rig)
    await (await new_log(rig)).offload(b"private")
    await rig.broker.topics.delete(SHOP, "orders")
    with pytest.raises(NotEmpty, match="deleted topic 'orders': --purge"):
        await begin_deleting(rig.store, SHOP, purge=False)
    old_id = await register(rig, '{"title": "private"}')

    await begin_deleting(rig.store, SHOP, purge=True)
    await becomes(lambda: names(rig), ["acme"])
    await create(rig)

    assert rig.broker.tenants.namespace_id(SHOP) not in (None, old.id)
    with pytest.raises(UnknownTopic):
        await rig.broker.topics.undelete(SHOP, "orders")
    assert (await Registries(rig.store).load(SHOP)).subjects == {}
    assert (await rig.store.range("schemas/")).items == []
    for key in rig.backend.list_keys("acme/"):
        data = rig.backend.get(key).data
        assert not key.endswith(".parquet") and b"private" not in data and b"secret" not in data
    assert await register(rig, "{}") > old_id
    with pytest.raises(NotEmpty, match="still has a schema"):
        await begin_deleting(rig.store, SHOP, purge=False)


async def test_a_paused_offloader_leaves_the_next_namespace_of_the_name_alone(rig):
    await rig.stop_offloaders()
    await create(rig)
    await register(rig, "{}")
    await begin_deleting(rig.store, SHOP, purge=True)
    trap = rig.trap("list_keys", "schemas/")
    paused = asyncio.ensure_future(remove_namespace(rig.context(), SHOP))
    await trap.reached.wait()
    await remove_namespace(rig.context(), SHOP)
    await create(rig)
    new_id = await register(rig, "{}")
    trap.released.set()
    with pytest.raises(Superseded):
        await paused
    assert await names(rig) == ["acme", SHOP]
    assert rig.backend.get(f"{SHOP}/schemas/{new_id}")
