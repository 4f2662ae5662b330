"""The JSON bodies of the routes for tenants, namespaces and the audit log."""

from typing import Literal

from msgspec import Struct, field

from tierlog.api.messages import Int64, Request


class NewScope(Request, frozen=True, kw_only=True):
    """A tenant, or a namespace, whose name is tenant/name."""

    name: str
    defaults: dict[str, str] = field(default_factory=dict)
    quotas: dict[str, Int64] = field(default_factory=dict)


class ScopeChange(Request, frozen=True, kw_only=True):
    """null removes a default or a quota."""

    defaults: dict[str, str | None] = field(default_factory=dict)
    quotas: dict[str, Int64 | None] = field(default_factory=dict)


class ScopeSummary(Struct, frozen=True, kw_only=True):
    name: str
    id: str
    state: Literal["active", "deleting"]
    created_ms: int
    defaults: dict[str, str]
    quotas: dict[str, int]


class Usage(Struct, frozen=True, kw_only=True):
    topics: int
    hot_bytes: int
    cold_bytes: int
    measured_ms: int


class TenantDetail(ScopeSummary, frozen=True, kw_only=True):
    usage: Usage
    namespaces: list[str]


class NamespaceDetail(ScopeSummary, frozen=True, kw_only=True):
    """`prefix` is the part of the store that holds all that a reader needs."""

    usage: Usage
    tenant_defaults: dict[str, str]
    tenant_quotas: dict[str, int]
    prefix: str


class TenantList(Struct, frozen=True):
    tenants: list[ScopeSummary]


class NamespaceList(Struct, frozen=True):
    namespaces: list[ScopeSummary]


class NamespaceDeletion(Struct, frozen=True):
    """Until it is `done`, the name is not free."""

    done: bool


class AuditEntry(Struct, frozen=True, kw_only=True):
    """`outcome` is "ok", an error's code, or "unknown" if the action's end was not recorded."""

    id: str
    time_ms: int
    who: str
    action: str
    namespace: str
    target: str
    detail: str
    outcome: str


class AuditPage(Struct, frozen=True):
    """Unless `after` is null, there may be more: ask again with it."""

    entries: list[AuditEntry]
    after: str | None
