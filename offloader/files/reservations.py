"""Reserving the name of an offload's file, so that one PUT can write it and yet be stopped.

Only one writer is ever given a name, and sends it once, on the condition that it is absent. Anyone
else who moves the manifest's end past it first makes sure that it is not: see `plug`.
"""

from collections.abc import Sequence

from metadata.store import CreatedAt, Item, Put, Unchanged
from metadata.topics.partitions import partition_key
from metadata.topics.upkeep import RESERVATIONS, SWEEPS, Reservation
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from offloader.files.sweep_plans import planning
from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.layout import ColdPartition, reserved_name


async def reserve(
    context: Context, partition: ColdPartition, offsets: range, to_sweep: Sequence[range]
) -> bool:
    """Whether the name at their start is the caller's. The same write plans the sweep."""
    key = f"{RESERVATIONS}{partition.id}"
    for _ in range(ATTEMPTS_MAX):
        keys = [key, f"{SWEEPS}{partition.id}", partition_key(partition.id)]
        item, planned, record = await context.store.get_many(keys)
        if record is None:
            raise Superseded("the partition was purged")
        old = _decode(item)
        is_first = old.end_offset <= offsets.start
        name_offset = old.name_offset
        if is_first:
            # The previous release would pass a name without plugging it.
            name_offset = offsets.start if context.format.current >= 2 else None
        new = Reservation(name_offset=name_offset, end_offset=max(old.end_offset, offsets.stop))
        is_unplanned, plan = planning(context, partition, to_sweep, planned)
        conditions = _unchanged(key, item), is_unplanned, CreatedAt(record.key, record.created)
        if await context.store.transact(conditions, [Put(key, formats.encode(new)), plan]):
            if not is_first and name_offset is not None:
                await plug(context, partition, name_offset, context.cluster_id)
            return is_first and name_offset is not None
    raise Superseded(f"{key} keeps changing")


async def revoke(context: Context, partition: ColdPartition, from_offset: int) -> Unchanged:
    """Plug the reserved name, unless it lies earlier. The result holds until another is given."""
    item = await context.store.get(key := f"{RESERVATIONS}{partition.id}")
    if (offset := _decode(item).name_offset) is not None and offset >= from_offset:
        await plug(context, partition, offset, context.cluster_id)
    return _unchanged(key, item)


async def plug(context: Context, partition: ColdPartition, offset: int, cluster_id: str) -> None:
    """Afterwards its PUT has been made, or must fail. No listing shows a plug, so it stays."""
    key = partition.file_key(reserved_name(offset, cluster_id))
    if await context.objects.put_if(key, b"", None) is None:
        try:
            # S3 also refuses a write that merely meets another, which may then fail.
            await context.objects.get_range(key, 0, 1)
        except MissingObject:
            raise Superseded("another offloader is writing the same file") from None


def _decode(item: Item | None) -> Reservation:
    return formats.decode(item.value, Reservation, item.key) if item else Reservation()


def _unchanged(key: str, item: Item | None) -> Unchanged:
    return Unchanged(key, item.revision if item else 0)
