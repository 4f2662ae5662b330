"""Bringing a deleted topic back, which its namespace must admit like a new one."""

from msgspec.structs import replace

from metadata.cluster.identity import load_cluster
from metadata.store import Delete, Put, Store, Unchanged
from metadata.tenancy.admission import admit_topic
from metadata.topics.deleted import load_deleted, none_deleted
from metadata.topics.topic import (
    LoadedTopic,
    deleted_key,
    deleted_prefix,
    topic_key,
)
from tierlog import formats
from tierlog.errors import AlreadyExists, Unavailable
from tierlog.names import check_name, check_namespace

_ATTEMPTS_MAX = 8
_FORMER_NAMES_MAX = 8


async def undelete_topic(
    store: Store, namespace: str, name: str, new_name: str | None = None
) -> LoadedTopic:
    """Bring back the topic of this name that was deleted last."""
    new_name = name if new_name is None else new_name
    check_namespace(namespace)
    check_name(name)
    check_name(new_name)
    if new_name != name and (cluster := await load_cluster(store)):
        formats.require(2, cluster.format, "bringing a topic back under another name")
    key = topic_key(namespace, new_name)
    for _ in range(_ATTEMPTS_MAX):
        found = await load_deleted(store, deleted_prefix(namespace, name))
        if await store.get(key):
            raise AlreadyExists(
                f"topic {new_name!r} exists: bring the deleted one back under another name"
            )
        if not found:
            raise none_deleted(name)
        deleted, revision = max(found, key=lambda pair: (pair[0].deleted_ms, pair[1]))
        topic, old_key = deleted.topic, deleted_key(deleted.topic)
        if new_name != name:
            former_names = (*topic.former_names, name)[-_FORMER_NAMES_MAX:]
            # A mirror knows its topics by their names.
            topic = topic.promoted(deleted.deleted_ms)
            topic = replace(topic, name=new_name, former_names=former_names)
        admission = await admit_topic(store, namespace)
        if done := await store.transact(
            [Unchanged(key, 0), Unchanged(old_key, revision), *admission.conditions],
            [Put(key, formats.encode(topic)), Delete(old_key), *admission.operations],
        ):
            return LoadedTopic(topic, done)
    raise Unavailable(f"topic {name!r} keeps changing; try again")
