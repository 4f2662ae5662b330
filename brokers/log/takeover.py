"""Taking a partition over: raise its epoch, recover its open segment, and close that."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from bookies.client.reader import read_entries
from bookies.client.recovery import Recovered, fence, recover
from bookies.protocol import READ_BYTES_MAX
from brokers.log.context import LogContext
from brokers.log.owned_record import OwnedRecord, Roll
from brokers.log.producers import Producers
from brokers.log.receipts import Receipts
from brokers.log.salvage import with_gap_at_end
from metadata.store import Keys, Put, Unchanged
from metadata.topics.backfills import hold_key
from metadata.topics.manifest_summaries import decode_summary, outdated_record, summary_key
from metadata.topics.partitions import (
    OPEN,
    Owner,
    Segment,
    decode_unless_lost,
    load_partition,
    mark_used,
    owner_key,
    partition_key,
    swap_partition,
    used_key,
)
from metadata.topics.topic import (
    LoadedTopic,
    Topic,
    UnknownTopic,
    decode_topic,
    is_internal,
    topic_key,
)
from tierlog import formats
from tierlog.errors import NotOwner, Unavailable
from tierlog.names import PartitionId
from tierlog.records.batch import split
from tierlog.records.entry import Entry, Kind

_ATTEMPTS_MAX = 4


class Claimant(NamedTuple):
    broker: int
    lease: int


async def claim(
    store: Keys, partition: PartitionId, topic: Topic, claimant: Claimant
) -> tuple[OwnedRecord, LoadedTopic]:
    """In one transaction: put the owner key under the lease, and raise the epoch. The topic is as
    it was at that moment.

    The topic must still exist, or a broker with an old view could bring back a purged partition.
    """
    keys = [partition_key(partition), owner_key(partition), topic_key(topic.namespace, topic.name)]
    keys.append(hold_key(partition.topic_id))
    for _ in range(_ATTEMPTS_MAX):
        item, owner, named, hold, used, opened, summary = await store.get_many(
            [*keys, used_key(partition), f"{OPEN}{partition}", summary_key(partition)]
        )
        current = LoadedTopic(decode_topic(named), named.revision) if named else None
        if not is_internal(partition) and (current is None or current.topic.id != topic.id):
            raise UnknownTopic.named(topic.name)
        if hold:
            raise NotOwner(f"a backfill of topic {topic.name!r} is being published")
        if owner and owner.lease != claimant.lease:
            raise NotOwner(f"another broker owns partition {partition}")
        old = decode_unless_lost(partition, item, used or opened)
        # Once the later segments are evicted, no bookie can tell that the record has gone back.
        if old.record.next_offset < decode_summary(summary).record.reached_offset:
            raise outdated_record(partition)
        new = replace(old.record, epoch=old.record.epoch + 1)
        unchanged = [
            Unchanged(key, found.revision if found else 0)
            for key, found in zip(keys[1:], (owner, named, hold), strict=True)
        ]
        owned = formats.encode(Owner(broker=claimant.broker, epoch=new.epoch))
        puts = [Put(keys[1], owned, claimant.lease)]
        if item and not used:
            puts.append(mark_used(partition))
        if swapped := await swap_partition(store, partition, old, new, unchanged, puts):
            if current is None or is_internal(partition):
                current = LoadedTopic(topic, 0)
            return OwnedRecord(store, partition, swapped), current
    raise Unavailable(f"the record of partition {partition} keeps changing")


async def retire(context: LogContext, partition: PartitionId) -> None:
    """Fence whoever owns the partition, and close its segment.

    Nobody follows, since the topic is deleted, or is held for a backfill.
    """
    for _ in range(_ATTEMPTS_MAX):
        old = await load_partition(context.store, partition)
        if not old.revision:
            return
        new = replace(old.record, epoch=old.record.epoch + 1)
        if swapped := await swap_partition(context.store, partition, old, new):
            await close_open_segment(context, OwnedRecord(context.store, partition, swapped))
            return
    raise Unavailable(f"the record of partition {partition} keeps changing")


async def close_open_segment(
    context: LogContext, owned_record: OwnedRecord, salvage: bool = False
) -> None:
    """The partition may be served once this has returned, and no earlier."""
    while segment := owned_record.record.open_segment:
        await _close(context, owned_record, segment, salvage)


async def _close(
    context: LogContext, owned_record: OwnedRecord, segment: Segment, salvage: bool
) -> None:
    """A successor becomes the open segment. It got entries only if this one was whole by then."""
    recovered = await recover(
        context.pool, owned_record.partition, segment, owned_record.epoch, salvage
    )
    producers = await _replay_producers(context, owned_record, recovered)
    if producers.is_oversize:
        await (await Receipts.load(context, owned_record, producers)).make_room(producers)
    end_offset, opened = recovered.segment.sealed_end, None
    if (successor := owned_record.record.successor) and recovered.certain:
        opened = replace(successor, first_offset=end_offset)
    elif successor:
        # It falls into the gap, so its writer must not go on.
        await fence(context.pool, owned_record.partition, successor, owned_record.epoch)
    roll = Roll.at(end_offset, producers, recovered.segment, opened)
    if recovered.certain:
        await owned_record.update(roll.apply)
    else:
        gap_id, now_ms = context.runtime.new_id(), context.runtime.clock.earliest_ms()
        await owned_record.update(
            lambda old: (
                with_gap_at_end(roll.apply(old), gap_id, now_ms) if old.open_segment else old
            )
        )


async def _replay_producers(
    context: LogContext, owned_record: OwnedRecord, recovered: Recovered
) -> Producers:
    segment = recovered.segment
    producers = Producers(owned_record.record.producers)
    offset = recovered.checkpoint_offset or segment.first_offset
    while offset < segment.sealed_end:
        entries = await read_entries(
            context.pool, owned_record.partition, segment, offset, READ_BYTES_MAX
        )
        producers, offset = replayed(producers, entries), entries[-1].end_offset
    return producers


def replayed(producers: Producers, entries: Iterable[Entry]) -> Producers:
    """`producers` is used up."""
    for entry in entries:
        if entry.kind == Kind.CHECKPOINT:
            producers = Producers(entry.note)
        for header, _ in split(entry.batches):
            producers.apply(header, header.base_offset, entry.arrival_ms)
        producers.keep_receipt(entry)
    return producers
