"""The state of a cluster, from its metadata alone, so that it can be had with no broker alive."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import msgspec

from bookies.client.repair import is_whole
from brokers.admin.departures import DownBroker
from brokers.admin.replicas import awaited_replicas
from brokers.monitoring.lag_row import Lag
from metadata.cluster.identity import Cluster, load_cluster
from metadata.cluster.nodes import BookieRecord, Nodes
from metadata.damage import metadata_problems
from metadata.jobs.mirrors import list_summaries
from metadata.store import Store, scan
from metadata.store.watch_cache import stored
from metadata.topics.partitions import OWNERS, PARTITIONS, Owner, PartitionRecord, decode_partition
from metadata.upgrade import old_servers
from tierlog.api.mirrors import MirrorSummary
from tierlog.errors import NotFound
from tierlog.formats import FORMAT

LAGS_SHOWN_MAX = 10


class BrokerStatus(msgspec.Struct, kw_only=True):
    id: int
    zone: str
    kafka_address: str
    http_url: str
    draining: bool
    partitions: int


class BookieStatus(msgspec.Struct, kw_only=True):
    id: str
    zone: str
    address: str
    state: str
    """active, draining or lost."""
    alive: bool
    read_only: bool
    segments: int
    used_bytes: int
    free_bytes: int


class Status(msgspec.Struct, kw_only=True):
    """`down_brokers` are those that the answering broker has seen die in the last day."""

    cluster_id: str
    format: int = 1
    brokers: list[BrokerStatus]
    down_brokers: list[DownBroker] = []
    bookies: list[BookieStatus]
    offloaders: list[str]
    open_segments: int
    sealed_segments: int
    sealed_bytes: int
    under_replicated_segments: int
    mirrors: list[MirrorSummary] = []
    lags: list[Lag] = []
    """Only if asked for: the largest, with those that have no consumer first."""
    lags_left_out: int = 0
    lag_silent_brokers: int = 0
    problems: list[str]

    def add_lags(self, lags: list[Lag], silent_brokers: int) -> None:
        """Only brokers know them."""
        behind = [lag for lag in lags if lag.records or lag.unknown]
        self.lags = heapq.nsmallest(
            LAGS_SHOWN_MAX, behind, key=lambda lag: (bool(lag.consumers), -lag.records, lag.name)
        )
        self.lags_left_out, self.lag_silent_brokers = len(behind) - len(self.lags), silent_brokers


@dataclass
class SegmentCounts:
    open: int = 0
    sealed: int = 0
    sealed_bytes: int = 0
    under_replicated: int = 0
    by_bookie: Counter[str] = field(default_factory=Counter)

    def add(self, nodes: Nodes, record: PartitionRecord) -> None:
        for segment in record.segments:
            self.open += segment.end_offset is None
            self.sealed += segment.end_offset is not None
            self.sealed_bytes += segment.size_bytes
            good_copies = sum(is_whole(replica, nodes) for replica in segment.replicas)
            self.under_replicated += good_copies < segment.copies
        for segment in record.named_segments:
            self.by_bookie.update(replica.bookie for replica in segment.replicas)


async def count_segments(store: Store, nodes: Nodes) -> SegmentCounts:
    counts = SegmentCounts()
    async for page in scan(store, PARTITIONS):
        for item in page.items:
            counts.add(nodes, decode_partition(item).record)
    return counts


async def cluster_status(store: Store) -> Status:
    cluster = await load_cluster(store)
    if cluster is None:
        raise NotFound("no tierlog server has used this metadata store yet")
    nodes = Nodes(store)
    await nodes.load()
    counts = SegmentCounts()
    damage = await metadata_problems(store, partial(counts.add, nodes))
    owned: Counter[int] = Counter()
    async for page in scan(store, OWNERS):
        owned.update(stored(Owner)(item).broker for item in page.items)
    mirrors = await list_summaries(store)
    return Status(
        cluster_id=cluster.id,
        format=cluster.format,
        brokers=[
            BrokerStatus(
                id=node.id,
                zone=node.zone,
                kafka_address=node.kafka_address,
                http_url=node.http_url,
                draining=node.draining,
                partitions=owned[node.id],
            )
            for node in nodes.brokers.values()
        ],
        bookies=[_bookie_status(record, nodes, counts) for record in nodes.bookies.values()],
        offloaders=list(nodes.offloaders),
        open_segments=counts.open,
        sealed_segments=counts.sealed,
        sealed_bytes=counts.sealed_bytes,
        under_replicated_segments=counts.under_replicated,
        mirrors=mirrors,
        problems=[
            *damage,
            *_problems(nodes, counts),
            *_format_problems(cluster, nodes),
            *await awaited_replicas(store),
            *(f"mirror {each.name!r}: {problem}" for each in mirrors for problem in each.problems),
        ],
    )


def _bookie_status(record: BookieRecord, nodes: Nodes, counts: SegmentCounts) -> BookieStatus:
    live = nodes.live_bookies.get(record.id)
    return BookieStatus(
        id=record.id,
        zone=record.zone,
        address=record.address,
        state=record.state,
        alive=live is not None,
        read_only=live is not None and live.read_only,
        segments=counts.by_bookie[record.id],
        used_bytes=live.used_bytes if live else 0,
        free_bytes=live.free_bytes if live else 0,
    )


def _problems(nodes: Nodes, counts: SegmentCounts) -> list[str]:
    roles = nodes.live_by_role().items()
    problems = [f"no {role} is alive" for role, live in roles if not live]
    problems += [
        f"{role} {name}: {node.problem}"
        for role, live in roles
        for name, node in live.items()
        if node.problem
    ]
    problems += [
        f"bookie {name} is down, and holds {_segments(counts.by_bookie[name])}"
        for name, record in nodes.bookies.items()
        if name not in nodes.live_bookies and (record.state == "active" or counts.by_bookie[name])
    ]
    if counts.under_replicated:
        problems.append(f"too few good copies of {_segments(counts.under_replicated)}")
    return problems


def _format_problems(cluster: Cluster, nodes: Nodes) -> list[str]:
    old = ", ".join(old_servers(nodes))
    if cluster.format >= FORMAT:
        return (
            [f"these servers cannot read format {FORMAT}, and must be upgraded: {old}"]
            if old
            else []
        )
    first = f"upgrade {old}, and then " if old else ""
    return [f"the cluster still has format {cluster.format}: {first}run `tierlog upgrade`"]


def _segments(count: int) -> str:
    return f"{count} segment" + "s" * (count != 1)
