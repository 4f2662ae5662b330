"""Deleted topics whose data is still there, and the end of their grace period."""

from msgspec.structs import replace

from metadata.store import Put, Store, Unchanged, scan
from metadata.topics.topic import (
    DELETED,
    DeletedTopic,
    UnknownTopic,
    deleted_key,
    deleted_prefix,
)
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.names import check_name, check_namespace


async def list_deleted(store: Store, namespace: str) -> list[DeletedTopic]:
    """Those that can still be brought back."""
    check_namespace(namespace)
    return [deleted for deleted, _ in await load_deleted(store, f"{DELETED}{namespace}/")]


async def check_not_deleted(store: Store, namespace: str, name: str) -> None:
    """Before a topic is created unasked. It would hide the deleted one, and lack its settings."""
    if await load_deleted(store, deleted_prefix(namespace, name)):
        raise UnknownTopic(
            f"topic {name!r} was deleted, and is not made anew by itself during the grace period: "
            "undelete, create or purge it"
        )


async def begin_purge(store: Store, namespace: str, name: str) -> None:
    """End the grace period of each deleted topic of this name. A live one is not touched."""
    check_name(name)
    found = await load_deleted(store, deleted_prefix(namespace, name))
    if not found and not await is_purging(store, namespace, name):
        raise none_deleted(name)
    for deleted, revision in found:
        key = deleted_key(deleted.topic)
        put = Put(key, formats.encode(replace(deleted, purging=True)))
        if not await store.transact([Unchanged(key, revision)], [put]):
            raise Unavailable(f"the deleted topic {name!r} has just changed; try again")


async def is_purging(store: Store, namespace: str, name: str) -> bool:
    return bool(await load_deleted(store, deleted_prefix(namespace, name), purging=True))


async def load_deleted(
    store: Store, prefix: str, purging: bool = False
) -> list[tuple[DeletedTopic, int]]:
    found = [
        (formats.decode(item.value, DeletedTopic, item.key), item.revision)
        async for page in scan(store, prefix)
        for item in page.items
    ]
    return [pair for pair in found if pair[0].purging == purging]


def none_deleted(name: str) -> UnknownTopic:
    return UnknownTopic(f"there is no deleted topic {name!r}, or its grace period is over")
