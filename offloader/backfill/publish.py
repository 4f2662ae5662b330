"""Publishing a backfill that is committed, while no broker may take the topic's partitions.

Each step may be repeated, by any offloader.

1. In each partition: raise the record's end, and add the files to the manifest as hidden.
2. Write the receipt, and copy it to the topic's names record. This one write shows the files of
   all partitions to those who read only the store.
3. Mark the files as no longer hidden, so that a names record that has gone back cannot hide them.
"""

from collections.abc import Callable

from msgspec.structs import replace

from metadata.store import Unchanged
from metadata.topics.backfills import BACKFILLS_KEPT, Backfill, LoadedBackfills, swap_backfills
from metadata.topics.partitions import PartitionRecord, Segment, load_partition, swap_partition
from metadata.topics.topic import Topic
from offloader.backfill.listings import Listings
from offloader.catalog.names import publish_name
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from offloader.files.editor import editing
from offloader.files.edits import with_appended
from tierlog.cold.backfills import Receipt
from tierlog.cold.manifest import Backfilled, Manifest
from tierlog.errors import Corrupt
from tierlog.names import PartitionId
from tierlog.runtime.tasks import in_parallel


async def publish_backfill(
    context: Context, topic: Topic, loaded: LoadedBackfills, backfill: Backfill
) -> None:
    record, numbers = loaded.record, list(backfill.offsets())
    if record.receipt(backfill.id) is None:
        receipt = Receipt(
            serial=record.serial + 1,
            id=backfill.id,
            fingerprint=backfill.fingerprint,
            records=sum(backfill.records),
        )
        await in_parallel(
            _add_files(context, topic, number, backfill, receipt.serial, loaded.unchanged)
            for number in numbers
        )
        receipts = (*record.receipts, receipt)[-BACKFILLS_KEPT:]
        if not await swap_backfills(context.store, loaded, replace(record, receipts=receipts)):
            raise Superseded("another offloader is publishing the backfill")
    await publish_name(context, topic.namespace, topic.name)
    await in_parallel(_reveal(context, topic, number, backfill) for number in numbers)


async def _add_files(
    context: Context, topic: Topic, number: int, backfill: Backfill, serial: int, held: Unchanged
) -> None:
    """A manifest must end within the hot tier. A segment without copies stands for the new offsets
    meanwhile, and is never offloaded, since it lies past the stable offset."""
    partition, first_offset = topic.partition(number), backfill.first_offsets[number]
    end_offset = first_offset + backfill.records[number]
    files = await Listings(context, topic, backfill).checked(number)

    def reserved(record: PartitionRecord) -> PartitionRecord:
        if record.next_offset == end_offset:
            return record
        to_come = Segment(
            id=f"backfill-{backfill.id}",
            first_offset=first_offset,
            end_offset=end_offset,
            ack_quorum=0,
            copies=0,
            replicas=(),
            opened_ms=backfill.began_ms,
        )
        segments = (*record.segments, to_come)
        return replace(record, next_offset=end_offset, segments=segments, emptied=())

    def extended(manifest: Manifest) -> Manifest:
        if manifest.end_offset != first_offset:
            raise Superseded("the files were added in the meantime")
        mark = Backfilled(backfill.id, serial, manifest.version + 1, first_offset, hidden=True)
        manifest = with_appended(manifest, files, context.latest_ms())
        return replace(manifest, end_offset=end_offset, backfill=mark)

    await _update(context, partition, held, reserved)
    async with context.offloading.hold(partition), editing(context, topic, number) as editor:
        if editor.manifest.end_offset == first_offset:
            # The sweep takes what failed tasks have left.
            await editor.prepare(range(first_offset, end_offset))
            await editor.commit(extended)
        elif editor.manifest.end_offset < end_offset:
            url = context.objects.url_of(editor.partition.manifest_key)
            raise Corrupt(f"{url} does not end at {first_offset}, where the backfill starts")
    await _update(
        context, partition, held, lambda old: replace(old, segments=(), stable_offset=end_offset)
    )


async def _update(
    context: Context,
    partition: PartitionId,
    held: Unchanged,
    change: Callable[[PartitionRecord], PartitionRecord],
) -> None:
    """An offloader that slept until the partition had an owner again must not touch its record."""
    for _ in range(ATTEMPTS_MAX):
        old = await load_partition(context.store, partition)
        conditions = [held, context.guard.not_moved]
        if await swap_partition(context.store, partition, old, change(old.record), conditions):
            return
    raise Superseded("another offloader has published the backfill, or the store has been moved")


async def _reveal(context: Context, topic: Topic, number: int, backfill: Backfill) -> None:
    def revealed(manifest: Manifest) -> Manifest:
        mark = manifest.backfill
        if mark is None or mark.id != backfill.id:
            raise Superseded("a later backfill has begun")
        return replace(manifest, backfill=replace(mark, hidden=False))

    partition = topic.partition(number)
    async with context.offloading.hold(partition), editing(context, topic, number) as editor:
        if editor.manifest.is_hiding:
            await editor.commit(revealed)
