"""Where each partition's offsets lie: in the bucket, in sealed segments, or in the open one."""

from msgspec import Struct

from bookies.client.repair import is_whole
from brokers.access.needs import Needs
from brokers.broker import Broker
from brokers.protocols.http.route import Call
from metadata.cluster.nodes import Nodes
from metadata.topics.partitions import (
    PartitionRecord,
    Segment,
    load_partitions,
)
from metadata.topics.topic import Topic
from tierlog.api.messages import Int32, Request
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import gather

PARTITIONS_PER_PAGE = 16
PIECES_MAX = 60
"""Beyond this many files, neighbours are drawn as one."""


class TierQuery(Request, frozen=True, kw_only=True):
    first: Int32 = 0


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


class TopicTiers(Struct, frozen=True, kw_only=True):
    partition_count: int
    page_size: int
    config: dict[str, str]
    may_read: bool
    partitions: list[PartitionTiers]


async def show_tiers(call: Call) -> TopicTiers:
    broker, first, topic = call.broker, call.query(TierQuery).first, await call.topic()
    ids = topic.partition_ids()[first : first + PARTITIONS_PER_PAGE]
    records = [loaded.record for loaded in await load_partitions(broker.store, ids)]
    spans = await broker.monitor.ends.find(ids)
    return TopicTiers(
        partition_count=topic.partitions,
        page_size=PARTITIONS_PER_PAGE,
        config=topic.config,
        may_read=call.caller.may(Needs.CONSUME, topic.namespace, topic.name),
        partitions=await gather(
            _describe(broker, topic, partition, record, spans.get(partition))
            for partition, record in zip(ids, records, strict=True)
        ),
    )


async def _describe(
    broker: Broker,
    topic: Topic,
    partition: PartitionId,
    record: PartitionRecord,
    span: tuple[int, int] | None,
) -> PartitionTiers:
    manifest, problem = None, ""
    try:
        if record.next_offset:
            cold = ColdPartition(topic.namespace, *partition)
            manifest = await broker.monitor.manifests.get(cold)
    except TierlogError as error:
        problem = str(error)
    held = broker.owners.cache.values.get(str(partition))
    owner = broker.nodes.brokers.get(str(held.owner.broker)) if held else None
    end_offset = max(record.next_offset, span[1] if span else 0)
    return PartitionTiers(
        partition=partition.number,
        owner=owner.kafka_address if owner else None,
        start_offset=record.start_offset,
        hot_offset=record.hot_offset,
        end_offset=end_offset,
        files=_pieces(manifest) if manifest else [],
        segments=[_segment(each, end_offset, broker.nodes) for each in record.segments],
        bucket_problem=problem,
        owner_problem="its owner does not answer" if record.open_segment and not span else "",
    )


def _pieces(manifest: Manifest) -> list[Files]:
    step = len(manifest.files) // PIECES_MAX + 1
    runs = (manifest.files[at : at + step] for at in range(0, len(manifest.files), step))
    return [
        Files(run[0].first_offset, run[-1].end_offset, sum(f.size_bytes for f in run), len(run))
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
