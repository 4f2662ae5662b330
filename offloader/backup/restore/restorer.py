"""The steps of a restore. Each may be repeated.

1. Claim the bucket as half restored, which stops the old cluster's offloaders and keeps the new
   cluster's servers from starting.
2. Offload every partition's hot tail from the bookies that wait. Where they may lack some of it,
   skip offsets, and take out the transactions that are not whole.
3. Leave the state of the internal logs in the metadata store, for their first coordinators.
4. Open the cluster. The bookies drop their journals, and join it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from metadata.cluster.identity import PRODUCER_IDS_KEY, ClusterFormat, ProducerIds
from metadata.cluster.nodes import BookieRecord, update_bookie
from metadata.cluster.restores import WaitingBookie
from metadata.store import Put, Store
from metadata.topics.coordinator_logs import GROUP_LOGS
from metadata.topics.subscriptions import cursor_logs, served_partition
from offloader.backup.restore.backfills import restore_receipts
from offloader.backup.restore.erasures import load_erasures, resume_erasures
from offloader.backup.restore.hooks import BrokerState
from offloader.backup.restore.logs import position_logs, transaction_logs
from offloader.backup.restore.partitions import PartitionRestorer
from offloader.backup.restore.plan import Plan, open_cluster, take_over
from offloader.backup.restore.survivors import Consent, Survivors
from offloader.backup.restore.topics import Found, made_name, restore_topics
from offloader.backup.restore.transactions import Judgement, drop_broken
from offloader.backup.tenancy_restore import restore_tenancy
from offloader.config import OffloaderConfig
from offloader.context import Context
from offloader.files.typed import Converters
from offloader.files.typed_copies import restore_schemas
from tierlog import formats
from tierlog.cold.documents import fetch_document
from tierlog.cold.layout import progress_key
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import ObjectStore
from tierlog.cold.progress import Progress
from tierlog.names import PartitionId
from tierlog.runtime import Runtime
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks, in_parallel


class RestoredPartition(NamedTuple):
    namespace: str
    topic: str
    partition: int
    deleted: bool
    start_offset: int
    end_offset: int
    """Of the restored records."""
    next_offset: int
    complete_ms: int
    """Whatever was acknowledged before this time is there. 0 if that is not known."""
    gaps: list[tuple[int, int]]
    """The offsets that this restore skipped, since lost records may have had them."""
    dropped_offsets: int
    """Of transactions that had lost a part."""


class Restored(NamedTuple):
    cluster_id: str
    bookies: tuple[str, ...]
    missing_bookies: tuple[str, ...]
    certain: bool
    """Nothing that was acknowledged can lie past the restored ends."""
    partitions: list[RestoredPartition]
    renamed: list[str]
    """The topics whose names and settings had not reached the bucket, each with its namespace."""
    groups: int
    oldest_positions_ms: int | None
    newest_positions_ms: int | None
    """Groups are spread over several logs, and each log was copied at a time of its own."""
    subscriptions: int
    erasures: list[str]
    """The ids of those that were under way."""
    tenancy_ms: int | None
    """When the tenants, users and grants were copied. None if the bucket has no copy."""


class Restorer:
    """`advanced()` is called for each partition that is done."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        objects: ObjectStore,
        brokers: BrokerState,
        advanced: Callable[[], None] = lambda: None,
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._objects = objects
        self._brokers = brokers
        self._advanced = advanced
        self._manifests: dict[PartitionId, Manifest] = {}
        """Without their files."""
        self._judgements: dict[str, Judgement] = {}

    async def run(self, consent: Consent) -> Restored:
        runtime, store, tasks = self._runtime, self._store, Tasks()
        claim, plan, found = await take_over(runtime, store, self._objects, consent)
        rpc = RpcClient(runtime, tasks)
        try:
            survivors = Survivors(runtime, tasks, rpc, store, found)
            await survivors.list_segments()
            context = await self._context(claim.document.cluster_id)
            restorer = PartitionRestorer(context, plan, survivors, self._brokers, consent.missing)
            floor = claim.document.producer_floor
            restored = await self._restore(context, plan, survivors, restorer, floor)
        finally:
            rpc.close()
            await tasks.cancel()
        await in_parallel(self._enlist(bookie) for bookie in found.present)
        await open_cluster(store, self._objects, claim, plan)
        return restored

    async def _context(self, cluster_id: str) -> Context:
        async def is_claimed() -> None:
            """This restore holds the claim, and a swap at its end shows that it still does."""

        runtime, store, objects = self._runtime, self._store, self._objects
        cluster_format = ClusterFormat(store)
        await cluster_format.cache.load()
        typing = Converters(runtime, store, objects, is_claimed)
        return Context(
            runtime, store, objects, OffloaderConfig(), cluster_id, cluster_format, typing
        )

    async def _restore(
        self,
        context: Context,
        plan: Plan,
        survivors: Survivors,
        restorer: PartitionRestorer,
        producer_floor: int,
    ) -> Restored:
        store, objects, brokers = self._store, self._objects, self._brokers
        await restore_receipts(context)
        namespaces = await restore_topics(context, survivors.held, producer_floor)
        topics = [found for some in namespaces.values() for found in some]
        transactions = await transaction_logs(survivors, plan)
        committing = await brokers.seed_transactions(store, transactions, plan.began_ms)
        erasures = await load_erasures(context)
        for namespace, some in namespaces.items():
            await restore_schemas(store, objects, namespace, [found.topic for found in some])
            await self._restore_partitions(restorer, namespace, some, committing)
            for topic, _ in some:
                for partition in filter(erasures.__contains__, topic.partition_ids()):
                    await resume_erasures(context, topic, partition.number, erasures[partition])
            if some and not plan.certain:
                await self._drop_broken(context, plan, namespace, some)
        used = {found.topic.namespace for found in topics}
        tenancy_ms = await restore_tenancy(self._runtime, store, objects, context.cluster_id, used)

        wanted = {GROUP_LOGS.id, *(cursor_logs(found.topic).id for found in topics)}
        logs = await position_logs(context, survivors, plan, wanted)
        clamps = {partition: manifest.clamp for partition, manifest in self._manifests.items()}
        cursors = {at: logs[log].batches for log in logs if (at := served_partition(log))}
        copies = [copy for log, copy in logs.items() if not served_partition(log)]
        subscriptions = await brokers.seed_subscriptions(store, cursors, clamps)
        groups = await brokers.seed_positions(
            store, [copy.batches for copy in copies], clamps, plan.began_ms, self._is_whole
        )
        producer_ids = formats.encode(ProducerIds(next=producer_floor))
        await store.transact([], [Put(PRODUCER_IDS_KEY, producer_ids)])
        return Restored(
            context.cluster_id,
            plan.bookies,
            plan.missing_bookies,
            plan.certain,
            sorted(self._report(plan, found, n) for found in topics for n in _numbers(found)),
            sorted(f"{t.namespace}/{t.name}" for t, _ in topics if t.name == made_name(t.id)),
            groups,
            min((copy.as_of_ms for copy in copies), default=None),
            max((copy.as_of_ms for copy in copies), default=None),
            subscriptions,
            sorted(
                erasure_id
                for partition, copies in erasures.items()
                for erasure_id, copy in copies.items()
                if partition in self._manifests and not copy.erasure.is_part
            ),
            tenancy_ms,
        )

    async def _restore_partitions(
        self,
        restorer: PartitionRestorer,
        namespace: str,
        topics: Sequence[Found],
        committing: Mapping[PartitionId, set[int]],
    ) -> None:
        fetched = await fetch_document(self._objects, progress_key(namespace), Progress)
        progress = fetched.document if fetched else None

        async def restore(found: Found, number: int) -> None:
            partition = found.topic.partition(number)
            producers = committing.get(partition, ())
            manifest = await restorer.restore(found.topic, number, progress, producers)
            self._manifests[partition] = replace(manifest, files=(), replaced=(), changes=())
            self._advanced()

        await in_parallel(restore(found, number) for found in topics for number in _numbers(found))

    async def _drop_broken(
        self, context: Context, plan: Plan, namespace: str, topics: Sequence[Found]
    ) -> None:
        partitions = (p for found in topics for p in found.topic.partition_ids())
        complete_ms = min(self._manifests[partition].complete_ms for partition in partitions)
        self._judgements[namespace] = await drop_broken(
            context, plan, [found.topic for found in topics], self._manifests, complete_ms
        )

    def _is_whole(self, namespace: str, producer_id: int, time_ms: int) -> bool:
        judgement = self._judgements.get(namespace)
        return judgement is None or judgement.is_whole(producer_id, time_ms)

    async def _enlist(self, bookie: WaitingBookie) -> None:
        """So that an erasure waits until it has joined, and so has dropped its journal."""
        record = BookieRecord(id=bookie.id, address=bookie.address)
        await update_bookie(self._store, bookie.id, lambda old: old or record)

    def _report(self, plan: Plan, found: Found, number: int) -> RestoredPartition:
        topic, partition = found.topic, found.topic.partition(number)
        manifest, judgement = self._manifests[partition], self._judgements.get(topic.namespace)
        gaps = [gap for gap in manifest.gaps if gap.restored_ms == plan.began_ms]
        dropped = judgement.broken.get(partition, []) if judgement else []
        times_ms = [*map(manifest.complete_before, gaps), *(span.arrival_ms for span in dropped)]
        ends = (gap.first_offset for gap in manifest.gaps if gap.end_offset == manifest.end_offset)
        return RestoredPartition(
            topic.namespace,
            topic.name,
            number,
            found.deleted_ms is not None,
            manifest.start_offset,
            next(ends, manifest.end_offset),
            manifest.end_offset,
            min([manifest.complete_ms, *times_ms]),
            [(gap.first_offset, gap.end_offset) for gap in gaps],
            sum(span.end_offset - span.first_offset for span in dropped),
        )


def _numbers(found: Found) -> range:
    return range(found.topic.partitions)
