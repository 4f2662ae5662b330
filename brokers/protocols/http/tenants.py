"""Routes that create, show, change and delete tenants and namespaces."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Routes
from metadata.tenancy.tenants import check_tenant
from tierlog.api import tenants as api
from tierlog.api.messages import Request
from tierlog.names import check_namespace

TENANT = "/v1/tenants/{tenant}"
NAMESPACE = "/v1/namespaces/{tenant}/{namespace}"
ROUTES = Routes()
_ROOT = Needs.CLUSTER_ADMIN


class DeletionQuery(Request, frozen=True, kw_only=True):
    purge: bool = False


@ROUTES.add("GET", "/v1/tenants", Needs.MONITOR, "List tenants")
async def list_tenants(call: Call) -> api.TenantList:
    return api.TenantList(
        [each for each in await call.core.tenants.scopes() if "/" not in each.name]
    )


@ROUTES.add("POST", "/v1/tenants", _ROOT, "Create a tenant", api.NewScope)
async def create_tenant(call: Call) -> api.ScopeSummary:
    new = await call.body(api.NewScope)
    call.note.target = new.name
    check_tenant(new.name)
    return await call.core.tenants.create(new, call.note)


@ROUTES.add("GET", TENANT, Needs.MONITOR, "Show a tenant")
async def describe_tenant(call: Call) -> api.TenantDetail:
    return await call.core.tenants.describe_tenant(_tenant(call))


@ROUTES.add("PATCH", TENANT, _ROOT, "Change a tenant", api.ScopeChange)
async def alter_tenant(call: Call) -> api.ScopeSummary:
    return await call.core.tenants.alter(_tenant(call), await call.body(api.ScopeChange), call.note)


@ROUTES.add("DELETE", TENANT, _ROOT, "Delete an empty tenant")
async def delete_tenant(call: Call) -> None:
    await call.core.tenants.delete_tenant(_tenant(call))


@ROUTES.add("GET", "/v1/namespaces", Needs.SIGN_IN, "List namespaces")
async def list_namespaces(call: Call) -> api.NamespaceList:
    found = [scope for scope in await call.core.tenants.scopes() if "/" in scope.name]
    return api.NamespaceList([each for each in found if call.caller.may(Needs.DESCRIBE, each.name)])


@ROUTES.add("POST", "/v1/namespaces", _ROOT, "Create a namespace", api.NewScope)
async def create_namespace(call: Call) -> api.ScopeSummary:
    new = await call.body(api.NewScope)
    call.note.target = new.name
    check_namespace(new.name)
    return await call.core.tenants.create(new, call.note)


@ROUTES.add("GET", NAMESPACE, Needs.DESCRIBE, "Show a namespace and its usage")
async def describe_namespace(call: Call) -> api.NamespaceDetail:
    return await call.core.tenants.describe_namespace(call.namespace)


@ROUTES.add("PATCH", NAMESPACE, _ROOT, "Change a namespace", api.ScopeChange)
async def alter_namespace(call: Call) -> api.ScopeSummary:
    change = await call.body(api.ScopeChange)
    return await call.core.tenants.alter(call.namespace, change, call.note)


@ROUTES.add("DELETE", NAMESPACE, _ROOT, "Delete an empty namespace", query=DeletionQuery)
async def delete_namespace(call: Call) -> api.NamespaceDeletion:
    purge = call.query(DeletionQuery).purge
    call.note.detail = "purge" if purge else ""
    return api.NamespaceDeletion(await call.core.tenants.delete_namespace(call.namespace, purge))


def _tenant(call: Call) -> str:
    check_tenant(call.path("tenant"))
    return call.path("tenant")
