"""The topics, as a broker knows and changes them."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from metadata import topics
from metadata.cluster import next_producer_id
from metadata.mirror import Mirror
from metadata.settings import InvalidSetting
from metadata.store import Store
from metadata.topics import TOPICS, Topic, UnknownTopic, decode_topic
from tierlog.errors import AlreadyExists
from tierlog.runtime import Runtime


class Catalog:
    """Each change returns once this broker's own view shows it."""

    def __init__(self, runtime: Runtime, store: Store, copies: int) -> None:
        self.mirror = Mirror(store, TOPICS, decode_topic, self._changed)
        self.by_id: dict[str, Topic] = {}
        self.fence_deleted: Callable[[Topic], Awaitable[None]] | None = None
        self._runtime = runtime
        self._store = store
        self._copies = copies

    def get(self, namespace: str, name: str) -> Topic | None:
        return self.mirror.values.get(f"{namespace}/{name}")

    def all(self, namespace: str) -> list[Topic]:
        return [topic for topic in self.mirror.values.values() if topic.namespace == namespace]

    async def find(self, namespace: str, name: str) -> Topic:
        """Also finds a topic that another broker has only just created."""
        if topic := self.get(namespace, name):
            return topic
        await self.mirror.reach((await topics.load_topic(self._store, namespace, name)).revision)
        if topic := self.get(namespace, name):
            return topic
        raise UnknownTopic.named(name)

    async def create(
        self,
        namespace: str,
        name: str,
        partitions: int,
        config: Mapping[str, str],
        validate_only: bool = False,
    ) -> Topic:
        topic = Topic(
            id=self._runtime.new_id(),
            namespace=namespace,
            name=name,
            partitions=partitions,
            config=dict(config),
            created_ms=self._runtime.clock.now_ms(),
        )
        topics.check_topic(topic)
        self.check_copies(topic)
        if validate_only:
            if await self._store.get(topics.topic_key(namespace, name)):
                raise AlreadyExists(f"topic {name!r} already exists")
            return topic
        if (await self._store.range(topics.deleted_prefix(namespace, name), limit=1)).items:
            topic = replace(topic, producer_floor=await next_producer_id(self._store))
        await self.mirror.reach((await topics.create_topic(self._store, topic)).revision)
        return topic

    async def update(self, namespace: str, name: str, change: Callable[[Topic], Topic]) -> Topic:
        def checked(old: Topic) -> Topic:
            self.check_copies(new := change(old))
            return new

        topic, revision = await topics.update_topic(self._store, namespace, name, checked)
        await self.mirror.reach(revision)
        return topic

    async def delete(self, namespace: str, name: str) -> Topic:
        now_ms = self._runtime.clock.now_ms()
        topic, revision = await topics.delete_topic(self._store, namespace, name, now_ms)
        await self.mirror.reach(revision)
        if self.fence_deleted:
            await self.fence_deleted(topic)
        return topic

    def check_copies(self, topic: Topic) -> None:
        if (wanted := topic.settings.min_insync_replicas) > self._copies:
            raise InvalidSetting(
                f"min.insync.replicas is {wanted}, and this cluster keeps {self._copies} copies"
            )

    def _changed(self, name: str, old: Topic | None, new: Topic | None) -> None:
        if old:
            self.by_id.pop(old.id, None)
        if new:
            self.by_id[new.id] = new
