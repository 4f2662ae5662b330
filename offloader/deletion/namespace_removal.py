"""Clearing out a namespace that is being deleted. Any step may be repeated.

Every write requires the namespace's record to be unchanged, so an offloader that was paused
cannot touch a later namespace of the same name.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from metadata.store import (
    OPERATIONS_MAX,
    Condition,
    Delete,
    Operation,
    Put,
    Unchanged,
    list_items,
)
from metadata.tenancy.tenants import GATES, SCOPES, NotEmpty, decode_scope, unchanged
from metadata.topics.schemas import (
    SOURCES,
    Head,
    Registries,
    Registry,
    head_key,
    subject_key,
)
from metadata.topics.topic import DELETED, DeletedTopic, topic_key
from offloader.context import Context, Superseded
from offloader.files.typed_copies import copy_registry, source_copy_key
from tierlog import formats
from tierlog.cold.claim import check_claim

_LOOK_AGAIN_MS = 500


async def remove_namespace(context: Context, namespace: str) -> int | None:
    """Returns when to come back."""
    store = context.store
    loaded = decode_scope(namespace, await store.get(SCOPES + namespace))
    if not loaded or not loaded.scope.deleting:
        return None
    if (await store.range(topic_key(namespace, ""), limit=1)).items:
        raise NotEmpty("it has a topic")
    same = unchanged(loaded)
    if await _hurry_purges(context, namespace, same):
        return context.now_ms() + _LOOK_AGAIN_MS
    registry = await Registries(store).load(namespace)
    revision = await _empty_registry(context, registry, same) if registry.revision else 0
    deletes = [Delete(same.key), Delete(GATES + namespace)]
    await _commit(context, [same, Unchanged(head_key(namespace), revision)], deletes)
    return None


async def _hurry_purges(context: Context, namespace: str, same: Unchanged) -> bool:
    """End the grace period of its deleted topics. Returns whether any is left."""
    prefix = f"{DELETED}{namespace}/"
    items = await list_items(context.store, prefix)
    for item in items:
        deleted = formats.decode(item.value, DeletedTopic, item.key)
        if not deleted.purging:
            put = Put(item.key, formats.encode(replace(deleted, purging=True)))
            await _commit(context, [same, Unchanged(item.key, item.revision)], [put])
    return bool(items)


async def _empty_registry(context: Context, old: Registry, same: Unchanged) -> int:
    """Returns the head's revision. It stays: servers cache schemas by id, so ids only go on."""
    store, objects, namespace = context.store, context.objects, old.namespace
    same_head = Unchanged(head_key(namespace), old.revision)
    for prefix in (subject_key(namespace, ""), f"{SOURCES}{namespace}/"):
        while items := (await store.range(prefix, limit=OPERATIONS_MAX)).items:
            await _commit(context, [same, same_head], [Delete(item.key) for item in items])
    head = Head(sequence=old.head.sequence + 1, next_id=old.head.next_id)
    put = Put(head_key(namespace), formats.encode(head))
    revision = await _commit(context, [same, same_head], [put])
    await check_claim(objects, context.cluster_id)
    await copy_registry(objects, Registries(store), Registry(namespace, head, revision, {}))
    folder = source_copy_key(namespace, 0).removesuffix("0")
    copies = [key for key in await objects.list_keys(folder) if key[len(folder) :].isdecimal()]
    # While the head is still the empty one, no copy that was listed is a later namespace's.
    if (await Registries(store).load(namespace)).revision != revision:
        raise Superseded("the namespace changed while it was cleared out")
    await objects.delete(copies)
    return revision


async def _commit(
    context: Context, conditions: Sequence[Condition], operations: Sequence[Operation]
) -> int:
    if revision := await context.store.transact(conditions, operations):
        return revision
    raise Superseded("the namespace changed while it was cleared out")
