"""Purging a deleted topic once its grace period is over. Any step may be repeated."""

from msgspec.structs import replace

from metadata.jobs.sealed_keys import delete_stray_keys
from metadata.store import OPERATIONS_MAX, Delete, Put, Unchanged, delete_prefix
from metadata.topics.backfills import forget_backfills
from metadata.topics.lost_partitions import mark_purged
from metadata.topics.manifest_summaries import SUMMARIES
from metadata.topics.mirror_tracks import TRACKS
from metadata.topics.partitions import OPEN, PARTITIONS, Loaded, decode_partition, partition_key
from metadata.topics.receipts import receipts_prefix
from metadata.topics.topic import DeletedTopic, Topic, deleted_key
from metadata.topics.upkeep import RESERVATIONS, SWEEPS, UPKEEP
from offloader.catalog.names import publish_name
from offloader.context import Context, Superseded
from offloader.deletion.subscription_logs import purge_subscriptions
from offloader.deletion.sweep import sweep
from offloader.files.manifests import fetch_own, swap_manifest
from offloader.files.reservations import revoke
from tierlog import formats
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import Fetched
from tierlog.cold.layout import MANIFEST_NAME, ColdPartition, topic_prefix
from tierlog.cold.manifest import Manifest
from tierlog.errors import Corrupt, Unavailable


async def purge_if_due(context: Context, topic: Topic) -> int | None:
    """Returns when it is due, if that is later."""
    store, objects, key = context.store, context.objects, deleted_key(topic)
    item = await store.get(key)
    if item is None:
        return None
    deleted = formats.decode(item.value, DeletedTopic, key)
    due_ms = deleted.deleted_ms + context.config.grace_ms
    if not deleted.purging and due_ms > context.now_ms():
        return due_ms
    context.guard.check()
    await check_claim(objects, context.cluster_id)
    mark = Put(key, formats.encode(replace(deleted, purging=True)))
    if not deleted.purging and not await store.transact([Unchanged(key, item.revision)], [mark]):
        raise Superseded("the topic was brought back")
    topic = deleted.topic
    # First, so that a restore never offers a topic of which only a part is left.
    await publish_name(context, topic.namespace, topic.name)
    if context.tables:
        await context.tables.remove(topic)
    if context.typing:
        await context.typing.forget(topic)
    await forget_backfills(store, topic.id)
    await mark_purged(store, topic.id)
    await purge_subscriptions(context, topic)
    await delete_prefix(store, f"{TRACKS}{topic.id}/")
    await delete_stray_keys(objects, topic.id)
    partitions = topic.partition_ids()
    # Files may have no record: it was lost, or was purged before the store went back.
    folders = set(await objects.list_folders(topic_prefix(topic.namespace, topic.id)))
    for start in range(0, len(partitions), OPERATIONS_MAX):
        some = partitions[start : start + OPERATIONS_MAX]
        items = await store.get_many([partition_key(partition) for partition in some])
        for partition, used in zip(some, items, strict=True):
            if used or str(partition.number) in folders:
                cold = ColdPartition(topic.namespace, *partition)
                await _purge_partition(context, cold, decode_partition(used))
    rest = await objects.list_keys(topic_prefix(topic.namespace, topic.id))
    await objects.delete([key for key in rest if not key.endswith(f"/{MANIFEST_NAME}")])
    await store.transact([], [Delete(key)])
    return None


async def _purge_partition(context: Context, partition: ColdPartition, loaded: Loaded) -> None:
    if loaded.record.open_segment:
        raise Unavailable(f"no broker has closed the open segment of partition {partition.number}")
    old = await _fetch_even_if_damaged(context, partition)
    is_open = old is None or not old.document.deleted
    # A tombstone no longer tells how far the offloads came.
    revoked = await revoke(context, partition, old.document.end_offset if old and is_open else 0)
    if is_open:
        end_offset = loaded.record.next_offset
        tombstone = Manifest(
            cluster_id=context.cluster_id,
            sweeps=old.document.sweeps if old else 0,
            start_offset=end_offset,
            end_offset=end_offset,
            deleted=True,
        )
        if not await swap_manifest(context, partition, old, tombstone):
            raise Superseded("the manifest changed under the purge")
    await sweep(context, partition, None)
    await delete_prefix(context.store, receipts_prefix(partition.id))
    key = partition_key(partition.id)
    kinds = PARTITIONS, OPEN, UPKEEP, SWEEPS, SUMMARIES, RESERVATIONS
    deletes = [Delete(f"{kind}{partition.id}") for kind in kinds]
    if not await context.store.transact([Unchanged(key, loaded.revision), revoked], deletes):
        raise Superseded("the partition changed under the purge")


async def _fetch_even_if_damaged(
    context: Context, partition: ColdPartition
) -> Fetched[Manifest] | None:
    """A damaged manifest counts as an empty one, since nothing rebuilds a topic that is purged."""
    try:
        return await fetch_own(context, partition)
    except Corrupt:
        found = await context.objects.get(partition.manifest_key)
        return Fetched(Manifest(cluster_id=context.cluster_id), found.version) if found else None
