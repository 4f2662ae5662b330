"""Where each partition's offsets lie: in the bucket, in sealed segments, or in the open one."""

from msgspec import Struct

from bookies.client.repair import is_whole
from brokers.log.context import LogContext
from brokers.monitoring.ends import Ends, Span
from brokers.monitoring.manifests import Manifests
from brokers.ownership.owners import Owners
from metadata.cluster.nodes import Nodes
from metadata.topics.partitions import PartitionRecord, Segment, load_partitions
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import gather

PIECES_MAX = 60
"""Beyond this many files, neighbours are drawn as one."""


class Files(Struct, frozen=True):
    first_offset: int
    end_offset: int
    size_bytes: int
    count: int


class HotSegment(Struct, frozen=True, kw_only=True):
    first_offset: int
    end_offset: int
    size_bytes: int
    open: bool
    copies: int
    good_copies: int


class PartitionTiers(Struct, frozen=True, kw_only=True):
    partition: int
    owner: str | None
    """Its Kafka address."""
    start_offset: int
    hot_offset: int
    end_offset: int
    files: list[Files]
    segments: list[HotSegment]
    bucket_problem: str
    owner_problem: str


class Tiers:
    def __init__(self, context: LogContext, owners: Owners, ends: Ends) -> None:
        self._store = context.store
        self._nodes = context.pool.nodes
        self._manifests = Manifests(context.cold, context.tasks)
        self._owners = owners
        self._ends = ends

    async def describe(self, namespace: str, ids: list[PartitionId]) -> list[PartitionTiers]:
        loaded, spans = await load_partitions(self._store, ids), await self._ends.find(ids)
        return await gather(
            self._describe(namespace, partition, record, spans.get(partition))
            for partition, (record, _) in zip(ids, loaded, strict=True)
        )

    async def _describe(
        self, namespace: str, partition: PartitionId, record: PartitionRecord, span: Span | None
    ) -> PartitionTiers:
        manifest, problem = None, ""
        try:
            if record.next_offset:
                manifest = await self._manifests.get(ColdPartition(namespace, *partition))
        except TierlogError as error:
            problem = str(error)
        held = self._owners.cache.values.get(str(partition))
        owner = self._nodes.brokers.get(str(held.owner.broker)) if held else None
        end_offset = max(record.next_offset, span[1] if span else 0)
        return PartitionTiers(
            partition=partition.number,
            owner=owner.kafka_address if owner else None,
            start_offset=record.start_offset,
            hot_offset=record.hot_offset,
            end_offset=end_offset,
            files=_pieces(manifest) if manifest else [],
            segments=[_segment(each, end_offset, self._nodes) for each in record.segments],
            bucket_problem=problem,
            owner_problem="its owner does not answer" if record.open_segment and not span else "",
        )


def _pieces(manifest: Manifest) -> list[Files]:
    step = len(manifest.files) // PIECES_MAX + 1
    runs = (manifest.files[at : at + step] for at in range(0, len(manifest.files), step))
    return [
        Files(
            run[0].first_offset,
            run[-1].end_offset,
            sum(each.size_bytes for each in run),
            sum(each.file_count for each in run),
        )
        for run in runs
    ]


def _segment(segment: Segment, end_offset: int, nodes: Nodes) -> HotSegment:
    return HotSegment(
        first_offset=segment.first_offset,
        end_offset=end_offset if segment.end_offset is None else segment.end_offset,
        size_bytes=segment.size_bytes,
        open=segment.end_offset is None,
        copies=segment.copies,
        good_copies=sum(is_whole(replica, nodes) for replica in segment.replicas),
    )
