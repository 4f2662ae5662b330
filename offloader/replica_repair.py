"""Copying sealed segments between bookies when offload does not make that needless."""

from collections.abc import Callable

from bookies.client.pool import BookiePool
from bookies.client.repair import needs_repair, repair_partition
from metadata.cluster.nodes import Nodes
from offloader.context import Context
from offloader.view import View
from tierlog.names import PartitionId

HEAD_START_MS = 2000
"""For offload, which is the cheaper repair."""
PROBE_AFTER_MS = 30_000
"""A listed holder may have been short at the close, so a segment that stays is checked once."""


def health(nodes: Nodes) -> object:
    """All about the bookies that decides whether a segment needs repair."""
    live = {at: (node.read_only, node.damaged_through) for at, node in nodes.live_bookies.items()}
    return live, {at: record.state for at, record in nodes.bookies.items()}


class ReplicaRepairer:
    def __init__(
        self,
        context: Context,
        view: View,
        pool: BookiePool,
        offloaded_offset: Callable[[PartitionId], int],
    ) -> None:
        self._context = context
        self._view = view
        self._pool = pool
        self._offloaded_offset = offloaded_offset
        self._probed: dict[PartitionId, int] = {}

    def due_ms(self, partition: PartitionId) -> int | None:
        if self._is_short(partition):
            return self._context.now_ms() + HEAD_START_MS
        return self._probe_ms(partition)

    async def visit(self, partition: PartitionId) -> int | None:
        probe_ms, record = self._probe_ms(partition), self._view.hot.get(partition)
        probe = probe_ms is not None and probe_ms <= self._context.now_ms()
        if record and (probe or self._is_short(partition)):
            await repair_partition(self._pool, self._context.store, partition)
            self._probed[partition] = record.next_offset
        return self.due_ms(partition)

    def _is_short(self, partition: PartitionId) -> bool:
        record = self._view.hot.get(partition)
        sealed = record.sealed_segments if record else ()
        return any(needs_repair(segment, self._pool.nodes) for segment in sealed)

    def _probe_ms(self, partition: PartitionId) -> int | None:
        record = self._view.hot.get(partition)
        if record is None:
            self._probed.pop(partition, None)
            return None
        safe_offset = max(self._probed.get(partition, 0), self._offloaded_offset(partition))
        unsure = (each for each in record.sealed_segments if each.sealed_end > safe_offset)
        return next((segment.sealed_ms + PROBE_AFTER_MS for segment in unsure), None)
