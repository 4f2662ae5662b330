"""The backlogs of partitions that have no owner, found without giving them one.

A partition's cursors are read from the bookies once, and what they come to is noted in the
metadata. A note names the state that it was made from, so nobody has to keep it current.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bookies.client.reader import read_entries, written_part
from brokers.log.context import LogContext
from brokers.subscriptions.seeds import CURSOR_FRAMES
from cursor.subscriptions.acks import Cursor, apply
from cursor.subscriptions.definition import Definition
from metadata.store import OPERATIONS_MAX, Item, Put, Unchanged, list_items
from metadata.topics.partitions import Loaded, decode_partition, partition_key
from metadata.topics.subscriptions import BacklogNote, backlog_key, cursor_log, seed_prefix
from tierlog import formats
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import in_parallel

PARTITIONS_PER_READ = OPERATIONS_MAX // 3
_READ_BYTES_MAX = 1 << 20


class Backlogs(NamedTuple):
    number: int
    start_offset: int
    end_offset: int
    noted: Mapping[str, int]

    def of(self, definition: Definition) -> int:
        """A subscription that no owner has met yet is still where it began."""
        began = max(definition.start_offset(self.number), self.start_offset)
        return self.noted.get(definition.id, max(0, self.end_offset - began))


async def read_backlogs(
    context: LogContext, partitions: Sequence[PartitionId]
) -> list[Backlogs | None]:
    """Of up to PARTITIONS_PER_READ. None for one that cannot be told now."""
    keys = [
        key
        for each in partitions
        for key in (partition_key(each), partition_key(cursor_log(each)), backlog_key(each))
    ]
    items = await context.store.get_many(keys)

    async def read(at: int) -> Backlogs | None:
        with contextlib.suppress(TierlogError):
            return await _backlogs(context, partitions[at], *items[3 * at : 3 * at + 3])
        return None

    return await in_parallel(map(read, range(len(partitions))))


async def _backlogs(
    context: LogContext,
    partition: PartitionId,
    data_item: Item | None,
    log_item: Item | None,
    note_item: Item | None,
) -> Backlogs | None:
    data, log = decode_partition(data_item).record, decode_partition(log_item)
    if data.open_segment:
        return None  # Its end is unknown until a broker has adopted it.
    start, end = data.start_offset, data.next_offset
    basis = start, end, log.record.next_offset
    note = note_item and formats.decode(note_item.value, BacklogNote, note_item.key)
    if note and note.basis == basis and not log.record.open_segment:
        return Backlogs(partition.number, start, end, note.records)
    cursors = await _read_cursors(context, partition, log) if end else {}
    records = {cursor.id: cursor.backlog(start, end) for cursor in cursors.values()}
    if records and log.revision and not log.record.open_segment and context.format.current >= 2:
        # A purge deletes the log's record before the notes, so none is left behind.
        same = Unchanged(partition_key(cursor_log(partition)), log.revision)
        put = Put(backlog_key(partition), formats.encode(BacklogNote(basis=basis, records=records)))
        with contextlib.suppress(TierlogError):
            await context.records.transact([same], [put])
    return Backlogs(partition.number, start, end, records)


async def _read_cursors(
    context: LogContext, partition: PartitionId, log: Loaded
) -> dict[str, Cursor]:
    """As the next owner will find them."""
    log_id, record = cursor_log(partition), log.record
    segments = list(record.sealed_segments)
    if record.open_segment:
        segments.append(await written_part(context.pool, log_id, record.open_segment))
    cursors: dict[str, Cursor] = {}
    for segment in segments:
        offset = max(segment.first_offset, record.start_offset)
        while segment.replicas and offset < segment.sealed_end:
            entries = await read_entries(context.pool, log_id, segment, offset, _READ_BYTES_MAX)
            for entry in entries:
                for change in CURSOR_FRAMES.read_batches(entry.batches, f"log {log_id}"):
                    apply(cursors, change)
            offset = entries[-1].end_offset
    for item in [] if cursors else await list_items(context.store, seed_prefix(partition)):
        for change in CURSOR_FRAMES.read_frame(item.value, item.key):
            apply(cursors, change)
    return cursors
