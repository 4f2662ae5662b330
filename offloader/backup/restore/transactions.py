"""Taking out the rows of each transaction of which a part is lost."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from metadata.topics.topic import Topic
from offloader.backup.restore.plan import Plan
from offloader.context import Context
from offloader.files.editor import editing
from offloader.files.rewrite import rewrite
from tierlog.cold.documents import fetch_document
from tierlog.cold.layout import progress_key
from tierlog.cold.manifest import Gap, Manifest
from tierlog.cold.progress import Progress
from tierlog.cold.transactions import (
    MARGIN_MS,
    Commit,
    Span,
    TransactionSpans,
    partition_number_of,
    spans_prefix,
)
from tierlog.names import PartitionId


class Notes(NamedTuple):
    """Of one partition. An offload that was tried twice has noted some things twice."""

    spans: set[Span]
    commits: set[Commit]
    lost: Sequence[Gap]


class Judgement:
    """Of one namespace, which no transaction leaves.

    A transaction is whole if as many partitions as it wrote to hold it from its start to its
    marker. One that was decided before `whole_before_ms` is whole without that count.
    """

    def __init__(
        self,
        notes: Mapping[PartitionId, Notes],
        complete_ms: int,
        whole_before_ms: int,
        has_holes: bool,
        overtime_ms: int = 0,
    ) -> None:
        """`has_holes` says that some partition has lost records from before its restored end."""
        self._has_holes = has_holes
        self._overtime_ms = overtime_ms
        self.broken: dict[PartitionId, list[Span]] = {}
        self._complete_ms = complete_ms
        self._whole_before_ms = max(whole_before_ms, complete_ms - MARGIN_MS)
        self._holders: dict[tuple[int, int], set[PartitionId]] = {}
        self._last_whole_ms: dict[int, int] = {}
        self._first_broken_ms: dict[int, int] = {}
        for partition, (_, commits, lost) in notes.items():
            for commit in commits:
                if not _crosses(lost, commit.first_offset, commit.marker_offset + 1):
                    self._holders.setdefault(_name(commit), set()).add(partition)
        for partition, (spans, commits, _) in notes.items():
            self._judge(partition, spans, commits)

    def is_whole(self, producer_id: int, time_ms: int) -> bool:
        """Whether all the producer's transactions are, up to the one that was open at that time."""
        # A transaction that fell into holes leaves no trace, so later whole ones prove nothing.
        last_ms = self._last_whole_ms.get(producer_id, 0)
        if self._has_holes:
            last_ms = min(last_ms, self._complete_ms)
        # One that was open just before `complete_ms` may have ended after it, and lost that end.
        whole_ms = max(last_ms, self._whole_before_ms - self._overtime_ms)
        return time_ms <= min(whole_ms, self._first_broken_ms.get(producer_id, whole_ms + 1) - 1)

    def _judge(
        self, partition: PartitionId, spans: Iterable[Span], commits: Iterable[Commit]
    ) -> None:
        markers = sorted(commits, key=_place)
        for span in sorted(spans, key=lambda span: span.first_offset):
            who = span.producer_id
            at = bisect_left(markers, (who, span.end_offset), key=_place)
            own = (c for c in markers[at : at + 1] if c.producer_id == who)
            commit = next((c for c in own if c.first_offset <= span.first_offset), None)
            if commit and self._counts(commit):
                self._last_whole_ms[who] = max(self._last_whole_ms.get(who, 0), commit.decided_ms)
            elif commit or span.arrival_ms + MARGIN_MS + self._overtime_ms >= self._whole_before_ms:
                self.broken.setdefault(partition, []).append(span)
                earliest_ms = self._first_broken_ms.get(who, span.arrival_ms)
                self._first_broken_ms[who] = min(earliest_ms, span.arrival_ms)

    def _counts(self, commit: Commit) -> bool:
        holders = self._holders.get(_name(commit), ())
        return commit.decided_ms < self._whole_before_ms or len(holders) >= commit.partitions


async def drop_broken(
    context: Context,
    plan: Plan,
    topics: Sequence[Topic],
    manifests: Mapping[PartitionId, Manifest],
    complete_ms: int,
) -> Judgement:
    """For the topics of one namespace, which holds all that was acknowledged by `complete_ms`."""
    notes: dict[PartitionId, Notes] = {}
    whole_before_ms = 0
    for topic in topics:
        for key in await context.objects.list_keys(spans_prefix(topic.namespace, topic.id)):
            found = await fetch_document(context.objects, key, TransactionSpans)
            # Those of an earlier cluster were settled by the restore that ended it.
            if found and found.document.cluster_id == plan.lost_cluster_id:
                partition = PartitionId(topic.id, partition_number_of(key))
                lost = [g for g in manifests[partition].gaps if g.restored_ms == plan.began_ms]
                spans, commits, _ = notes.setdefault(partition, Notes(set(), set(), lost))
                spans.update(found.document.spans)
                commits.update(found.document.commits)
                whole_before_ms = max(whole_before_ms, found.document.whole_before_ms)
    by_id = {topic.id: topic for topic in topics}
    has_holes = any(
        gap.restored_ms == plan.began_ms and gap.end_offset < manifest.end_offset
        for partition, manifest in manifests.items()
        if partition.topic_id in by_id
        for gap in manifest.gaps
    )
    progress = await fetch_document(context.objects, progress_key(topics[0].namespace), Progress)
    overtime_ms = progress.document.overtime_ms if progress else 0
    judgement = Judgement(notes, complete_ms, whole_before_ms, has_holes, overtime_ms)
    for (topic_id, number), broken in judgement.broken.items():
        await _drop(context, by_id[topic_id], number, broken)
    return judgement


async def _drop(context: Context, topic: Topic, number: int, spans: Sequence[Span]) -> None:
    first_ms = min(span.arrival_ms for span in spans)

    def less_complete(manifest: Manifest) -> Manifest:
        *gaps, last = manifest.gaps
        last = replace(last, complete_ms=min(manifest.complete_before(last), first_ms))
        return replace(manifest, gaps=(*gaps, last))

    async with editing(context, topic, number) as editor:
        await editor.commit(less_complete)
        async for file in editor.each_file(lambda f: _crosses(spans, f.first_offset, f.end_offset)):
            rest = await rewrite(editor, [file], partial(_without, spans))
            await editor.replace_files([file], rest)


def _without(spans: Sequence[Span], rows: pa.Table) -> pa.Table:
    first, end = rows["offset"][0].as_py(), rows["offset"][-1].as_py() + 1
    ranges = (range(max(span.first_offset, first), min(span.end_offset, end)) for span in spans)
    dropped = pa.chunked_array([pa.array(each, pa.int64()) for each in ranges if each], pa.int64())
    return rows.filter(pc.invert(pc.is_in(rows["offset"], value_set=dropped)))


def _crosses(ranges: Iterable[Span | Gap], first_offset: int, end_offset: int) -> bool:
    return any(r.first_offset < end_offset and first_offset < r.end_offset for r in ranges)


def _name(commit: Commit) -> tuple[int, int]:
    return commit.producer_id, commit.decided_ms


def _place(commit: Commit) -> tuple[int, int]:
    return commit.producer_id, commit.marker_offset
