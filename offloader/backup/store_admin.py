"""What an operator does to the store as a whole: moving it, and rebuilding its manifests."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

from msgspec.structs import replace

from metadata.cluster.bucket import attach_bucket, is_attached
from metadata.cluster.halt import check_not_halted
from metadata.cluster.identity import ClusterFormat, load_cluster
from metadata.cluster.nodes import OFFLOADERS
from metadata.cluster.store_location import (
    MOVED_KEY,
    elsewhere,
    inspect_place,
    load_not_moved,
    load_place,
    raise_stamp,
    update_place,
)
from metadata.store import Put, Store, Unchanged, list_records
from metadata.topics.lost_partitions import is_purged
from metadata.topics.topic import (
    DELETED,
    TOPICS,
    DeletedTopic,
    Topic,
    UnknownTopic,
    deleted_key,
)
from offloader.backup.rebuild import Rebuilt, rebuild_partition
from offloader.backup.restore.topics import named_topics
from offloader.backup.verify import Verifier
from offloader.catalog.names import publish_name
from offloader.config import OffloaderConfig
from offloader.context import Context, StoreGuard
from offloader.files.typed import Converters
from offloader.iceberg.tables import IcebergTables
from tierlog import formats
from tierlog.cold.claim import StoreClaim, check_claim, check_conditional_writes
from tierlog.cold.objects import ObjectStore
from tierlog.cold.survey import list_namespaces
from tierlog.errors import Invalid, NotFound
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import in_parallel


class Report(NamedTuple):
    checked: int
    partitions: list[Rebuilt]
    """Those that were not whole."""
    is_behind: bool
    """The store is still older than the metadata, so the offloaders leave it alone."""


class StoreAdmin:
    def __init__(self, context: Context, claim: StoreClaim) -> None:
        self._context = context
        self._claim = claim

    @classmethod
    async def open(cls, runtime: Runtime, store: Store, objects: ObjectStore) -> Self:
        cluster = await load_cluster(store)
        if cluster is None or not await is_attached(store):
            raise NotFound("no broker or offloader has used this metadata store yet")
        await check_not_halted(store)
        claim = await attach_bucket(store, objects, cluster.id)
        cluster_format = ClusterFormat(store)
        await cluster_format.cache.load()

        async def check_bucket() -> None:
            await check_claim(objects, cluster.id)

        typing = Converters(runtime, store, objects, check_bucket)
        guard = StoreGuard(await load_not_moved(store))
        tables = IcebergTables(runtime, objects, typing, check_bucket, OffloaderConfig().grace_ms)
        # The offloaders know the grace period. They are only told to look at once.
        config = OffloaderConfig(grace_seconds=0)
        parts = cluster.id, cluster_format, typing, tables, guard
        return cls(Context(runtime, store, objects, config, *parts), claim)

    async def move(self, even_if_incomplete: bool) -> list[str]:
        """Returns what the new place lacks. If anything, the move is made only on request."""
        context = self._context
        store, objects = context.store, context.objects
        if (await store.range(OFFLOADERS, limit=1)).items:
            raise Invalid("an offloader is running: stop them all, finish the copy, and try again")
        await check_conditional_writes(objects, context.cluster_id)
        # From here on, not even an offloader that was frozen changes what the new place must have.
        await store.transact([], [Put(MOVED_KEY, formats.encode(formats.Stored()))])
        verifier = Verifier(objects, context.runtime.blocking, store)
        await verifier.survey_store()
        await verifier.check_files()
        problems = sorted(verifier.problems)
        if problems and not even_if_incomplete and not (await load_place(store))[0]:
            return problems  # Or the next step would make this the cluster's first location.
        standing = await inspect_place(store, objects, self._claim)
        if standing.is_behind:
            problems.append(f"{objects.url} was copied before the offloaders' last writes")
        if problems and not even_if_incomplete:
            return problems
        await update_place(store, lambda old: replace(old, locations=(objects.location,)))
        if not problems:
            await raise_stamp(store, objects, self._claim, standing.tag)
        return problems

    async def rebuild(
        self,
        namespace: str,
        names: Sequence[str],
        accept_loss: bool,
        advanced: Callable[[], None] = lambda: None,
    ) -> Report:
        """All topics, if no names are given. The files of named ones are read even if all exist."""
        context = self._context
        store, objects = context.store, context.objects
        standing = await inspect_place(store, objects, self._claim)
        if not standing.is_known:
            raise elsewhere(objects, standing.place.locations)
        topics = _chosen(await self._topics(), namespace, names)
        rebuild = partial(
            rebuild_partition, context, accept_loss=accept_loss, read_files=bool(names)
        )
        found: list[Rebuilt] = []

        async def check(topic: Topic, number: int) -> None:
            found.extend(filter(None, [await rebuild(topic, number)]))
            advanced()

        await in_parallel(map(self._publish_records, topics))
        await in_parallel(check(topic, n) for topic in topics for n in range(topic.partitions))
        if not names:
            await self._purge_again()
        if standing.is_behind and not names and all(each.written for each in found):
            await raise_stamp(store, objects, self._claim, standing.tag)
        is_behind = (await inspect_place(store, objects, self._claim)).is_behind
        return Report(sum(topic.partitions for topic in topics), sorted(found), is_behind)

    async def _topics(self) -> list[Topic]:
        """With the deleted ones that can still be brought back."""
        live = await list_records(self._context.store, TOPICS, Topic)
        deleted = await list_records(self._context.store, DELETED, DeletedTopic)
        return [*live, *(each.topic for each in deleted if not each.purging)]

    async def _purge_again(self) -> None:
        """Hide the purged topics that an earlier store has brought back. Offloaders do the rest."""
        context, store = self._context, self._context.store
        deleted = {each.topic.id for each in await list_records(store, DELETED, DeletedTopic)}
        for namespace in await list_namespaces(context.objects):
            for topic, _ in await named_topics(context, namespace):
                if not await is_purged(store, topic.id):
                    continue
                if topic.id not in deleted:
                    deleted.add(topic.id)
                    again = DeletedTopic(topic=topic, deleted_ms=context.now_ms(), purging=True)
                    put = Put(deleted_key(topic), formats.encode(again))
                    await store.transact([Unchanged(put.key, 0)], [put])
                await publish_name(context, namespace, topic.name)

    async def _publish_records(self, topic: Topic) -> None:
        """Its name and its schemas, which the metadata has."""
        await publish_name(self._context, topic.namespace, topic.name)
        if typing := self._context.typing:
            await typing.converter(topic)


def _chosen(topics: list[Topic], namespace: str, names: Sequence[str]) -> list[Topic]:
    named = [topic for topic in topics if topic.namespace == namespace and topic.name in names]
    if unknown := set(names).difference(topic.name for topic in named):
        raise UnknownTopic.named(min(unknown))
    return named or topics
