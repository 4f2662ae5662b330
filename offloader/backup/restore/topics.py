"""The topics to restore: those that the bucket names, and those that only the bookies know."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from metadata.store import Put
from metadata.tenancy.users import USERS
from metadata.topics.topic import DeletedTopic, Topic, deleted_key, is_internal, topic_key
from offloader.backup.tenancy_copy import TenancyCopy
from offloader.catalog.names import publish_name
from offloader.context import Context
from tierlog import formats
from tierlog.cold.catalog import ColdTopic, KeyIndexing, NamesRecord
from tierlog.cold.documents import fetch_document
from tierlog.cold.layout import TENANCY_KEY, ColdPartition, names_key, topic_prefix
from tierlog.cold.manifest import fetch_manifest
from tierlog.cold.survey import list_names, list_namespaces
from tierlog.names import DEFAULT_NAMESPACE, PartitionId
from tierlog.runtime.tasks import in_parallel

UNCLAIMED_NAMESPACE = "restored/default"
"""For a topic that may be any tenant's. Nobody has a grant there."""


class Found(NamedTuple):
    topic: Topic
    deleted_ms: int | None = None


def made_name(topic_id: str) -> str:
    return f"restored-{topic_id}"


async def restore_topics(
    context: Context, held: Iterable[PartitionId], producer_floor: int
) -> dict[str, list[Found]]:
    """By namespace. One that has only schemas is there too."""
    namespaces = await list_namespaces(context.objects)
    named = [each for namespace in namespaces for each in await named_topics(context, namespace)]
    # One that was brought back under another name may be listed twice. Its last life counts.
    named.sort(key=lambda each: (each.deleted_ms is None, each.deleted_ms or 0, each.topic.name))
    topics = {each.topic.id: each for each in named}
    counts: dict[str, int] = {}
    for topic_id, number in (partition for partition in held if not is_internal(partition)):
        counts[topic_id] = max(counts.get(topic_id, 0), number + 1)
    changed = [each.topic for each in named if topics[each.topic.id] != each]
    for topic_id, count in counts.items():
        found = topics.get(topic_id) or await _unnamed(context, namespaces, topic_id)
        if found and (topic_id not in topics or found.topic.partitions < count):
            topic = replace(found.topic, partitions=max(found.topic.partitions, count))
            topics[topic_id] = found._replace(topic=topic)
            changed.append(topic)
    by_namespace: dict[str, list[Found]] = {namespace: [] for namespace in namespaces}
    for topic, deleted_ms in topics.values():
        # The bucket has no mirrors, so nothing could promote the topic later.
        topic = topic.promoted(context.now_ms())
        found = Found(replace(topic, producer_floor=producer_floor), deleted_ms)
        by_namespace.setdefault(topic.namespace, []).append(found)
    every = (each for some in by_namespace.values() for each in some)
    await in_parallel(context.store.transact([], [_put(each)]) for each in every)
    await in_parallel(publish_name(context, topic.namespace, topic.name) for topic in changed)
    return by_namespace


async def named_topics(context: Context, namespace: str) -> list[Found]:
    objects, found = context.objects, []

    async def read(name: str) -> None:
        if fetched := await fetch_document(objects, names_key(namespace, name), NamesRecord):
            record = fetched.document
            for cold in filter(None, (record.topic, *record.deleted)):
                found.append(Found(_topic(namespace, record.name, cold), cold.deleted_ms))

    await in_parallel(read(name) for name in await list_names(objects, namespace))
    return found


async def _unnamed(context: Context, namespaces: list[str], topic_id: str) -> Found | None:
    """None if it was purged. Its entries outlast that in journal files that hold others too."""
    objects, partitions = context.objects, 1
    for namespace in namespaces:
        if folders := await objects.list_folders(topic_prefix(namespace, topic_id)):
            for number in map(int, filter(str.isdecimal, folders)):
                partition = ColdPartition(namespace, topic_id, number)
                found = await fetch_manifest(objects, context.runtime.blocking, partition)
                if found and found.document.deleted:
                    return None
                partitions = max(partitions, number + 1)
            break
    else:
        tenancy = await fetch_document(objects, TENANCY_KEY, TenancyCopy)
        has_users = tenancy and any(key.startswith(USERS) for key in tenancy.document.records)
        is_shared = has_users or any(each != DEFAULT_NAMESPACE for each in namespaces)
        namespace = UNCLAIMED_NAMESPACE if is_shared else DEFAULT_NAMESPACE
    cold = ColdTopic(id=topic_id, partitions=partitions, config={}, created_ms=context.now_ms())
    return Found(_topic(namespace, made_name(topic_id), cold))


def _topic(namespace: str, name: str, cold: ColdTopic) -> Topic:
    return Topic(
        id=cold.id,
        namespace=namespace,
        name=name,
        partitions=cold.partitions,
        config=cold.config,
        created_ms=cold.created_ms,
        replication_factor=cold.replication_factor,
        inherited=cold.inherited,
        partitioned=cold.partitioned or False,
        mirror=cold.mirror or "",
        promoted_ms=cold.promoted_ms or 0,
        origins=cold.origins or (),
        key_indexing=_key_indexing(cold),
    )


def _key_indexing(cold: ColdTopic) -> KeyIndexing | None:
    """What the checks had found is lost with the metadata, so they begin again."""
    indexing = cold.key_indexing or None
    if indexing and indexing.stage == "indexing":
        return indexing._replace(stage="checking")
    return None if indexing and indexing.stage == "refused" else indexing


def _put(found: Found) -> Put:
    topic = found.topic
    if found.deleted_ms is None:
        return Put(topic_key(topic.namespace, topic.name), formats.encode(topic))
    deleted = DeletedTopic(topic=topic, deleted_ms=found.deleted_ms)
    return Put(deleted_key(topic), formats.encode(deleted))
