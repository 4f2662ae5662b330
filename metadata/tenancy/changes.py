"""The transactions that create, change and delete tenants and namespaces."""

from collections.abc import Callable

from msgspec.structs import replace

from metadata.store import Condition, Delete, Operation, Store, Unchanged
from metadata.tenancy.tenants import (
    BUILT_IN,
    GATES,
    SCOPES,
    LoadedScope,
    NotEmpty,
    Scope,
    check_scope,
    decode_scope,
    load_scope,
    pass_gate,
    put_scope,
    tenant_of,
    title,
    unchanged,
    watch_gate,
)
from metadata.topics.deleted import list_deleted
from metadata.topics.schemas import head_key, subject_key
from metadata.topics.topic import Protected, decode_topic, topic_key
from tierlog.errors import AlreadyExists, Invalid, Unavailable

_ATTEMPTS_MAX = 8


async def create_scope(store: Store, scope: Scope) -> LoadedScope:
    check_scope(scope)
    name = scope.name
    for _ in range(_ATTEMPTS_MAX):
        if old := decode_scope(name, await store.get(SCOPES + name)):
            state = "is still being deleted" if old.scope.deleting else "already exists"
            raise AlreadyExists(f"{title(name)} {state}")
        conditions: list[Condition] = [Unchanged(SCOPES + name, 0)]
        if "/" in name:
            conditions.append(unchanged(await load_scope(store, tenant_of(name))))
        puts = [put_scope(scope), pass_gate(tenant_of(name))]
        if revision := await store.transact(conditions, puts):
            return LoadedScope(scope, revision)
    raise _busy(name)


async def update_scope(store: Store, name: str, change: Callable[[Scope], Scope]) -> LoadedScope:
    for _ in range(_ATTEMPTS_MAX):
        old = await load_scope(store, name)
        if old.scope.deleting:
            raise Invalid(f"{title(name)} is being deleted")
        check_scope(new := change(old.scope))
        if revision := await store.transact([unchanged(old)], [put_scope(new)]):
            return LoadedScope(new, revision)
    raise _busy(name)


async def delete_tenant(store: Store, name: str) -> int:
    """Returns the revision."""
    _check_deletable(name)
    for _ in range(_ATTEMPTS_MAX):
        gate, old = await watch_gate(store, name), await load_scope(store, name)
        for item in (await store.range(f"{SCOPES}{name}/", limit=1)).items:
            raise NotEmpty(f"tenant {name} still has namespace {item.key.removeprefix(SCOPES)}")
        deletes: list[Operation] = [Delete(SCOPES + name), Delete(GATES + name)]
        if revision := await store.transact([gate, unchanged(old)], deletes):
            return revision
    raise _busy(name)


async def begin_deleting(store: Store, namespace: str, purge: bool) -> LoadedScope:
    """Close an empty namespace. An offloader clears it out, and then frees its name.

    Only with `purge` may it still have schemas, or deleted topics that could be brought back.
    """
    _check_deletable(namespace)
    for _ in range(_ATTEMPTS_MAX):
        gate, old = await watch_gate(store, namespace), await load_scope(store, namespace)
        if old.scope.deleting:
            return old
        head = await store.get(head_key(namespace))
        same_schemas = Unchanged(head_key(namespace), head.revision if head else 0)
        await _check_empty(store, namespace, purge)
        new = replace(old.scope, deleting=True)
        if revision := await store.transact([gate, unchanged(old), same_schemas], [put_scope(new)]):
            return LoadedScope(new, revision)
    raise _busy(namespace)


async def _check_empty(store: Store, namespace: str, purge: bool) -> None:
    # Live topics first: one that is deleted between the two reads is then in the second.
    for item in (await store.range(topic_key(namespace, ""), limit=1)).items:
        raise NotEmpty(f"namespace {namespace} still has topic {decode_topic(item).name!r}")
    if purge:
        return
    hint = "--purge destroys that with it"
    for deleted in await list_deleted(store, namespace):
        raise NotEmpty(
            f"namespace {namespace} still has the records of the deleted topic "
            f"{deleted.topic.name!r}: {hint}"
        )
    if (await store.range(subject_key(namespace, ""), limit=1)).items:
        raise NotEmpty(f"namespace {namespace} still has a schema: {hint}")


def _check_deletable(name: str) -> None:
    if name in BUILT_IN:
        raise Protected(f"{title(name)} is built in, and cannot be deleted")


def _busy(name: str) -> Unavailable:
    return Unavailable(f"{title(name)} keeps changing; try again")
