"""Which topics hold a topic's dead letters. It stays known when their subscription is gone."""

from metadata.store import Put, Store, list_items
from metadata.topics.topic import Topic
from tierlog import formats

DEAD_LETTERS = "dead-letters/"
ORIGIN_HEADER = "dead-letter-topic"
_SECOND_LETTERS = "second-letters"
"""Beside the holders' ids."""


def holders_prefix(source: Topic) -> str:
    return f"{DEAD_LETTERS}{source.id}/"


async def note_holder(store: Store, source: Topic, holder: Topic) -> None:
    key = holders_prefix(source) + holder.id
    await store.transact([], [Put(key, formats.encode(formats.Stored()))])


async def load_holder_ids(store: Store, source: Topic) -> list[str]:
    prefix = holders_prefix(source)
    names = (item.key.removeprefix(prefix) for item in await list_items(store, prefix))
    return [name for name in names if name != _SECOND_LETTERS]


async def note_second_letter(store: Store, source: Topic) -> None:
    """One of its dead letters is about to be copied, since its redriven message has failed."""
    key = holders_prefix(source) + _SECOND_LETTERS
    await store.transact([], [Put(key, formats.encode(formats.Stored()))])


async def load_second_letter_revision(store: Store, source: Topic) -> int:
    item = await store.get(holders_prefix(source) + _SECOND_LETTERS)
    return item.revision if item else 0
