"""Steps on a Rig that the tests of tenants share."""

import contextlib

from msgspec.structs import replace

from metadata.tenancy.changes import create_scope, update_scope
from metadata.tenancy.tenants import Scope, list_scopes, tenant_of
from tests.offloader.rig import Log
from tierlog.errors import AlreadyExists

SHOP = "acme/shop"


async def create(rig, name=SHOP, **fields):
    """With its tenant, if that is missing."""
    if "/" in name:
        with contextlib.suppress(AlreadyExists):
            await create(rig, tenant_of(name))
    scope, revision = await create_scope(
        rig.store, Scope(name=name, id=rig.runtime.new_id(), **fields)
    )
    await rig.broker.tenants.cache.reach(revision)
    return scope


async def alter(rig, name=SHOP, **fields):
    _, revision = await update_scope(rig.store, name, lambda old: replace(old, **fields))
    await rig.broker.tenants.cache.reach(revision)


async def names(rig):
    return [
        scope.name for scope in await list_scopes(rig.store) if tenant_of(scope.name) != "public"
    ]


async def new_log(rig, name="orders", namespace=SHOP, config=None):
    return Log(rig, await rig.broker.topics.create(namespace, name, 1, config or {}))


def before_next_transaction(store, monkeypatch, key_part, step):
    """Runs `step` between the reads and the write of whoever next writes such a key."""
    real = store.transact

    async def transact(conditions, operations):
        if any(key_part in operation.key for operation in operations):
            monkeypatch.setattr(store, "transact", real)
            await step()
        return await real(conditions, operations)

    monkeypatch.setattr(store, "transact", transact)
