"""Deleted topics whose data is still there: bringing them back, and ending their grace period."""

from msgspec.structs import replace

from metadata.cluster.identity import load_cluster
from metadata.store import Delete, Put, Store, Unchanged, scan
from metadata.tenancy.admission import admit_topic
from metadata.topics.topic import (
    DELETED,
    DeletedTopic,
    LoadedTopic,
    UnknownTopic,
    deleted_key,
    deleted_prefix,
    topic_key,
)
from tierlog import formats
from tierlog.errors import AlreadyExists, Invalid, Unavailable
from tierlog.names import check_name, check_namespace

_ATTEMPTS_MAX = 8
_FORMER_NAMES_MAX = 8


async def list_deleted(store: Store, namespace: str) -> list[DeletedTopic]:
    """Those that can still be brought back."""
    check_namespace(namespace)
    return [deleted for deleted, _ in await _load(store, f"{DELETED}{namespace}/")]


async def check_not_deleted(store: Store, namespace: str, name: str) -> None:
    """Before a topic is created unasked. It would hide the deleted one, and lack its settings."""
    if await _load(store, deleted_prefix(namespace, name)):
        raise UnknownTopic(
            f"topic {name!r} was deleted, and is not made anew by itself during the grace period: "
            "undelete, create or purge it"
        )


async def undelete_topic(
    store: Store, namespace: str, name: str, new_name: str | None = None
) -> LoadedTopic:
    """Bring back the topic of this name that was deleted last."""
    new_name = name if new_name is None else new_name
    check_namespace(namespace)
    check_name(name)
    check_name(new_name)
    if new_name != name and (cluster := await load_cluster(store)) and cluster.format < 2:
        raise Invalid("a topic can come back under another name only after `tierlog upgrade`")
    key = topic_key(namespace, new_name)
    for _ in range(_ATTEMPTS_MAX):
        found = await _load(store, deleted_prefix(namespace, name))
        if await store.get(key):
            raise AlreadyExists(
                f"topic {new_name!r} exists: bring the deleted one back under another name"
            )
        if not found:
            raise _none_deleted(name)
        deleted, revision = max(found, key=lambda pair: (pair[0].deleted_ms, pair[1]))
        topic, old_key = deleted.topic, deleted_key(deleted.topic)
        if new_name != name:
            former_names = (*topic.former_names, name)[-_FORMER_NAMES_MAX:]
            topic = replace(topic, name=new_name, former_names=former_names)
        admission = await admit_topic(store, namespace)
        if done := await store.transact(
            [Unchanged(key, 0), Unchanged(old_key, revision), *admission.conditions],
            [Put(key, formats.encode(topic)), Delete(old_key), *admission.operations],
        ):
            return LoadedTopic(topic, done)
    raise Unavailable(f"topic {name!r} keeps changing; try again")


async def begin_purge(store: Store, namespace: str, name: str) -> None:
    """End the grace period of each deleted topic of this name. A live one is not touched."""
    check_name(name)
    found = await _load(store, deleted_prefix(namespace, name))
    if not found and not await is_purging(store, namespace, name):
        raise _none_deleted(name)
    for deleted, revision in found:
        key = deleted_key(deleted.topic)
        put = Put(key, formats.encode(replace(deleted, purging=True)))
        if not await store.transact([Unchanged(key, revision)], [put]):
            raise Unavailable(f"the deleted topic {name!r} has just changed; try again")


async def is_purging(store: Store, namespace: str, name: str) -> bool:
    return bool(await _load(store, deleted_prefix(namespace, name), purging=True))


async def _load(store: Store, prefix: str, purging: bool = False) -> list[tuple[DeletedTopic, int]]:
    found = [
        (formats.decode(item.value, DeletedTopic, item.key), item.revision)
        async for page in scan(store, prefix)
        for item in page.items
    ]
    return [pair for pair in found if pair[0].purging == purging]


def _none_deleted(name: str) -> UnknownTopic:
    return UnknownTopic(f"there is no deleted topic {name!r}, or its grace period is over")
