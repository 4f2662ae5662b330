"""Seeing each backfill through to its end, whatever becomes of its driver."""

import contextlib

from msgspec.structs import replace

from metadata.topics.backfills import (
    ENDED,
    UNDECIDED,
    Backfill,
    LoadedBackfills,
    abort_backfill,
    advance_backfill,
    load_backfills,
    swap_backfills,
)
from metadata.topics.topic import Topic
from offloader.backfill.check import check_backfill
from offloader.backfill.listings import Unfit
from offloader.backfill.publish import publish_backfill
from offloader.context import Context, Superseded
from offloader.deletion.sweep import sweep
from offloader.files.editor import editing
from offloader.files.sweep_plans import plan_sweep
from offloader.view import View
from tierlog.cold.backfills import checked_prefix, staging_prefix
from tierlog.cold.claim import check_claim
from tierlog.errors import TierlogError
from tierlog.runtime.tasks import in_parallel

SILENCE_MS_MIN, SILENCE_MS_MAX = 15_000, 600_000
"""A driver may be silent for the grace period, within these. Under a hold, for the least."""
_OFFSET_MAX = 2**63 - 1


async def tend_backfill(context: Context, view: View, topic_id: str) -> int | None:
    """Take one step, whose write brings the next visit. Returns when to come back without one."""
    store = context.store
    loaded, topic = await load_backfills(store, topic_id), view.topic(topic_id)
    backfill = loaded.record.latest
    if topic is None or backfill is None or backfill.stage in ENDED:
        return None
    if backfill.stage in UNDECIDED:
        return await _await_decision(context, topic, loaded, backfill)
    if backfill.stage == "committed":
        await publish_backfill(context, topic, loaded, backfill)
        await advance_backfill(store, topic_id, backfill, "published")
    elif backfill.stage == "published":
        await _clear_staging(context, topic, backfill)
        await _show_table(context, topic, backfill)
        await advance_backfill(store, topic_id, backfill, "done")
    else:
        # First, since an executor that misses the open mark writes no more.
        await _clear_staging(context, topic, backfill)
        await in_parallel(
            _sweep_from(context, topic, *each) for each in enumerate(backfill.first_offsets)
        )
        await advance_backfill(store, topic_id, backfill, "aborted")
    return None


async def _await_decision(
    context: Context, topic: Topic, loaded: LoadedBackfills, backfill: Backfill
) -> int:
    silence_ms = min(max(context.config.grace_ms, SILENCE_MS_MIN), SILENCE_MS_MAX)
    due_ms = backfill.heard_ms + (SILENCE_MS_MIN if backfill.stage == "holding" else silence_ms)
    if due_ms <= context.now_ms():
        aborting = replace(backfill, stage="aborting", problem="its driver fell silent")
        await swap_backfills(context.store, loaded, replace(loaded.record, latest=aborting))
    elif backfill.stage == "checking":
        try:
            await check_backfill(context, topic, backfill)
        except Unfit as refusal:
            await abort_backfill(context.store, topic.id, backfill.id, str(refusal))
        else:
            record = await advance_backfill(context.store, topic.id, backfill, "checked")
            if record.latest and not record.latest.needs_files:
                # It has ended meanwhile, perhaps before these copies were written.
                await _clear_staging(context, topic, record.latest)
    return due_ms


async def _clear_staging(context: Context, topic: Topic, backfill: Backfill) -> None:
    """Of earlier backfills too. List first: a later one can begin only once this has ended."""
    context.guard.check()
    await check_claim(context.objects, context.cluster_id)
    keys = await context.objects.list_keys(checked_prefix(topic.namespace, topic.id))
    keys += await context.objects.list_keys(staging_prefix(topic.namespace, topic.id))
    latest = (await load_backfills(context.store, topic.id)).record.latest
    if latest is None or latest.id != backfill.id:
        raise Superseded("a later backfill has begun")
    await context.objects.delete(keys)


async def _show_table(context: Context, topic: Topic, backfill: Backfill) -> None:
    """The records are safe without it, and the table reports its own trouble."""

    async def shorten(number: int) -> None:
        """A manifest lists the new files a second time, until a commit after the table's."""
        async with editing(context, topic, number) as editor:
            if sum(len(each.added) for each in editor.manifest.changes) > context.config.page_files:
                await editor.commit(lambda manifest: manifest)

    if context.tables:
        with contextlib.suppress(TierlogError):
            await context.tables.publish(topic, backfill.offsets())
            await in_parallel(map(shorten, backfill.offsets()))


async def _sweep_from(context: Context, topic: Topic, number: int, first_offset: int) -> None:
    """Now, and again after the grace period, for a task that was still writing."""
    partition, offsets = topic.partition(number), [range(first_offset, _OFFSET_MAX)]
    async with context.rewriting.hold(partition), context.offloading.hold(partition):
        async with editing(context, topic, number) as editor:
            await plan_sweep(context, editor.partition, offsets)
        await sweep(context, editor.partition, topic, ranges=offsets)
