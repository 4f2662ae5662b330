"""Noting in the metadata where a partition may have something to sweep."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from metadata.store import Item, Put, Unchanged
from metadata.topics.upkeep import SWEEPS, Sweep
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from tierlog import formats
from tierlog.cold.layout import ColdPartition
from tierlog.cold.ranges import joined

RANGES_MAX = 16


def stored_ranges(ranges: Iterable[range]) -> tuple[tuple[int, int], ...]:
    return tuple((each.start, each.stop) for each in joined(ranges, RANGES_MAX))


def ranges_of(sweep: Sweep) -> list[range]:
    return [range(*each) for each in sweep.ranges]


async def plan_sweep(
    context: Context, partition: ColdPartition, ranges: Sequence[range] = ()
) -> None:
    """Of the objects whose names begin with these offsets, or else of all.

    It always writes, so that a sweep that is under way does not strike the partition off.
    """
    key = f"{SWEEPS}{partition.id}"
    for _ in range(ATTEMPTS_MAX):
        unchanged, plan = planning(context, partition, ranges, await context.store.get(key))
        if await context.store.transact([unchanged], [plan]):
            return
    raise Superseded(f"{key} keeps changing")


def planning(
    context: Context, partition: ColdPartition, ranges: Sequence[range], item: Item | None
) -> tuple[Unchanged, Put]:
    """The swap that adds the ranges to the stored plan."""
    key = f"{SWEEPS}{partition.id}"
    due_ms = context.now_ms() + context.config.grace_ms
    sweep = Sweep(namespace=partition.namespace, due_ms=due_ms, ranges=stored_ranges(ranges))
    if item:
        old = formats.decode(item.value, Sweep, key)
        both = [*ranges_of(old), *ranges] if old.ranges and ranges else []
        sweep = replace(old, ranges=stored_ranges(both))
    return Unchanged(key, item.revision if item else 0), Put(key, formats.encode(sweep))
