"""Rebuilding a partition's manifest, after it or its files were lost, damaged or rolled back.

1. Start from the newer of the manifest and its copy. If the summary says that files have only been
   appended since, and their rows add up to its count, the result is exactly what was lost.
2. Otherwise end at the hot tier, whose segments are offloaded again. Fill what is missing from the
   other intact files, and repeat the compaction and the erasures that these may not have seen.
3. Only then write the manifest, so that no reader sees a row come back. It has new pages, and the
   offloader makes its key runs and the Iceberg table anew.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from metadata.jobs.erasures import Erasure, load_all, search_again
from metadata.topics.backfills import load_backfills
from metadata.topics.manifest_summaries import LoadedSummary, least_manifest, load_with_summary
from metadata.topics.partitions import PartitionRecord, load_partition
from metadata.topics.topic import Topic
from offloader.backup.rebuild_files import (
    Piece,
    count_rows,
    cover,
    describe,
    is_intact,
    replaced_names,
    unfold,
)
from offloader.context import Context, Superseded
from offloader.erasure.bucket import destroy_deleted, erase_rows, remove_keys
from offloader.files.compaction import compact
from offloader.files.editor import Editor
from offloader.files.rewrite import rewrite
from offloader.files.summary import is_fork, lacks_only_appends, record_commit
from offloader.files.sweep_plans import plan_sweep
from tierlog.cold.backfills import backfill_of
from tierlog.cold.documents import Fetched, decode_document, encode_document
from tierlog.cold.key_runs import check_run
from tierlog.cold.layout import MANIFEST_NAME, REPLACED_SUFFIX, ColdPartition
from tierlog.cold.manifest import ColdFile, Gap, KeyRun, Manifest, Replaced
from tierlog.cold.pages import overlaps
from tierlog.errors import Corrupt, require


class Loss(NamedTuple):
    first_offset: int
    end_offset: int
    records: int | None
    """None if that is not known. The offsets may then have held none."""


class Rebuilt(NamedTuple):
    namespace: str
    topic: str
    partition: int
    written: bool
    """False if there are losses, and they were not accepted."""
    records: int
    losses: list[Loss]
    unrepeated_erasures: list[str]
    """Their keys were known only from records that are lost, so earlier ones may be back."""


class _Plan(NamedTuple):
    pieces: list[Piece]
    end_offset: int
    losses: list[Loss]
    is_exact: bool
    """No row in the pieces can have been compacted or erased."""


class _Draft(Editor):
    """Its commits stay in memory."""

    async def edit(self, change: Callable[[Manifest], Awaitable[Manifest]]) -> None:
        self._fetched = Fetched(replace(await change(self.manifest), changes=()), "")

    async def prepare(self, *offsets: range) -> None:
        """The sweep is planned once the manifest is written."""

    async def is_swept(self) -> bool:
        return False


async def rebuild_partition(
    context: Context, topic: Topic, number: int, *, accept_loss: bool, read_files: bool
) -> Rebuilt | None:
    """None if it is whole. Unless `read_files`, a file that exists counts as intact for that."""
    partition = ColdPartition(topic.namespace, topic.id, number)
    (record, _), summary = await load_with_summary(context.store, partition.id)
    if not record.next_offset:
        return None
    rebuild = _Rebuild(context, topic, partition, record, summary)
    return None if await rebuild.is_whole(read_files) else await rebuild.run(accept_loss)


class _Rebuild:
    def __init__(
        self,
        context: Context,
        topic: Topic,
        partition: ColdPartition,
        record: PartitionRecord,
        summary: LoadedSummary,
    ) -> None:
        self._context = context
        self._topic = topic
        self._partition = partition
        self._record = record
        self._summary = summary
        self._found: Manifest | None = None
        self._tag: str | None = None
        self._names: list[str] = []
        self._listed: list[ColdFile] = []
        """By the manifest that the rebuild starts from."""

    async def is_whole(self, read_files: bool) -> bool:
        partition, summary = self._partition, self._summary.record
        self._found, self._tag = await self._read(partition.manifest_key)
        keys = await self._context.objects.list_keys(partition.prefix)
        names = (key.removeprefix(partition.prefix) for key in keys)
        self._names = [name for name in names if name != MANIFEST_NAME]
        least = least_manifest(self._record, summary)
        if self._found is None:
            return self._tag is None and least.is_met_by(None)
        files, runs = await unfold(self._context, partition, self._found), self._found.key_runs
        return (
            least.is_met_by(self._found)
            and not is_fork(Fetched(self._found, self._tag or ""), summary)
            and all(file.name.endswith(".parquet") for file in files)
            and {file.name for file in files} | {run.name for run in runs} <= set(self._names)
            and not (read_files and (await self._broken(files) or await self._has_broken(runs)))
        )

    async def run(self, accept_loss: bool) -> Rebuilt:
        copy, _ = await self._read(self._partition.copy_key)
        known = filter(None, (self._found, copy))
        base = max(
            known,
            key=lambda each: (lacks_only_appends(each, self._summary.record), each.version),
            default=Manifest(cluster_id=""),
        )
        if base.end_offset > self._record.next_offset:
            raise Superseded(f"{self._partition.manifest_key} is ahead of the metadata")
        self._listed = await unfold(self._context, self._partition, base)
        plan = await self._plan(base)
        erasures = {} if plan.is_exact else await load_all(self._context.store, self._partition.id)
        unrepeated = [
            erasure_id
            for erasure_id, erasure in erasures.items()
            if any(
                lost.first_offset <= erasure.last_offset < lost.end_offset for lost in plan.losses
            )
        ]
        is_written, rows = accept_loss or not plan.losses, 0
        if is_written:
            erased = [each for each in erasures.values() if each.last_offset >= 0]
            rows = await self._write(base, plan, erased)
        names = self._topic.namespace, self._topic.name, self._partition.number
        return Rebuilt(*names, is_written, rows, plan.losses, unrepeated)

    async def _plan(self, base: Manifest) -> _Plan:
        summary, start_offset = self._summary.record, self._start_offset(base)
        broken = await self._broken([f for f in self._listed if f.end_offset > start_offset])
        spares = await self._spares(base, with_replaced=bool(broken))
        is_current = lacks_only_appends(base, summary) and not broken
        end_offset = max(base.end_offset, summary.end_offset)
        appended, holes = cover(range(base.end_offset, end_offset), spares)
        missing_rows = summary.rows - sum(file.rows for file in base.files)
        for piece in appended:
            missing_rows -= await self._rows_in(piece)
        is_exact = is_current and (base.version > summary.version or not missing_rows)
        if is_exact and end_offset >= self._record.hot_offset:
            return _Plan([*map(_all_of, self._listed), *appended], end_offset, [], True)

        end_offset = self._record.hot_offset
        pieces = [_all_of(file) for file in self._listed if file not in broken]
        losses = []
        for file in broken:
            found, holes = cover(_clip(_all_of(file).offsets, start_offset, end_offset), spares)
            pieces += found
            if sum([await self._rows_in(piece) for piece in found]) < file.rows:
                is_all = holes == [_all_of(file).offsets]
                losses += [Loss(h.start, h.stop, file.rows if is_all else None) for h in holes]
        appended, holes = cover(range(max(base.end_offset, start_offset), end_offset), spares)
        is_counted = is_current and len(holes) == 1 and summary.end_offset == end_offset
        is_counted = is_counted and start_offset <= base.end_offset
        losses += [Loss(h.start, h.stop, missing_rows if is_counted else None) for h in holes]
        return _Plan([*pieces, *appended], end_offset, losses, is_current)

    async def _write(self, base: Manifest, plan: _Plan, erased: Sequence[Erasure]) -> int:
        """Returns the number of rows."""
        context, partition, now_ms = self._context, self._partition, self._context.latest_ms()
        # Past a commit that the summary may have missed, and past every sweep counter.
        found_version = self._found.version if self._found else 0
        version = max(base.version, found_version, self._summary.record.version) + 2
        start_offset = min(self._start_offset(base), plan.end_offset)
        gaps = [
            *base.gaps,
            *(Gap(lost.first_offset, lost.end_offset, now_ms) for lost in plan.losses),
        ]
        empty = Manifest(
            cluster_id=context.cluster_id,
            version=version,
            sweeps=version,
            start_offset=start_offset,
            end_offset=plan.end_offset,
            compacted_offset=min(base.compacted_offset, plan.end_offset) if plan.is_exact else 0,
            compactions=base.compactions if plan.is_exact else (),
            gaps=tuple(sorted(gaps, key=lambda gap: gap.first_offset)),
            backfill=base.backfill if base.end_offset <= plan.end_offset else None,
        )
        draft = _Draft(
            context, self._topic, partition, Fetched(empty, ""), self._record, self._summary
        )
        files = sorted(await self._files(draft, plan.pieces), key=lambda file: file.first_offset)
        await draft.commit(lambda old: replace(old, files=tuple(files)))
        if not plan.is_exact:
            await remove_keys(draft, erased)
            await _compact_all(draft)
        listed = {file.name for file in draft.manifest.files}
        unlisted = (n for n in self._names if n not in listed and not n.endswith(REPLACED_SUFFIX))
        replaced = [Replaced(name, now_ms) for name in unlisted]
        manifest = await draft.shortened(replace(draft.manifest, replaced=tuple(replaced)))
        if base.changes_from or context.format.current >= 2:
            manifest = replace(manifest, changes_from=version + 1)
        require(manifest.is_ordered(), "a manifest's files are in order and inside its range")
        data = await context.runtime.blocking(encode_document, manifest)
        # An eviction leaves the manifest as it is, so the write alone would not notice one.
        if (await load_partition(context.store, partition.id)).record.hot_offset > plan.end_offset:
            raise Superseded(f"partition {partition.id} changed during the rebuild: run it again")
        tag = await context.objects.put_if(partition.manifest_key, data, self._tag)
        if tag is None:
            raise Superseded(f"{partition.manifest_key} changed during the rebuild: run it again")
        await record_commit(context, partition, Fetched(manifest, tag), self._summary)
        await plan_sweep(context, partition)
        if not plan.is_exact:
            await search_again(context.store, partition.id)
        if erased:
            # The files that were passed over hold the keys too.
            await erase_rows(context, self._topic, partition.number, erased)
            await destroy_deleted(context, partition)
        return sum(file.rows for file in manifest.files)

    async def _files(self, draft: Editor, pieces: list[Piece]) -> list[ColdFile]:
        """What no manifest describes is written anew, with its key index and typed columns."""
        files, listed, wanted = [], set(self._listed), draft.manifest
        for file, offsets in pieces:
            piece = Piece(file, _clip(offsets, wanted.start_offset, wanted.end_offset))
            if file in listed and piece.is_whole:
                files.append(file)
            elif piece.offsets:
                files += await rewrite(draft, [file], piece.select)
        return files

    async def _spares(self, base: Manifest, with_replaced: bool) -> list[ColdFile]:
        """A file that compaction replaced may hold a value whose tombstone is gone."""
        known = {file.name for file in self._listed}
        if not with_replaced or base.compacted_offset:
            known.update(await replaced_names(self._context, self._partition, base))
        names = [name for name in self._names if name.endswith(".parquet") and name not in known]
        # The offsets of a backfill that was never published have gone to other records.
        backfills = (await load_backfills(self._context.store, self._topic.id)).record
        published = {None, *(receipt.id for receipt in backfills.receipts)}
        if backfills.latest and backfills.latest.stage == "committed":
            published.add(backfills.latest.id)
        spares = await self._described(n for n in names if backfill_of(n) in published)
        if backfills.serial == len(backfills.receipts):
            return spares
        # The oldest receipts are forgotten. An aborted backfill's files are swept much sooner.
        recent = {*published, backfills.latest and backfills.latest.id}
        older = await self._described(n for n in names if backfill_of(n) not in recent)
        return spares + [
            file
            for file in older
            if not any(overlaps(each, file.first_offset, file.end_offset) for each in spares)
        ]

    async def _described(self, names: Iterable[str]) -> list[ColdFile]:
        return list(
            filter(None, [await describe(self._context, self._partition, n) for n in names])
        )

    async def _broken(self, files: Sequence[ColdFile]) -> list[ColdFile]:
        return [f for f in files if not await is_intact(self._context, self._partition, f)]

    async def _has_broken(self, runs: Sequence[KeyRun]) -> bool:
        try:
            for run in runs:
                await check_run(self._context.objects, self._partition, run)
        except Corrupt:
            return True
        return False

    async def _rows_in(self, piece: Piece) -> int:
        if piece.is_whole:
            return piece.file.rows
        return await count_rows(self._context, self._partition, piece)

    async def _read(self, key: str) -> tuple[Manifest | None, str | None]:
        """A damaged one has only its tag."""
        found = await self._context.objects.get(key)
        if found:
            with contextlib.suppress(Corrupt):
                return decode_document(found.data, Manifest, key), found.version
        return None, found.version if found else None

    def _start_offset(self, base: Manifest) -> int:
        return max(base.start_offset, self._record.start_offset)


async def _compact_all(draft: Editor) -> None:
    async def same_settings() -> None:
        """They were read a moment ago."""

    reached = -1
    while draft.topic.settings.compacts and draft.manifest.compacted_offset > reached:
        reached = draft.manifest.compacted_offset
        await compact(draft, same_settings)


def _all_of(file: ColdFile) -> Piece:
    return Piece(file, range(file.first_offset, file.end_offset))


def _clip(offsets: range, start_offset: int, end_offset: int) -> range:
    return range(max(offsets.start, start_offset), min(offsets.stop, end_offset))
