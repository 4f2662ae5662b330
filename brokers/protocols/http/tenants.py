"""Routes that create, show, change and delete tenants and namespaces."""

import contextlib
from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import asdict, replace

from brokers.access.needs import Needs
from brokers.protocols.http.groups import list_groups
from brokers.protocols.http.route import Call, Route
from cursor.groups.changes import GroupKey
from cursor.groups.errors import UnknownGroup
from metadata.tenancy import changes as tenant_changes
from metadata.tenancy import tenants
from metadata.tenancy.tenants import NotEmpty, Scope, list_scopes, load_scope, tenant_of
from metadata.topics.settings import check_known
from tierlog.api.messages import Request
from tierlog.api.tenants import (
    NamespaceDeletion,
    NamespaceDetail,
    NamespaceList,
    NewScope,
    ScopeChange,
    ScopeSummary,
    TenantDetail,
    TenantList,
)
from tierlog.errors import Unavailable
from tierlog.names import check_namespace

T = TypeVar("T")
TENANT = "/v1/tenants/{tenant}"
NAMESPACE = "/v1/namespaces/{tenant}/{namespace}"
DELETION_SECONDS_MAX = 10
"""How long a reply waits for an offloader to clear a namespace out."""


class DeletionQuery(Request, frozen=True, kw_only=True):
    purge: bool = False


async def list_tenants(call: Call) -> TenantList:
    scopes = await list_scopes(call.broker.store)
    return TenantList([_summary(scope) for scope in scopes if "/" not in scope.name])


async def create_tenant(call: Call) -> ScopeSummary:
    new = await call.body(NewScope)
    call.target = new.name
    tenants.check_tenant(new.name)
    return await _create(call, new)


async def describe_tenant(call: Call) -> TenantDetail:
    store, name = call.broker.store, _tenant(call)
    return TenantDetail(
        **asdict(_summary((await load_scope(store, name)).scope)),
        usage=await call.broker.tenants.usage(name),
        namespaces=[scope.name for scope in await list_scopes(store, f"{name}/")],
    )


async def alter_tenant(call: Call) -> ScopeSummary:
    return await _alter(call, _tenant(call))


async def delete_tenant(call: Call) -> None:
    revision = await tenant_changes.delete_tenant(call.broker.store, _tenant(call))
    await call.broker.tenants.cache.reach(revision)


async def list_namespaces(call: Call) -> NamespaceList:
    scopes = [scope for scope in await list_scopes(call.broker.store) if "/" in scope.name]
    return NamespaceList([_summary(s) for s in scopes if call.caller.may(Needs.DESCRIBE, s.name)])


async def create_namespace(call: Call) -> ScopeSummary:
    new = await call.body(NewScope)
    call.target = new.name
    check_namespace(new.name)
    return await _create(call, new)


async def describe_namespace(call: Call) -> NamespaceDetail:
    broker, name = call.broker, call.namespace
    scope = (await load_scope(broker.store, name)).scope
    tenant = (await load_scope(broker.store, tenant_of(name))).scope
    return NamespaceDetail(
        **asdict(_summary(scope)),
        usage=await broker.tenants.usage(name),
        tenant_defaults=tenant.defaults,
        tenant_quotas=tenant.quotas,
        prefix=broker.cold.objects.url_of(f"{name}/"),
    )


async def alter_namespace(call: Call) -> ScopeSummary:
    return await _alter(call, call.namespace)


async def delete_namespace(call: Call) -> NamespaceDeletion:
    broker, name, purge = call.broker, call.namespace, call.query(DeletionQuery).purge
    call.detail = "purge" if purge else ""
    groups = (await list_groups(call)).groups
    for group in groups:
        if group.member_count:
            raise NotEmpty(f"namespace {name} still has members in group {group.name!r}")
    _, revision = await tenant_changes.begin_deleting(broker.store, name, purge)
    # If this fails, nothing is inherited but names: a position names its topic by id.
    for key in (GroupKey(name, group.name) for group in groups):
        with contextlib.suppress(UnknownGroup):
            await broker.groups.delete(key)
    cache = broker.tenants.cache
    await cache.reach(revision)

    def done() -> bool:
        return name not in cache.values or not cache.values[name].deleting

    with contextlib.suppress(Unavailable):
        await cache.until(done, DELETION_SECONDS_MAX if broker.nodes.offloaders else 0)
    return NamespaceDeletion(done())


def _tenant(call: Call) -> str:
    tenants.check_tenant(call.path("tenant"))
    return call.path("tenant")


async def _create(call: Call, new: NewScope) -> ScopeSummary:
    broker, runtime = call.broker, call.broker.runtime
    await _check(call, new.defaults, new.quotas)
    scope = Scope(id=runtime.new_id(), created_ms=runtime.clock.now_ms(), **asdict(new))
    await broker.tenants.cache.reach(
        (await tenant_changes.create_scope(broker.store, scope)).revision
    )
    return _summary(scope)


async def _alter(call: Call, name: str) -> ScopeSummary:
    change = await call.body(ScopeChange)
    await _check(call, change.defaults, change.quotas)

    def changed(old: Scope) -> Scope:
        defaults = _given({**old.defaults, **change.defaults})
        return replace(old, defaults=defaults, quotas=_given({**old.quotas, **change.quotas}))

    scope, revision = await tenant_changes.update_scope(call.broker.store, name, changed)
    await call.broker.tenants.cache.reach(revision)
    return _summary(scope)


async def _check(
    call: Call, defaults: Mapping[str, str | None], quotas: Mapping[str, int | None]
) -> None:
    """And tell the audit log what is set, once it is known to be settings and nothing else."""
    for name in defaults:
        check_known(name)
    await call.broker.topics.check_settings(_given(defaults))
    tenants.check_quota_names(quotas)
    changes = (*defaults.items(), *quotas.items())
    call.detail = " ".join(f"{name}={'' if value is None else value}" for name, value in changes)


def _given(values: Mapping[str, T | None]) -> dict[str, T]:
    return {name: value for name, value in values.items() if value is not None}


def _summary(scope: Scope) -> ScopeSummary:
    return ScopeSummary(
        name=scope.name,
        id=scope.id,
        state="deleting" if scope.deleting else "active",
        created_ms=scope.created_ms,
        defaults=scope.defaults,
        quotas=scope.quotas,
    )


_ROOT = Needs.CLUSTER_ADMIN
ROUTES = [
    Route("GET", "/v1/tenants", list_tenants, "List tenants", TenantList, needs=Needs.MONITOR),
    Route(
        "POST", "/v1/tenants", create_tenant, "Create a tenant", ScopeSummary, NewScope, needs=_ROOT
    ),
    Route("GET", TENANT, describe_tenant, "Show a tenant", TenantDetail, needs=Needs.MONITOR),
    Route("PATCH", TENANT, alter_tenant, "Change a tenant", ScopeSummary, ScopeChange, needs=_ROOT),
    Route("DELETE", TENANT, delete_tenant, "Delete an empty tenant", needs=_ROOT),
    Route(
        "GET",
        "/v1/namespaces",
        list_namespaces,
        "List namespaces",
        NamespaceList,
        needs=Needs.SIGN_IN,
    ),
    Route(
        "POST",
        "/v1/namespaces",
        create_namespace,
        "Create a namespace",
        ScopeSummary,
        NewScope,
        needs=_ROOT,
    ),
    Route(
        "GET",
        NAMESPACE,
        describe_namespace,
        "Show a namespace and its usage",
        NamespaceDetail,
        needs=Needs.DESCRIBE,
    ),
    Route(
        "PATCH",
        NAMESPACE,
        alter_namespace,
        "Change a namespace",
        ScopeSummary,
        ScopeChange,
        needs=_ROOT,
    ),
    Route(
        "DELETE",
        NAMESPACE,
        delete_namespace,
        "Delete an empty namespace",
        NamespaceDeletion,
        query=DeletionQuery,
        needs=_ROOT,
    ),
]
