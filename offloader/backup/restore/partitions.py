"""Restoring one partition: its manifest changes hands, takes the hot tail, and may get a gap."""

from collections.abc import Container

from msgspec.structs import replace

from metadata.topics.partitions import OFFSET_GAP, PartitionRecord, Segment, update_partition
from metadata.topics.topic import Topic
from offloader.backup.restore.backfills import settle_backfill
from offloader.backup.restore.chain import last_run
from offloader.backup.restore.hooks import BrokerState
from offloader.backup.restore.plan import Plan
from offloader.backup.restore.survivors import Survivors
from offloader.backup.restore.tail import offload_tail
from offloader.context import Context, Superseded
from offloader.files.editor import editing
from offloader.files.manifests import swap_manifest
from offloader.files.reservations import plug
from tierlog.cold.backend import MissingObject
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Gap, Manifest
from tierlog.cold.progress import Progress, complete_ms
from tierlog.cold.survey import find_manifest
from tierlog.runtime.dates import surely_reached_ms


class PartitionRestorer:
    def __init__(
        self,
        context: Context,
        plan: Plan,
        survivors: Survivors,
        brokers: BrokerState,
        allow_missing: bool,
    ) -> None:
        self._allow_missing = allow_missing
        self._context = context
        self._plan = plan
        self._survivors = survivors
        self._brokers = brokers

    async def restore(
        self, topic: Topic, number: int, progress: Progress | None, committing: Container[int]
    ) -> Manifest:
        context, plan, survivors = self._context, self._plan, self._survivors
        partition = ColdPartition(topic.namespace, topic.id, number)
        manifest = await self._hand_over(partition, progress)
        pieces = await survivors.log_of(partition.id, manifest.end_offset)
        tail = [piece for piece in pieces if piece.first_offset >= manifest.end_offset]
        end_offset = tail[-1].end_offset if tail else manifest.end_offset
        next_offset = (
            end_offset if plan.certain or _has_gap(manifest, plan) else end_offset + OFFSET_GAP
        )
        producers = b""
        if pieces and pieces[-1].end_offset == end_offset:
            entries = survivors.read(partition.id, last_run(pieces))
            producers = await self._brokers.replay_producers(entries)
        # An editor checks the manifest against the record, which must allow for its growth.
        to_come = Segment(
            id="restoring",
            first_offset=manifest.end_offset,
            end_offset=next_offset,
            ack_quorum=0,
            copies=0,
            replicas=(),
            opened_ms=plan.began_ms,
        )

        def first_record(old: PartitionRecord) -> PartitionRecord:
            return PartitionRecord(
                start_offset=manifest.start_offset,
                next_offset=next_offset,
                stable_offset=next_offset,
                producers=producers or old.producers,
                segments=(to_come,),
            )

        await update_partition(context.store, partition.id, first_record)
        async with editing(context, topic, number) as editor:
            await settle_backfill(editor)
            if tail:
                await offload_tail(editor, survivors, tail, plan, committing)
            await editor.commit(lambda old: _closed(old, next_offset, plan))
        await update_partition(context.store, partition.id, lambda old: replace(old, segments=()))
        return editor.manifest

    async def _hand_over(self, partition: ColdPartition, progress: Progress | None) -> Manifest:
        """From here on, no offloader of the lost cluster can commit, or make a late PUT."""
        context = self._context
        found = await find_manifest(context.objects, context.runtime.blocking, partition)
        old = found.document if found else Manifest(cluster_id="")
        if old.cluster_id == context.cluster_id:
            return old
        time_ms = surely_reached_ms(complete_ms(progress, partition.id, old), self._plan.began_ms)
        new = replace(old, cluster_id=context.cluster_id, complete_ms=time_ms)
        least = progress.reached_by(partition.topic_id).get(partition.number) if progress else None
        if least and not least.is_met_by(found.document if found else None):
            new = self._given_up(partition, new, least.end_offset)
        if found and context.format.current >= 2:
            await plug(context, partition, new.end_offset, old.cluster_id)
        if swapped := await swap_manifest(context, partition, found, new):
            return swapped.document
        raise Superseded(f"the old cluster still writes to {context.objects.url}: stop it")

    def _given_up(self, partition: ColdPartition, manifest: Manifest, end_offset: int) -> Manifest:
        if not self._allow_missing:
            raise MissingObject(
                f"{self._context.objects.url_of(partition.manifest_key)} is missing or was rolled "
                "back: put the newest back, or pass --allow-missing to give up what it lacks"
            )
        if end_offset <= manifest.end_offset:
            return manifest
        gap = Gap(manifest.end_offset, end_offset, self._plan.began_ms)
        return replace(manifest, gaps=(*manifest.gaps, gap), end_offset=end_offset)


def _has_gap(manifest: Manifest, plan: Plan) -> bool:
    """Whether an earlier run of this restore has ended it with the offsets to skip."""
    return any(
        (gap.end_offset, gap.restored_ms) == (manifest.end_offset, plan.began_ms)
        and gap.end_offset - gap.first_offset >= OFFSET_GAP
        for gap in manifest.gaps
    )


def _closed(manifest: Manifest, next_offset: int, plan: Plan) -> Manifest:
    """Where the tail is not certain, its offsets are skipped, so that none is given out again."""
    if plan.certain:
        return replace(manifest, complete_ms=plan.began_ms)
    if manifest.end_offset == next_offset:
        return manifest
    gaps, first_offset, time_ms = manifest.gaps, manifest.end_offset, manifest.complete_ms
    if gaps and gaps[-1].end_offset == first_offset:
        first_offset = max(gaps[-1].first_offset, manifest.start_offset)
        gaps, time_ms = gaps[:-1], min(time_ms, manifest.complete_before(gaps[-1]))
    gap = Gap(first_offset, next_offset, plan.began_ms, time_ms)
    return replace(manifest, gaps=(*gaps, gap), end_offset=next_offset)
