"""The subscriptions of each topic, in the metadata store."""

from collections.abc import Callable

from cursor.subscriptions.definition import Definition
from cursor.subscriptions.errors import UnknownSubscription
from metadata.store import Delete, Put, Store, Unchanged, scan
from metadata.store.watch_cache import WatchCache, stored
from metadata.topics.subscriptions import SUBSCRIPTIONS, subscription_key
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.errors import Invalid, Unavailable
from tierlog.names import check_name

PER_TOPIC_MAX = 1000
_ATTEMPTS_MAX = 8
_decode = stored(Definition)


class Definitions:
    """Each change returns once this broker's own view shows it."""

    def __init__(self, store: Store) -> None:
        self.cache = WatchCache(store, SUBSCRIPTIONS, _decode, self._changed)
        self._store = store
        self._by_topic: dict[str, dict[str, Definition]] = {}

    def known(self, topic_id: str) -> dict[str, Definition]:
        """By name. It may lag."""
        return self._by_topic.get(topic_id, {})

    def topic_ids(self) -> list[str]:
        """Of the topics that have any."""
        return list(self._by_topic)

    async def current(self, topic_id: str) -> list[Definition]:
        pages = scan(self._store, subscription_key(topic_id))
        return [_decode(item) async for page in pages for item in page.items]

    async def find(self, topic: Topic, name: str) -> Definition:
        if definition := self.known(topic.id).get(name):
            return definition
        if item := await self._store.get(_key(topic, name)):
            return _decode(item)
        raise UnknownSubscription.named(name)

    async def load(self, topic: Topic, name: str) -> Definition | None:
        item = await self._store.get(_key(topic, name))
        return _decode(item) if item else None

    async def put(
        self, topic: Topic, name: str, change: Callable[[Definition | None], Definition]
    ) -> Definition:
        key = _key(topic, name)
        for _ in range(_ATTEMPTS_MAX):
            item = await self._store.get(key)
            if item is None and len(self.known(topic.id)) >= PER_TOPIC_MAX:
                raise Invalid(f"a topic may have {PER_TOPIC_MAX} subscriptions at most")
            old = _decode(item) if item else None
            if (new := change(old)) == old:
                return new
            same = Unchanged(key, item.revision if item else 0)
            if revision := await self._store.transact([same], [Put(key, formats.encode(new))]):
                await self.cache.reach(revision)
                return new
        raise Unavailable(f"subscription {name!r} keeps changing; try again")

    async def delete(self, topic: Topic, name: str) -> None:
        key = _key(topic, name)
        for _ in range(_ATTEMPTS_MAX):
            if (item := await self._store.get(key)) is None:
                raise UnknownSubscription.named(name)
            if done := await self._store.transact([Unchanged(key, item.revision)], [Delete(key)]):
                await self.cache.reach(done)
                return
        raise Unavailable(f"subscription {name!r} keeps changing; try again")

    def _changed(self, key: str, old: Definition | None, new: Definition | None) -> None:
        topic_id, _, name = key.partition("/")
        of_topic = self._by_topic.setdefault(topic_id, {})
        if new:
            of_topic[name] = new
        else:
            del of_topic[name]
        if not of_topic:
            del self._by_topic[topic_id]


def _key(topic: Topic, name: str) -> str:
    check_name(name, "subscription")
    return subscription_key(topic.id, name)
