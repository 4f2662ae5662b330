"""Creating, showing, changing and deleting tenants and namespaces. Either is called a scope."""

import contextlib
from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import asdict, replace

from brokers.access.audit import Note
from brokers.groups.service import GroupCoordinator
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.tenants.service import Tenants
from cursor.groups.changes import GroupKey
from cursor.groups.errors import UnknownGroup
from metadata.tenancy import changes
from metadata.tenancy.tenants import (
    BUILT_IN,
    NotEmpty,
    Scope,
    check_quota_names,
    check_scope,
    list_scopes,
    load_scope,
    tenant_of,
)
from metadata.topics.settings import check_known
from tierlog.api.tenants import NamespaceDetail, NewScope, ScopeChange, ScopeSummary, TenantDetail
from tierlog.errors import Unavailable

T = TypeVar("T")
DELETION_SECONDS_MAX = 10
"""How long a reply waits for an offloader to clear a namespace out."""


class TenantAdmin:
    def __init__(
        self, context: LogContext, tenants: Tenants, topics: Catalog, groups: GroupCoordinator
    ) -> None:
        self._context = context
        self._store = context.store
        self._tenants = tenants
        self._topics = topics
        self._groups = groups

    def life_began_ms(self, namespace: str) -> int:
        """What is older was left by a deleted namespace of this name."""
        scope = self._tenants.cache.values.get(namespace)
        return scope.created_ms if scope and namespace not in BUILT_IN else 0

    async def scopes(self) -> list[ScopeSummary]:
        return list(map(_summary, await list_scopes(self._store)))

    async def scope(self, name: str) -> ScopeSummary:
        return _summary((await load_scope(self._store, name)).scope)

    async def describe_tenant(self, name: str) -> TenantDetail:
        return TenantDetail(
            **asdict(_summary((await load_scope(self._store, name)).scope)),
            usage=await self._tenants.usage(name),
            namespaces=[scope.name for scope in await list_scopes(self._store, f"{name}/")],
        )

    async def describe_namespace(self, name: str) -> NamespaceDetail:
        scope = (await load_scope(self._store, name)).scope
        tenant = (await load_scope(self._store, tenant_of(name))).scope
        return NamespaceDetail(
            **asdict(_summary(scope)),
            usage=await self._tenants.usage(name),
            tenant_defaults=tenant.defaults,
            tenant_quotas=tenant.quotas,
            prefix=self._context.cold.objects.url_of(f"{name}/"),
        )

    async def create(self, new: NewScope, note: Note) -> ScopeSummary:
        await self._check(new, note)
        runtime = self._context.runtime
        scope = Scope(id=runtime.new_id(), created_ms=runtime.clock.now_ms(), **asdict(new))
        await self._tenants.cache.reach((await changes.create_scope(self._store, scope)).revision)
        return _summary(scope)

    async def alter(self, name: str, change: ScopeChange, note: Note) -> ScopeSummary:
        await self._check(change, note)

        def changed(old: Scope) -> Scope:
            defaults = _given({**old.defaults, **change.defaults})
            return replace(old, defaults=defaults, quotas=_given({**old.quotas, **change.quotas}))

        scope, revision = await changes.update_scope(self._store, name, changed)
        await self._tenants.cache.reach(revision)
        return _summary(scope)

    async def set_quotas(self, name: str, quotas: dict[str, int | None], dry_run: bool) -> None:
        if dry_run:
            check_scope(replace((await load_scope(self._store, name)).scope, quotas=_given(quotas)))
        else:
            await self.alter(name, ScopeChange(quotas=quotas), Note(name, ""))

    async def delete_tenant(self, name: str) -> None:
        await self._tenants.cache.reach(await changes.delete_tenant(self._store, name))

    async def delete_namespace(self, name: str, purge: bool) -> bool:
        """Returns whether it is gone already."""
        groups = await self._groups.overview(name)
        if busy := [group.name for group in groups if group.member_count]:
            raise NotEmpty(f"namespace {name} still has members in group {min(busy)!r}")
        _, revision = await changes.begin_deleting(self._store, name, purge)
        # If this fails, nothing is inherited but names: a position names its topic by id.
        for group in groups:
            with contextlib.suppress(UnknownGroup):
                await self._groups.delete(GroupKey(name, group.name))
        cache = self._tenants.cache
        await cache.reach(revision)

        def done() -> bool:
            return name not in cache.values or not cache.values[name].deleting

        with contextlib.suppress(Unavailable):
            offloaders = self._context.pool.nodes.offloaders
            await cache.until(done, DELETION_SECONDS_MAX if offloaders else 0)
        return done()

    async def _check(self, asked: NewScope | ScopeChange, note: Note) -> None:
        """And tell the audit log what is set, once it is known to be settings and nothing else."""
        for name in asked.defaults:
            check_known(name)
        await self._topics.check_settings(_given(asked.defaults))
        check_quota_names(asked.quotas)
        items = (*asked.defaults.items(), *asked.quotas.items())
        note.detail = " ".join(f"{name}={'' if value is None else value}" for name, value in items)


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
