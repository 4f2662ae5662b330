"""Copying the consumer groups' logs to the bucket. They never become Parquet."""

import msgspec
from msgspec.structs import replace

from bookies.client.pool import BookiePool
from bookies.client.reader import written_part
from metadata.topics.partitions import load_partition
from metadata.topics.subscriptions import served_partition
from offloader.context import Context, Superseded
from offloader.files.offload import read_segment
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import encode_document
from tierlog.cold.log_copy import LogCopy, log_copy_key
from tierlog.names import PartitionId
from tierlog.records.batch import split
from tierlog.records.plain import Record, decode_batches, encode_batch

_REASON = b'"reason":'


async def copy_log(context: Context, pool: BookiePool, partition: PartitionId) -> int:
    """Replace the copy by the log as it is now. Returns the end of its sealed segments."""
    objects, key = context.objects, log_copy_key(partition)
    await check_claim(objects, context.cluster_id)
    # The bucket is read before the log, so that an older copy cannot replace a newer one.
    old = await objects.get(key)
    as_of_ms = context.now_ms()
    record = (await load_partition(context.store, partition)).record
    segments = list(record.sealed_segments)
    # The successor is measured first: if it has entries, the open segment has ended by then.
    later = record.successor and await written_part(pool, partition, record.successor)
    if record.open_segment:
        segments.append(await written_part(pool, partition, record.open_segment))
    if later and later.sealed_end > later.first_offset:
        segments.append(replace(later, first_offset=segments[-1].sealed_end))
    batches: list[memoryview] = []
    for segment in segments:
        async for entries in read_segment(context, pool, partition, segment, record.start_offset):
            batches += [entry.batches for entry in entries]
    if batches:
        kept = await context.runtime.blocking(without_reasons, partition, b"".join(batches))
        copy = LogCopy(as_of_ms=as_of_ms, batches=kept)
        data = await context.runtime.blocking(encode_document, copy)
        if not await objects.put_if(key, data, old.version if old else None):
            raise Superseded(f"{objects.url_of(key)} changed under the copy")
    return record.next_offset


def without_reasons(log: PartitionId, batches: bytes) -> bytes:
    """A failure's reason may quote a record, and no erasure reaches a copy's old versions."""
    if served_partition(log) is None or _REASON not in batches:
        return batches
    return b"".join(
        encode_batch(map(_unexplained, decode_batches(batch))).data
        if _REASON in bytes(batch)
        else batch
        for _, batch in split(batches)
    )


def _unexplained(record: Record) -> Record:
    frame = msgspec.json.decode(record.value or b"")
    for change in frame["changes"]:
        change.pop("reason", None)
    return record._replace(value=msgspec.json.encode(frame))
