"""Tenants and namespaces. Both are scopes: a name over topics, with defaults and quotas."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from metadata.store import Item, Put, Store, Unchanged, list_records
from metadata.topics.settings import InvalidSetting, parse_settings
from tierlog import formats
from tierlog.errors import Invalid, NotFound
from tierlog.names import DEFAULT_NAMESPACE, check_namespace

TENANCY = "tenancy/"
"""Scopes, users, token hashes and grants. All that is under it is copied for a restore."""
SCOPES = TENANCY + "scopes/"
GATES = "gates/"

PRODUCE_RATE = "produce.bytes.per.second"
CONSUME_RATE = "consume.bytes.per.second"
STORAGE = "storage.bytes"
TOPIC_COUNT = "topics"
QUOTA_MINIMA = {PRODUCE_RATE: 1024, CONSUME_RATE: 1024, STORAGE: 0, TOPIC_COUNT: 0}


class UnknownTenant(NotFound):
    code = "unknown_tenant"


class UnknownNamespace(NotFound):
    code = "unknown_namespace"


class NotEmpty(Invalid):
    code = "not_empty"


class Scope(formats.Stored, frozen=True, kw_only=True):
    name: str
    """A tenant's, or tenant/name."""
    id: str
    """Grants name it, so a name that is used again has none of the old ones."""
    created_ms: int = 0
    defaults: dict[str, str] = field(default_factory=dict)
    """Copied into each new topic, so changing them changes no topic."""
    quotas: dict[str, int] = field(default_factory=dict)
    deleting: bool = False
    """It takes no topics, and its name is not free until an offloader has cleared it out."""


class Gate(formats.Stored, frozen=True, kw_only=True):
    """Written by every transaction that adds a topic or a namespace to a scope.

    The store cannot make a transaction depend on a range. So whoever counts what is in a scope
    reads its gate first, and commits only if that is unchanged.
    """

    topics_max: int | None = None
    """If known, the scope has no more topics than this. Deleting one does not lower it."""


class LoadedScope(NamedTuple):
    scope: Scope
    revision: int


def tenant_of(name: str) -> str:
    return name.partition("/")[0]


BUILT_IN = {
    name: Scope(name=name, id=name) for name in (tenant_of(DEFAULT_NAMESPACE), DEFAULT_NAMESPACE)
}
"""They exist without a record, and get one when they are changed."""


def title(name: str) -> str:
    return f"{'namespace' if '/' in name else 'tenant'} {name}"


def unknown(name: str) -> NotFound:
    kind = UnknownNamespace if "/" in name else UnknownTenant
    return kind(
        f"there is no {title(name)}: create it with `tierlog {title(name).split()[0]} create`"
    )


def check_tenant(name: str) -> None:
    if "/" in name:
        raise Invalid("a tenant's name has no '/'")
    check_namespace(f"{name}/any")


def check_scope(scope: Scope) -> None:
    (check_namespace if "/" in scope.name else check_tenant)(scope.name)
    parse_settings(scope.defaults)
    check_quota_names(scope.quotas)
    for name, limit in scope.quotas.items():
        if limit < QUOTA_MINIMA[name]:
            raise InvalidSetting(f"the quota {name} is at least {QUOTA_MINIMA[name]}, not {limit}")


def check_quota_names(quotas: Mapping[str, object]) -> None:
    for name in quotas:
        if name not in QUOTA_MINIMA:
            raise InvalidSetting(f"there is no quota {name[:100]!r}: use {', '.join(QUOTA_MINIMA)}")


def put_scope(scope: Scope) -> Put:
    return Put(SCOPES + scope.name, formats.encode(scope))


def unchanged(loaded: LoadedScope) -> Unchanged:
    return Unchanged(SCOPES + loaded.scope.name, loaded.revision)


def decode_scope(name: str, item: Item | None) -> LoadedScope | None:
    if item:
        return LoadedScope(formats.decode(item.value, Scope, item.key), item.revision)
    return LoadedScope(BUILT_IN[name], 0) if name in BUILT_IN else None


async def load_scope(store: Store, name: str) -> LoadedScope:
    if loaded := decode_scope(name, await store.get(SCOPES + name)):
        return loaded
    raise unknown(name)


async def list_scopes(store: Store, prefix: str = "") -> list[Scope]:
    found = {name: scope for name, scope in BUILT_IN.items() if name.startswith(prefix)}
    found |= {scope.name: scope for scope in await list_records(store, SCOPES + prefix, Scope)}
    return [found[name] for name in sorted(found)]


def pass_gate(name: str, topics_max: int | None = None) -> Put:
    return Put(GATES + name, formats.encode(Gate(topics_max=topics_max)))


async def watch_gate(store: Store, name: str) -> Unchanged:
    item = await store.get(GATES + name)
    return Unchanged(GATES + name, item.revision if item else 0)
