"""Whether a namespace takes one more topic, in a form that the topic's transaction can check."""

from collections.abc import Sequence
from typing import NamedTuple

from metadata.store import Condition, Item, Operation, Store, Unchanged, scan
from metadata.tenancy.tenants import (
    GATES,
    SCOPES,
    TOPIC_COUNT,
    Gate,
    Scope,
    UnknownNamespace,
    decode_scope,
    pass_gate,
    put_scope,
    tenant_of,
    title,
    unknown,
)
from metadata.topics.topic import TOPICS
from tierlog import formats
from tierlog.api.errors import QuotaExceeded


class Admission(NamedTuple):
    """The topic is admitted if its transaction has these conditions and operations."""

    defaults: dict[str, str]
    conditions: list[Condition]
    operations: list[Operation]


async def admit_topic(store: Store, namespace: str, founded: Sequence[Scope] = ()) -> Admission:
    """`founded` are created with the topic, if the tenant or the namespace is missing."""
    names = (tenant_of(namespace), namespace)
    items = await store.get_many([kind + name for kind in (SCOPES, GATES) for name in names])
    admission = Admission({}, [], [])
    for name, item, gate in zip(names, items[:2], items[2:], strict=True):
        admission.conditions.append(Unchanged(SCOPES + name, item.revision if item else 0))
        if loaded := decode_scope(name, item):
            scope = loaded.scope
        elif new := [each for each in founded if each.name == name]:
            admission.operations.append(put_scope(scope := new[0]))
        else:
            raise unknown(namespace)
        if scope.deleting:
            raise UnknownNamespace(f"namespace {namespace} is being deleted")
        admission.defaults.update(scope.defaults)
        topics_max = None
        if TOPIC_COUNT in scope.quotas:
            topics_max = await _count_below(store, name, gate, scope.quotas[TOPIC_COUNT]) + 1
            admission.conditions.append(Unchanged(GATES + name, gate.revision if gate else 0))
        admission.operations.append(pass_gate(name, topics_max))
    return admission


async def load_defaults(store: Store, namespace: str) -> dict[str, str]:
    """The namespace's, over its tenant's."""
    names = (tenant_of(namespace), namespace)
    items = await store.get_many([SCOPES + name for name in names])
    scopes = [loaded.scope for loaded in map(decode_scope, names, items) if loaded]
    return {name: text for scope in scopes for name, text in scope.defaults.items()}


async def _count_below(store: Store, name: str, gate: Item | None, limit: int) -> int:
    """No fewer than the scope's topics. They are listed only if the gate's figure will not do."""
    count = formats.decode(gate.value, Gate, gate.key).topics_max if gate else None
    if count is None or count >= limit:
        count = sum([len(page.items) async for page in scan(store, f"{TOPICS}{name}/")])
    if count >= limit:
        raise QuotaExceeded(
            f"{title(name)} has {count} of the {limit} topics that its quota allows"
        )
    return count
