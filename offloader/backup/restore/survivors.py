"""The bookies that wait for the restore: whether they suffice, and what they hold."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

from bookies import protocol
from bookies.client.pool import BookiePool
from bookies.client.reader import read_entries
from bookies.protocol import READ_BYTES_MAX, ListSegments
from metadata.cluster.nodes import BookieRecord, Nodes
from metadata.cluster.restores import WAITING_BOOKIES, WaitingBookie
from metadata.store import Store, list_records
from metadata.topics.partitions import segment_order
from offloader.backup.restore.chain import Held, Piece, chain, pieces_of, rivals
from tierlog.errors import Invalid, Unavailable
from tierlog.names import PartitionId
from tierlog.records.entry import Entry
from tierlog.runtime import Runtime
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks

PATIENCE_SECONDS = 10.0
"""How long a restore waits for the other bookies, once one is there."""
_POLL_SECONDS = 0.25
_LIST_SECONDS_MAX = 60.0


class NoBookies(Invalid):
    """Going on would give up, for good, all that was not offloaded."""


class Consent(NamedTuple):
    """What the operator lets a restore give up."""

    missing: bool = False
    """What only missing bookies or manifests hold."""
    hot_tier: bool = False
    """All that was not offloaded, if no bookie at all is there."""


class Attendance(NamedTuple):
    """Who is there. A bookie that was declared lost is neither."""

    present: list[WaitingBookie]
    missing: list[str]
    certain: bool
    """Every acknowledged entry is on one of those present."""


async def find_waiting(store: Store) -> list[WaitingBookie]:
    return await list_records(store, WAITING_BOOKIES, WaitingBookie)


def take_attendance(waiting: Sequence[WaitingBookie], expected: Collection[str] = ()) -> Attendance:
    """An entry is on a quorum, so it survives the loss of fewer bookies than that."""
    rosters = [bookie.peers for bookie in waiting if bookie.peers]
    lost = {peer for roster in rosters for peer, is_lost in roster.items() if is_lost}
    present = [bookie for bookie in waiting if bookie.id not in lost]
    known = {*expected, *(peer for roster in rosters for peer in roster)}
    missing = sorted(known - lost - {bookie.id for bookie in present})
    doubtful = len(missing) + sum(bookie.damaged for bookie in present)
    quorum = min(filter(None, (bookie.least_quorum for bookie in waiting)), default=1)
    # Alone, those declared lost raise no doubt: their segments were repaired or salvaged.
    certain = bool(rosters) and (not doubtful or doubtful + len(lost) < quorum)
    return Attendance(present, missing, certain)


async def gather_bookies(
    runtime: Runtime,
    store: Store,
    cluster_id: str,
    planned: Collection[str] | None,
    consent: Consent,
) -> Attendance:
    """With `planned`, only those count. Raises if some are missing, unless that is allowed."""
    deadline = runtime.clock.monotonic() + PATIENCE_SECONDS
    while True:
        waiting = [b for b in await find_waiting(store) if planned is None or b.id in planned]
        if strangers := [bookie for bookie in waiting if bookie.cluster_id != cluster_id]:
            raise Invalid(
                f"bookie {strangers[0].id} belongs to cluster {strangers[0].cluster_id}, and the "
                f"bucket to cluster {cluster_id}: check --store, or stop that bookie"
            )
        found, starting = (
            take_attendance(waiting, planned or ()),
            [b.id for b in waiting if not b.address],
        )
        if not starting and (consent.missing or not found.missing):
            if waiting or planned is not None or consent.missing or consent.hot_tier:
                return found
            raise NoBookies(
                "no bookie is waiting for the restore, so all that was not offloaded would be "
                "lost for good. Start each bookie whose disk has survived on its folder, with "
                "this --metadata, or pass --bucket-only if none has"
            )
        if runtime.clock.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        elif starting:
            raise Unavailable(f"bookie {starting[0]} is still reading its journal: try again")
        else:
            raise Invalid(
                f"these bookies are not waiting for the restore: {', '.join(found.missing)}. Start "
                "them on their folders with this --metadata, or pass --allow-missing if their "
                "disks are gone for good"
            )


class Survivors:
    def __init__(
        self, runtime: Runtime, tasks: Tasks, rpc: RpcClient, store: Store, found: Attendance
    ) -> None:
        self.held: dict[PartitionId, dict[str, Held]] = {}
        """By partition and segment id."""
        nodes = Nodes(store)
        nodes.bookies.update(
            {b.id: BookieRecord(id=b.id, address=b.address) for b in found.present}
        )
        self._pool = BookiePool(runtime, tasks, rpc, nodes)

    async def list_segments(self) -> None:
        for bookie in self._pool.nodes.bookies:
            after = ""
            while page := await self._pool.call(
                protocol.LIST_SEGMENTS, ListSegments(bookie, after), (), _LIST_SECONDS_MAX
            ):
                for holding in page:
                    segment = holding.segment
                    known = self.held.setdefault(PartitionId(*segment.partition), {})
                    held = known.setdefault(segment.id, Held(segment, []))
                    held.ranges.extend((first, end, bookie) for first, end in holding.ranges)
                after = page[-1].segment.id

    async def log_of(self, partition: PartitionId, cold_end: int = 0) -> list[Piece]:
        held, arrivals_ms = list(self.held.get(partition, {}).values()), {}
        for each in (each for group in rivals(held) if len(group) > 1 for each in group):
            if segment_order(each.segment.id) is None:
                segment, offset = next(pieces_of(each))
                first, *_ = await read_entries(self._pool, partition, segment, offset, 0)
                arrivals_ms[segment.id] = first.arrival_ms
        return chain(held, cold_end, arrivals_ms)

    async def read(
        self, partition: PartitionId, pieces: Sequence[Piece]
    ) -> AsyncIterator[list[Entry]]:
        """The entries of each list are contiguous."""
        for segment, offset in pieces:
            while offset < segment.sealed_end:
                entries = await read_entries(self._pool, partition, segment, offset, READ_BYTES_MAX)
                yield entries
                offset = entries[-1].end_offset
