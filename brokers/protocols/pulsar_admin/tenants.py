"""Tenants, namespaces, and who may use a namespace."""

from typing import Any

import msgspec

from brokers.access.needs import Needs
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar_admin import policies
from brokers.protocols.pulsar_admin.call import CLUSTER, NAMESPACE, ROOT, AdminCall, Table
from brokers.protocols.pulsar_admin.cluster import check_clusters
from metadata.tenancy.tenants import NotEmpty, check_tenant
from metadata.tenancy.users import ANONYMOUS, UnknownUser, User
from tierlog.api.access import Action, Grant
from tierlog.api.tenants import NewScope
from tierlog.errors import Invalid

ROUTES = Table()
_TENANT = ROOT + "/tenants/{tenant}"
_PERMISSIONS = NAMESPACE + "/permissions"
_ACTIONS: tuple[Action, ...] = ("produce", "consume")
_ROOT = Needs.CLUSTER_ADMIN
_UNSET = {
    "is_allow_auto_update_schema": True,
    "offload_threshold": -1,
    "offload_threshold_in_seconds": -1,
    "schema_auto_update_compatibility_strategy": "Full",
    "schema_compatibility_strategy": "UNDEFINED",
    "subscription_auth_mode": "None",
}
"""What clients send for a policy that their user has not set, where that is not null or empty."""


class Tenant(msgspec.Struct, rename="camel"):
    admin_roles: list[str] | None = None
    allowed_clusters: list[str] | None = None


class _Permissions(msgspec.Struct):
    namespace_auth: dict[str, list[str]] | None = None
    destination_auth: dict[str, Any] | None = None
    subscription_auth_roles: dict[str, Any] | None = None


@ROUTES.add("GET", ROOT + "/tenants", Needs.MONITOR)
async def list_tenants(call: AdminCall) -> object:
    return [each.name for each in await call.core.tenants.scopes() if "/" not in each.name]


@ROUTES.add("GET", _TENANT, Needs.MONITOR)
async def describe_tenant(call: AdminCall) -> object:
    await call.core.tenants.scope(_tenant(call))
    return Tenant([], [CLUSTER])


@ROUTES.add("PUT", _TENANT, _ROOT)
async def create_tenant(call: AdminCall) -> None:
    await _check_tenant_body(call)
    await call.core.tenants.create(NewScope(name=_tenant(call)), call.note)


@ROUTES.add("POST", _TENANT, _ROOT)
async def alter_tenant(call: AdminCall) -> None:
    """All that it can be asked for holds already."""
    await _check_tenant_body(call)
    await call.core.tenants.scope(_tenant(call))


@ROUTES.add("DELETE", _TENANT, _ROOT)
async def delete_tenant(call: AdminCall) -> None:
    await call.core.tenants.delete_tenant(_tenant(call))


@ROUTES.add("GET", ROOT + "/namespaces/{tenant}", Needs.SIGN_IN)
async def list_namespaces(call: AdminCall) -> object:
    tenant, may = _tenant(call), call.caller.may
    if may(Needs.MONITOR):
        await call.core.tenants.scope(tenant)
    names = (each.name for each in await call.core.tenants.scopes() if each.state == "active")
    return [name for name in names if name.startswith(f"{tenant}/") and may(Needs.DESCRIBE, name)]


@ROUTES.add("GET", NAMESPACE, Needs.DESCRIBE)
async def describe_namespace(call: AdminCall) -> object:
    return {"replication_clusters": [CLUSTER], **await policies.of_namespace(call)}


@ROUTES.add("PUT", NAMESPACE, _ROOT)
async def create_namespace(call: AdminCall) -> None:
    asked = await call.message(dict[str, Any], {})
    asked.pop("bundles", None)  # They share out topics among brokers, which hashing does here.
    for name in ("replication_clusters", "allowed_clusters"):
        check_clusters(policies.convert(asked.pop(name, None) or [], list[str]))
    permissions = policies.convert(asked.pop("auth_policies", None) or {}, _Permissions)
    if permissions.destination_auth or permissions.subscription_auth_roles:
        raise NotOffered.feature("permissions on topics and subscriptions: use `tierlog grant`")
    roles = {role: _actions(some) for role, some in (permissions.namespace_auth or {}).items()}
    for role in (roles := {r: some for r, some in roles.items() if not _is_anyone(call, r)}):
        if not await call.core.users.exists(role):
            raise UnknownUser(f"there is no user {role[:100]!r}")
    defaults = policies.take_defaults(asked)
    for name, value in asked.items():
        if value and value != _UNSET.get(name):
            raise NotOffered.feature(f"policy {name[:100]!r} in a new namespace")
    await call.core.tenants.create(NewScope(name=call.namespace, defaults=defaults), call.note)
    for role, actions in roles.items():
        await _set_actions(call, role, actions)


@ROUTES.add("DELETE", NAMESPACE, _ROOT, "force")
async def delete_namespace(call: AdminCall) -> None:
    """`force` destroys what deleted topics and schemas have left, but never a live topic."""
    call.note.detail = "purge" if call.flag("force") else ""
    try:
        await call.core.tenants.delete_namespace(call.namespace, call.flag("force"))
    except NotEmpty as error:
        raise NotEmpty(str(error).replace("--purge", "force=true")) from None


@ROUTES.add("GET", NAMESPACE + "/replication", Needs.DESCRIBE)
async def list_namespace_clusters(call: AdminCall) -> object:
    await call.core.tenants.scope(call.namespace)
    return [CLUSTER]


@ROUTES.add("POST", NAMESPACE + "/replication", _ROOT, "compareTopicPartitions")
async def set_namespace_clusters(call: AdminCall) -> None:
    await call.core.tenants.scope(call.namespace)
    if not (clusters := await call.message(list[str])):
        raise Invalid(f"a namespace cannot leave the cluster {CLUSTER!r}")
    check_clusters(clusters)


@ROUTES.add("GET", _PERMISSIONS, _ROOT)
async def list_permissions(call: AdminCall) -> object:
    await call.core.tenants.scope(call.namespace)
    users, found = call.core.users, {}
    async for user in users.every():
        grants = users.reaching(user, call.namespace)
        if actions := [action for action in _ACTIONS if _is_held(call, action, grants)]:
            found[user.name] = actions
    return found


@ROUTES.add("POST", _PERMISSIONS + "/{role}", _ROOT)
async def add_grant(call: AdminCall) -> None:
    actions = _actions(await call.message(list[str]))
    call.note.detail = f"{', '.join(actions)} on {call.namespace}"
    await call.core.tenants.scope(call.namespace)
    if not _is_anyone(call, call.path("role")):
        await _set_actions(call, call.path("role"), actions)


@ROUTES.add("DELETE", _PERMISSIONS + "/{role}", _ROOT)
async def revoke_grant(call: AdminCall) -> None:
    call.note.detail = f"{', '.join(_ACTIONS)} on {call.namespace}"
    await _set_actions(call, call.path("role"), [])


def _tenant(call: AdminCall) -> str:
    check_tenant(call.path("tenant"))
    return call.path("tenant")


async def _check_tenant_body(call: AdminCall) -> None:
    asked = await call.message(Tenant, Tenant())
    check_clusters(asked.allowed_clusters or [])
    if any(role and not _is_anyone(call, role) for role in asked.admin_roles or ()):
        raise NotOffered.feature("adminRoles: grant `admin` on each of the tenant's namespaces")


def _is_anyone(call: AdminCall, role: str) -> bool:
    """Without authentication, one who has no credentials may do everything already."""
    return role == ANONYMOUS and not call.core.access.on


def _actions(asked: list[str]) -> list[Action]:
    for action in set(asked).difference(_ACTIONS):
        raise NotOffered.feature(f"permission {action[:100]!r}")
    return [action for action in _ACTIONS if action in asked]


def _is_held(call: AdminCall, action: Action, grants: list[Grant]) -> bool:
    """On all of the namespace's topics."""
    return any((g.action, g.scope, g.topics) == (action, call.namespace, "*") for g in grants)


async def _set_actions(call: AdminCall, role: str, actions: list[Action]) -> None:
    def change(_: User, old: list[Grant]) -> list[Grant]:
        kept = [g for g in old if not any(_is_held(call, action, [g]) for action in _ACTIONS)]
        return kept + [Grant(action=action, scope=call.namespace) for action in actions]

    await call.core.users.change_grants(role, call.namespace, change)
